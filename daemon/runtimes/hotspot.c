/*
 * The walker of HotSpot's frames, on x86-64. They are on the native stack: a compiled frame has a
 * fixed size, and an interpreted one is linked by the frame pointer and holds its Method.
 */
#include "base/clock.h"
#include "base/text.h"
#include "runtimes/hotspot_code.h"
#include "unwind/rule.h"

#include <errno.h>

#define REGISTER_R13 (REGISTER_R12 + 1)
/* A stub's frame is no larger, even with all vector registers saved. */
#define STUB_FRAME_MAX_BYTES (8 * KiB)
/* A JVM that was calm is taken to have freed nothing in its last moments. */
#define CALM_NS (2 * NS_PER_SEC)
/* Above the bound at which the core starts the walker afresh, which it does between samples. */
#define JVM_BYTES_MAX (64 * MiB)

/* Words below an interpreted frame's pointer. From SLOT_CACHE on, 8 has each one higher. */
enum slot {
    SLOT_CALLER_SP = 1,
    SLOT_LAST_SP, /* the stack pointer as it called a Java method, or 0 */
    SLOT_METHOD,
    SLOT_CACHE = 6,
    SLOT_BYTECODE = 8,
    SLOT_MONITORS, /* the last of the fixed part, and a pointer to the end of the monitors */
};

struct jvm {
    struct runtime_process *process;
    struct hotspot_layout layout;
    struct hotspot_methods methods;
    struct hotspot_code code;
    uint64_t time_ns;  /* of the sample */
    uint64_t alive_ns; /* when the counters were last read */
    bool has_ended;
};

struct walk {
    struct jvm *jvm;
    struct generated_frame *frame;
    uint64_t *frames;
    size_t *count, capacity;
    bool callee_is_java; /* so a compiled caller must be at a call that the compiler described */
    bool is_entering;    /* it has its frame, but has not begun with its bytecodes */
};

/* Beside the values of enum generated_step: the frame is now a caller in the JVM's code. */
#define STEP_ON ((enum generated_step)(GENERATED_LOST + 1))

static uint64_t unnamed(void)
{
    return runtime_frame_of(LANGUAGE_JAVA, RUNTIME_FUNCTION_UNNAMED);
}

static bool has_room(const struct jvm *jvm)
{
    return jvm->code.bytes + jvm->methods.bytes < JVM_BYTES_MAX;
}

static bool was_calm(const struct jvm *jvm, const struct hotspot_counter *counter)
{
    return jvm->time_ns < jvm->alive_ns + CALM_NS &&
           (!counter->has_changed || counter->steady_since_ns + CALM_NS < jvm->alive_ns);
}

/* The code that was at ADDRESS at some time since the sample, or NULL. */
static struct hotspot_blob *blob_at(struct jvm *jvm, uint64_t address)
{
    struct hotspot_blob *blob = hotspot_code_known(&jvm->code, address);

    if (!jvm->has_ended && has_room(jvm))
        blob = hotspot_code_read(&jvm->code, address, jvm->time_ns);
    else if (blob && blob->checked_ns < jvm->time_ns &&
             !(jvm->has_ended && was_calm(jvm, &jvm->methods.unloads) &&
               (jvm->layout.version <= 17 || was_calm(jvm, &jvm->methods.collections)) &&
               jvm->code.churn_until_ns < jvm->alive_ns))
        return NULL;
    return blob;
}

/* Whether the sampled code may have been freed, and this put in its place. */
static bool is_in_doubt(const struct jvm *jvm, const struct hotspot_blob *blob)
{
    return blob->since_ns > jvm->time_ns || blob->is_provisional;
}

/* Writes a frame of the JVM's code, as the last of those that share an address. */
static bool write_frame(struct walk *walk, uint64_t function)
{
    if (walk->capacity - *walk->count < 2)
        return false;
    walk->frames[(*walk->count)++] = function | RUNTIME_FRAME_REPLACES;
    walk->frames[(*walk->count)++] = walk->frame->ip - !walk->frame->is_exact;
    return true;
}

