/*
 * The walker of V8's frames, on x86-64. They are on the native stack, linked by the frame pointer.
 * Generated code is known by its address, and an interpreted function by the bytecode in its frame.
 * The closure, which each frame also holds, is mostly too short-lived to name it by.
 */
#include "base/clock.h"
#include "runtimes/v8_builtins.h"
#include "runtimes/v8_isolate.h"
#include "unwind/rule.h"

#define REGISTER_R9 (REGISTER_R8 + 1)

/* Bytes below the frame pointer. A frame that runs no function has its type for a context. */
#define SLOT_CONTEXT 8
#define SLOT_CLOSURE 16
#define SLOT_BYTECODE 32
#define SLOT_BYTECODE_OFFSET 40
#define FRAME_TYPES_END 128

#define ISOLATES_MAX 1024
/* One that has ended is kept for the samples that are still on their way. */
#define ENDED_KEPT_NS (30 * NS_PER_SEC)
/* So many frames are searched for an object that leads to the thread's isolate. */
#define FRAMES_SEARCHED 8

#define WINDOW_BYTES 128

struct v8 {
    struct runtime_process *process;
    const struct v8_layout *layout;
    struct v8_builtins builtins;
    ARRAY(struct v8_isolate *) isolates;
    size_t others_bytes; /* of all but the current one */

    /* Of the sample. */
    uint64_t time_ns;
    uint32_t tid;
    struct v8_isolate *isolate;
    bool has_searched;
};

struct walk {
    struct v8 *v8;
    struct generated_frame *frame;
    uint64_t *frames;
    size_t *count, capacity;
};

/* Beside the values of enum generated_step: the frame is now a caller, perhaps in V8's code. */
#define STEP_ON ((enum generated_step)(GENERATED_LOST + 1))

static const struct v8_return in_frame = {.place = V8_RETURN_IN_FRAME};

/* The thread's isolate */

static void set_isolate(struct v8 *v8, struct v8_isolate *isolate)
{
    if (v8->isolate)
        v8->others_bytes += v8_isolate_bytes(v8->isolate);
    if (isolate)
        v8->others_bytes -= v8_isolate_bytes(isolate);
    v8->isolate = isolate;
}

static void drop_ended(struct v8 *v8)
{
    size_t kept = 0;

    array_for_each (item, &v8->isolates) {
        struct v8_isolate *isolate = *item;

        v8_heap_check(&isolate->heap);
        if (isolate == v8->isolate || !isolate->heap.has_ended ||
            isolate->heap.checked_ns + ENDED_KEPT_NS > v8->time_ns) {
            v8->isolates.items[kept++] = isolate;
            continue;
        }
        v8->others_bytes -= v8_isolate_bytes(isolate);
        v8_isolate_free(isolate);
    }
    v8->isolates.count = kept;
}

/* NULL if there is none at that address, or no room. */
static struct v8_isolate *find_isolate(struct v8 *v8, uint64_t heap)
{
    struct v8_isolate *isolate;

    array_for_each (known, &v8->isolates) {
        if ((*known)->heap.address != heap)
            continue;
        v8_heap_check(&(*known)->heap);
        if (!(*known)->heap.has_ended)
            return *known;
    }
    isolate = heap ? v8_isolate_new(v8->process, v8->layout, heap) : NULL;
    if (!isolate)
        return NULL;
    isolate->builtins = v8_builtins_of_isolate(&v8->builtins, isolate->heap.isolate);
    drop_ended(v8);
    if (!isolate->builtins || v8->isolates.count == ISOLATES_MAX) {
        v8_isolate_free(isolate);
        return NULL;
    }
    array_push(&v8->isolates, isolate);
    v8->others_bytes += v8_isolate_bytes(isolate);
    return isolate;
}

/* A page that one isolate has freed may be another's by now. */
static bool may_be_threads(const struct v8 *v8, const struct v8_isolate *isolate)
{
    const struct v8_heap *current = v8->isolate ? &v8->isolate->heap : NULL;

    if ((isolate->tid && isolate->tid != v8->tid) || isolate->heap.born_ns > v8->time_ns)
        return false;
    return !current || (current->has_ended ? isolate->heap.born_ns > current->checked_ns
                                           : current->collected_ns < v8->time_ns);
}

/* Makes the isolate that ADDRESS is in the thread's. False if there is none, or no other. */
static bool enter_isolate_around(struct v8 *v8, uint64_t address)
{
    struct v8_isolate *isolate = find_isolate(v8, v8_heap_around(v8->process, v8->layout, address));

    if (!isolate || isolate == v8->isolate || !may_be_threads(v8, isolate))
        return false;
    isolate->tid = v8->tid;
    set_isolate(v8, isolate);
    return true;
}

