#include "base/file.h"
#include "common/store/synthetic.h"
#include "perfdata/recording.h"
#include "segment/layout.h"
#include "segment/segment_writer.h"
#include "store/repair.h"
#include "store/segment_name.h"
#include "store/verify.h"

#include "check.h"

#include <sys/mman.h>
#include <unistd.h>

#define SAMPLES_A_ROUND (SYNTHETIC_CPUS * 5ULL)

static const struct synthetic_segment three_rounds = {
    .sequence = 7, .start_ns = SYNTHETIC_START_NS, .rounds = 3, .samples = 5};

static char *write_sealed(const char *store)
{
    struct synthetic_segment shape = three_rounds;

    shape.end = SEGMENT_ROTATED;
    shape.lost = 2;
    return synthetic_write(store, &shape);
}

static struct segment *open_or_die(const char *path)
{
    struct segment *segment = NULL;

    must(segment_open(path, &segment));
    return segment;
}

/* The samples that can be read, or -1 if the file cannot be opened. */
static int64_t check(const char *path, uint64_t *ret_problems)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(verify_report_done) struct verify_report report = {0};

    *ret_problems = 1;
    if (segment_open(path, &segment) < 0)
        return -1;
    verify_segment(segment, &report);
    *ret_problems = report.n_problems;
    return (int64_t)report.samples;
}

static void test_a_sealed_segment_reads_back(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_free_ char *path = write_sealed(store);
    _cleanup_(segment_freep) struct segment *segment = open_or_die(path);
    _cleanup_(recording_freep) struct recording *recording = NULL;
    uint64_t problems;

    (void)state;
    assert_string_equal(basename(path), "20260301T031200Z-000007.perf.data");
    assert_true(segment->has_footer);
    assert_string_equal(labels_get(&segment->description.labels, "zone"), "test");
    assert_string_equal(segment->description.events.items[0].name, "cpu-clock");
    assert_true(description_has_stored_form(&segment->description));
    assert_int_equal(segment->summary.span.end_ns, synthetic_round_end(&three_rounds, 2));
    assert_int_equal(segment->summary.lost, 6);
    assert_int_equal(segment->index.ids.list.count, 3);
    assert_int_equal(recording_open(segment->fd, &recording), 0);
    assert_string_equal(recording->hostname, "synthetic");
    assert_int_equal(recording->features[FEATURE_CPUID].size, 0);
    assert_int_equal(check(path, &problems), 3 * SAMPLES_A_ROUND);
    assert_int_equal(problems, 0);
}

static int64_t samples_without(const struct segment *segment, uint64_t offset)
{
    array_for_each (chunk, &segment->index.chunks)
        if (offset >= chunk->offset && offset < chunk->offset + chunk->size)
            return (int64_t)segment->summary.samples - chunk->info.samples;
    return (int64_t)segment->summary.samples;
}

static void test_any_changed_byte_is_found_and_costs_only_its_chunk(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_free_ char *path = write_sealed(store);
    _cleanup_(segment_freep) struct segment *sound = open_or_die(path);

    (void)state;
    for (uint64_t offset = 0; offset < sound->file_size; offset++) {
        uint64_t problems;
        int64_t samples;

        flip_byte(path, offset);
        samples = check(path, &problems);
        flip_byte(path, offset);
        assert_true(problems > 0);
        if (offset >= sound->index.chunks.items[0].offset)
            assert_int_equal(samples, samples_without(sound, offset));
    }
}

/* Returns the samples of the result, which must be sound. */
static int64_t repair_and_check(const char *open_path, uint64_t *ret_gaps)
{
    _cleanup_free_ char *sealed = sealed_path_of(open_path);
    struct segment_outline outline;
    uint64_t problems;
    int64_t samples;

    must(segment_repair(open_path));
    assert_int_equal(access(open_path, F_OK), -1);
    samples = check(sealed, &problems);
    assert_int_equal(problems, 0);
    must(segment_read_outline(sealed, &outline));
    assert_int_equal(outline.summary.sequence, three_rounds.sequence);
    assert_int_equal(outline.summary.end, SEGMENT_CRASHED);
    *ret_gaps = outline.summary.n_gaps;
    assert_int_equal(unlink(sealed), 0);
    return samples;
}

static void test_damage_in_an_open_segment_costs_only_its_chunk(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_free_ char *path = synthetic_write(store, &three_rounds);
    _cleanup_(segment_freep) struct segment *sound = open_or_die(path);
    _cleanup_(buffer_done) struct buffer bytes = {0};

    (void)state;
    must(read_file_at(AT_FDCWD, path, MiB, &bytes));
    array_for_each (chunk, &sound->index.chunks) {
        for (uint64_t offset = chunk->offset; offset < chunk->offset + chunk->size; offset += 3) {
            uint64_t problems, gaps;

            write_plain_file(path, bytes.data, bytes.size);
            flip_byte(path, offset);
            assert_int_equal(check(path, &problems), samples_without(sound, offset));
            assert_int_equal(problems, 1);
            assert_int_equal(repair_and_check(path, &gaps), samples_without(sound, offset));
            assert_int_equal(gaps, 1);
        }
    }
}