/* All of a physical frame is written, or none. */
static bool write_scopes(struct walk *walk, struct hotspot_blob *blob, uint32_t index)
{
    struct jvm *jvm = walk->jvm;
    size_t start = *walk->count;

    for (; *walk->count < walk->capacity; index = blob->scopes[index].caller) {
        struct blob_scope *scope = &blob->scopes[index];
        bool is_outermost = scope->caller == NO_SCOPE;
        uint64_t frame = is_outermost ? blob->function : unnamed();
        const struct hotspot_method *known;

        if (hotspot_code_name_scope(&jvm->code, blob, scope))
            frame = scope->frame;
        else if (jvm->has_ended && (known = hotspot_methods_known(&jvm->methods, scope->address)) &&
                 known->is_permanent)
            frame = hotspot_method_frame(known, scope->bci);
        if (!is_outermost)
            walk->frames[(*walk->count)++] = frame | RUNTIME_FRAME_INLINED;
        else if (write_frame(walk, frame))
            return true;
        else
            break;
    }
    *walk->count = start;
    return false;
}

static enum generated_step lose_unnamed(struct walk *walk)
{
    write_frame(walk, unnamed());
    return GENERATED_LOST;
}

static bool is_in_interpreter(const struct jvm *jvm, uint64_t address)
{
    return address >= jvm->code.interpreter_start && address < jvm->code.interpreter_end;
}

/* These find their frame by its pointer, and need no stack pointer. */
static bool is_linked_caller(const struct jvm *jvm, uint64_t address)
{
    return is_in_interpreter(jvm, address) || address == jvm->code.call_stub_return;
}

static bool is_deopt_handler(const struct hotspot_blob *blob, uint64_t offset)
{
    return offset == blob->deopt_handlers[0] || offset == blob->deopt_handlers[1];
}

/* Whether a Java method can return to ADDRESS. */
static bool is_java_return(struct jvm *jvm, uint64_t address)
{
    if (is_linked_caller(jvm, address))
        return true;
    if (!hotspot_code_holds(&jvm->code, address))
        return false;

    const struct hotspot_blob *blob = blob_at(jvm, address - 1);
    if (!blob || blob->kind != BLOB_COMPILED)
        return blob && (blob->kind == BLOB_WRAPPER || blob->kind == BLOB_UPCALL);

    uint32_t offset = (uint32_t)(address - blob->start);
    const struct blob_site *site = hotspot_blob_site(blob, offset);
    return (site && site->offset == offset) || is_deopt_handler(blob, offset);
}

static bool holds_java_return(struct walk *walk, uint64_t slot)
{
    uint64_t address;

    return generated_read_stack(walk->frame, slot, &address) && is_java_return(walk->jvm, address);
}

static enum generated_step go_to(struct walk *walk, uint64_t ip, uint64_t sp, uint64_t fp)
{
    struct generated_frame *frame = walk->frame;

    /* A method that has no frame yet may have taken its return address off the stack. */
    if (sp < frame->sp + !frame->is_exact)
        return GENERATED_LOST;
    frame->ip = ip;
    frame->sp = sp;
    frame->fp = fp;
    frame->is_exact = false;
    frame->registers = NULL;
    return STEP_ON;
}

/* To the caller whose return address is in SLOT, with its frame pointer below that if IS_SAVED. */
static enum generated_step return_by(struct walk *walk, uint64_t slot, bool is_saved)
{
    uint64_t ip, fp = walk->frame->fp;

    if (!generated_read_stack(walk->frame, slot, &ip) ||
        (is_saved && !generated_read_stack(walk->frame, slot - 8, &fp)))
        return GENERATED_BEYOND_COPY;
    return go_to(walk, ip, slot + 8, fp);
}

static enum generated_step return_by_link(struct walk *walk)
{
    const struct generated_frame *frame = walk->frame;

    return frame->fp < frame->sp || frame->fp % 8 ? GENERATED_LOST
                                                  : return_by(walk, frame->fp + 8, true);
}

static enum generated_step to_native(enum generated_step step)
{
    return step == STEP_ON ? GENERATED_LEFT : step;
}

/* Where a whole frame of that size has its return address. */
static uint64_t slot_above(const struct walk *walk, const struct hotspot_blob *blob)
{
    return walk->frame->sp + blob->frame_bytes - 8;
}

/*
 * Compilers describe only calls and safepoints, so any other instruction counts as the next of
 * those, as it does in the JVM's own profiler. Not so if a return lies between.
 */
static bool write_compiled(struct walk *walk, struct hotspot_blob *blob, uint32_t offset)
{
    const struct blob_site *site = hotspot_blob_site(blob, offset);
    const struct blob_span *span = hotspot_blob_span(blob, offset);

    if (!site || (site->offset != offset && span && span->start < site->offset))
        return write_frame(walk, blob->function);
    return write_scopes(walk, blob, site->scope);
}

