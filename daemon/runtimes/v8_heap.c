#include "runtimes/v8_heap.h"

#include "base/clock.h"
#include "base/map.h"

#define MAP_TYPE 12
/* The maps of V8's own objects never move. Those of a program's objects have higher types. */
#define FIXED_TYPES_END 512

/* A Heap is a member of its Isolate, and points back to that in one of its first words. */
#define HEAP_HEAD_WORDS 32
#define HEAP_OFFSET_MIN (40 * KiB)
#define HEAP_OFFSET_MAX (72 * KiB)

/* How far a patch release may have moved the Heap's pointer to its GCTracer. */
#define TRACER_SLACK_WORDS 16
#define TRACER_MAX_BYTES 4096
#define TRACER_EVENT_TYPE 8
#define TRACER_EVENT_STATE 12
#define EVENT_FULL 1
#define EVENT_INCREMENTAL_FULL 2
#define EVENT_TYPE_MAX 5
#define STATE_PAUSE 2
#define STATE_MAX 3

#define BLOCK_BYTES 4096
#define BLOCKS 64
#define PASS_READS_MAX (RUNTIME_READ_BYTES_MAX / BLOCK_BYTES * 3 / 4)
#define PASS_STEPS_MAX (4 * MiB)

/* The bits of a string's type, and its fields. */
#define STRING_TYPES_END 128
#define STRING_FORM 7
#define STRING_SEQUENTIAL 0
#define STRING_CONCATENATED 1
#define STRING_EXTERNAL 2
#define STRING_SLICED 3
#define STRING_THIN 5
#define STRING_ONE_BYTE 8
#define STRING_UNCACHED 16
#define STRING_LENGTH 12
#define STRING_FIRST 16
#define STRING_SECOND 24

struct v8_blocks {
    size_t reads, steps;
    uint64_t addresses[BLOCKS];
    uint8_t bytes[BLOCKS][BLOCK_BYTES];
};

/* Collections */

uint64_t v8_heap_around(struct runtime_process *process, const struct v8_layout *layout,
                        uint64_t address)
{
    uint64_t page = address - address % V8_PAGE_BYTES;

    if (layout->at.page_metadata)
        page = runtime_read_word(process, page + layout->at.page_metadata);
    return runtime_read_word(process, page + layout->at.page_heap);
}

static double as_double(uint64_t word)
{
    double value;

    memcpy(&value, &word, sizeof(value));
    return value;
}

/* V8 takes its times from CLOCK_MONOTONIC. UINT64_MAX if WORD holds none. */
static uint64_t from_milliseconds(uint64_t word)
{
    double value = as_double(word);

    return value >= 0 && value < 1e13 ? (uint64_t)(value * 1e6) : UINT64_MAX;
}

static uint64_t tracer_time(const struct v8_heap *heap, uint64_t word)
{
    if (heap->layout->at.major < 12)
        return from_milliseconds(word);
    return word < UINT64_MAX / 1000 ? word * 1000 : UINT64_MAX;
}

/* The time of the last collection follows the share of time that the program had before it. */
static bool read_tracer(const struct v8_heap *heap, uint64_t tracer, uint8_t *out)
{
    uint16_t collected = heap->layout->at.tracer_collected;

    if (!runtime_read(heap->process, tracer, out, collected + 8U) ||
        v8_word_in(out, 0) != heap->address)
        return false;

    double share = as_double(v8_word_in(out, collected - 8U));
    return v8_u32_in(out, TRACER_EVENT_TYPE) <= EVENT_TYPE_MAX &&
           v8_u32_in(out, TRACER_EVENT_STATE) <= STATE_MAX && share > -100 && share <= 1 &&
           (share > 1e-9 || share < -1e-9);
}

static uint64_t find_tracer(const struct v8_heap *heap)
{
    uint64_t expected = heap->address + heap->layout->at.heap_tracer;
    uint8_t bytes[TRACER_MAX_BYTES];

    for (uint64_t i = 0; i <= 2ULL * TRACER_SLACK_WORDS; i++) {
        uint64_t at = i % 2 ? expected - 4 * (i + 1) : expected + 4 * i;
        uint64_t tracer = runtime_read_word(heap->process, at);

        if (read_tracer(heap, tracer, bytes) &&
            tracer_time(heap, v8_word_in(bytes, heap->layout->at.tracer_collected)) <=
                monotonic_ns())
            return tracer;
    }
    return 0;
}

static uint64_t find_isolate(struct runtime_process *process, uint64_t heap)
{
    uint64_t words[HEAP_HEAD_WORDS];

    runtime_read(process, heap, words, sizeof(words));
    for (size_t i = 0; i < HEAP_HEAD_WORDS; i++)
        if (heap - words[i] >= HEAP_OFFSET_MIN && heap - words[i] < HEAP_OFFSET_MAX)
            return words[i];
    return 0;
}

