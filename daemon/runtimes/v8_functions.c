#include "runtimes/v8_functions.h"

#include "base/clock.h"
#include "base/text.h"

#define SHARED_DATA 8
#define SHARED_MAX_BYTES 64
#define VECTOR_SHARED 24
#define INTERPRETER_DATA_BYTECODE 8
#define DEBUG_INFO_SCRIPT 24

#define SCRIPT_SOURCE 8
#define SCRIPT_NAME 16
#define SCRIPT_LINE_OFFSET 24
#define SCRIPT_ID 64
#define SCRIPT_WRAPPED_ARGUMENTS 72
#define SCRIPT_FUNCTIONS 88
#define SCRIPT_BYTES 120

/* A WeakArrayList has its capacity first. */
#define LIST_LENGTH 16
#define LIST_ITEMS 24

#define SCOPE_FLAGS 8
#define SCOPE_LOCALS 24
#define SCOPE_VARIABLE_PART 32
#define SCOPE_TYPE 15
#define SCOPE_HAS_CLASS_VARIABLE (1U << 10)
#define SCOPE_HAS_NAME (3U << 12)
#define SCOPE_HAS_INFERRED_NAME (1U << 14)
/* From this many on, the names of a scope's variables are in a table of their own. */
#define SCOPE_INLINE_NAMES_END 75

/* The functions of a longer script have no lines. */
#define SOURCE_MAX_BYTES (32 * MiB)
#define SOURCE_LINES_MAX (2 * MiB)
#define LINE_ATTEMPTS 3
#define SOURCE_STEP_BYTES (64 * KiB)

/* Passes over all functions may take this share of the time, after a burst. */
#define INDEX_SHARE 200
#define INDEX_BURST_NS (100 * NS_PER_MS)
#define INDEX_MAX (256 * KiB)

struct v8_script {
    uint64_t since_ns;
    int32_t line_offset;
    bool has_lines, is_wrapped;
    ARRAY(uint32_t) line_starts; /* of all but the first */
    char file[];
};

void v8_functions_done(struct v8_functions *functions)
{
    map_for_each (slot, &functions->scripts) {
        array_free(&((struct v8_script *)slot->value)->line_starts);
        free(slot->value);
    }
    map_done(&functions->scripts);
    map_done(&functions->by_bytecode);
}

size_t v8_functions_bytes(const struct v8_functions *functions)
{
    return functions->script_bytes +
           (functions->scripts.capacity + functions->by_bytecode.capacity) *
               sizeof(struct map_slot);
}

/* Scripts */

struct line_counter {
    struct v8_script *script;
    uint32_t position, last;
};

static inline void count_character(struct line_counter *counter, uint32_t character)
{
    struct v8_script *script = counter->script;

    counter->position++;
    if (character == '\n' && counter->last == '\r' && script->line_starts.count)
        *array_last(&script->line_starts) = counter->position;
    else if (character == '\n' || character == '\r' || (character | 1) == 0x2029)
        array_push(&script->line_starts, counter->position);
    counter->last = character;
}

static void count_latin1(struct line_counter *counter, const uint8_t *text, size_t length)
{
    uint32_t start = counter->position;

    if (counter->last == '\r' || memchr(text, '\r', length)) {
        for (size_t i = 0; i < length; i++)
            count_character(counter, text[i]);
        return;
    }
    for (const uint8_t *at = text; (at = memchr(at, '\n', length - (size_t)(at - text))); at++)
        array_push(&counter->script->line_starts, start + (uint32_t)(at - text) + 1);
    counter->position += (uint32_t)length;
}

/* V8 has such a table only once it has needed a line itself. Nothing else of the source is kept. */
static bool count_lines(struct v8_heap *heap, uint64_t source, struct v8_script *script)
{
    _cleanup_free_ uint16_t *text = xmalloc(SOURCE_STEP_BYTES);
    struct v8_text parts[V8_TEXT_PARTS];
    int count = v8_string_parts(heap, source, parts);
    struct line_counter counter = {.script = script};
    uint64_t total = 0;

    for (int i = 0; i < count; i++) {
        uint64_t bytes = (uint64_t)parts[i].length * parts[i].width;

        total += bytes;
        for (uint64_t done = 0; done < bytes; done += SOURCE_STEP_BYTES) {
            size_t step = MIN(bytes - done, SOURCE_STEP_BYTES);

            if (total > SOURCE_MAX_BYTES || script->line_starts.count > SOURCE_LINES_MAX ||
                !runtime_read(heap->process, parts[i].address + done, text, step))
                return false;
            if (parts[i].width == 1)
                count_latin1(&counter, (const uint8_t *)text, step);
            for (size_t at = 0; parts[i].width == 2 && at < step / 2; at++)
                count_character(&counter, text[at]);
        }
    }
    return count >= 0;
}