static enum generated_step step_interrupted_method(struct walk *walk, struct hotspot_blob *blob)
{
    struct generated_frame *frame = walk->frame;
    uint32_t offset = (uint32_t)(frame->ip - blob->start);
    const struct blob_span *span = hotspot_blob_span(blob, offset);
    uint64_t slot = slot_above(walk, blob), top = 0;

    /* A call of an interpreted method passes through a stub at the end of its caller. */
    if (offset >= blob->stubs && generated_read_stack(frame, frame->sp, &top) &&
        top - blob->start < blob->stubs)
        return write_frame(walk, runtime_function(walk->jvm->process, "[call stub]", ""))
                   ? return_by(walk, frame->sp, false)
                   : GENERATED_LOST;
    if (span && span->start <= offset)
        return write_frame(walk, blob->function)
                   ? return_by(walk, frame->sp + span->depth, span->depth == 8)
                   : GENERATED_LOST;
    if (!write_compiled(walk, blob, offset) || !blob->has_prologue || offset >= blob->stubs)
        return GENERATED_LOST;
    /* A value is moved within the frame by a push and a pop. Wrappers save registers so too. */
    if (blob->kind == BLOB_WRAPPER)
        return return_by_link(walk);
    if (!holds_java_return(walk, slot) && holds_java_return(walk, slot + 8))
        slot += 8;
    return return_by(walk, slot, true);
}

static enum generated_step step_calling_method(struct walk *walk, struct hotspot_blob *blob)
{
    struct generated_frame *frame = walk->frame;
    uint64_t offset = frame->ip - blob->start, slot = slot_above(walk, blob);

    if (!blob->frame_bytes)
        return GENERATED_LOST;
    if (blob->kind == BLOB_WRAPPER) {
        /* The first frame of a virtual thread may have its arguments below the wrapper's frame. */
        if (frame->fp + 8 - slot < STUB_FRAME_MAX_BYTES)
            slot = frame->fp + 8;
        return write_frame(walk, blob->function) ? return_by(walk, slot, true) : GENERATED_LOST;
    }
    if (walk->is_entering)
        return write_frame(walk, blob->function) ? return_by(walk, slot, true) : GENERATED_LOST;
    if (is_deopt_handler(blob, offset)) {
        if (!generated_read_stack(frame, frame->sp + blob->original_pc, &offset))
            return GENERATED_BEYOND_COPY;
        offset -= blob->start;
    }

    const struct blob_site *site =
        offset < blob->size ? hotspot_blob_site(blob, (uint32_t)offset) : NULL;
    bool is_described = site && site->offset == offset;
    if (offset >= blob->size || (walk->callee_is_java && !is_described) ||
        !write_compiled(walk, blob, (uint32_t)offset))
        return GENERATED_LOST;
    return return_by(walk, slot, true);
}

static uint64_t slot_address(const struct walk *walk, enum slot slot)
{
    return walk->frame->fp - 8ULL * (slot - (slot >= SLOT_CACHE && walk->jvm->layout.version == 8));
}

static uint64_t read_slot(const struct walk *walk, enum slot slot)
{
    uint64_t value;

    return generated_read_stack(walk->frame, slot_address(walk, slot), &value) ? value : 0;
}

/* Later versions keep pointers into the frame as a count of words. */
static uint64_t read_pointer_slot(const struct walk *walk, enum slot slot)
{
    uint64_t value = read_slot(walk, slot);

    return (int64_t)value < 0 ? walk->frame->fp + 8 * value : value;
}

/*
 * The method that was at ADDRESS at some time since the sample, or NULL. A freed method still reads
 * well, so only one that has run since the last unloading is sure not to have made way for another.
 */
static struct hotspot_method *method_at(struct jvm *jvm, uint64_t address, bool must_read)
{
    struct hotspot_method *method = hotspot_methods_known(&jvm->methods, address);
    const struct hotspot_counter *unloads = &jvm->methods.unloads;
    bool is_current = method && method->checked_ns >= jvm->time_ns;

    if (method && !is_current && !must_read)
        is_current = (method->is_permanent && (method->ran_ns || jvm->has_ended)) ||
                     (unloads->steady_since_ns <= method->ran_ns &&
                      (!jvm->has_ended || was_calm(jvm, unloads)));
    if (is_current)
        return method;
    return has_room(jvm) ? hotspot_methods_read(&jvm->methods, address) : NULL;
}