bool v8_heap_open(struct v8_heap *heap, struct runtime_process *process,
                  const struct v8_layout *layout, uint64_t address)
{
    *heap = (struct v8_heap){.process = process,
                             .layout = layout,
                             .address = address,
                             .isolate = find_isolate(process, address)};
    if (!heap->isolate)
        return false;
    heap->born_word = runtime_read_word(process, address + layout->at.heap_born);
    heap->born_ns = from_milliseconds(heap->born_word);
    if (heap->born_ns > monotonic_ns())
        heap->born_ns = 0;
    /* Without the time of its birth, a later isolate at this address could not be told apart. */
    heap->tracer = heap->born_ns ? find_tracer(heap) : 0;
    v8_heap_check(heap);
    return !heap->has_ended;
}

/* UINT64_MAX if one is under way, or if that is not known. */
static uint64_t read_collected(struct v8_heap *heap)
{
    const struct v8_offsets *at = &heap->layout->at;
    uint8_t tracer[TRACER_MAX_BYTES];

    if (!read_tracer(heap, heap->tracer, tracer))
        return UINT64_MAX;

    uint32_t type = v8_u32_in(tracer, TRACER_EVENT_TYPE);
    uint64_t word = v8_word_in(tracer, at->tracer_collected), time_ns = tracer_time(heap, word);
    if ((type == EVENT_FULL || type == EVENT_INCREMENTAL_FULL) &&
        v8_u32_in(tracer, TRACER_EVENT_STATE) >= STATE_PAUSE &&
        tracer_time(heap, v8_word_in(tracer, at->tracer_started)) > time_ns)
        return UINT64_MAX;
    if (heap->checked_ns && word == heap->collected_word)
        return heap->collected_ns;
    heap->collected_word = word;
    /* In a time namespace, its clock may be behind ours. */
    return time_ns + NS_PER_SEC < heap->checked_ns
               ? UINT64_MAX
               : MAX(time_ns, MAX(heap->checked_ns, heap->born_ns));
}

void v8_heap_check(struct v8_heap *heap)
{
    uint64_t before_ns = monotonic_ns(), collected_ns;

    if (heap->has_ended)
        return;
    collected_ns = read_collected(heap);
    /* A Heap that has been torn down no longer has its tracer. */
    heap->has_ended =
        (heap->tracer ? runtime_read_word(heap->process, heap->tracer) != heap->address
                      : find_isolate(heap->process, heap->address) != heap->isolate) ||
        (heap->born_ns &&
         runtime_read_word(heap->process, heap->address + heap->layout->at.heap_born) !=
             heap->born_word);
    if (heap->has_ended)
        return;
    heap->collected_ns = MIN(collected_ns, monotonic_ns());
    heap->checked_ns = before_ns;
}

/* Objects */

void v8_heap_begin_pass(struct v8_heap *heap)
{
    heap->blocks = xnew(struct v8_blocks);
}

bool v8_heap_may_go_on(const struct v8_heap *heap)
{
    return heap->blocks->reads < PASS_READS_MAX && heap->blocks->steps++ < PASS_STEPS_MAX;
}

void v8_heap_end_pass(struct v8_heap *heap)
{
    free(take_ptr(&heap->blocks));
}

static bool read_memory(struct v8_heap *heap, uint64_t address, void *out, size_t size)
{
    struct v8_blocks *blocks = heap->blocks;
    uint64_t offset = address % BLOCK_BYTES, block = address - offset;
    size_t slot = hash_u64(block) % BLOCKS;

    if (!blocks || offset + size > BLOCK_BYTES)
        return runtime_read(heap->process, address, out, size);
    if (blocks->addresses[slot] != block) {
        blocks->reads++;
        blocks->addresses[slot] = block;
        runtime_read(heap->process, block, blocks->bytes[slot], BLOCK_BYTES);
    }
    memcpy(out, blocks->bytes[slot] + offset, size);
    return true;
}

uint64_t v8_field(struct v8_heap *heap, uint64_t object, size_t offset)
{
    uint64_t word = 0;

    if (v8_is_object(object))
        read_memory(heap, object - 1 + offset, &word, sizeof(word));
    return word;
}

uint16_t v8_map_type(struct v8_heap *heap, uint64_t map)
{
    size_t slot = hash_u64(map) % ARRAY_SIZE(heap->types);
    uint16_t type;

    /* An object that has been moved has its new address here, without the tag. */
    if (!v8_is_object(map))
        return V8_NO_TYPE;
    if (heap->types[slot].map == map)
        return heap->types[slot].type;
    if ((uint16_t)v8_field(heap, v8_field(heap, map, 0), MAP_TYPE) != heap->layout->types.map)
        return V8_NO_TYPE;
    if (!read_memory(heap, map - 1 + MAP_TYPE, &type, sizeof(type)))
        return V8_NO_TYPE;
    if (type < FIXED_TYPES_END) {
        heap->types[slot].map = map;
        heap->types[slot].type = type;
    }
    return type;
}

uint16_t v8_type(struct v8_heap *heap, uint64_t object)
{
    return v8_map_type(heap, v8_field(heap, object, 0));
}