static uint64_t read_slot(const struct generated_frame *frame, uint64_t fp, uint64_t slot)
{
    uint64_t word;

    return fp - slot >= frame->sp && generated_read_stack(frame, fp - slot, &word) ? word : 0;
}

static void search_isolate(struct v8 *v8, const struct generated_frame *frame)
{
    uint64_t fp = frame->fp;

    v8->has_searched = true;
    for (int i = 0; i < FRAMES_SEARCHED && fp; i++, fp = read_slot(frame, fp, 0)) {
        uint64_t context = read_slot(frame, fp, SLOT_CONTEXT);
        uint64_t closure = read_slot(frame, fp, SLOT_CLOSURE);

        if (v8_is_object(context) && v8_is_object(closure) &&
            (enter_isolate_around(v8, closure) || enter_isolate_around(v8, context)))
            return;
    }
}

static void begin_sample(void *state, uint64_t time_ns, uint32_t tid)
{
    struct v8 *v8 = state;
    struct v8_isolate *found = v8->isolate && v8->isolate->tid == tid ? v8->isolate : NULL;

    v8->time_ns = time_ns;
    v8->tid = tid;
    v8->has_searched = false;
    for (size_t i = v8->isolates.count; i-- > 0 && !found;)
        if (v8->isolates.items[i]->tid == tid)
            found = v8->isolates.items[i];
    if (found && found->heap.checked_ns < time_ns)
        v8_heap_check(&found->heap);
    set_isolate(v8, found);
}

/* Frames */

static uint64_t slot_of(const struct walk *walk, uint64_t slot)
{
    return read_slot(walk->frame, walk->frame->fp, slot);
}

static bool runs_function(const struct walk *walk)
{
    return v8_is_object(slot_of(walk, SLOT_CONTEXT)) && v8_is_object(slot_of(walk, SLOT_CLOSURE));
}

static bool is_typed(const struct walk *walk)
{
    uint64_t type = slot_of(walk, SLOT_CONTEXT);

    return type && type % 2 == 0 && type < FRAME_TYPES_END;
}

static struct v8_clues clues_in_frame(const struct walk *walk)
{
    if (!runs_function(walk))
        return (struct v8_clues){.time_ns = walk->v8->time_ns};
    return (struct v8_clues){walk->v8->time_ns, slot_of(walk, SLOT_CLOSURE),
                             slot_of(walk, walk->v8->layout->at.frame_vector)};
}

static uint64_t unnamed(void)
{
    return runtime_frame_of(LANGUAGE_JAVASCRIPT, RUNTIME_FUNCTION_UNNAMED);
}

/* FUNCTION, unless that is 0, as the last of those that share an address. */
static bool write_frame(struct walk *walk, uint64_t function, uint64_t address)
{
    if (walk->capacity - *walk->count < 2)
        return false;
    if (function)
        walk->frames[(*walk->count)++] = function | RUNTIME_FRAME_REPLACES;
    walk->frames[(*walk->count)++] = address;
    return true;
}

static uint64_t address_of(const struct generated_frame *frame)
{
    return frame->ip - !frame->is_exact;
}

static uint64_t frame_at(const struct v8_function *function, struct v8_row row)
{
    return runtime_frame_at(function->frame, row.line ?: function->first_line);
}

/* All of a physical frame is written, or none. */
static bool write_code(struct walk *walk, const struct v8_code *code, struct v8_row row,
                       uint64_t address)
{
    size_t start = *walk->count;

    while (row.inlining != V8_NOT_INLINED && *walk->count < walk->capacity) {
        const struct v8_inlining *inlining = &code->inlinings.items[row.inlining];

        walk->frames[(*walk->count)++] = frame_at(&inlining->function, row) | RUNTIME_FRAME_INLINED;
        row = inlining->call;
    }
    if (write_frame(walk, frame_at(&code->function, row), address))
        return true;
    *walk->count = start;
    return false;
}

static uint64_t block_around(const struct walk *walk, uint64_t address)
{
    return v8_builtins_around(&walk->v8->builtins, walk->v8->isolate->builtins, address);
}