static uint64_t name_interpreted(const struct walk *walk)
{
    const struct generated_frame *frame = walk->frame;
    uint64_t address = read_slot(walk, SLOT_METHOD), saved = read_slot(walk, SLOT_BYTECODE);

    /* A class that is redefined gives up its Methods' addresses without being unloaded. */
    for (unsigned attempt = 0; attempt < 2; attempt++) {
        struct hotspot_method *method = method_at(walk->jvm, address, attempt);

        /*
         * Only a class that is loaded in the same way as its predecessor can have its methods,
         * their bytecodes and its constants all at the same addresses, and a permanent one has none
         * such.
         */
        if (!method || (!method->is_permanent && method->since_ns > walk->jvm->time_ns))
            break;

        uint64_t first = method->constant + walk->jvm->layout.constant.size;
        if (method->cache != read_slot(walk, SLOT_CACHE) ||
            (method->code_size && saved - first >= method->code_size))
            continue;
        method->ran_ns = MAX(method->ran_ns, walk->jvm->time_ns);
        if (!method->code_size)
            return method->function;
        /* The running frame has its place in a register, and saves it only for calls. */
        if (frame->is_exact && frame->registers[REGISTER_R13] - first < method->code_size)
            saved = frame->registers[REGISTER_R13];
        return hotspot_method_frame(method, (unsigned)(saved - first));
    }
    return unnamed();
}

static enum generated_step leave_interpreted(struct walk *walk, uint64_t caller_sp)
{
    enum generated_step step = return_by_link(walk);

    /* The arguments that were added for the interpreter lie between. */
    if (step != STEP_ON || is_linked_caller(walk->jvm, walk->frame->ip))
        return step;
    /* When compiled code is deoptimised, its caller's frame may also end a word further down. */
    if (caller_sp + 8 < walk->frame->sp)
        return GENERATED_LOST;
    walk->frame->sp = caller_sp;
    return STEP_ON;
}

static enum generated_step step_whole_interpreted(struct walk *walk)
{
    const struct generated_frame *frame = walk->frame;
    uint64_t lowest = slot_address(walk, SLOT_MONITORS), word;
    uint64_t last_sp = read_pointer_slot(walk, SLOT_LAST_SP);
    uint64_t monitors = read_pointer_slot(walk, SLOT_MONITORS);

    if (frame->fp < frame->sp || lowest < frame->sp || lowest > frame->fp)
        return GENERATED_LOST;
    if (!generated_read_stack(frame, frame->fp - 8, &word))
        return frame->fp - frame->sp < MiB ? GENERATED_BEYOND_COPY : GENERATED_LOST;
    if (monitors > lowest || monitors + 16 < frame->sp)
        return GENERATED_LOST;
    /* Under a frame that has called, there may be compiled ones that left its pointer alone. */
    if (frame->is_exact && last_sp > frame->sp + 16)
        return GENERATED_LOST;
    if (!write_frame(walk, name_interpreted(walk)))
        return GENERATED_LOST;
    return leave_interpreted(walk, word);
}

static const struct interpreter_span *span_at(const struct jvm *jvm, uint64_t address)
{
    array_for_each (span, &jvm->code.interpreter_spans)
        if (address >= span->start && address < span->end)
            return span;
    return NULL;
}

static bool write_entered(struct walk *walk, uint64_t address)
{
    const struct hotspot_method *method = method_at(walk->jvm, address, true);

    return write_frame(walk, method && method->since_ns <= walk->jvm->time_ns
                                 ? hotspot_method_frame(method, 0)
                                 : unnamed());
}

static bool write_interpreter(struct walk *walk)
{
    return write_frame(walk, runtime_function(walk->jvm->process, "[Interpreter]", ""));
}

/* A method is entered with itself in %rbx, and its caller's stack pointer in %r13. */
static enum generated_step step_interrupted_interpreter(struct walk *walk)
{
    const struct generated_frame *frame = walk->frame;
    const struct interpreter_span *span = span_at(walk->jvm, frame->ip);
    const uint64_t *registers = frame->registers;
    uint64_t method = registers[REGISTER_BX], r13 = registers[REGISTER_R13], top = 0;
    size_t count = *walk->count;
    enum generated_step step;

