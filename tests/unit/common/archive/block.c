/* Seeded properties of the codec: whatever goes in comes out, and no bytes crash the reader. */
#include "archive/block.h"

#include "archive/parity.h"
#include "base/error.h"
#include "perfdata/chunk.h"

#include "check.h"

#define SEEDS 100
#define CHUNKS_MAX 6

static uint64_t state;

static uint64_t any(void)
{
    return draw(&state, UINT64_MAX);
}

static uint64_t below(uint64_t limit)
{
    return draw(&state, limit);
}

static uint64_t of_any_size(void)
{
    return any() >> below(64);
}

/* Mostly USUAL, by how odd this seed's data is. */
static uint64_t mostly(uint64_t usual, unsigned oddness)
{
    return below(100) < oddness ? of_any_size() : usual;
}

static uint64_t chain_word(unsigned oddness)
{
    static const uint64_t markers[] = {(uint64_t)PERF_CONTEXT_USER, (uint64_t)PERF_CONTEXT_KERNEL,
                                       (uint64_t)PERF_CONTEXT_GUEST, TRUNCATED_FRAME, 0};

    return below(100) < oddness + 10 ? markers[below(ARRAY_SIZE(markers))]
                                     : mostly(0x1000 + below(12), oddness);
}

static void append_sample(const struct sample_layout *layout, unsigned oddness, uint64_t *time,
                          struct buffer *out)
{
    uint64_t ip = chain_word(oddness), depth = below(100) ? below(8) : below(1000);
    uint64_t task = below(40), shared = of_any_size();
    struct perf_event_header header = {PERF_RECORD_SAMPLE, (uint16_t)mostly(2, oddness), 0};
    size_t start = out->size;

    *time = mostly(*time + layout->tick_ns * below(3) + below(9) * 1024, oddness / 4);
    buffer_append(out, &header, sizeof(header));
    buffer_u64(out, mostly(1, oddness));
    buffer_u64(out, ip);
    buffer_u64(out, mostly(task << 32 | task / 2, oddness));
    buffer_u64(out, *time);
    for (size_t i = 0; i < layout->front_words; i++)
        buffer_u64(out, i ? shared : mostly(task * 4096, oddness));
    if (layout->has_chain) {
        buffer_u64(out, mostly(depth, oddness / 8));
        for (uint64_t i = 0; i < depth; i++)
            buffer_u64(out, i == 1 && below(4) ? ip : chain_word(i ? oddness : 80));
    }
    for (uint64_t i = mostly(3, oddness) % (BLOCK_WORDS_MAX + 4); i > 0; i--)
        buffer_u64(out, i == 2 ? shared : mostly(ip * i, oddness));
    buffer_append_zeros(out, mostly(0, oddness / 8) % 8);
    header.size = (uint16_t)(out->size - start);
    memcpy(out->data + start, &header, sizeof(header));
}

static void append_other(uint64_t time, struct buffer *out)
{
    struct perf_event_header header = {(uint32_t)below(24), 0, (uint16_t)(8 + below(120))};
    uint32_t pid = (uint32_t)of_any_size();

    if (below(2)) {
        record_append_fork(out, pid, pid + (uint32_t)below(2), time);
        record_append_comm(out, pid, pid, "name", true, time);
        record_append_jit_note(out, pid, any(), 16, "LazyCompile:*f", time);
        return;
    }
    buffer_append(out, &header, sizeof(header));
    for (size_t i = sizeof(header); i < header.size; i++)
        buffer_u8(out, (uint8_t)any());
}

struct made {
    struct buffer chunks[CHUNKS_MAX], packed;
    size_t count;
};

static void made_done(struct made *made)
{
    for (size_t i = 0; i < CHUNKS_MAX; i++)
        buffer_done(&made->chunks[i]);
    buffer_done(&made->packed);
}

static void make(uint64_t seed, struct made *made)
{
    static const unsigned oddnesses[] = {0, 0, 2, 20, 60};
    struct block_builder builder = {0};
    uint64_t time = state = seed << 32;
    unsigned oddness = oddnesses[below(ARRAY_SIZE(oddnesses))];
    struct sample_layout layout = {(uint32_t)below(4), below(10) > 0, below(5) > 0,
                                   below(3) ? 10101010 : below(3)};

    builder.block.layout = layout;
    made->count = 1 + below(CHUNKS_MAX);
    for (size_t i = 0; i < made->count; i++) {
        struct buffer *chunk = &made->chunks[i];

        for (uint64_t left = below(300); left > 0; left--) {
            if (below(200) < oddness + 1)
                append_other(time, chunk);
            else
                append_sample(&layout, oddness, &time, chunk);
        }
        /* It may end in the middle of a record. */
        chunk->size -= chunk->size > 50 ? mostly(0, oddness) % 50 : 0;
        block_builder_add(&builder, cursor_over(chunk->data, chunk->size));
    }
    block_builder_finish(&builder, &made->packed);
}

