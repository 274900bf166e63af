#include "runtimes/v8_code.h"

#include "base/cursor.h"
#include "runtimes/v8_translation.h"
#include "unwind/x86_64/instruction.h"

#define CODE_ALIGNMENT 64
#define CODE_MAX_BYTES (2 * MiB)
#define CODE_HEAD_BYTES 64
#define CODE_INSTRUCTIONS 40
#define INSTRUCTIONS_CODE 8
#define KIND_MASK 15
#define KIND_REGEXP 3
#define SCAN_BYTES 4096
#define WRAPPER_SHARED 8
#define INTERPRETER_DATA_BYTECODE 8
#define DATA_HEAD_ITEMS 9

/* These follow the inlinings. Each point has its bytecode, its translation and its exit. */
#define DATA_CHECK_COUNT 2
#define DATA_FIRST_POINT 4
#define POINT_WORDS 3
#define POINT_TRANSLATION 1
#define POINT_EXIT 2
#define POINTS_MAX 4096

#define TABLE_MAX_BYTES MiB
#define INLININGS_MAX 1024
#define INLINING_BYTES 16
#define PROLOGUE_BYTES 96
#define LAST_ROW_BYTES 512
#define SAFEPOINTS_MAX 16384

/* The prefixes, which scale the operands of the next bytecode, come first. */
#define BYTECODE_PREFIXES 4

static const struct v8_row no_row = {.inlining = V8_NOT_INLINED};

/* Finding */

static uint64_t data_item(const uint8_t *data, uint16_t index)
{
    return v8_word_in(data, V8_ARRAY_ITEMS + 8U * index);
}

bool v8_find_bytecode(struct v8_functions *functions, uint64_t bytecode,
                      const struct v8_clues *clues, struct v8_code_place *ret)
{
    *ret = (struct v8_code_place){.id = {.start = bytecode, .kind = V8_CODE_BYTECODE},
                                  .shared = v8_shared_of_bytecode(functions, bytecode, clues),
                                  .bytecode = bytecode};
    if (!v8_function_id_of(functions, ret->shared, &ret->id.function))
        return false;
    ret->id.size = (uint32_t)v8_int(v8_field(functions->heap, bytecode, V8_ARRAY_LENGTH));
    return true;
}

/* Large code runs on into further pages, which have no head. WebAssembly is in none. */
static uint64_t find_page(const struct v8_heap *heap, uint64_t address)
{
    for (uint64_t page = address - address % V8_PAGE_BYTES; address - page < CODE_MAX_BYTES;
         page -= V8_PAGE_BYTES)
        if (v8_heap_around(heap->process, heap->layout, page) == heap->address)
            return page;
    return 0;
}

/* Code does not overlap, so the nearest header before ADDRESS is that of any code around it. */
static uint64_t find_header(struct v8_heap *heap, uint64_t address)
{
    const struct v8_layout *layout = heap->layout;
    uint16_t type = layout->types.instructions ?: layout->types.code;
    size_t first = -(size_t)layout->at.header_bytes % CODE_ALIGNMENT;
    uint64_t page = find_page(heap, address);
    uint8_t bytes[SCAN_BYTES];

    for (uint64_t block = address - address % SCAN_BYTES; page && block >= page;
         block -= SCAN_BYTES) {
        if (!runtime_read(heap->process, block, bytes, sizeof(bytes)))
            return 0;
        for (size_t at = SCAN_BYTES - CODE_ALIGNMENT + first; at < SCAN_BYTES; at -= CODE_ALIGNMENT)
            if (block + at <= address && v8_map_type(heap, v8_word_in(bytes, at)) == type)
                return block + at;
    }
    return 0;
}

static bool identify_optimised(struct v8_functions *functions, uint64_t data,
                               struct v8_code_place *place)
{
    struct v8_heap *heap = functions->heap;
    uint8_t items[V8_ARRAY_ITEMS + 8 * DATA_HEAD_ITEMS];

