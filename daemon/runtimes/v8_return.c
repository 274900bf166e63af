#include "runtimes/v8_return.h"

#include "unwind/x86_64/instruction.h"

#include <string.h>

#define PATHS_MAX 16
#define STEPS_MAX 2048
#define VISITED_BITS 16384
#define PUSHES_KEPT 4
#define REGISTERS 16
#define DEPTH_MAX_WORDS 1024

/* The stack pointer after it has been moved by a computed amount. Only new pushes count there. */
#define ELSEWHERE (-(1 << 28))

/* One way through the code. Values are described by where they were at its start. */
struct path {
    size_t at;
    int32_t sp;
    struct v8_return registers[REGISTERS];
    struct {
        int32_t sp;
        struct v8_return value;
    } pushes[PUSHES_KEPT];   /* the latest first */
    int32_t overwritten_end; /* slots below this may have been written */
};

struct search {
    const uint8_t *code;
    size_t size;
    bool is_builtin;
    struct path paths[PATHS_MAX];
    size_t count, steps;
    uint8_t visited[VISITED_BITS / 8];
    struct v8_return guess;
};

static const struct v8_return in_frame = {.place = V8_RETURN_IN_FRAME};

static struct v8_return value_at(const struct path *path, int32_t sp)
{
    for (size_t i = 0; i < PUSHES_KEPT; i++)
        if (path->pushes[i].sp == sp)
            return path->pushes[i].value;
    if (sp < path->overwritten_end || sp % 8 || sp / 8 >= DEPTH_MAX_WORDS)
        return (struct v8_return){0};
    return (struct v8_return){.place = V8_RETURN_ON_STACK, .where = (uint16_t)(sp / 8)};
}

static void push(struct path *path, struct v8_return value)
{
    path->sp -= 8;
    path->overwritten_end = MAX(path->overwritten_end, path->sp + 8);
    memmove(path->pushes + 1, path->pushes, sizeof(path->pushes) - sizeof(*path->pushes));
    path->pushes[0].sp = path->sp;
    path->pushes[0].value = value;
}

/* Builtins take the return address off the stack while they move arguments under it. */
static void move_sp(struct path *path, const uint8_t *bytes, struct instruction instruction)
{
    bool has_rex = instruction.length == 2 && (bytes[0] & 0xf0) == 0x40;
    uint8_t opcode = instruction.length == 1 + has_rex ? bytes[has_rex] : 0;
    struct v8_return *named = &path->registers[(opcode & 7) | (has_rex && bytes[0] & 1 ? 8 : 0)];

    if ((opcode & 0xf8) == 0x50) {
        push(path, *named);
    } else if (instruction.value == -8) {
        push(path, (struct v8_return){0});
    } else {
        if ((opcode & 0xf8) == 0x58)
            *named = value_at(path, path->sp);
        path->sp = instruction.value < -(int64_t)MiB || instruction.value > (int64_t)MiB ||
                           path->sp < 2 * ELSEWHERE || path->sp > -ELSEWHERE
                       ? ELSEWHERE
                       : path->sp + (int32_t)instruction.value;
    }
}

static bool is_first_visit(struct search *search, size_t at)
{
    uint8_t *byte = &search->visited[at % VISITED_BITS / 8], bit = (uint8_t)(1U << at % 8);
    bool is_first = !(*byte & bit);

    *byte |= bit;
    return is_first;
}

/* `mov %rbp, %rsp`; or `mov (%rbp), %rbp`, before a call in its own place. */
static bool leaves_frame(const uint8_t *bytes, struct instruction instruction)
{
    if (instruction.length == 4)
        return memcmp(bytes, "\x48\x8b\x6d\x00", 4) == 0;
    return instruction.length == 3 &&
           (memcmp(bytes, "\x48\x8b\xe5", 3) == 0 || memcmp(bytes, "\x48\x89\xec", 3) == 0);
}

static void note_guess(struct search *search, struct v8_return value)
{
    if (search->guess.place != V8_RETURN_UNKNOWN)
        return;
    search->guess = value;
    search->guess.is_guess = true;
}

/* Unknown if the path ends without telling. */
static struct v8_return follow(struct search *search, struct path path)
{
    while (path.at < search->size && is_first_visit(search, path.at) &&
           search->steps++ < STEPS_MAX) {
        const uint8_t *bytes = search->code + path.at;
        struct instruction instruction = instruction_decode(bytes, search->size - path.at);
        size_t target = (path.at += instruction.length) + (size_t)instruction.value;

        if (leaves_frame(bytes, instruction))
            return in_frame;
        switch (instruction.effect) {
        case EFFECT_MOVE_SP:
        case EFFECT_PUSH_FP:
            move_sp(&path, bytes, instruction);
            break;
        case EFFECT_LOSE_SP:
            path.sp = ELSEWHERE;
            break;
        case EFFECT_POP_FP:
        case EFFECT_LEAVE:
            return in_frame;
        case EFFECT_SET_FP:
            return value_at(&path, path.sp + 8);
        case EFFECT_CALL:
        case EFFECT_INDIRECT_CALL:
            /* A builtin may call a write barrier without a frame. */
            if (!search->is_builtin)
                return in_frame;
            break;
        case EFFECT_BRANCH:
            if (target < search->size && search->count < PATHS_MAX) {
                search->paths[search->count] = path;
                search->paths[search->count++].at = target;
            }
            break;
        case EFFECT_JUMP:
            if (target >= search->size && search->is_builtin)
                return value_at(&path, path.sp);
            path.at = target;
            break;
        case EFFECT_RETURN:
            return value_at(&path, path.sp);
        case EFFECT_INDIRECT_JUMP:
            note_guess(search, value_at(&path, path.sp));
            return (struct v8_return){0};
        case EFFECT_TRAP:
            path.at = search->size;
            break;
        default:
            break;
        }
    }
    return (struct v8_return){0};
}

static struct v8_return find(const uint8_t *code, size_t size, size_t at, bool is_builtin)
{
    /* By the number in an instruction. */
    static const uint8_t dwarf[REGISTERS] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    struct search search = {.code = code, .size = size, .is_builtin = is_builtin, .count = 1};
    struct path *first = search.paths;

    first->at = at;
    for (size_t i = 0; i < REGISTERS; i++)
        first->registers[i] = (struct v8_return){.place = V8_RETURN_IN_REGISTER, .where = dwarf[i]};
    for (size_t i = 0; i < PUSHES_KEPT; i++)
        first->pushes[i].sp = INT32_MIN;
    while (search.count) {
        struct v8_return found = follow(&search, search.paths[--search.count]);

        if (found.place != V8_RETURN_UNKNOWN)
            return found;
    }
    return search.guess;
}

struct v8_return v8_return_of_builtin(const uint8_t *code, size_t size, size_t at)
{
    return find(code, size, at, true);
}

struct v8_return v8_return_of_function(const uint8_t *code, size_t size)
{
    struct v8_return found = find(code, size, 0, false);

    /* Only a few instructions at each end lack the frame. */
    return found.place == V8_RETURN_UNKNOWN ? in_frame : found;
}