/* Whether WORD is the address after a call, in V8's code. */
static bool is_return_address(const struct walk *walk, uint64_t word)
{
    const struct v8 *v8 = walk->v8;
    uint8_t bytes[8];

    if (word >> 47 || word < 64 * KiB)
        return false;
    if (!runtime_read(v8->process, word - sizeof(bytes), bytes, sizeof(bytes)))
        return block_around(walk, word - 1) || v8_isolate_last_code(v8->isolate, word - 1);

    bool follows_call = bytes[3] == 0xe8 || (bytes[6] == 0xff && (bytes[7] & 0x38) == 0x10);
    for (size_t at = 1; at <= 5; at++)
        follows_call |= bytes[at] == 0xff && (bytes[at + 1] & 0x38) == 0x10;
    return follows_call;
}

static enum generated_step go_to(struct walk *walk, uint64_t ip, uint64_t sp, uint64_t fp)
{
    struct generated_frame *frame = walk->frame;

    frame->ip = ip;
    frame->sp = sp;
    frame->fp = fp;
    frame->is_exact = false;
    frame->registers = NULL;
    return STEP_ON;
}

static enum generated_step return_by_link(struct walk *walk)
{
    const struct generated_frame *frame = walk->frame;
    uint64_t ip, fp;

    if (frame->fp < frame->sp || frame->fp % 8 || frame->fp - frame->sp > 8 * MiB)
        return GENERATED_LOST;
    if (!generated_read_stack(frame, frame->fp, &fp) ||
        !generated_read_stack(frame, frame->fp + 8, &ip))
        return GENERATED_BEYOND_COPY;
    return go_to(walk, ip, frame->fp + 16, fp);
}

/* The return address of code that has no frame, or 0. */
static uint64_t frameless_return(const struct walk *walk, struct v8_return where)
{
    const struct generated_frame *frame = walk->frame;
    uint64_t word = 0;

    if (where.place == V8_RETURN_ON_STACK)
        generated_read_stack(frame, frame->sp + 8ULL * where.where, &word);
    else if (where.place == V8_RETURN_IN_REGISTER && frame->registers)
        word = frame->registers[where.where];
    return is_return_address(walk, word) ? word : 0;
}

static bool may_be_frameless(const struct walk *walk)
{
    return frameless_return(walk, (struct v8_return){.place = V8_RETURN_ON_STACK}) ||
           frameless_return(walk, (struct v8_return){.place = V8_RETURN_ON_STACK, .where = 1});
}

/* Turns what the instructions leave open into a frame, or into nothing. */
static struct v8_return settle(const struct walk *walk, struct v8_return where)
{
    if (where.place == V8_RETURN_UNKNOWN)
        return (walk->frame->is_exact && may_be_frameless(walk)) ||
                       !(runs_function(walk) || is_typed(walk))
                   ? where
                   : in_frame;
    return where.is_guess && is_typed(walk) && !frameless_return(walk, where) ? in_frame : where;
}

static enum generated_step leave(struct walk *walk, struct v8_return where)
{
    const struct generated_frame *frame = walk->frame;
    uint64_t ip;

    if (where.place == V8_RETURN_IN_FRAME)
        return return_by_link(walk);
    ip = frameless_return(walk, where);
    if (!ip)
        return GENERATED_LOST;
    return go_to(walk, ip,
                 frame->sp + 8 + (where.place == V8_RETURN_ON_STACK ? 8ULL * where.where : 0),
                 frame->fp);
}

/* Interpreted functions */

static const struct v8_code *bytecode_in_frame(struct walk *walk)
{
    struct v8_clues clues = clues_in_frame(walk);
    uint64_t bytecode = slot_of(walk, SLOT_BYTECODE);
    const struct v8_code *code = v8_isolate_bytecode(walk->v8->isolate, bytecode, &clues);

    /* An addon may run several isolates on one thread. */
    if (!code && enter_isolate_around(walk->v8, bytecode))
        code = v8_isolate_bytecode(walk->v8->isolate, bytecode, &clues);
    return code;
}

static bool is_interpreted(const struct walk *walk)
{
    return runs_function(walk) && v8_is_object(slot_of(walk, SLOT_BYTECODE));
}

/* PLACE counts from the tagged address of the bytecode; 0 if it is unknown. */
static enum generated_step step_interpreted(struct walk *walk, uint64_t place, uint64_t address)
{
    const struct v8_code *code = bytecode_in_frame(walk);
    uint64_t offset = place + 1 - walk->v8->layout->bytecode_data;
    struct v8_row row = {.inlining = V8_NOT_INLINED};

    if (code && offset < code->id.size)
        row = v8_code_row(code, (uint32_t)offset);
    return (code ? write_code(walk, code, row, address) : write_frame(walk, unnamed(), address))
               ? return_by_link(walk)
               : GENERATED_LOST;
}