    if (v8_read_object(heap, data, items, sizeof(items)) == V8_NO_TYPE ||
        v8_int(v8_word_in(items, V8_ARRAY_LENGTH)) < DATA_HEAD_ITEMS)
        return false;
    place->id.compilation = v8_int(data_item(items, heap->layout->at.data_id));
    place->shared = data_item(items, heap->layout->at.data_shared);
    if (heap->layout->types.shared_wrapper &&
        v8_type(heap, place->shared) == heap->layout->types.shared_wrapper)
        place->shared = v8_field(heap, place->shared, WRAPPER_SHARED);
    return v8_function_id_of(functions, place->shared, &place->id.function);
}

bool v8_find_code(struct v8_functions *functions, uint64_t address, const struct v8_clues *clues,
                  struct v8_code_place *ret)
{
    struct v8_heap *heap = functions->heap;
    const struct v8_layout *layout = heap->layout;
    uint64_t header = find_header(heap, address), start = header + layout->at.header_bytes;
    bool is_apart = layout->types.instructions;
    uint8_t head[CODE_HEAD_BYTES];

    *ret = (struct v8_code_place){.code = is_apart ? v8_field(heap, header + 1, INSTRUCTIONS_CODE)
                                                   : header + 1};
    if (v8_read_object(heap, ret->code, head, sizeof(head)) != layout->types.code ||
        (is_apart && v8_word_in(head, CODE_INSTRUCTIONS) != start))
        return false;
    ret->id = (struct v8_code_id){.start = start, .size = v8_u32_in(head, layout->at.code_size)};
    if (address - start >= ret->id.size || ret->id.size > CODE_MAX_BYTES)
        return false;

    uint32_t kind = v8_u32_in(head, layout->at.code_flags) & KIND_MASK;
    uint64_t data = v8_word_in(head, layout->at.code_data);
    if (kind < layout->baseline_kind) {
        ret->id.kind = kind == KIND_REGEXP ? V8_CODE_REGEXP : V8_CODE_STUB;
        return true;
    }
    if (kind > layout->baseline_kind) {
        ret->id.kind = kind == layout->baseline_kind + 1U ? V8_CODE_MAGLEV : V8_CODE_TURBOFAN;
        return identify_optimised(functions, data, ret);
    }
    ret->id.kind = V8_CODE_BASELINE;
    ret->bytecode = v8_type(heap, data) == layout->types.interpreter_data
                        ? v8_field(heap, data, INTERPRETER_DATA_BYTECODE)
                        : data;
    ret->shared = v8_shared_of_bytecode(functions, ret->bytecode, clues);
    return v8_function_id_of(functions, ret->shared, &ret->id.function);
}

/* Rows */

static uint64_t read_unsigned(struct cursor *cursor)
{
    uint64_t value = 0;
    uint8_t byte = 0x80;

    for (unsigned shift = 0; byte & 0x80 && shift < 64; shift += 7) {
        byte = cursor_u8(cursor);
        value |= (uint64_t)(byte & 0x7f) << shift;
    }
    return value;
}

static uint64_t read_zigzag(struct cursor *cursor)
{
    uint64_t value = read_unsigned(cursor);

    return value >> 1 ^ -(value & 1);
}

/* A SourcePosition has an offset in the script and an inlining, each plus one. */
static struct v8_row row_of_position(const struct v8_code *code, uint64_t position)
{
    uint16_t inlining = (uint16_t)((position >> 31) - 1);
    const struct v8_function *function = inlining < code->inlinings.count
                                             ? &code->inlinings.items[inlining].function
                                             : &code->function;

    if (position & 1 || (inlining != V8_NOT_INLINED && inlining >= code->inlinings.count))
        return no_row;
    return (struct v8_row){
        .line = v8_script_line(function->script, (int64_t)(position >> 1 & 0x3fffffff) - 1),
        .inlining = inlining};
}

