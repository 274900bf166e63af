#include "runtimes/chain.h"

#include "base/clock.h"
#include "base/thread.h"
#include "runtimes/functions.h"

struct chain_walk;
static bool read_for_walk(struct chain_walk *walk, uint64_t address, void *out, size_t size);
#define CHAIN_READ(walk, out, size, address) read_for_walk(walk, address, out, size)
#include "kernel/chain_walk.h"

/* Its slot in the map, and what malloc adds. */
#define CODE_OVERHEAD_BYTES 64

#define LOOP_MAX_BYTES MiB
/* A function jumps this often to a part of itself, and hardly to another function. */
#define LOOP_JUMPS_MIN 8

struct process_walk {
    struct chain_walk walk;
    struct runtime_process *process;
};

struct code {
    struct code_description description;
    bool is_asked;
    uint64_t failed_ns; /* when it was found to be gone; an equal one may take its place */
};

static bool read_for_walk(struct chain_walk *walk, uint64_t address, void *out, size_t size)
{
    return runtime_read(((struct process_walk *)walk)->process, address, out, size);
}

void chain_follow(struct runtime_process *process, const struct chain_layout *layout,
                  uint64_t thread_pointer, struct chain_capture *ret)
{
    struct process_walk reading = {.walk.thread_pointer = thread_pointer, .process = process};
    struct chain_walk *walk = &reading.walk;
    int steps = 0;

    chain_begin(walk, layout, ret);
    while (steps < CHAIN_SEARCH_STEPS_MAX && !chain_search(walk, layout))
        steps++;
    while (ret->count < CHAIN_FRAMES_MAX && chain_step(walk, layout, &ret->frames[ret->count]))
        ret->count++;
    ret->is_cut = walk->frame || steps == CHAIN_SEARCH_STEPS_MAX;
}

void chain_locate(struct chain *chain, const struct runtime_walker *walker, void *state)
{
    SCOPED_LOCK(&chain->lock);

    chain->language = walker->language;
    walker->locate(state, &chain->located);
    if (chain->located.lock_name)
        chain->lock_function =
            runtime_functions_add(walker->language, chain->located.lock_name, "");
}

void chain_done(struct chain *chain)
{
    chain_clear(chain);
    runtime_function_unref(take_ptr(&chain->lock_function));
}

void chain_clear(struct chain *chain)
{
    SCOPED_LOCK(&chain->lock);

    map_for_each (slot, &chain->codes) {
        array_free(&((struct code *)slot->value)->description.lines);
        free(slot->value);
    }
    map_done(&chain->codes);
    array_free(&chain->questions);
    chain->bytes = 0;
}

size_t chain_bytes(struct chain *chain)
{
    SCOPED_LOCK(&chain->lock);

    return chain->bytes;
}

/* NULL if there is no room to ask. The fingerprint covers the address. */
static const struct code *find_or_ask(struct chain *chain, uint64_t address, uint64_t fingerprint,
                                      uint64_t time_ns, bool *has_questions)
{
    struct code *code = map_get(&chain->codes, fingerprint);

    if ((code && (code->is_asked || !code->failed_ns || code->failed_ns > time_ns)) ||
        chain->questions.count == CHAIN_QUESTIONS_MAX)
        return code;
    if (!code) {
        code = xnew(struct code);
        map_put(&chain->codes, fingerprint, code);
        chain->bytes += sizeof(*code) + CODE_OVERHEAD_BYTES;
    }
    code->is_asked = *has_questions = true;
    array_push(&chain->questions,
               (struct chain_question){.code = address, .fingerprint = fingerprint});
    return code;
}

bool chain_ask(struct chain *chain, uint64_t code, uint64_t fingerprint)
{
    SCOPED_LOCK(&chain->lock);
    bool is_new = false;

    find_or_ask(chain, code, fingerprint, UINT64_MAX, &is_new);
    return is_new;
}

bool chain_has_questions(struct chain *chain)
{
    SCOPED_LOCK(&chain->lock);

    return chain->questions.count;
}