uint16_t v8_read_object(struct v8_heap *heap, uint64_t object, void *out, size_t size)
{
    memset(out, 0, size);
    if (v8_is_object(object))
        read_memory(heap, object - 1, out, size);
    return v8_map_type(heap, v8_word_in(out, 0));
}

bool v8_read_bytes(struct v8_heap *heap, uint64_t array, size_t max, struct buffer *out)
{
    const struct v8_types *types = &heap->layout->types;
    uint64_t head[2];
    uint16_t type = v8_read_object(heap, array, head, sizeof(head));
    uint32_t length = (uint32_t)v8_int(head[1]);

    if (!type || (type != types->byte_array && type != types->trusted_byte_array) || length > max ||
        !runtime_read(heap->process, array - 1 + V8_ARRAY_ITEMS, buffer_reserve(out, length),
                      length))
        return false;
    out->size += length;
    return true;
}

/* Strings */

/* False unless the characters of STRING lie in one piece. */
static bool read_flat(struct v8_heap *heap, uint64_t string, struct v8_text *ret)
{
    uint64_t head[2];
    uint16_t type = v8_read_object(heap, string, head, sizeof(head));

    *ret = (struct v8_text){string - 1 + STRING_FIRST, v8_u32_in(head, STRING_LENGTH),
                            type & STRING_ONE_BYTE ? 1 : 2};
    if (type >= STRING_TYPES_END)
        return false;
    if ((type & STRING_FORM) != STRING_EXTERNAL)
        return (type & STRING_FORM) == STRING_SEQUENTIAL;
    ret->address = v8_field(heap, string, STRING_SECOND);
    return !(type & STRING_UNCACHED);
}

int v8_string_parts(struct v8_heap *heap, uint64_t string, struct v8_text parts[V8_TEXT_PARTS])
{
    uint64_t pending[V8_TEXT_PARTS] = {string};
    int count = 0, left = 1;

    for (int steps = 0; left; steps++) {
        uint64_t next = pending[--left];
        struct v8_text part, parent;

        if (steps == 2 * V8_TEXT_PARTS || count == V8_TEXT_PARTS || left + 2 > V8_TEXT_PARTS)
            return -1;
        if (read_flat(heap, next, &part)) {
            parts[count++] = part;
            continue;
        }

        uint16_t type = v8_type(heap, next);
        uint64_t first = v8_field(heap, next, STRING_FIRST);
        switch (type < STRING_TYPES_END ? type & STRING_FORM : STRING_EXTERNAL) {
        case STRING_CONCATENATED:
            pending[left++] = v8_field(heap, next, STRING_SECOND);
            pending[left++] = first;
            break;
        case STRING_THIN:
            pending[left++] = first;
            break;
        case STRING_SLICED: {
            uint64_t offset = (uint32_t)v8_int(v8_field(heap, next, STRING_SECOND));

            if (v8_type(heap, first) < STRING_TYPES_END &&
                (v8_type(heap, first) & STRING_FORM) == STRING_THIN)
                first = v8_field(heap, first, STRING_FIRST);
            if (!read_flat(heap, first, &parent) || offset + part.length > parent.length)
                return -1;
            parts[count++] =
                (struct v8_text){parent.address + offset * parent.width, part.length, parent.width};
            break;
        }
        default:
            return -1;
        }
    }
    return count;
}

static void append_character(struct buffer *out, uint32_t character)
{
    int more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;

    buffer_u8(out, (uint8_t)(more ? 0xff80 >> more | character >> 6 * more : character));
    while (more--)
        buffer_u8(out, 0x80 | (character >> 6 * more & 0x3f));
}

static void append_utf16(struct buffer *out, const uint16_t *units, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t unit = units[i];

        if (unit >> 10 == 0x36 && i + 1 < count && units[i + 1] >> 10 == 0x37)
            append_character(out, 0x10000 + ((unit & 0x3ff) << 10 | (units[++i] & 0x3ff)));
        else
            append_character(out, !unit || unit >> 11 == 0x1b ? 0xfffd : unit);
    }
}

bool v8_read_name(struct v8_heap *heap, uint64_t string, struct buffer *out)
{
    struct v8_text parts[V8_TEXT_PARTS];
    int part_count = v8_string_parts(heap, string, parts);
    uint16_t units[RUNTIME_NAME_MAX];
    uint8_t bytes[sizeof(units)];
    size_t count = 0;

    for (int i = 0; i < part_count; i++) {
        size_t length = MIN(parts[i].length, RUNTIME_NAME_MAX - count), width = parts[i].width;

        if (!runtime_read(heap->process, parts[i].address, bytes, length * width))
            return false;
        for (size_t at = 0; at < length; at++)
            units[count++] =
                width == 1 ? bytes[at] : (uint16_t)(bytes[2 * at] | bytes[2 * at + 1] << 8);
    }
    append_utf16(out, units, count);
    if (part_count >= 0 || !string)
        return true;

    uint16_t type = v8_type(heap, string);
    return type >= STRING_TYPES_END && type != V8_NO_TYPE;
}
