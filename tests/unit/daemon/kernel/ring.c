#include "fake_ring.h"
#include "perfdata/chunk.h"

#include "check.h"

#include <unistd.h>

#define RING_SIZE (64 * KiB)

/* Of any size that fits a chunk, small ones mostly; incompressible if it is NOISY. */
static void make_record(struct buffer *out, uint64_t *seed, bool noisy)
{
    size_t words = 7 + draw(seed, draw(seed, 20) ? 30 : CHUNK_RECORD_MAX / 8 - 7);
    struct perf_event_header header = {PERF_RECORD_SAMPLE, 0, (uint16_t)(words * 8)};

    out->size = 0;
    buffer_append(out, &header, sizeof(header));
    for (size_t i = 1; i < words; i++)
        buffer_u64(out, draw(seed, noisy ? UINT64_MAX : 4));
}

static void drain_some(struct ring *ring, uint64_t *seed, struct buffer *out, bool all)
{
    struct ring_batch batch = ring_begin(ring);
    const struct perf_event_header *record;

    for (; (record = ring_peek(&batch)) && (all || draw(seed, 50)); ring_advance(&batch))
        buffer_append(out, record, record->size);
    assert_false(batch.corrupt);
}

static void assert_round_trip(int level, const struct buffer *read, const struct buffer *written)
{
    _cleanup_(chunk_encoder_freep) struct chunk_encoder *encoder = chunk_encoder_new(level);
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    _cleanup_(buffer_done) struct buffer chunks = {0};
    _cleanup_(buffer_done) struct buffer decoded = {0};
    struct cursor rest, records;
    struct chunk chunk;

    chunk_encode(encoder, CHUNK_SAMPLES, 0, read->data, read->size, &chunks);
    for (rest = cursor_over(chunks.data, chunks.size); chunk_next(&rest, &chunk);) {
        assert_int_equal(chunk_decode(&decoder, &chunk, &records), 0);
        buffer_append(&decoded, records.at, records.left);
    }
    assert_int_equal(decoded.size, written->size);
    assert_memory_equal(decoded.data, written->data, written->size);
}

static void records_survive_wrapping_and_compression_at_every_level(void **state)
{
    _cleanup_(ring_close) struct ring ring = {0};
    _cleanup_(buffer_done) struct buffer record = {0};
    uint64_t seed = 1;

    (void)state;
    fake_ring_open(&ring, RING_SIZE);
    for (int level = 0; level <= CHUNK_LEVEL_MAX; level++) {
        _cleanup_(buffer_done) struct buffer written = {0};
        _cleanup_(buffer_done) struct buffer read = {0};

        while (written.size < 2 * RING_SIZE) {
            make_record(&record, &seed, draw(&seed, 2));
            while (!fake_ring_write(&ring, record.data, record.size))
                drain_some(&ring, &seed, &read, false);
            buffer_append(&written, record.data, record.size);
        }
        drain_some(&ring, &seed, &read, true);
        assert_int_equal(ring_room(&ring), RING_SIZE);
        assert_round_trip(level, &read, &written);
    }
}

static void an_impossible_size_costs_the_batch_and_no_more(void **state)
{
    static const uint16_t sizes[] = {0, 4, 12, 64};
    _cleanup_(ring_close) struct ring ring = {0};

    (void)state;
    fake_ring_open(&ring, RING_SIZE);
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        struct perf_event_header bad[2] = {{.size = sizes[i]}}, good = {.size = sizeof(good)};
        struct ring_batch batch;

        assert_true(fake_ring_write(&ring, bad, sizeof(bad)));
        batch = ring_begin(&ring);
        assert_null(ring_peek(&batch));
        assert_true(batch.corrupt);
        assert_true(fake_ring_write(&ring, &good, sizeof(good)));
        batch = ring_begin(&ring);
        assert_non_null(ring_peek(&batch));
        ring_advance(&batch);
    }
}

/* As ring-size=8K is, where pages have 64 KiB. */
static void a_ring_of_less_than_a_page_wraps_where_the_kernel_does(void **state)
{
    _cleanup_(ring_close) struct ring ring = {0};
    size_t page = (size_t)getpagesize();
    struct {
        struct perf_event_header header;
        uint64_t number;
    } record = {{PERF_RECORD_SAMPLE, 0, sizeof(record)}, 0};

    (void)state;
    fake_ring_open(&ring, page / 8);
    for (uint64_t at = 0; at < 2 * page; at += sizeof(record), record.number++) {
        struct ring_batch batch;

        memcpy((uint8_t *)ring.control + page + at % page, &record, sizeof(record));
        fake_ring_publish(&ring, sizeof(record));
        batch = ring_begin(&ring);
        assert_memory_equal(ring_peek(&batch), &record, sizeof(record));
        ring_advance(&batch);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_survive_wrapping_and_compression_at_every_level),
        cmocka_unit_test(an_impossible_size_costs_the_batch_and_no_more),
        cmocka_unit_test(a_ring_of_less_than_a_page_wraps_where_the_kernel_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