    generated_read_stack(frame, frame->sp, &top);
    if (span && span->kind == INTERPRETER_ENTERING) {
        uint64_t ip = is_java_return(walk->jvm, top) ? top : registers[REGISTER_AX];

        if (!is_java_return(walk->jvm, ip))
            return write_interpreter(walk), GENERATED_LOST;
        return write_entered(walk, method) ? go_to(walk, ip, r13, frame->fp) : GENERATED_LOST;
    }
    if (span && span->kind != INTERPRETER_BUILDING)
        return write_interpreter(walk) ? go_to(walk, span->kind == INTERPRETER_LEFT ? top : r13,
                                               registers[REGISTER_BX], frame->fp)
                                       : GENERATED_LOST;
    if (span && frame->sp <= frame->fp && frame->sp >= slot_address(walk, SLOT_MONITORS)) {
        if (frame->sp <= slot_address(walk, SLOT_METHOD))
            method = read_slot(walk, SLOT_METHOD);
        if (!write_entered(walk, method))
            return GENERATED_LOST;
        return leave_interpreted(walk,
                                 frame->sp < frame->fp ? read_slot(walk, SLOT_CALLER_SP) : r13);
    }
    step = step_whole_interpreted(walk);
    if (*walk->count == count)
        write_interpreter(walk);
    return step;
}

/* Whether ADDRESS follows a call of the code from START to END. */
static bool is_return_from(const struct jvm *jvm, uint64_t address, uint64_t start, uint64_t end)
{
    uint64_t target;
    uint8_t call[13];

    if (!hotspot_code_holds(&jvm->code, address) ||
        !runtime_read(jvm->process, address - sizeof(call), call, sizeof(call)))
        return false;
    if (call[8] == 0xe8)
        target = address + (uint64_t)(int32_t)hotspot_field(call, 9, 4);
    else if (memcmp(call, "\x49\xba", 2) == 0 && memcmp(call + 10, "\x41\xff\xd2", 3) == 0)
        target = hotspot_field(call, 2, 8);
    else
        return false;
    return target >= start && target < end;
}

static bool holds_return_from(const struct walk *walk, uint64_t slot, uint64_t start, uint64_t end)
{
    uint64_t address;

    return generated_read_stack(walk->frame, slot, &address) &&
           is_return_from(walk->jvm, address, start, end);
}

/* Nothing says how far a stub has got with its frame, so its caller is known by the call. */
static enum generated_step leave_stub(struct walk *walk, const struct hotspot_blob *blob)
{
    const struct generated_frame *frame = walk->frame;
    uint64_t start = blob->start, end = start + blob->size, slot = slot_above(walk, blob), top,
             link;
    bool has_size = blob->frame_bytes >= 16;

    /* The frames that it makes up hold leftovers at first. */
    if (blob->kind == BLOB_DEOPT) {
        if (!has_size || frame->is_exact || !generated_read_stack(frame, slot, &top) ||
            is_linked_caller(walk->jvm, top))
            return GENERATED_LOST;
        walk->callee_is_java = true;
        return return_by(walk, slot, true);
    }
    if (has_size && !frame->is_exact && holds_java_return(walk, slot))
        return return_by(walk, slot, true);
    if (frame->fp - frame->sp < STUB_FRAME_MAX_BYTES &&
        holds_return_from(walk, frame->fp + 8, start, end))
        return return_by_link(walk);
    /* The barrier that a method passes on entry pushes a word before it links its frame. */
    if (frame->fp - frame->sp < STUB_FRAME_MAX_BYTES &&
        generated_read_stack(frame, frame->fp + 8, &top) && top == UINT64_MAX &&
        holds_return_from(walk, frame->fp + 16, start, end) &&
        generated_read_stack(frame, frame->fp, &link) &&
        generated_read_stack(frame, frame->fp + 16, &top)) {
        walk->is_entering = true;
        return go_to(walk, top, frame->fp + 24, link);
    }
    if (has_size && holds_return_from(walk, slot, start, end))
        return return_by(walk, slot, true);
    if (!frame->is_exact)
        return GENERATED_LOST;
    if (holds_return_from(walk, frame->sp, start, end))
        return return_by(walk, frame->sp, false);
    if (generated_read_stack(frame, frame->sp, &top) && top == frame->fp &&
        holds_return_from(walk, frame->sp + 8, start, end))
        return return_by(walk, frame->sp + 8, false);
    return GENERATED_LOST;
}

static enum generated_step step_stub(struct walk *walk, struct hotspot_blob blob)
{
    const struct generated_frame *frame = walk->frame;
    uint64_t top = 0, slot;