/* A module is one file whether it was required or imported. A data: URL is itself the source. */
static void append_file(struct buffer *out, const char *name)
{
    const char *path = text_after_prefix(name, "file://");

    if (!path) {
        buffer_append_text(out, text_after_prefix(name, "data:") ? "data:"
                                : *name                          ? name
                                                                 : "<eval>");
        return;
    }
    for (; *path && *path != '?' && *path != '#'; path++) {
        uint8_t byte;
        bool is_escape = *path == '%' && path[1] && text_hex_byte(path + 1, &byte) && byte;

        buffer_u8(out, is_escape ? byte : (uint8_t)*path);
        path += is_escape ? 2 : 0;
    }
}

static struct v8_script *read_script(struct v8_functions *functions, uint64_t address)
{
    _cleanup_(buffer_done) struct buffer name = {0};
    _cleanup_(buffer_done) struct buffer file = {0};
    struct v8_heap *heap = functions->heap;
    uint8_t head[SCRIPT_BYTES], again[SCRIPT_BYTES];
    struct v8_script *script;

    if (v8_read_object(heap, address, head, sizeof(head)) != heap->layout->types.script)
        return NULL;

    uint32_t id = (uint32_t)v8_int(v8_word_in(head, SCRIPT_ID));
    if ((script = map_get(&functions->scripts, id)))
        return script;

    if (!v8_read_name(heap, v8_word_in(head, heap->layout->at.script_url), &name) ||
        (!name.size && !v8_read_name(heap, v8_word_in(head, SCRIPT_NAME), &name)))
        return NULL;
    append_file(&file, buffer_text(&name));
    script = xcalloc(1, sizeof(*script) + file.size + 1);
    memcpy(script->file, buffer_text(&file), file.size);
    script->line_offset = v8_int(v8_word_in(head, SCRIPT_LINE_OFFSET));
    script->is_wrapped = v8_type(heap, v8_word_in(head, SCRIPT_WRAPPED_ARGUMENTS)) ==
                         heap->layout->types.fixed_array;
    script->has_lines = count_lines(heap, v8_word_in(head, SCRIPT_SOURCE), script);
    script->since_ns = monotonic_ns();

    /* Its strings may be young, and so move at any time. */
    v8_read_object(heap, address, again, sizeof(again));
    bool has_moved = memcmp(head, again, SCRIPT_LINE_OFFSET) != 0 ||
                     v8_word_in(head, SCRIPT_ID) != v8_word_in(again, SCRIPT_ID);
    /* In the middle of a collection the script may still point to where its source was. */
    functions->line_failures = script->has_lines ? 0 : functions->line_failures + 1;
    has_moved |= functions->line_failures % LINE_ATTEMPTS != 0;
    if (has_moved || !script->has_lines)
        array_free(&script->line_starts);
    if (has_moved) {
        free(script);
        return NULL;
    }
    map_put(&functions->scripts, id, script);
    functions->script_bytes +=
        sizeof(*script) + file.size + script->line_starts.capacity * sizeof(uint32_t);
    return script;
}

