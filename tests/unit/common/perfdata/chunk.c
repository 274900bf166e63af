#include "perfdata/chunk.h"

#include "base/map.h"
#include "check.h"

#include <zstd.h>
#include <zstd_errors.h>

static unsigned zstd_calls_to_failure; /* 0: never */

size_t __real_ZSTD_compress2(ZSTD_CCtx *zstd, void *out, size_t room, const void *in, size_t size);
size_t __wrap_ZSTD_compress2(ZSTD_CCtx *zstd, void *out, size_t room, const void *in, size_t size);

size_t __wrap_ZSTD_compress2(ZSTD_CCtx *zstd, void *out, size_t room, const void *in, size_t size)
{
    if (zstd_calls_to_failure && --zstd_calls_to_failure == 0)
        return (size_t)-ZSTD_error_memory_allocation;
    return __real_ZSTD_compress2(zstd, out, room, in, size);
}

/* NOISE, in percent, is how many of the words are random. Returns the number of samples. */
static uint32_t make_records(struct buffer *out, uint64_t *seed, size_t total, size_t largest,
                             unsigned noise)
{
    uint32_t count = 0;

    for (; out->size < total; count++) {
        size_t words = draw(seed, 8) ? draw(seed, (largest - sizeof(struct stored_sample)) / 8 + 1)
                                     : (largest - sizeof(struct stored_sample)) / 8;
        struct stored_sample sample = {
            .header = {PERF_RECORD_SAMPLE, 0, (uint16_t)(sizeof(sample) + words * 8)},
            .time_ns = 1000 + count,
        };

        buffer_append(out, &sample, sizeof(sample));
        while (words--)
            buffer_u64(out, draw(seed, 100) < noise ? hash_pair(*seed, *seed * *seed) : words % 5);
    }
    return count;
}

/* Returns the number of chunks. */
static size_t assert_decodes_to(const struct buffer *chunks, const struct buffer *records,
                                uint32_t samples)
{
    struct cursor cursor = cursor_over(chunks->data, chunks->size);
    size_t offset = 0, count = 0;
    uint32_t seen = 0;
    struct chunk chunk;

    for (; chunk_next(&cursor, &chunk); count++) {
        /* A new decoder for each, because each must decode alone. */
        _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
        struct cursor decoded;

        assert_true(chunk_is_intact(&chunk));
        assert_int_equal(chunk_decode(&decoder, &chunk, &decoded), 0);
        assert_true(offset + decoded.left <= records->size);
        assert_int_equal(memcmp(decoded.at, records->data + offset, decoded.left), 0);
        assert_int_equal(chunk.info.first_ns, 1000 + seen);
        seen += chunk.info.samples;
        assert_int_equal(chunk.info.last_ns, 1000 + seen - 1);
        offset += decoded.left;
    }
    assert_false(cursor.overrun);
    assert_int_equal(offset, records->size);
    assert_int_equal(seen, samples);
    return count;
}

static void check_round_trip(struct chunk_encoder *encoder, uint64_t *seed, size_t total,
                             size_t largest, unsigned noise)
{
    _cleanup_(buffer_done) struct buffer records = {0}, chunks = {0};
    uint32_t samples = make_records(&records, seed, total, largest, noise);

    chunk_encode(encoder, CHUNK_SAMPLES, 3, records.data, records.size, &chunks);
    assert_true(chunks.size <= chunk_encode_bound(records.size));
    assert_decodes_to(&chunks, &records, samples);
}

static void test_every_level_gives_the_records_back(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int level = 0; level <= CHUNK_LEVEL_MAX; level++) {
        _cleanup_(chunk_encoder_freep) struct chunk_encoder *encoder = chunk_encoder_new(level);

        check_round_trip(encoder, &seed, 1, sizeof(struct stored_sample), 0);
        check_round_trip(encoder, &seed, 8 * KiB, 512, 10);
        check_round_trip(encoder, &seed, 70 * KiB, CHUNK_RECORD_MAX, 100);
        assert_int_equal(chunk_encoder_failures(encoder), 0);
    }
}