static void any_records_come_back_byte_for_byte(void **unused)
{
    _cleanup_(block_done) struct block block = {0};
    _cleanup_(buffer_done) struct buffer out = {0};
    size_t modelled = 0, carried = 0;

    (void)unused;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        _cleanup_(made_done) struct made made = {0};

        make(seed, &made);
        assert_int_equal(block_decode(&block, made.packed.data, made.packed.size), 0);
        assert_int_equal(block.chunk_ends.count, made.count);
        for (size_t i = 0; i < made.count; i++) {
            out.size = 0;
            assert_true(block_append_chunk(&block, i, &out));
            assert_int_equal(out.size, made.chunks[i].size);
            assert_memory_equal(out.data, made.chunks[i].data, out.size);
        }
        modelled += block.times.count;
        carried += block.others.size;
    }
    assert_true(modelled > 10000 && carried > 10000);
}

static void wrong_bytes_are_refused_or_give_bounded_records(void **unused)
{
    _cleanup_(block_done) struct block block = {0};
    _cleanup_(buffer_done) struct buffer out = {0};
    size_t refused = 0;

    (void)unused;
    for (uint64_t seed = 0; seed < SEEDS / 5; seed++) {
        _cleanup_(made_done) struct made made = {0};

        make(seed, &made);
        assert_int_equal(block_decode(&block, made.packed.data, below(made.packed.size)), -EBADMSG);
        for (int i = 0; i < 40; i++) {
            uint8_t *byte = &made.packed.data[below(made.packed.size)],
                    bit = (uint8_t)(1 << below(8));

            *byte ^= bit;
            refused += block_decode(&block, made.packed.data, made.packed.size) < 0;
            for (size_t chunk = 0; chunk < block.chunk_ends.count; chunk++) {
                out.size = 0;
                assert_true(!block_append_chunk(&block, chunk, &out) || out.size <= CHUNK_RAW_MAX);
            }
            *byte ^= bit;
        }
    }
    assert_true(refused > 0);
}

static void numbers_of_every_size_come_back(void **unused)
{
    _cleanup_(buffer_done) struct buffer out = {0};
    _cleanup_(column_reader_done) struct column_reader reader = {0};
    struct column_writer writer = {0};
    struct cursor in;

    (void)unused;
    for (unsigned bit = 0; bit < 64; bit++) {
        column_put(&writer, 1ULL << bit);
        column_put(&writer, UINT64_MAX >> bit);
        for (uint32_t i = 0; i <= bit; i++)
            column_put_below(&writer, i, bit + 1);
    }
    column_finish(&writer, &out);
    in = cursor_over(out.data, out.size);
    reader = column_open(&in);
    for (unsigned bit = 0; bit < 64; bit++) {
        assert_int_equal(column_get(&reader), 1ULL << bit);
        assert_int_equal(column_get(&reader), UINT64_MAX >> bit);
        for (uint32_t i = 0; i <= bit; i++)
            assert_int_equal(column_get_below(&reader, bit + 1), i);
    }
    assert_true(column_is_spent(&reader));
    column_get(&reader);
    assert_false(column_is_spent(&reader));
}

static void parity_mends_a_stretch_and_never_gives_wrong_bytes(void **unused)
{
    size_t lost = 0;

    (void)unused;
    for (uint64_t seed = 0; seed < 4ULL * SEEDS; seed++) {
        _cleanup_(buffer_done) struct buffer stored = {0};
        size_t size = 1 + below(1ULL << below(16)), at = below(size);
        size_t wanted = 1 + below(MAX(size / 64, 64)), length = MIN(wanted, size - at);
        _cleanup_free_ uint8_t *original = NULL;

        while (stored.size < size)
            buffer_u8(&stored, (uint8_t)any());
        parity_append(&stored, 0);
        original = xmemdup(stored.data, stored.size);
        assert_int_equal(stored.size, parity_stored_size(size));
        assert_int_equal(parity_check(stored.data, size), PARITY_SOUND);

        for (size_t i = at; i < at + length; i++)
            stored.data[i] ^= 0xff;
        assert_int_equal(parity_check(stored.data, size), PARITY_MENDED);
        assert_memory_equal(stored.data, original, size);

        memcpy(stored.data, original, stored.size);
        for (int i = 0; i < 4; i++)
            stored.data[below(stored.size)]++;
        if (parity_check(stored.data, size) == PARITY_LOST)
            lost++;
        else
            assert_memory_equal(stored.data, original, size);
    }
    assert_true(lost > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_records_come_back_byte_for_byte),
        cmocka_unit_test(wrong_bytes_are_refused_or_give_bounded_records),
        cmocka_unit_test(numbers_of_every_size_come_back),
        cmocka_unit_test(parity_mends_a_stretch_and_never_gives_wrong_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