uint32_t v8_script_line(const struct v8_script *script, int64_t position)
{
    size_t low = 0, high = script ? script->line_starts.count : 0;

    if (!script || !script->has_lines || position < 0)
        return 0;
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (script->line_starts.items[middle] <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return (uint32_t)MAX((int64_t)low + 1 + script->line_offset, 0);
}

void v8_note_script(struct v8_functions *functions, struct v8_function_id id, uint64_t time_ns)
{
    struct v8_script *script = map_get(&functions->scripts, (uint32_t)id.script);

    if (script)
        script->since_ns = MIN(script->since_ns, time_ns);
}

bool v8_had_script(const struct v8_functions *functions, struct v8_function_id id, uint64_t time_ns)
{
    const struct v8_script *script = map_get(&functions->scripts, (uint32_t)id.script);

    return script && script->since_ns <= time_ns;
}

/* Functions */

static bool read_shared(struct v8_heap *heap, uint64_t shared, uint8_t out[SHARED_MAX_BYTES])
{
    return v8_read_object(heap, shared, out, heap->layout->at.shared_literal_id + 4U) ==
           heap->layout->types.shared;
}

/* Before V8 12, a debugger puts an object of its own in between. */
static uint64_t script_of(struct v8_heap *heap, const uint8_t *shared)
{
    uint64_t script = v8_word_in(shared, heap->layout->at.shared_script);

    return heap->layout->at.major < 12 && v8_type(heap, script) == heap->layout->types.debug_info
               ? v8_field(heap, script, DEBUG_INFO_SCRIPT)
               : script;
}

bool v8_function_id_of(struct v8_functions *functions, uint64_t shared, struct v8_function_id *ret)
{
    struct v8_heap *heap = functions->heap;
    uint8_t head[SHARED_MAX_BYTES], script[SCRIPT_ID + 8];

    if (!read_shared(heap, shared, head) ||
        v8_read_object(heap, script_of(heap, head), script, sizeof(script)) !=
            heap->layout->types.script)
        return false;
    *ret = (struct v8_function_id){v8_int(v8_word_in(script, SCRIPT_ID)),
                                   (int32_t)v8_u32_in(head, heap->layout->at.shared_literal_id)};
    return true;
}

/* Appends the function's name, or else the one that the parser inferred. */
static bool read_scope(struct v8_heap *heap, uint64_t scope, struct buffer *name,
                       int32_t *ret_start)
{
    uint16_t major = heap->layout->at.major;
    uint8_t head[SCOPE_VARIABLE_PART];

    if (v8_read_object(heap, scope, head, sizeof(head)) != heap->layout->types.scope_info)
        return false;

    uint32_t flags = v8_u32_in(head, major >= 13 ? SCOPE_FLAGS : SCOPE_FLAGS + 4);
    size_t locals = (uint32_t)v8_int(v8_word_in(head, SCOPE_LOCALS));
    bool is_module = (flags & SCOPE_TYPE) == (major >= 13 ? 5 : 3);
    size_t at = SCOPE_VARIABLE_PART + (major >= 13 ? 16U : 0) +
                (major >= 12 && is_module ? 8U : 0) +
                8 * (locals < SCOPE_INLINE_NAMES_END ? locals : 1) + 8 * locals +
                (flags & SCOPE_HAS_CLASS_VARIABLE ? 8 : 0);
    static const struct {
        uint32_t flag, bytes;
    } names[] = {{SCOPE_HAS_NAME, 16}, {SCOPE_HAS_INFERRED_NAME, 8}};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (!(flags & names[i].flag))
            continue;
        if (!name->size && !v8_read_name(heap, v8_field(heap, scope, at), name))
            return false;
        at += names[i].bytes;
    }
    *ret_start = v8_int(v8_field(heap, scope, major >= 13 ? SCOPE_VARIABLE_PART : at));
    return true;
}

bool v8_function_read(struct v8_functions *functions, uint64_t shared, struct v8_function *ret)
{
    _cleanup_(buffer_done) struct buffer name = {0};
    struct v8_heap *heap = functions->heap;
    uint8_t head[SHARED_MAX_BYTES];
    int32_t start = -1;

    *ret = (struct v8_function){0};
    if (!read_shared(heap, shared, head))
        return false;

    uint64_t scope = v8_word_in(head, heap->layout->at.shared_name);
    uint32_t literal = v8_u32_in(head, heap->layout->at.shared_literal_id);
    ret->script = read_script(functions, script_of(heap, head));
    if (!ret->script || !read_scope(heap, scope, &name, &start))
        return false;

    /* A CommonJS module is compiled as the body of a function. */
    bool is_top = literal == 0 || (literal == 1 && ret->script->is_wrapped);
    ret->frame = runtime_function(heap->process,
                                  name.size ? buffer_text(&name)
                                  : is_top  ? "(top level)"
                                            : "(anonymous)",
                                  ret->script->file);
    ret->first_line = v8_script_line(ret->script, MAX(start, 0));
    return true;
}

/* From bytecode to its function, for which V8 has no pointer */

uint64_t v8_bytecode_of(struct v8_heap *heap, uint64_t shared)
{
    const struct v8_types *types = &heap->layout->types;
    uint64_t head[2];

    if (v8_read_object(heap, shared, head, sizeof(head)) != types->shared)
        return 0;

    uint64_t data = v8_word_in(head, SHARED_DATA);
    uint16_t type = v8_type(heap, data);
    if (type == types->code) {
        data = v8_field(heap, data, heap->layout->at.code_data);
        type = v8_type(heap, data);
    }
    if (type == types->interpreter_data)
        return v8_field(heap, data, INTERPRETER_DATA_BYTECODE);
    return type == types->bytecode ? data : 0;
}