static uint64_t saved_place(const struct walk *walk)
{
    return (uint32_t)v8_int(slot_of(walk, SLOT_BYTECODE_OFFSET));
}

/*
 * A handler is part of the function that it interprets, so the two are one frame. It runs in that
 * function's frame, unless it has set up one of its own for a call.
 */
static enum generated_step step_handler(struct walk *walk, struct v8_builtin *handler)
{
    const struct generated_frame at = *walk->frame;
    enum generated_step step = is_interpreted(walk) ? STEP_ON : return_by_link(walk);

    if (step != STEP_ON || !is_interpreted(walk)) {
        write_frame(walk, v8_builtin_frame(&walk->v8->builtins, handler) | RUNTIME_FRAME_STUB,
                    address_of(&at));
        return step == STEP_ON ? GENERATED_LOST : step;
    }

    /* The place is in a register, and saved only for calls. */
    const uint64_t *registers = walk->frame->registers;
    bool is_current = registers && registers[REGISTER_R12] == slot_of(walk, SLOT_BYTECODE);
    return step_interpreted(walk, is_current ? registers[REGISTER_R9] : saved_place(walk),
                            address_of(&at));
}

static enum generated_step step_builtin(struct walk *walk, uint64_t block)
{
    struct v8_builtins *builtins = &walk->v8->builtins;
    const struct generated_frame *frame = walk->frame;
    uint64_t address = address_of(frame);
    struct v8_builtin *builtin = v8_builtin_at(builtins, (uint32_t)(address - block));

    if (builtin->kind == V8_BUILTIN_HANDLER)
        return step_handler(walk, builtin);

    struct v8_return where =
        settle(walk, v8_builtin_return(builtins, builtin, block, (uint32_t)(frame->ip - block)));
    if ((builtin->kind == V8_BUILTIN_INTERPRETER || builtin->kind == V8_BUILTIN_TRANSITION) &&
        where.place == V8_RETURN_IN_FRAME && is_interpreted(walk))
        return step_interpreted(
            walk, builtin->kind == V8_BUILTIN_INTERPRETER ? saved_place(walk) : 0, address);
    if (!write_frame(walk,
                     v8_builtin_frame(builtins, builtin) |
                         (builtin->kind == V8_BUILTIN_FUNCTION ? 0 : RUNTIME_FRAME_STUB),
                     address))
        return GENERATED_LOST;
    /* It takes its caller's frame apart, and builds others in its place. */
    return builtin->kind == V8_BUILTIN_DEOPTIMIZER ? GENERATED_LOST : leave(walk, where);
}

/* Generated code */

static struct v8_return return_of_generated(const struct walk *walk)
{
    const struct generated_frame *frame = walk->frame;
    uint8_t bytes[WINDOW_BYTES];
    size_t size = MIN(sizeof(bytes), 4 * KiB - frame->ip % (4 * KiB));

    if (!frame->is_exact)
        return in_frame;
    if (runtime_read(walk->v8->process, frame->ip, bytes, sizeof(bytes)))
        size = sizeof(bytes);
    else if (!runtime_read(walk->v8->process, frame->ip, bytes, size))
        return (struct v8_return){0};
    return v8_return_of_function(bytes, size);
}

static const struct v8_code *code_at(struct walk *walk, uint64_t address, bool has_frame)
{
    const struct generated_frame *frame = walk->frame;
    struct v8_clues clues = clues_in_frame(walk);
    const struct v8_code *code;

    /* Until the frame is complete, the closure is where the caller put it. */
    if (frame->registers && !(has_frame && clues.closure))
        clues = (struct v8_clues){clues.time_ns, frame->registers[REGISTER_DI], 0};
    code = v8_isolate_code(walk->v8->isolate, address, &clues);
    if (!code && enter_isolate_around(walk->v8, address))
        code = v8_isolate_code(walk->v8->isolate, address, &clues);
    return code;
}

/* WebAssembly, code that is gone, or that of an addon's own compiler. */
static enum generated_step step_unknown(struct walk *walk, struct v8_return where)
{
    if (!runs_function(walk) && !is_typed(walk))
        return GENERATED_NOT_MINE;
    if (!write_frame(walk, runs_function(walk) ? unnamed() : 0, address_of(walk->frame)))
        return GENERATED_LOST;
    /* The instructions that are there now may be other code's. */
    if (runs_function(walk) && walk->frame->is_exact)
        where = (struct v8_return){0};
    return leave(walk, settle(walk, where));
}

