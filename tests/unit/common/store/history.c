/* Catalogs, windows, gaps and snapshots, over made-up stores. */
#include "base/file.h"
#include "base/map.h"
#include "store/snapshot.h"
#include "store/verify.h"
#include "synthetic.h"

#include "check.h"

#include <sys/mman.h>
#include <unistd.h>

#define AT(seconds) (SYNTHETIC_START_NS + (seconds)*NS_PER_SEC)
#define WALL(seconds) (SYNTHETIC_WALL_OFFSET_NS + (int64_t)AT(seconds))
#define HOUR ((int64_t)NS_PER_HOUR)

/* Segments have two rounds of seven samples a CPU, and were rotated, unless they say otherwise. */
static void complete(struct synthetic_segment *shapes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        shapes[i].sequence = shapes[i].sequence ?: i + 1;
        shapes[i].end = shapes[i].end ?: SEGMENT_ROTATED;
        shapes[i].rounds = 2;
        shapes[i].samples = 7;
    }
}

static void fill(const char *store, struct synthetic_segment *shapes, size_t count,
                 struct catalog *catalog)
{
    complete(shapes, count);
    for (size_t i = 0; i < count; i++)
        free(synthetic_write(store, &shapes[i]));
    must(catalog_load_session(catalog, store, "default"));
    assert_int_equal(catalog->entries.count, count);
}

static struct window wall_window(int64_t since_ns, int64_t until_ns)
{
    return (struct window){instant_at_wall(since_ns), instant_at_wall(until_ns)};
}

/* A snapshot that must be one sound file. */
static struct segment *take(const struct catalog *catalog, struct window window, bool uncompressed)
{
    _cleanup_(snapshot_plan_done) struct snapshot_plan plan = {0};
    _cleanup_(verify_report_done) struct verify_report report = {0};
    _cleanup_close_ int fd = memfd_create("snapshot", MFD_CLOEXEC);
    struct snapshot_options options = {.uncompressed = uncompressed};
    struct snapshot_result result;
    struct segment *segment = NULL;

    must(snapshot_plan_make(catalog, &window, &plan));
    assert_int_equal(plan.parts.count, 1);
    must(snapshot_write(&plan, 0, &options, fd, &result, NULL));
    must(segment_open_fd(fd, "snapshot", &segment));
    verify_segment(segment, &report);
    assert_int_equal(report.n_problems, 0);
    assert_int_equal(report.samples, result.summary.samples);
    return segment;
}

static uint64_t count_in(const struct catalog *catalog, struct window window)
{
    _cleanup_(segment_freep) struct segment *segment = take(catalog, window, false);

    return segment->summary.samples;
}

/* A sum that tells any two sets of sample times apart. */
static uint64_t fingerprint(const struct segment *segment)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    struct raw_record record;
    struct cursor records;
    uint64_t sum = 0;

    array_for_each (chunk, &segment->index.chunks) {
        must(segment_read_records(segment, chunk, &decoder, &records));
        while (raw_record_next(&records, &record) > 0)
            sum += record.type == PERF_RECORD_SAMPLE ? hash_u64(raw_record_time(&record)) : 0;
    }
    return sum;
}

static uint64_t nth_time(const struct synthetic_segment *shapes, uint64_t n)
{
    return synthetic_sample_time(&shapes[n / 28], n / 14 % 2, n % 2, (uint32_t)(n / 2 % 7));
}

static void test_any_window_is_exact_to_the_sample(void **state)
{
    struct synthetic_segment shapes[] = {
        {.start_ns = AT(0)}, {.start_ns = AT(2)}, {.start_ns = AT(4)}};
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(scratch_removep) char *store = scratch_make();

    (void)state;
    fill(store, shapes, 3, &catalog);
    for (uint64_t seed = 0; seed < 300; seed++) {
        _cleanup_(segment_freep) struct segment *snapshot = NULL;
        uint64_t a = nth_time(shapes, hash_pair(seed, 1) % 84) + seed % 3 - 1;
        uint64_t b = nth_time(shapes, hash_pair(seed, 2) % 84) + seed / 3 % 3;
        uint64_t since = MIN(a, b), until = MAX(MAX(a, b), MAX(since, AT(0)) + 1), expected = 0;

        for (uint64_t n = 0; n < 84; n++)
            if (nth_time(shapes, n) >= since && nth_time(shapes, n) < until)
                expected += hash_u64(nth_time(shapes, n));
        snapshot = take(&catalog,
                        wall_window(SYNTHETIC_WALL_OFFSET_NS + (int64_t)since,
                                    SYNTHETIC_WALL_OFFSET_NS + (int64_t)until),
                        seed % 2);
        assert_int_equal(fingerprint(snapshot), expected);
        assert_int_equal(snapshot->summary.n_gaps, 0);
    }
}