static void test_any_sizes_and_any_entropy(void **state)
{
    static const size_t largest[] = {56, 256, 8192, 40000, CHUNK_RECORD_MAX};
    uint64_t seed = 2;

    (void)state;
    for (int i = 0; i < 80; i++) {
        _cleanup_(chunk_encoder_freep) struct chunk_encoder *encoder =
            chunk_encoder_new((int)draw(&seed, 4));
        size_t total = draw(&seed, 700 * KiB);

        check_round_trip(encoder, &seed, total, largest[i % 5], (unsigned)(i / 5 % 5) * 25);
        assert_int_equal(chunk_encoder_failures(encoder), 0);
    }
}

static void test_compressible_records_fill_few_chunks(void **state)
{
    _cleanup_(chunk_encoder_freep) struct chunk_encoder *encoder = chunk_encoder_new(3);
    _cleanup_(buffer_done) struct buffer records = {0}, chunks = {0};
    uint64_t seed = 3;
    uint32_t samples = make_records(&records, &seed, 250 * KiB, 256, 0);

    (void)state;
    chunk_encode(encoder, CHUNK_SAMPLES, 0, records.data, records.size, &chunks);
    assert_int_equal(assert_decodes_to(&chunks, &records, samples), 1);
    assert_true(chunks.size < records.size / 10);
}

static void test_a_zstd_failure_loses_nothing_and_is_counted(void **state)
{
    uint64_t seed = 4;

    (void)state;
    for (unsigned call = 1; call <= 3; call++) {
        _cleanup_(chunk_encoder_freep) struct chunk_encoder *encoder = chunk_encoder_new(3);
        uint64_t failures;

        zstd_calls_to_failure = call;
        check_round_trip(encoder, &seed, 700 * KiB, 4096, 5);
        failures = chunk_encoder_failures(encoder);
        assert_true(failures > 0);
        check_round_trip(encoder, &seed, 100 * KiB, 4096, 5);
        assert_int_equal(chunk_encoder_failures(encoder), failures);
    }
}

static void test_every_changed_byte_is_noticed(void **state)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};

    (void)state;
    chunk_encode_gap(GAP_THROTTLED, 2, 10, 20, 7, &bytes);
    for (size_t i = 0; i <= bytes.size; i++) {
        struct cursor cursor = cursor_over(bytes.data, bytes.size);
        uint8_t spare = 0, *byte = i < bytes.size ? &bytes.data[i] : &spare;
        struct chunk chunk;

        *byte ^= 1;
        assert_int_equal(chunk_next(&cursor, &chunk) && chunk_is_intact(&chunk), i == bytes.size);
        *byte ^= 1;
    }
}

static struct parsed_mmap through_a_record(const struct record_map *map, struct buffer *bytes)
{
    struct raw_record record;
    struct parsed_mmap read;
    struct cursor cursor;

    bytes->size = 0;
    record_append_map(bytes, map, 77);
    cursor = cursor_over(bytes->data, bytes->size);
    assert_int_equal(raw_record_next(&cursor, &record), 1);
    assert_int_equal(cursor.left + record.size % 8, 0);
    assert_int_equal(raw_record_time(&record), 77);
    assert_true(raw_record_map(&record, &read));
    return read;
}

static void test_maps_keep_their_identity(void **state)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    struct record_map map = {.pid = 5,
                             .start = 4096,
                             .length = 8192,
                             .path = "/bin/8ch",
                             .id = build_id_from("0123456789abcdef", CONTENT_KEY_SIZE)};
    struct parsed_mmap read = through_a_record(&map, &bytes);

    (void)state;
    assert_string_equal(read.path, map.path);
    assert_true(build_id_equal(&read.id, &map.id));

    map.id.is_content_key = true;
    read = through_a_record(&map, &bytes);
    assert_memory_equal(&read.id, &map.id, sizeof(map.id));

    map.unverified = true;
    read = through_a_record(&map, &bytes);
    assert_string_equal(read.path, "/bin/8ch (unverified)");
    assert_int_equal(read.id.size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_level_gives_the_records_back),
        cmocka_unit_test(test_any_sizes_and_any_entropy),
        cmocka_unit_test(test_compressible_records_fill_few_chunks),
        cmocka_unit_test(test_a_zstd_failure_loses_nothing_and_is_counted),
        cmocka_unit_test(test_every_changed_byte_is_noticed),
        cmocka_unit_test(test_maps_keep_their_identity),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