    if ((walk->callee_is_java && blob.kind != BLOB_UPCALL) || !write_frame(walk, blob.function))
        return GENERATED_LOST;
    walk->callee_is_java = blob.kind == BLOB_FRAMELESS || blob.kind == BLOB_ADAPTER;
    generated_read_stack(frame, frame->sp, &top);
    switch (blob.kind) {
    case BLOB_FRAMELESS:
        return frame->is_exact ? return_by(walk, frame->sp, false) : GENERATED_LOST;
    case BLOB_ADAPTER:
        /* For a compiled caller it saves the stack pointer in %r13, and only then moves it. */
        if (!frame->is_exact || (!is_linked_caller(walk->jvm, top) &&
                                 frame->registers[REGISTER_R13] - frame->sp < STUB_FRAME_MAX_BYTES))
            return GENERATED_LOST;
        return return_by(walk, frame->sp, false);
    case BLOB_LEAF:
        return frame->is_exact ? to_native(return_by(walk, frame->sp, false)) : GENERATED_LOST;
    case BLOB_UNWIND:
        /* It aligns the stack for its one call, and in the end pops the return address. */
        slot = frame->is_exact ? frame->sp : frame->sp + 8;
        return slot % 16 == 8 && holds_java_return(walk, slot) ? return_by(walk, slot, false)
                                                               : GENERATED_LOST;
    case BLOB_UPCALL:
        return frame->is_exact ? GENERATED_LOST : to_native(return_by_link(walk));
    default:
        return leave_stub(walk, &blob);
    }
}

/*
 * Whether the stack shows that the code which is in doubt is what ran at CALLEE, from which the
 * walk has just stepped. Its frame must lead to a caller, and either that calls this very code, or
 * the frame is at one of the code's own calls. Classes that are newer than the sample could be
 * copies of its own, and would pass all that.
 */
static bool confirm(struct walk *walk, const struct generated_frame *callee)
{
    struct jvm *jvm = walk->jvm;

    if (!is_java_return(jvm, walk->frame->ip))
        return false;

    struct hotspot_blob *blob = hotspot_code_known(&jvm->code, callee->ip - !callee->is_exact);
    if (!blob || blob->methods_since_ns > jvm->time_ns)
        return false;

    uint32_t offset = (uint32_t)(callee->ip - blob->start);
    const struct blob_site *site = callee->is_exact ? NULL : hotspot_blob_site(blob, offset);
    if (!(site && site->offset == offset) &&
        !is_return_from(jvm, walk->frame->ip, blob->start, blob->start + blob->size))
        return false;
    blob->since_ns = MIN(blob->since_ns, jvm->time_ns);
    blob->is_provisional = false;
    return true;
}

static enum generated_step step_method(struct walk *walk, struct hotspot_blob *blob)
{
    const struct generated_frame before = *walk->frame;
    const struct jvm *jvm = walk->jvm;
    size_t count_before = *walk->count;
    bool is_new = blob->loaded_ns > jvm->time_ns, needs_proof = is_in_doubt(jvm, blob);
    enum generated_step step =
        before.is_exact ? step_interrupted_method(walk, blob) : step_calling_method(walk, blob);

    walk->is_entering = false;
    walk->callee_is_java = true;
    /* Even where nothing says that code was freed, a frame must fit when it is first seen. */
    if (needs_proof ? step == STEP_ON && confirm(walk, &before)
                    : !is_new || step != STEP_ON || hotspot_code_holds(&jvm->code, walk->frame->ip))
        return step;
    *walk->frame = before;
    *walk->count = count_before;
    return lose_unnamed(walk);
}

static enum generated_step step_once(struct walk *walk)
{
    const struct generated_frame *frame = walk->frame;
    struct jvm *jvm = walk->jvm;
    enum generated_step step;

    /* The stub by which the JVM and JNI call Java says nothing, and is left out. */
    if (!frame->is_exact && frame->ip == jvm->code.call_stub_return)
        return to_native(return_by_link(walk));
    if (is_in_interpreter(jvm, frame->ip)) {
        step = frame->is_exact ? step_interrupted_interpreter(walk) : step_whole_interpreted(walk);
        walk->callee_is_java = true;
        return step;
    }
    if (!hotspot_code_holds(&jvm->code, frame->ip))
        return GENERATED_LOST;