/* The newest, whose object is likeliest to be there still. */
static bool take_question(struct chain *chain, struct chain_question *ret)
{
    SCOPED_LOCK(&chain->lock);

    if (!chain->questions.count) {
        array_free(&chain->questions);
        return false;
    }
    *ret = chain->questions.items[--chain->questions.count];
    return true;
}

static bool is_unchanged(const struct chain *chain, struct runtime_process *process,
                         const struct chain_question *question)
{
    struct process_walk reading = {.process = process};

    return chain_fingerprint(&reading.walk, &chain->located.layout, question->code,
                             question->fingerprint & CHAIN_TEXTS_ABSENT) == question->fingerprint;
}

static void shrink_lines(struct code_description *description)
{
    __typeof__(description->lines) *lines = &description->lines;

    if (lines->count && lines->count <= CHAIN_LINES_MAX) {
        lines->items = xreallocarray(lines->items, lines->count, sizeof(*lines->items));
        lines->capacity = lines->count;
    } else {
        description->line = lines->count ? 0 : description->line;
        array_free(lines);
    }
}

bool chain_answer(struct chain *chain, const struct runtime_walker *walker, void *state,
                  struct runtime_process *process)
{
    struct chain_question question;
    struct code answer = {0};

    if (!take_question(chain, &question))
        return false;
    runtime_process_begin_call(process);
    if (is_unchanged(chain, process, &question))
        walker->describe(state, question.code, &answer.description);
    if (!answer.description.function || !is_unchanged(chain, process, &question)) {
        array_free(&answer.description.lines);
        answer = (struct code){.failed_ns = monotonic_ns()};
    }
    shrink_lines(&answer.description);

    SCOPED_LOCK(&chain->lock);
    *(struct code *)map_get(&chain->codes, question.fingerprint) = answer;
    chain->bytes += answer.description.lines.count * sizeof(struct code_line);
    return true;
}