static void test_a_cut_file_never_claims_time_that_it_lacks(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_free_ char *path = synthetic_write(store, &three_rounds);
    _cleanup_(segment_freep) struct segment *whole = open_or_die(path);
    _cleanup_(segment_freep) struct segment *cut = NULL;

    (void)state;
    assert_int_equal(whole->summary.span.end_ns, synthetic_round_end(&three_rounds, 2));
    assert_int_equal(truncate(path, (off_t)whole->file_size - 1), 0);
    cut = open_or_die(path);
    assert_int_equal(cut->summary.samples, 2 * SAMPLES_A_ROUND);
    assert_int_equal(cut->summary.span.end_ns, synthetic_sample_time(&three_rounds, 1, 1, 4) + 1);
}

static void test_an_idle_open_segment_keeps_its_reach(void **state)
{
    struct synthetic_segment idle = {.sequence = 7, .start_ns = SYNTHETIC_START_NS, .rounds = 9};
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_free_ char *path = synthetic_write(store, &idle);
    _cleanup_free_ char *sealed = sealed_path_of(path);
    struct segment_outline outline;

    (void)state;
    must(segment_repair(path));
    must(segment_read_outline(sealed, &outline));
    assert_int_equal(outline.summary.samples, 0);
    assert_int_equal(outline.summary.span.end_ns, synthetic_round_end(&idle, 8));
}

static void test_a_newer_format_is_refused_and_left_alone(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_free_ char *path = synthetic_write(store, &three_rounds);
    _cleanup_(buffer_done) struct buffer before = {0}, after = {0};

    (void)state;
    flip_byte(path, offsetof(struct segment_head, signature.version));
    must(read_file_at(AT_FDCWD, path, MiB, &before));
    assert_int_equal(segment_repair(path), -ENEWERFORMAT);
    assert_non_null(strstr(error_text(-ENEWERFORMAT), path));
    assert_non_null(strstr(error_text(-ENEWERFORMAT), "format version 84"));
    must(read_file_at(AT_FDCWD, path, MiB, &after));
    assert_int_equal(after.size, before.size);
    assert_memory_equal(after.data, before.data, before.size);
}

static void append_blank_record(struct buffer *out, uint32_t type, uint16_t size)
{
    buffer_append(out, &(struct perf_event_header){.type = type, .size = size}, 8);
    buffer_append_zeros(out, size - 8U);
}

static void test_records_that_fit_no_chunk_are_stored_bare(void **state)
{
    _cleanup_(description_done) struct description description = {0};
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(buffer_done) struct buffer records = {0};
    _cleanup_(verify_report_done) struct verify_report report = {0};
    _cleanup_close_ int fd = memfd_create("segment", MFD_CLOEXEC);
    uint64_t bound;

    (void)state;
    append_blank_record(&records, PERF_RECORD_SAMPLE, 64);
    append_blank_record(&records, PERF_RECORD_SAMPLE, 65528);
    append_blank_record(&records, RECORD_USER_FIRST + 9, 16);
    append_blank_record(&records, PERF_RECORD_SAMPLE, 64);
    synthetic_describe(&three_rounds, &description);
    must(segment_writer_open(fd, &description, false, &writer));
    must(segment_writer_add_records(writer, CHUNK_SAMPLES, CPU_ANY, records.data, records.size));
    must(segment_writer_add_opaque(writer, "odd", 3));
    bound = segment_writer_size(writer) + segment_writer_tail_bound(writer);
    must(segment_writer_finish(writer, SEGMENT_EXPORTED));
    must(segment_open_fd(fd, "segment", &segment));
    verify_segment(segment, &report);
    assert_int_equal(report.n_problems, 0);
    assert_int_equal(report.samples, 3);
    assert_int_equal(segment->index.chunks.count, 4);
    assert_int_equal(segment->index.chunks.items[1].size, 65528 + 16);
    assert_true(segment->file_size <= bound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_sealed_segment_reads_back),
        cmocka_unit_test(test_any_changed_byte_is_found_and_costs_only_its_chunk),
        cmocka_unit_test(test_damage_in_an_open_segment_costs_only_its_chunk),
        cmocka_unit_test(test_a_cut_file_never_claims_time_that_it_lacks),
        cmocka_unit_test(test_an_idle_open_segment_keeps_its_reach),
        cmocka_unit_test(test_a_newer_format_is_refused_and_left_alone),
        cmocka_unit_test(test_records_that_fit_no_chunk_are_stored_bare),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