static void assert_gap(const struct gaps *gaps, size_t i, const char *cause, int64_t start_ns,
                       int64_t end_ns, uint64_t lost)
{
    const struct gap *gap = &gaps->list.items[i];

    assert_true(i < gaps->list.count);
    assert_string_equal(gap_cause_name(gap->cause), cause);
    assert_int_equal(span_wall_start(&gap->span), start_ns);
    assert_int_equal(span_wall_end(&gap->span), end_ns);
    assert_int_equal(gap->lost, lost);
}

static void assert_gaps_of_the_story(const struct gaps *gaps)
{
    assert_int_equal(gaps->list.count, 6);
    assert_gap(gaps, 0, "ring-overflow", WALL(0), WALL(2), 6);
    assert_gap(gaps, 1, "daemon-down", WALL(2), WALL(5), 0);
    assert_gap(gaps, 2, "stopped", WALL(7), WALL(10), 0);
    assert_gap(gaps, 3, "disk-full", WALL(12), WALL(13), 99);
    assert_gap(gaps, 4, "deleted", WALL(15), WALL(17), 0);
    assert_gap(gaps, 5, "suspend", WALL(19), WALL(19) + HOUR, 0);
}

static void test_every_hole_has_its_cause_in_a_listing_and_in_a_snapshot(void **state)
{
    struct synthetic_segment shapes[] = {
        {.start_ns = AT(0), .lost = 3, .end = SEGMENT_CRASHED},
        {.start_ns = AT(5), .end = SEGMENT_STOPPED},
        {.start_ns = AT(10), .end = SEGMENT_DISK_FULL},
        {.start_ns = AT(13), .cause_before = GAP_DISK_FULL, .lost_before = 99},
        {.start_ns = AT(17), .sequence = 6, .end = SEGMENT_SUSPEND},
        {.start_ns = AT(19), .sequence = 7, .wall_step_ns = HOUR, .suspended_ns = NS_PER_HOUR},
    };
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_(segment_freep) struct segment *snapshot = NULL;
    _cleanup_(gaps_done) struct gaps listed = {0}, copied = {0};
    struct window all = window_all(), hole = wall_window(WALL(3), WALL(4));

    (void)state;
    fill(store, shapes, 6, &catalog);
    snapshot = take(&catalog, window_all(), false);
    catalog_add_gaps(&catalog, &all, &listed);
    assert_gaps_of_the_story(&listed);
    segment_add_gaps(snapshot, &all, &copied);
    gaps_merge(&copied);
    assert_gaps_of_the_story(&copied);
    assert_int_equal(catalog_check_window(&catalog, &hole), -ERANGE);
    assert_non_null(strstr(error_text(-ERANGE), "daemon-down"));
}

static void test_a_window_that_begins_or_ends_in_a_hole_says_so(void **state)
{
    struct synthetic_segment shapes[] = {{.start_ns = AT(0), .end = SEGMENT_STOPPED},
                                         {.start_ns = AT(5), .end = SEGMENT_CRASHED}};
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_(segment_freep) struct segment *snapshot = NULL;
    int64_t step_ns = -10 * 365 * 24 * HOUR; /* the last gap runs only up to the real now */

    (void)state;
    shapes[0].wall_step_ns = shapes[1].wall_step_ns = step_ns;
    fill(store, shapes, 2, &catalog);
    snapshot = take(&catalog, wall_window(WALL(3) + step_ns, WALL(9) + step_ns), false);
    assert_int_equal(snapshot->index.gaps.list.count, 2);
    assert_gap(&snapshot->index.gaps, 0, "stopped", WALL(3) + step_ns, WALL(5) + step_ns, 0);
    assert_gap(&snapshot->index.gaps, 1, "daemon-down", WALL(7) + step_ns, WALL(9) + step_ns, 0);
}

static void test_clock_steps_move_wall_times_but_not_elapsed_ones(void **state)
{
    struct synthetic_segment shapes[] = {
        {.start_ns = AT(0), .end = SEGMENT_CLOCK_STEP},
        {.start_ns = AT(2), .wall_step_ns = HOUR, .end = SEGMENT_CLOCK_STEP},
        {.start_ns = AT(4), .wall_step_ns = -HOUR},
    };
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_(segment_freep) struct segment *last = NULL;

    (void)state;
    fill(store, shapes, 3, &catalog);
    last = take(&catalog, catalog_last_window(&catalog, 5 * NS_PER_SEC), false);
    assert_int_equal(last->summary.samples, 5 * 14);
    assert_int_equal(last->summary.n_gaps, 0);
    assert_int_equal(last->index.spans.count, 3);
    assert_int_equal(span_wall_ns(segment_span_at(last, AT(3)), AT(3)), WALL(3) + HOUR);
    assert_int_equal(count_in(&catalog, wall_window(WALL(0), WALL(60))), 28);
    assert_int_equal(count_in(&catalog, wall_window(WALL(3) + HOUR, WALL(60) + HOUR)), 14);
    assert_int_equal(count_in(&catalog, wall_window(WALL(0) - HOUR, WALL(5) - HOUR)), 14);
}