static int32_t line_at(const struct code_description *description, uint32_t position)
{
    size_t low = 0, high = description->lines.count;

    position -= description->origin;
    if (position > INT32_MAX)
        return description->line;
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (description->lines.items[middle].position <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? description->lines.items[low - 1].line : description->line;
}

/* The captured frames in their stored form. */
struct named_frames {
    uint64_t frames[CHAIN_FRAMES_MAX + 1];
    size_t count;
    /* Where the frames that each call of the loop runs end, innermost first. */
    uint16_t ends[CHAIN_FRAMES_MAX + 1];
    size_t calls;
};

static void name_frame(struct chain *chain, struct chain_merge *merge,
                       const struct chain_frame *frame, struct named_frames *named)
{
    static const struct code unknown;
    const struct runtime_chain *located = &chain->located;
    const struct code *code = NULL;
    const struct code_description *description;
    bool is_marker = (frame->flags & located->layout.marker_mask) == located->layout.marker_flags;

    if (frame->fingerprint)
        code = find_or_ask(chain, frame->code, frame->fingerprint, merge->time_ns,
                           &merge->has_questions);
    code = code ?: &unknown;
    description = &code->description;
    merge->awaits_names |= code->is_asked;
    if (frame->code && !description->function)
        named->frames[named->count++] = runtime_frame_of(chain->language, RUNTIME_FUNCTION_UNNAMED);
    else if (frame->code && !description->is_hidden)
        named->frames[named->count++] =
            runtime_frame_at(description->function, line_at(description, frame->position));
    if ((frame->flags & located->entry_mask) == located->entry_flags &&
        (frame->code ? !description->is_builtin : is_marker))
        named->ends[named->calls++] = (uint16_t)named->count;
}

static bool is_in_loop(const struct chain *chain, uint64_t address)
{
    for (size_t i = 0; i < CHAIN_LOOP_PARTS; i++)
        if (address - chain->located.loop[i].address < chain->located.loop[i].size)
            return true;
    return false;
}

static void copy_frames(struct chain_merge *merge, const struct named_frames *named, size_t *next,
                        size_t end)
{
    while (*next < MIN(end, named->count))
        merge->frames[merge->count++] = named->frames[(*next)++];
}

void chain_merge(struct chain *chain, struct chain_merge *merge)
{
    const struct chain_capture *capture = merge->capture;
    size_t room = merge->capacity - merge->native_count, loops = 0, call = 0, next = 0;
    struct named_frames named;
    bool is_cut, skips_loop;
    SCOPED_LOCK(&chain->lock);

    named.count = named.calls = 0;
    if (chain->lock_function &&
        merge->lock - chain->located.lock.address < chain->located.lock.size)
        named.frames[named.count++] = chain->lock_function->frame;
    for (size_t i = 0; capture && i < capture->count; i++)
        name_frame(chain, merge, &capture->frames[i], &named);
    for (size_t i = 0; i < merge->native_count; i++)
        loops += is_in_loop(chain, merge->native[i]);
    is_cut = capture ? capture->is_cut || (!named.calls && loops > 1) : loops > 0;
    /* The innermost call may be about to link its first frame, or have unlinked its last. */
    skips_loop = !is_cut && loops == named.calls + 1;
    if (named.count + is_cut > room) {
        named.count = room - MIN(room, 1);
        is_cut = room > 0;
    }
    merge->count = 0;
    for (size_t i = 0; i < merge->native_count; i++) {
        if (is_in_loop(chain, merge->native[i])) {
            bool takes_rest = (!--loops && !merge->native_is_cut) || call == named.calls;

            if (!skips_loop)
                copy_frames(merge, &named, &next, takes_rest ? named.count : named.ends[call++]);
            skips_loop = false;
        }
        merge->frames[merge->count++] = merge->native[i];
    }
    copy_frames(merge, &named, &next, named.count);
    if (is_cut)
        merge->frames[merge->count++] =
            runtime_frame_of(chain->language, RUNTIME_FUNCTION_TRUNCATED);
}

/* Where the instruction at AT jumps, as a distance from AT; 0 if it is no far jump. */
static int64_t jump_distance(const uint8_t *at)
{
    int32_t word;

#if defined(__aarch64__)
    memcpy(&word, at, sizeof(word));
    return (uintptr_t)at % 4 == 0 && (uint32_t)word >> 26 == 5
               ? (int64_t)((int32_t)((uint32_t)word << 6) >> 4)
               : 0;
#else
    /* Only conditional ones: their two bytes are seldom part of another instruction. */
    memcpy(&word, at + 2, sizeof(word));
    return at[0] == 0x0f && (at[1] & 0xf0) == 0x80 ? (int64_t)word + 6 : 0;
#endif
}

static int compare_addresses(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

void chain_find_loop(struct runtime_process *process, const struct runtime_binary *binary,
                     struct runtime_symbol function,
                     struct runtime_symbol ret[static CHAIN_LOOP_PARTS])
{
    size_t size = MIN(function.size, LOOP_MAX_BYTES), parts = 1;
    _cleanup_free_ uint8_t *code = xcalloc(size + sizeof(uint64_t), 1);
    _cleanup_(array_done) ARRAY(uint64_t) targets = {0};

    memset(ret, 0, CHAIN_LOOP_PARTS * sizeof(*ret));
    ret[0] = function;
    runtime_read(process, function.address, code, size);
    for (size_t at = 0; at < size; at++) {
        uint64_t target = function.address + at + (uint64_t)jump_distance(code + at);

        if (target - function.address >= function.size && target >= binary->text_start &&
            target < binary->text_end)
            array_push(&targets, target);
    }
    array_sort(&targets, compare_addresses);
    for (size_t i = 0, end; i < targets.count && parts < CHAIN_LOOP_PARTS; i = end) {
        struct runtime_symbol part = runtime_function_around(process, binary, targets.items[i]);
        size_t places = 1;

        for (end = i + 1; end < targets.count && targets.items[end] - part.address < part.size;
             end++)
            places += targets.items[end] != targets.items[end - 1];
        if (places >= LOOP_JUMPS_MIN)
            ret[parts++] = part;
    }
}