    struct hotspot_blob *blob = blob_at(jvm, frame->ip - !frame->is_exact);
    if (blob && (blob->kind == BLOB_COMPILED || blob->kind == BLOB_WRAPPER))
        return step_method(walk, blob);
    return blob && !is_in_doubt(jvm, blob) ? step_stub(walk, *blob) : lose_unnamed(walk);
}

static enum generated_step step(void *state, struct generated_frame *frame, uint64_t *frames,
                                size_t *count, size_t capacity)
{
    struct walk walk = {state, frame, frames, count, capacity, false, false};
    uint64_t first_sp = frame->sp;

    if (!hotspot_code_holds(&walk.jvm->code, frame->ip))
        return GENERATED_NOT_MINE;
    for (;;) {
        struct generated_frame before = *frame;
        size_t count_before = *count;
        enum generated_step result = step_once(&walk);

        /* With frame pointers, the kernel's chain goes on where the copy ends. */
        if (result == GENERATED_BEYOND_COPY && walk.jvm->code.keeps_frame_pointers &&
            !before.is_exact) {
            *frame = before;
            *count = count_before;
            return frame->sp == first_sp ? GENERATED_NOT_MINE : GENERATED_LEFT;
        }
        if (result != STEP_ON)
            return result;
    }
}

static void begin_sample(void *state, uint64_t time_ns, uint32_t tid)
{
    struct jvm *jvm = state;
    uint64_t now_ns;

    (void)tid;
    jvm->time_ns = time_ns;
    if (time_ns <= jvm->alive_ns)
        return;
    now_ns = monotonic_ns();
    hotspot_counter_read(&jvm->methods.unloads, jvm->process);
    hotspot_counter_read(&jvm->methods.collections, jvm->process);
    if (jvm->layout.version <= 11)
        hotspot_counter_read(&jvm->methods.safepoints, jvm->process);
    jvm->has_ended = !runtime_read_word(jvm->process, jvm->layout.statics.interpreter);
    if (!jvm->has_ended)
        jvm->alive_ns = now_ns;
}

static int load(struct runtime_process *process, const struct runtime_binary *binary,
                struct runtime_build *ret)
{
    struct hotspot_layout *layout = ret->layout = xnew(struct hotspot_layout);
    int error =
        hotspot_layout_read(process, runtime_symbol(process, binary, "gHotSpotVMStructs").address,
                            runtime_symbol(process, binary, "gHotSpotVMTypes").address, layout);

    if (layout->version)
        text_format(ret->version, sizeof(ret->version), "%u", layout->version);
    hotspot_layout_move(layout, -binary->bias);
    return error;
}

static void detach(void *state)
{
    struct jvm *jvm = state;

    hotspot_code_done(&jvm->code);
    hotspot_methods_done(&jvm->methods);
    free(jvm);
}

static int attach(struct runtime_process *process, const struct runtime_binary *binary,
                  const void *layout, void **ret_state)
{
    struct jvm *jvm = xnew(struct jvm);

    jvm->process = process;
    jvm->layout = *(const struct hotspot_layout *)layout;
    hotspot_layout_move(&jvm->layout, binary->bias);
    if (!hotspot_has_started(process, &jvm->layout)) {
        free(jvm);
        return -EAGAIN;
    }
    hotspot_methods_init(&jvm->methods, process, &jvm->layout);
    /* Elsewhere the fault is not the version's, and the core names the architecture. */
    /* NOLINTNEXTLINE(misc-redundant-expression): the sides differ on other hosts */
    if (!hotspot_code_init(&jvm->code, &jvm->methods) && UNWIND_HOST_ARCH == UNWIND_ARCH_X86_64) {
        detach(jvm);
        return -ENOTSUP;
    }
    /* Whatever is freed from now on is noticed. */
    begin_sample(jvm, 1, 0);
    *ret_state = jvm;
    return 0;
}

static size_t memory_bytes(const void *state)
{
    const struct jvm *jvm = state;

    return sizeof(*jvm) + jvm->code.bytes + jvm->methods.bytes;
}

const struct runtime_walker hotspot_walker = {
    .name = "HotSpot",
    .language = LANGUAGE_JAVA,
    .symbol = "gHotSpotVMStructs",
    .file_names = (const char *const[]){"libjvm.so", NULL},
    .load = load,
    .attach = attach,
    .detach = detach,
    .memory_bytes = memory_bytes,
    .begin_sample = begin_sample,
    .step = step,
};
