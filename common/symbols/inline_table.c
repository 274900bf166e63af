#include "symbols/inline_table.h"

#include "elf/elf.h"
#include "symbols/sorted.h"

#include <zstd.h>

#define MAGIC "PCINLIN1"
#define MAGIC_BYTES 8
#define COMPRESSION_LEVEL 3

/* With these, a block stays well within INLINE_BLOCK_MAX_BYTES. */
#define CALLS_MAX (1U << 20)
#define NAMES_MAX_BYTES (8 * MiB)

void inline_builder_done(struct inline_builder *builder)
{
    intern_done(&builder->names);
    intern_done(&builder->calls);
    free(builder->owners);
    *builder = (struct inline_builder){0};
}

uint32_t inline_builder_add_call(struct inline_builder *builder, uint32_t caller, const char *name)
{
    size_t size = strnlen(name, NAMES_MAX_BYTES) + 1;
    uint32_t known = intern_count(&builder->names);
    struct inline_call call = {.caller = caller};

    if (builder->name_bytes + size > NAMES_MAX_BYTES || intern_count(&builder->calls) == CALLS_MAX)
        return caller;
    call.name = intern_add_text(&builder->names, name);
    builder->name_bytes += call.name == known ? size : 0;
    return intern_add(&builder->calls, &call, sizeof(call)) + 1;
}

void inline_builder_cover(struct inline_builder *builder, uint32_t call, uint32_t start,
                          uint32_t end)
{
    const struct inline_call *known = intern_data(&builder->calls, call - 1);

    if (!builder->owners)
        builder->owners = xcalloc(INLINE_REGION_BYTES, sizeof(*builder->owners));
    for (uint32_t at = start; at < MIN(end, INLINE_REGION_BYTES); at++)
        if (builder->owners[at] == known->caller)
            builder->owners[at] = call;
}

static void put_number(struct buffer *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        buffer_u8(out, (uint8_t)(number | 0x80));
    buffer_u8(out, (uint8_t)number);
}

/* Neighbours have near numbers, so a span has the difference, with its sign in the lowest bit. */
static void put_spans(const uint32_t *owners, struct buffer *out)
{
    for (uint32_t start = 0, end = 0, last = 0; owners && end < INLINE_REGION_BYTES; start = end) {
        uint32_t call = owners[start];

        while (end < INLINE_REGION_BYTES && owners[end] == call)
            end++;
        put_number(out, end - start);
        put_number(out, call >= last ? 2 * (call - last) : 2 * (last - call) - 1);
        last = call;
    }
}

void inline_builder_encode(const struct inline_builder *builder, struct buffer *out)
{
    out->size = 0;
    put_number(out, intern_count(&builder->names));
    for (uint32_t i = 0; i < intern_count(&builder->names); i++)
        buffer_append(out, intern_data(&builder->names, i), intern_size(&builder->names, i) + 1);
    put_number(out, intern_count(&builder->calls));
    for (uint32_t i = 0; i < intern_count(&builder->calls); i++) {
        const struct inline_call *call = intern_data(&builder->calls, i);

        put_number(out, call->caller ? i + 1 - call->caller : 0);
        put_number(out, call->name);
    }
    put_spans(builder->owners, out);
}

void inline_block_done(struct inline_block *block)
{
    free(take_ptr(&block->names));
    array_free(&block->calls);
    array_free(&block->spans);
}

/* The names come first, and only the calls refer to them. */
static bool decode_calls(struct inline_block *block, struct cursor *bytes)
{
    _cleanup_(array_done) ARRAY(uint32_t) positions = {0};
    uint64_t count = cursor_uleb128(bytes);
    const uint8_t *names = bytes->at;

    while (positions.count < MIN(count, CALLS_MAX) && !bytes->overrun) {
        array_push(&positions, (uint32_t)(bytes->at - names));
        cursor_text(bytes);
    }
    if (bytes->overrun || count > CALLS_MAX)
        return false;
    block->names = count ? xmemdup(names, (size_t)(bytes->at - names)) : NULL;
    count = cursor_uleb128(bytes);
    for (uint32_t number = 1; number <= count; number++) {
        uint64_t distance = cursor_uleb128(bytes), name = cursor_uleb128(bytes);

        if (bytes->overrun || number > CALLS_MAX || distance >= number || name >= positions.count)
            return false;
        array_push(&block->calls, (struct inline_call){distance ? number - (uint32_t)distance : 0,
                                                       positions.items[name]});
    }
    return !bytes->overrun;
}