/* Its type is not checked: where a closure was before it moved, only its first word has changed. */
uint64_t v8_shared_of_closure(struct v8_functions *functions, uint64_t closure)
{
    return v8_field(functions->heap, closure, functions->heap->layout->closure_shared);
}

uint64_t v8_shared_of_vector(struct v8_functions *functions, uint64_t vector)
{
    struct v8_heap *heap = functions->heap;
    uint8_t head[VECTOR_SHARED + 8];

    return v8_read_object(heap, vector, head, sizeof(head)) == heap->layout->types.feedback_vector
               ? v8_word_in(head, VECTOR_SHARED)
               : 0;
}

static void index_script(struct v8_functions *functions, uint64_t script)
{
    struct v8_heap *heap = functions->heap;
    uint64_t list = v8_type(heap, script) == heap->layout->types.script
                        ? v8_field(heap, script, SCRIPT_FUNCTIONS)
                        : 0;
    uint32_t count = (uint32_t)v8_int(v8_field(heap, list, V8_ARRAY_LENGTH));

    for (size_t i = 0; i < count && v8_heap_may_go_on(heap); i++) {
        uint64_t shared = v8_strong(v8_field(heap, list, V8_ARRAY_ITEMS + 8 * i));
        uint64_t bytecode = v8_bytecode_of(heap, shared);

        if (bytecode && functions->by_bytecode.count < INDEX_MAX)
            map_put(&functions->by_bytecode, bytecode, (void *)(uintptr_t)shared);
    }
}

/* In a heap too large for one pass, the next goes on where this one stops. */
static void index_functions(struct v8_functions *functions)
{
    struct v8_heap *heap = functions->heap;
    uint64_t start_ns = monotonic_ns(), cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t list = runtime_read_word(heap->process, functions->script_list_root);
    uint32_t count = (uint32_t)v8_int(v8_field(heap, list, LIST_LENGTH));

    if (functions->spent_until_ns > start_ns + INDEX_SHARE * INDEX_BURST_NS ||
        v8_type(heap, list) != heap->layout->types.weak_array_list)
        return;
    if (functions->indexed_ns <= heap->collected_ns)
        map_done(&functions->by_bytecode);
    v8_heap_begin_pass(heap);
    for (uint32_t i = 0; i < count && v8_heap_may_go_on(heap); i++) {
        size_t index = functions->next_script++ % count;

        index_script(functions, v8_strong(v8_field(heap, list, LIST_ITEMS + 8 * index)));
    }
    v8_heap_end_pass(heap);
    functions->indexed_ns = start_ns;
    functions->spent_until_ns = MAX(functions->spent_until_ns, start_ns) +
                                INDEX_SHARE * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
}

/* A function that has been freed leaves remains that look whole, so an older index is of no use. */
static uint64_t look_in_index(struct v8_functions *functions, uint64_t bytecode)
{
    uint64_t shared = (uintptr_t)map_get(&functions->by_bytecode, bytecode);

    v8_heap_check(functions->heap);
    return functions->indexed_ns > functions->heap->collected_ns &&
                   v8_bytecode_of(functions->heap, shared) == bytecode
               ? shared
               : 0;
}

uint64_t v8_shared_of_bytecode(struct v8_functions *functions, uint64_t bytecode,
                               const struct v8_clues *clues)
{
    struct v8_heap *heap = functions->heap;
    uint64_t shared;

    if (v8_type(heap, bytecode) != heap->layout->types.bytecode)
        return 0;
    shared = v8_shared_of_closure(functions, clues->closure);
    if (v8_bytecode_of(heap, shared) == bytecode)
        return shared;
    shared = v8_shared_of_vector(functions, clues->feedback_vector);
    if (v8_bytecode_of(heap, shared) == bytecode)
        return shared;
    /* Most closures are young, and gone within milliseconds. */
    shared = look_in_index(functions, bytecode);
    if (shared || heap->has_ended || heap->collected_ns >= heap->checked_ns ||
        functions->indexed_ns > MAX(clues->time_ns, heap->collected_ns))
        return shared;
    index_functions(functions);
    return look_in_index(functions, bytecode);
}