static void add_row(struct v8_code *code, uint32_t offset, struct v8_row row)
{
    struct v8_row *last = code->rows.count ? array_last(&code->rows) : NULL;

    row.offset = offset;
    if (last && last->offset == offset)
        *last = row;
    else if (!last ||
             (last->offset < offset && (last->line != row.line || last->inlining != row.inlining)))
        array_push(&code->rows, row);
}

/* Returns the offset of the last entry. */
static uint32_t add_positions(struct v8_code *code, const struct buffer *table)
{
    struct cursor cursor = cursor_over(table->data, table->size);
    uint64_t offset = 0, position = 0;

    while (cursor.left) {
        uint64_t step = read_zigzag(&cursor);

        /* The sign tells a statement from an expression, except for a function's entry at -1. */
        offset += (int64_t)step < 0 ? ~step : step;
        position += read_zigzag(&cursor);
        if (offset <= code->id.size || code->id.kind == V8_CODE_BASELINE)
            add_row(code, (uint32_t)offset, row_of_position(code, position));
    }
    return (uint32_t)offset;
}

struct v8_row v8_code_row(const struct v8_code *code, uint32_t offset)
{
    size_t low = 0, high = code->rows.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (code->rows.items[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? code->rows.items[low - 1] : no_row;
}

/* Bytecode, and the baseline code that is made from it one bytecode at a time */

static uint64_t positions_of(struct v8_heap *heap, uint64_t bytecode)
{
    return v8_field(heap, bytecode, heap->layout->at.bytecode_positions);
}

bool v8_has_positions(struct v8_functions *functions, uint64_t bytecode)
{
    struct v8_heap *heap = functions->heap;
    uint64_t head[2];
    uint16_t type = v8_read_object(heap, positions_of(heap, bytecode), head, sizeof(head));

    return (type == heap->layout->types.byte_array ||
            type == heap->layout->types.trusted_byte_array) &&
           v8_int(head[1]) > 0;
}

static void read_bytecode_rows(struct v8_heap *heap, uint64_t bytecode, struct v8_code *code)
{
    _cleanup_(buffer_done) struct buffer table = {0};

    if (v8_read_bytes(heap, positions_of(heap, bytecode), TABLE_MAX_BYTES, &table))
        add_positions(code, &table);
    code->lacks_rows = !code->rows.count;
}

/* 0 if it is no bytecode. */
static size_t bytecode_size(const struct v8_bytecode_sizes *sizes, const uint8_t *bytes,
                            size_t left)
{
    size_t scale = bytes[0] < BYTECODE_PREFIXES && left > 1 ? 1 + bytes[0] % 2U : 0;
    uint8_t opcode = bytes[scale > 0];

    return opcode < sizes->count ? sizes->sizes[scale * sizes->count + opcode] + MIN(scale, 1) : 0;
}

/* Its table has the length of the prologue's instructions, and then of each bytecode's. */
static void translate_rows(struct v8_heap *heap, const struct v8_code_place *place,
                           const struct v8_bytecode_sizes *sizes, struct v8_code *code)
{
    _cleanup_(buffer_done) struct buffer table = {0};
    _cleanup_(v8_code_done) struct v8_code source = {.rows = code->rows};
    size_t length = (uint32_t)v8_int(v8_field(heap, place->bytecode, V8_ARRAY_LENGTH)), at = 0;
    _cleanup_free_ uint8_t *bytes = xmalloc(MIN(length, TABLE_MAX_BYTES) + 1);

    code->rows = (__typeof__(code->rows)){0};
    if (length > TABLE_MAX_BYTES ||
        !runtime_read(heap->process, place->bytecode - 1 + heap->layout->bytecode_data, bytes,
                      length) ||
        !v8_read_bytes(heap, v8_field(heap, place->code, heap->layout->at.code_positions),
                       TABLE_MAX_BYTES, &table))
        return;

    struct cursor cursor = cursor_over(table.data, table.size);
    uint64_t offset = read_unsigned(&cursor);
    for (size_t size = 1; at < length && cursor.left && size; at += size) {
        add_row(code, (uint32_t)offset, v8_code_row(&source, (uint32_t)at));
        offset += read_unsigned(&cursor);
        size = bytecode_size(sizes, bytes + at, length - at);
    }
    if (at != length || cursor.left)
        array_free(&code->rows);
}

static bool read_baseline(struct v8_heap *heap, const struct v8_code_place *place,
                          const struct v8_bytecode_sizes *sizes, struct v8_code *code)
{
    uint8_t bytes[PROLOGUE_BYTES];
    size_t size = MIN(code->id.size, sizeof(bytes));

    if (!runtime_read(heap->process, code->id.start, bytes, size))
        return false;
    for (size_t at = 0; at < size && !code->frame_offset;) {
        struct instruction instruction = instruction_decode(bytes + at, size - at);

        at += instruction.length;
        if (instruction.effect == EFFECT_CALL || instruction.effect == EFFECT_INDIRECT_CALL)
            code->frame_offset = (uint32_t)at;
    }
    read_bytecode_rows(heap, place->bytecode, code);
    if (code->rows.count)
        translate_rows(heap, place, sizes, code);
    return code->frame_offset;
}

/* Optimised code */

static uint64_t item_of(struct v8_heap *heap, uint64_t array, size_t index)
{
    return v8_field(heap, array, V8_ARRAY_ITEMS + 8 * index);
}

/* Returns its shared. The reference is weak, and the function may be gone. */
static uint64_t read_literal(struct v8_functions *functions, uint64_t literals, int32_t index,
                             struct v8_function *ret)
{
    struct v8_heap *heap = functions->heap;
    uint64_t shared = index >= 0 && index < v8_int(v8_field(heap, literals, V8_ARRAY_LENGTH))
                          ? v8_strong(item_of(heap, literals, (size_t)index))
                          : 0;

    if (!v8_function_read(functions, shared, ret))
        *ret = (struct v8_function){
            .frame = runtime_frame_of(LANGUAGE_JAVASCRIPT, RUNTIME_FUNCTION_UNNAMED)};
    return shared;
}

static bool read_inlinings(struct v8_functions *functions, uint64_t data, struct v8_code *code)
{
    _cleanup_(buffer_done) struct buffer table = {0};
    struct v8_heap *heap = functions->heap;
    uint64_t literals = item_of(heap, data, heap->layout->at.data_literals);

    if (!v8_read_bytes(heap, item_of(heap, data, heap->layout->at.data_inlinings),
                       (size_t)INLININGS_MAX * INLINING_BYTES, &table))
        return false;
    array_reserve(&code->inlinings, table.size / INLINING_BYTES);
    for (size_t offset = 0; offset + INLINING_BYTES <= table.size; offset += INLINING_BYTES) {
        int32_t literal = (int32_t)v8_u32_in(table.data, offset + 8);
        /* A caller comes before what is inlined into it, so there is no cycle. */
        struct v8_inlining inlining = {code->function,
                                       row_of_position(code, v8_word_in(table.data, offset))};

        /* A function that inlines itself has no literal. */
        if (literal >= 0)
            read_literal(functions, literals, literal, &inlining.function);
        array_push(&code->inlinings, inlining);
    }
    return true;
}

static bool ends_block(struct instruction instruction)
{
    return instruction.effect == EFFECT_JUMP || instruction.effect == EFFECT_INDIRECT_JUMP ||
           instruction.effect == EFFECT_RETURN || instruction.effect == EFFECT_TRAP;
}

/* What is out of line comes last and has no positions, so the last row ends with its block. */
static void end_rows(struct v8_heap *heap, struct v8_code *code, uint32_t last)
{
    uint8_t bytes[LAST_ROW_BYTES];
    size_t size = last < code->id.size ? MIN(code->id.size - last, sizeof(bytes)) : 0, at = 0;

    runtime_read(heap->process, code->id.start + last, bytes, size);
    while (at < size) {
        struct instruction instruction = instruction_decode(bytes + at, size - at);

        at += instruction.length;
        if (ends_block(instruction))
            break;
    }
    add_row(code, last + (uint32_t)at, no_row);
}

static uint32_t read_sized(struct cursor *cursor, unsigned size)
{
    uint64_t value = 0;

    cursor_copy(cursor, &value, size);
    return (uint32_t)value;
}

/* A call at which the code may be given up. */
struct safepoint {
    uint32_t offset; /* of its return address */
    uint32_t point;  /* its number among the deoptimisation points */
    uint32_t exit;   /* where its frame is then made to return */
};

typedef ARRAY(struct safepoint) safepoint_list;

/* Their table follows the instructions. */
static void read_safepoints(struct v8_heap *heap, const struct v8_code *code, safepoint_list *ret)
{
    bool is_maglev = code->id.kind == V8_CODE_MAGLEV, has_slots = heap->layout->at.major >= 13;
    uint64_t table = code->id.start + code->id.size;
    uint32_t head[2];

    runtime_read(heap->process, table + (has_slots ? 4 : 0), head, sizeof(head));

    unsigned offset_size = head[1] >> 4 & 7, point_size = head[1] >> 7 & 7;
    size_t rest = (head[1] >> 1 & 7) + is_maglev;
    size_t size = MIN(head[0], SAFEPOINTS_MAX) * (2 * offset_size + point_size + rest);
    _cleanup_free_ uint8_t *entries = xmalloc(size + 1);
    if (!(head[1] & 1) || !runtime_read(heap->process,
                                        table + (is_maglev   ? 16
                                                 : has_slots ? 12
                                                             : 8),
                                        entries, size))
        return;
    for (struct cursor cursor = cursor_over(entries, size); cursor.left;) {
        struct safepoint safepoint;

        safepoint.offset = read_sized(&cursor, offset_size);
        safepoint.point = read_sized(&cursor, point_size) - 1;
        safepoint.exit = read_sized(&cursor, offset_size) - 1;
        cursor_take(&cursor, rest);
        if (safepoint.exit - 1 < code->id.size)
            array_push(ret, safepoint);
    }
}

/*
 * Few releases make a table of positions for Maglev's code. But its calls and its checks are
 * points of deoptimisation, at which V8 knows every inlined function and its bytecode.
 */

struct literal {
    int32_t index;
    struct v8_code bytecode;
};

struct points {
    struct v8_functions *functions;
    struct v8_code *code;
    uint64_t literal_array;
    struct buffer translations;
    uint64_t *entries;
    size_t count, check_count; /* the checks come first */
    ARRAY(struct literal) literals;
};

static void points_done(struct points *points)
{
    array_for_each (literal, &points->literals)
        v8_code_done(&literal->bytecode);
    array_free(&points->literals);
    buffer_done(&points->translations);
    free(points->entries);
}

static const struct v8_code *literal_at(struct points *points, int32_t index)
{
    struct v8_heap *heap = points->functions->heap;
    struct literal added = {index, {.id.size = UINT32_MAX}};

    array_for_each (literal, &points->literals)
        if (literal->index == index)
            return &literal->bytecode;
    if (points->literals.count == INLININGS_MAX)
        return NULL;

    uint64_t shared =
        read_literal(points->functions, points->literal_array, index, &added.bytecode.function);
    read_bytecode_rows(heap, v8_bytecode_of(heap, shared), &added.bytecode);
    array_push(&points->literals, added);
    return &array_last(&points->literals)->bytecode;
}

/* V8_NOT_INLINED if there is no room. */
static uint16_t add_inlining(struct v8_code *code, const struct v8_function *function,
                             struct v8_row call)
{
    array_for_each (known, &code->inlinings)
        if (known->function.frame == function->frame &&
            known->function.first_line == function->first_line && known->call.line == call.line &&
            known->call.inlining == call.inlining)
            return (uint16_t)(known - code->inlinings.items);
    if (code->inlinings.count == INLININGS_MAX)
        return V8_NOT_INLINED;
    array_push(&code->inlinings, (struct v8_inlining){*function, call});
    return (uint16_t)(code->inlinings.count - 1);
}

static struct v8_row row_of_point(struct points *points, size_t point)
{
    struct v8_translated_frame frames[V8_TRANSLATED_MAX];
    struct v8_row row = no_row;
    size_t index = (uint32_t)v8_int(points->entries[POINT_WORDS * point + POINT_TRANSLATION]);
    size_t count = v8_translation_read(&points->translations, index,
                                       points->functions->heap->layout->at.major, frames);

    for (size_t i = 0; i < count; i++) {
        const struct v8_code *bytecode = literal_at(points, frames[i].literal);

        if (!bytecode || (i && (row.inlining = add_inlining(points->code, &bytecode->function,
                                                            row)) == V8_NOT_INLINED))
            return no_row;
        row.line = v8_code_row(bytecode, (uint32_t)MAX(frames[i].bytecode_offset, 0)).line;
    }
    return row;
}

/* What two places have in common: an inlining is later in the list than those around it. */
static struct v8_row row_between(const struct v8_code *code, struct v8_row a, struct v8_row b)
{
    while (a.inlining != b.inlining) {
        struct v8_row *inner = (int16_t)a.inlining > (int16_t)b.inlining ? &a : &b;

        *inner = code->inlinings.items[inner->inlining].call;
    }
    return (struct v8_row){.line = b.line ?: a.line, .inlining = b.inlining};
}

/* The number of the check whose exit is at OFFSET, or SIZE_MAX. They are in order. */
static size_t check_at(const struct points *points, uint64_t offset)
{
    for (size_t low = 0, high = points->check_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        uint64_t exit = (uint32_t)v8_int(points->entries[POINT_WORDS * middle + POINT_EXIT]);

        if (exit == offset)
            return middle;
        if (exit < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return SIZE_MAX;
}

/* Instructions between two points, with no jump among them, get what the two have in common. */
static void add_points(struct points *points, const uint8_t *bytes, const safepoint_list *calls)
{
    struct v8_code *code = points->code;
    struct v8_row last = no_row;
    size_t next_call = 0;

    for (uint32_t at = 0, since = 0; at < code->id.size;) {
        struct instruction instruction = instruction_decode(bytes + at, code->id.size - at);
        uint32_t end = at + instruction.length;
        size_t point = instruction.effect == EFFECT_BRANCH
                           ? check_at(points, end + (uint64_t)instruction.value)
                           : SIZE_MAX;

        for (; next_call < calls->count && calls->items[next_call].offset <= end; next_call++)
            if (calls->items[next_call].offset == end)
                point = calls->items[next_call].point;
        if (point < points->count || ends_block(instruction)) {
            struct v8_row row = point < points->count ? row_of_point(points, point) : no_row;

            add_row(code, since, row_between(code, last, row));
            if (point < points->count)
                add_row(code, at, row);
            last = row;
            since = end;
        }
        at = end;
        if (at == code->id.size)
            add_row(code, since, no_row);
    }
}

static bool read_points(struct v8_functions *functions, uint64_t data, const safepoint_list *calls,
                        struct v8_code *code)
{
    struct v8_heap *heap = functions->heap;
    const struct v8_offsets *at = &heap->layout->at;
    size_t first = at->data_inlinings + (size_t)DATA_FIRST_POINT;
    size_t length = (uint32_t)v8_int(v8_field(heap, data, V8_ARRAY_LENGTH));
    _cleanup_free_ uint8_t *bytes = xmalloc(code->id.size);
    _cleanup_(points_done) struct points points = {
        .functions = functions,
        .code = code,
        .literal_array = item_of(heap, data, at->data_literals),
        .count = MIN((length - MIN(length, first)) / POINT_WORDS, POINTS_MAX),
    };

    points.check_count =
        MIN((uint32_t)v8_int(item_of(heap, data, at->data_inlinings + (size_t)DATA_CHECK_COUNT)),
            points.count);
    points.entries = xcalloc(POINT_WORDS * points.count + 1, sizeof(uint64_t));
    if (!runtime_read(heap->process, data - 1 + V8_ARRAY_ITEMS + 8 * first, points.entries,
                      POINT_WORDS * points.count * sizeof(uint64_t)) ||
        !runtime_read(heap->process, code->id.start, bytes, code->id.size) ||
        !v8_read_bytes(heap, item_of(heap, data, 0), TABLE_MAX_BYTES, &points.translations))
        return false;
    add_points(&points, bytes, calls);
    return true;
}

static bool read_optimised(struct v8_functions *functions, uint64_t object, struct v8_code *code)
{
    _cleanup_(buffer_done) struct buffer table = {0};
    _cleanup_(array_done) safepoint_list calls = {0};
    struct v8_heap *heap = functions->heap;
    uint64_t data = v8_field(heap, object, heap->layout->at.code_data);

    if (!v8_read_bytes(heap, v8_field(heap, object, heap->layout->at.code_positions),
                       TABLE_MAX_BYTES, &table))
        return false;
    read_safepoints(heap, code, &calls);
    /* In V8 11 Maglev is an experiment, and inlines nothing. */
    if (code->id.kind == V8_CODE_MAGLEV && heap->layout->at.major >= 12) {
        if (!read_points(functions, data, &calls, code))
            return false;
    } else if (table.size) {
        if (!read_inlinings(functions, data, code))
            return false;
        end_rows(heap, code, add_positions(code, &table));
    }
    /* A caller is looked up at its return address less one. */
    array_for_each (call, &calls) {
        if (code->rows.count && array_last(&code->rows)->offset == call->exit)
            code->rows.count--;
        add_row(code, call->exit - 1, v8_code_row(code, call->offset - 1));
        add_row(code, call->exit, no_row);
    }
    return true;
}

static bool read_by_kind(struct v8_functions *functions, const struct v8_code_place *place,
                         const struct v8_bytecode_sizes *sizes, struct v8_code *code)
{
    /* Its pattern may be a program's data. */
    if (code->id.kind == V8_CODE_REGEXP)
        code->function.frame = runtime_function(functions->heap->process, "[RegExp]", "");
    if (code->id.kind >= V8_CODE_REGEXP)
        return true;
    if (!v8_function_read(functions, place->shared, &code->function))
        return false;
    if (code->id.kind == V8_CODE_BASELINE)
        return read_baseline(functions->heap, place, sizes, code);
    if (code->id.kind != V8_CODE_BYTECODE)
        return read_optimised(functions, place->code, code);
    read_bytecode_rows(functions->heap, place->bytecode, code);
    return true;
}

bool v8_code_read(struct v8_functions *functions, const struct v8_code_place *place,
                  const struct v8_bytecode_sizes *sizes, struct v8_code *ret)
{
    *ret = (struct v8_code){.id = place->id};
    if (read_by_kind(functions, place, sizes, ret))
        return true;
    v8_code_done(ret);
    return false;
}

void v8_code_done(struct v8_code *code)
{
    array_free(&code->rows);
    array_free(&code->inlinings);
}

size_t v8_code_bytes(const struct v8_code *code)
{
    return code->rows.capacity * sizeof(struct v8_row) +
           code->inlinings.capacity * sizeof(struct v8_inlining);
}