static bool decode_spans(struct inline_block *block, struct cursor *bytes)
{
    uint64_t start = 0, call = 0;

    while (bytes->left) {
        uint64_t length = cursor_uleb128(bytes), step = cursor_uleb128(bytes);

        call += step & 1 ? ~(step >> 1) : step >> 1;
        if (bytes->overrun || !length || length > INLINE_REGION_BYTES - start ||
            call > block->calls.count)
            return false;
        array_push(&block->spans, (struct inline_span){(uint32_t)start, (uint32_t)call});
        start += length;
    }
    return start == 0 || start == INLINE_REGION_BYTES;
}

bool inline_block_decode(struct inline_block *block, struct cursor bytes)
{
    if (bytes.left <= INLINE_BLOCK_MAX_BYTES && decode_calls(block, &bytes) &&
        decode_spans(block, &bytes))
        return true;
    inline_block_done(block);
    return false;
}

size_t inline_block_find(const struct inline_block *block, uint32_t place,
                         const char *names[static INLINE_DEPTH_MAX])
{
    size_t after = sorted_count_up_to(&block->spans, start, place), count = 0;

    for (uint32_t number = after ? block->spans.items[after - 1].call : 0; number;) {
        const struct inline_call *call = &block->calls.items[number - 1];

        /* Without its outer calls, the chain would give a wrong caller. */
        if (count == INLINE_DEPTH_MAX)
            return 0;
        names[count++] = block->names + call->name;
        number = call->caller;
    }
    return count;
}

void inline_file_begin(struct buffer *file, const struct build_id *id)
{
    buffer_append(file, MAGIC, MAGIC_BYTES);
    buffer_append(file, id->bytes, BUILD_ID_MAX);
}

void inline_file_append(struct buffer *file, uint32_t region, const struct buffer *encoded)
{
    size_t room = ZSTD_compressBound(encoded->size);
    _cleanup_free_ void *frame = xmalloc(room);
    size_t size = ZSTD_compress(frame, room, encoded->data, encoded->size, COMPRESSION_LEVEL);

    if (ZSTD_isError(size))
        out_of_memory();
    put_number(file, region);
    put_number(file, size);
    buffer_append(file, frame, size);
}

bool inline_file_open(struct cursor *file, const struct build_id *id)
{
    const char *head = cursor_take(file, MAGIC_BYTES + BUILD_ID_MAX);

    return head && memcmp(head, MAGIC, MAGIC_BYTES) == 0 &&
           memcmp(head + MAGIC_BYTES, id->bytes, BUILD_ID_MAX) == 0;
}

bool inline_file_next(struct cursor *file, struct packed_inline_block *ret)
{
    uint64_t region = cursor_uleb128(file), size = cursor_uleb128(file);
    const void *frame = cursor_take(file, size);

    if (file->overrun || region >= INLINE_REGIONS_MAX)
        return false;
    *ret = (struct packed_inline_block){(uint32_t)region, cursor_over(frame, (size_t)size)};
    return true;
}

bool inline_block_unpack(struct inline_block *block, struct cursor frame)
{
    unsigned long long size = ZSTD_getFrameContentSize(frame.at, frame.left);
    _cleanup_free_ void *bytes = size <= INLINE_BLOCK_MAX_BYTES ? xmalloc((size_t)size + 1) : NULL;

    return bytes && ZSTD_decompress(bytes, (size_t)size, frame.at, frame.left) == size &&
           inline_block_decode(block, cursor_over(bytes, (size_t)size));
}