static void test_a_reboot_or_another_event_begins_another_file(void **state)
{
    struct synthetic_segment shapes[] = {
        {.start_ns = AT(0)},
        {.start_ns = AT(2), .end = SEGMENT_DAEMON_DOWN},
        {.start_ns = AT(0), .boot = 1, .wall_step_ns = HOUR},
        {.start_ns = AT(2), .boot = 1, .wall_step_ns = HOUR, .event = PERF_COUNT_SW_TASK_CLOCK},
    };
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_(snapshot_plan_done) struct snapshot_plan plan = {0};
    _cleanup_(gaps_done) struct gaps gaps = {0};
    struct window all = window_all();

    (void)state;
    fill(store, shapes, 4, &catalog);
    must(snapshot_plan_make(&catalog, &all, &plan));
    assert_int_equal(plan.parts.count, 3);
    for (size_t part = 0; part < 3; part++) {
        _cleanup_close_ int fd = memfd_create("snapshot", MFD_CLOEXEC);
        struct snapshot_result result;

        must(snapshot_write(&plan, part, &(struct snapshot_options){0}, fd, &result, &gaps));
        assert_int_equal(result.summary.samples, part ? 28 : 56);
    }
    assert_int_equal(gaps.list.count, 1);
    assert_gap(&gaps, 0, "daemon-down", WALL(4), WALL(0) + HOUR, 0);
}

static void test_a_segment_that_expires_during_a_snapshot_is_a_gap(void **state)
{
    struct synthetic_segment shapes[] = {{.start_ns = AT(0)}, {.start_ns = AT(2)}};
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_(segment_freep) struct segment *snapshot = NULL;

    (void)state;
    fill(store, shapes, 2, &catalog);
    assert_int_equal(unlink(catalog.entries.items[0].path), 0);
    snapshot = take(&catalog, window_all(), false);
    assert_int_equal(snapshot->summary.samples, 28);
    assert_gap(&snapshot->index.gaps, 0, "deleted", WALL(0), WALL(2), 28);
}

static void test_a_folder_is_ordered_by_boot_and_then_by_elapsed_time(void **state)
{
    struct synthetic_segment shapes[] = {
        {.start_ns = AT(50), .boot = 9, .sequence = 3},
        {.start_ns = AT(52), .boot = 9, .sequence = 4, .wall_step_ns = -HOUR},
        {.start_ns = AT(0), .boot = 1, .sequence = 1, .wall_step_ns = HOUR},
    };
    _cleanup_(catalog_done) struct catalog session = {0}, folder = {0};
    _cleanup_(scratch_removep) char *store = scratch_make();

    (void)state;
    fill(store, shapes, 3, &session);
    must(catalog_add_folder(&folder, store));
    catalog_sort(&folder);
    assert_int_equal(folder.entries.count, 3);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(folder.entries.items[i].summary.sequence, shapes[i].sequence);
}

static void test_a_snapshot_among_segments_only_shortens_gaps(void **state)
{
    struct synthetic_segment shapes[] = {
        {.start_ns = AT(0)},
        {.start_ns = AT(2)},
        {.start_ns = AT(4), .end = SEGMENT_DISK_FULL},
        {.start_ns = AT(9), .cause_before = GAP_DISK_FULL, .lost_before = 99},
    };
    struct window windows[] = {wall_window(WALL(0), WALL(1)), wall_window(WALL(5), WALL(10)),
                               wall_window(WALL(7), WALL(10)), wall_window(WALL(5), WALL(8))};
    _cleanup_(catalog_done) struct catalog session = {0};
    _cleanup_(scratch_removep) char *store = scratch_make();
    struct window all = window_all();

    (void)state;
    fill(store, shapes, 4, &session);
    for (size_t i = 0; i < ARRAY_SIZE(windows); i++) {
        _cleanup_(segment_freep) struct segment *snapshot = take(&session, windows[i], false);
        _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d", snapshot->fd);
        _cleanup_(catalog_done) struct catalog folder = {0};
        _cleanup_(gaps_done) struct gaps gaps = {0};

        for (size_t kept = 1; kept < 4; kept++)
            catalog_add_file(&folder, session.entries.items[kept].path);
        catalog_add_file(&folder, path);
        catalog_sort(&folder);
        catalog_add_gaps(&folder, &all, &gaps);
        assert_int_equal(gaps.list.count, 1);
        assert_gap(&gaps, 0, "disk-full", WALL(6), WALL(9), 99);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_window_is_exact_to_the_sample),
        cmocka_unit_test(test_every_hole_has_its_cause_in_a_listing_and_in_a_snapshot),
        cmocka_unit_test(test_a_window_that_begins_or_ends_in_a_hole_says_so),
        cmocka_unit_test(test_clock_steps_move_wall_times_but_not_elapsed_ones),
        cmocka_unit_test(test_a_reboot_or_another_event_begins_another_file),
        cmocka_unit_test(test_a_segment_that_expires_during_a_snapshot_is_a_gap),
        cmocka_unit_test(test_a_folder_is_ordered_by_boot_and_then_by_elapsed_time),
        cmocka_unit_test(test_a_snapshot_among_segments_only_shortens_gaps),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