static enum generated_step step_generated(struct walk *walk)
{
    const struct generated_frame *frame = walk->frame;
    struct v8_return where = return_of_generated(walk);
    uint64_t address = address_of(frame);
    const struct v8_code *code = code_at(walk, address, where.place <= V8_RETURN_IN_FRAME);

    if (!code)
        return step_unknown(walk, where);

    uint32_t offset = (uint32_t)(address - code->id.start);
    /* Builtins set up its frame and leave it. */
    if (code->id.kind == V8_CODE_BASELINE)
        where = frame->ip - code->id.start >= code->frame_offset
                    ? in_frame
                    : (struct v8_return){.place = V8_RETURN_ON_STACK};
    /* It backtracks by computed jumps. */
    if (code->id.kind == V8_CODE_REGEXP && where.is_guess)
        where = in_frame;
    where = settle(walk, where);
    /* With --interpreted-frames-native-stack, each function has a copy of the interpreter's entry.
     */
    if (code->id.kind == V8_CODE_STUB && where.place == V8_RETURN_IN_FRAME && is_interpreted(walk))
        return step_interpreted(walk, saved_place(walk), address);
    if (code->id.kind == V8_CODE_STUB)
        return write_frame(walk, 0, address) ? leave(walk, where) : GENERATED_LOST;

    struct v8_row row = where.place == V8_RETURN_IN_FRAME
                            ? v8_code_row(code, offset)
                            : (struct v8_row){.inlining = V8_NOT_INLINED};
    if (!write_code(walk, code, row, address))
        return GENERATED_LOST;
    /* Code that calls has a whole frame. Any other is a callee's, which has yet to be filled. */
    if (!frame->is_exact && code->id.kind != V8_CODE_REGEXP && !runs_function(walk) &&
        offset + 1 != code->frame_offset && slot_of(walk, 0))
        return GENERATED_LOST;
    return leave(walk, where);
}

static enum generated_step step(void *state, struct generated_frame *frame, uint64_t *frames,
                                size_t *count, size_t capacity)
{
    struct walk walk = {state, frame, frames, count, capacity};
    const struct runtime_binary *binary = walk.v8->builtins.binary;
    struct v8 *v8 = state;

    if ((!v8->isolate || v8->isolate->heap.has_ended) && !v8->has_searched)
        search_isolate(v8, frame);
    if (!v8->isolate)
        return GENERATED_NOT_MINE;
    for (bool is_first = true;; is_first = false) {
        uint64_t address = address_of(frame), block = block_around(&walk, address);
        bool is_in_binary = address >= binary->text_start && address < binary->text_end;
        enum generated_step result;

        /* Only the unwinder knows what else is mapped. */
        if (!block && (is_first ? is_in_binary || !frame->is_anonymous
                                : !v8_isolate_last_code(v8->isolate, address)))
            return is_first ? GENERATED_NOT_MINE : GENERATED_LEFT;
        result = block ? step_builtin(&walk, block) : step_generated(&walk);
        if (result != STEP_ON)
            return result == GENERATED_NOT_MINE && !is_first ? GENERATED_LEFT : result;
    }
}

static int attach(struct runtime_process *process, const struct runtime_binary *binary,
                  const void *layout, void **ret_state)
{
    struct v8 *v8 = *ret_state = xnew(struct v8);

    v8->process = process;
    v8->layout = layout;
    v8->builtins = (struct v8_builtins){.process = process, .layout = layout, .binary = binary};
    return 0;
}

static void detach(void *state)
{
    struct v8 *v8 = state;

    array_for_each (isolate, &v8->isolates)
        v8_isolate_free(*isolate);
    array_free(&v8->isolates);
    v8_builtins_done(&v8->builtins);
    free(v8);
}

static size_t memory_bytes(const void *state)
{
    const struct v8 *v8 = state;

    return sizeof(*v8) + v8_builtins_bytes(&v8->builtins) + v8->others_bytes +
           (v8->isolate ? v8_isolate_bytes(v8->isolate) : 0);
}

const struct runtime_walker v8_walker = {
    .name = "V8",
    .language = LANGUAGE_JAVASCRIPT,
    .symbol = "v8dbg_off_fp_function",
    .file_names = (const char *const[]){"node", "libnode.so", NULL},
    .load = v8_layout_load,
    .attach = attach,
    .detach = detach,
    .memory_bytes = memory_bytes,
    .has_bare_code = true,
    .begin_sample = begin_sample,
    .step = step,
};
