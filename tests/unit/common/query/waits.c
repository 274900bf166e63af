/* The engine on made-up waits, where the right answer follows from their times. */
#include "query/query.h"

#include "base/file.h"
#include "base/text.h"
#include "common/store/synthetic_waits.h"
#include "store/snapshot.h"
#include "store/verify.h"

#include "check.h"

#define SEGMENTS 4
#define ROUNDS 3
#define SAMPLES 99 /* a second, on each CPU */
#define LENGTH_MS (SEGMENTS * ROUNDS * 1000)
#define WALL_START_NS (SYNTHETIC_WALL_OFFSET_NS + (int64_t)SYNTHETIC_START_NS)
#define BY_ALL (PROFILE_BY_PROCESS_NAME | PROFILE_BY_WAIT | PROFILE_BY_WAKER | PROFILE_BY_WAKER_PID)

static const struct synthetic_wait waits[] = {
    {11, "reader", 100, 102, WAIT_DISK, .extra_weight = 49},
    {12, "shell", 1200, 1700, WAIT_CHILD, .waker = {7, "child"}},
    {12, "tool", 1750, 1900, WAIT_PIPE, .waker = {8, "writer"}},
    {13, "sleeper", 500, 2500, WAIT_SLEEP, .is_idle = true},
    {14, "blocked", 1500, 6500, WAIT_LOCK, .waker = {9, "holder"}},
    {15, "stuck", 7250, UINT32_MAX, WAIT_LOCK, .is_idle = false},
    {16, "pool", 0, UINT32_MAX, WAIT_LOCK, .is_idle = true, .extra_weight = 9},
};

static struct synthetic_segment nth_segment(uint64_t number)
{
    return (struct synthetic_segment){
        .sequence = number + 1,
        .start_ns = SYNTHETIC_START_NS + number * ROUNDS * SYNTHETIC_ROUND_NS,
        .rounds = ROUNDS,
        .samples = SAMPLES,
        .end = number + 1 < SEGMENTS ? SEGMENT_ROTATED : SEGMENT_STOPPED,
    };
}

static char *make_store(uint64_t first_with_waits)
{
    char *store = scratch_make();

    for (uint64_t i = 0; i < SEGMENTS; i++) {
        struct synthetic_segment segment = nth_segment(i);

        free(synthetic_write(store, &segment));
        if (i >= first_with_waits)
            synthetic_write_waits(store, &segment, waits, ARRAY_SIZE(waits));
    }
    return store;
}

static struct window between(uint64_t from_ms, uint64_t to_ms)
{
    return (struct window){instant_at_wall(WALL_START_NS + (int64_t)(from_ms * NS_PER_MS)),
                           instant_at_wall(WALL_START_NS + (int64_t)(to_ms * NS_PER_MS))};
}

static struct selection waits_of(const char *store, uint64_t from_ms, uint64_t to_ms)
{
    return (struct selection){.store = store,
                              .waits.time = TIME_WAITS,
                              .window = {.is_given = true, .bounds = between(from_ms, to_ms)},
                              .jobs = 3};
}

static struct profile *run(const struct selection *selection, uint64_t step_ms)
{
    _cleanup_(query_freep) struct query *query = NULL;
    struct profile *profile = NULL;

    must(query_open(selection, &query));
    must(query_run(query,
                   &(struct query_request){.dimensions = BY_ALL, .step_ns = step_ms * NS_PER_MS},
                   &profile));
    return profile;
}

static uint64_t expected_ns(const struct synthetic_wait *wait, struct wall_range range)
{
    int64_t start = MAX(range.start_ns, WALL_START_NS + (int64_t)(wait->start_ms * NS_PER_MS));
    int64_t end = MIN(range.end_ns, WALL_START_NS + (int64_t)(wait->end_ms * NS_PER_MS));

    return start < end ? (uint64_t)(end - start) * (wait->extra_weight + 1) : 0;
}

/* Also checks that each of its rows has its binary and kind. */
static uint64_t counted_ns(const struct profile *profile, const struct synthetic_wait *wait,
                           uint32_t bucket)
{
    uint64_t ns = 0;

    array_for_each (row, &profile->rows) {
        const struct profile_context *context = &profile->contexts.items[row->context];
        const struct profile_frame *frame =
            &profile->frames.items[profile->stacks.items[row->stack].frames[0]];

        if (row->bucket != bucket || !streq(context->process, wait->program))
            continue;
        assert_string_equal(profile->binaries.items[frame->binary].name, wait->program);
        assert_string_equal(context->wait, wait_kind_name(wait->kind));
        assert_true(context->is_wait);
        assert_int_equal(context->is_idle, wait->is_idle);
        assert_int_equal(row->weight, row->period);
        ns += row->period;
    }
    return ns;
}

static void check_waits(const struct profile *profile, bool has_idle)
{
    uint64_t shown_ns = 0, idle_ns = 0;

    for (uint32_t bucket = 0; bucket < profile->bucket_count; bucket++) {
        struct wall_range range = profile->step_ns
                                      ? bucket_range(profile, bucket)
                                      : cut_to_window(&profile->coverage, INT64_MIN, INT64_MAX);

        for (size_t i = 0; i < ARRAY_SIZE(waits); i++) {
            bool is_shown = has_idle || !waits[i].is_idle;
            uint64_t ns = expected_ns(&waits[i], range);

            assert_int_equal(counted_ns(profile, &waits[i], bucket), is_shown ? ns : 0);
            *(is_shown ? &shown_ns : &idle_ns) += ns;
        }
    }
    assert_true(profile->event->has_waits);
    assert_int_equal(profile->coverage.period, shown_ns);
    assert_int_equal(profile->coverage.idle_weight, idle_ns);
}

static void test_waits_are_cut_to_any_window_and_spread_over_its_buckets(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);

    (void)state;
    for (uint64_t seed = 0; seed < 60; seed++) {
        uint64_t from_ms = seed ? hash_pair(seed, 1) % LENGTH_MS : 0;
        uint64_t to_ms =
            seed ? from_ms + 1 + hash_pair(seed, 2) % (LENGTH_MS - from_ms) : LENGTH_MS;
        struct selection selection = waits_of(store, from_ms, to_ms);
        _cleanup_(profile_freep) struct profile *profile = NULL;

        selection.waits.kinds = seed % 2 ? WAIT_KINDS_ALL : 0;
        profile = run(&selection, seed % 3 ? 50 + hash_pair(seed, 3) % 2000 : 0);
        assert_int_equal(profile->coverage.recorded_ns, (to_ms - from_ms) * NS_PER_MS);
        check_waits(profile, seed % 2);
    }
}

static void test_the_coverage_is_the_same_with_any_step(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);
    struct selection selection = waits_of(store, 0, LENGTH_MS);
    _cleanup_(profile_freep) struct profile *whole = run(&selection, 0);

    (void)state;
    for (uint64_t step_ms = 7; step_ms < LENGTH_MS; step_ms *= 3) {
        _cleanup_(profile_freep) struct profile *stepped = run(&selection, step_ms);
        const struct profile_row *rows = stepped->rows.items;

        assert_int_equal(stepped->coverage.samples, whole->coverage.samples);
        assert_int_equal(stepped->coverage.truncated, whole->coverage.truncated);
        assert_int_equal(stepped->coverage.frames, whole->coverage.frames);
        assert_int_equal(stepped->coverage.period, whole->coverage.period);
        for (size_t i = 1; i < stepped->rows.count; i++)
            assert_false(rows[i].bucket == rows[i - 1].bucket &&
                         rows[i].context == rows[i - 1].context &&
                         rows[i].stack == rows[i - 1].stack);
    }
}

static void test_a_named_kind_is_shown_idle_or_not(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);
    struct selection selection = waits_of(store, 0, LENGTH_MS);
    _cleanup_(profile_freep) struct profile *profile = NULL;

    (void)state;
    must(wait_choice_add_kinds(&selection.waits, "sleep,disk"));
    profile = run(&selection, 0);
    assert_int_equal(profile->coverage.period, (2000 + 100) * NS_PER_MS);
    assert_int_equal(profile->coverage.idle_weight, 0);
}

static void check_wakers(const struct profile *profile)
{
    assert_true(profile->contexts.count > 0);
    array_for_each (context, &profile->contexts) {
        for (size_t i = 0; i < ARRAY_SIZE(waits); i++) {
            if (!streq(context->process, waits[i].program))
                continue;
            assert_string_equal(context->waker, waits[i].waker.comm);
            assert_int_equal(context->waker_pid,
                             waits[i].waker.pid ? (int32_t)waits[i].waker.pid : -1);
        }
    }
}

/* The lock is taken in the first segment, and let go in the third. */
static const uint64_t waker_windows[][2] = {
    {0, LENGTH_MS}, {1600, 1800}, {1600, 4000}, {3100, 3200}, {6100, 6200}};

static void test_every_piece_of_a_wait_has_its_waker(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(waker_windows); i++) {
        struct selection selection = waits_of(store, waker_windows[i][0], waker_windows[i][1]);
        _cleanup_(profile_freep) struct profile *profile = run(&selection, 0);

        check_wakers(profile);
    }
}

static void test_a_process_that_was_only_idle_matches_its_filter(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);
    const char *const names[] = {"pool", "nobody"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        _cleanup_(selection_done) struct selection selection = waits_of(store, 0, 1000);
        _cleanup_(query_freep) struct query *query = NULL;
        _cleanup_(profile_freep) struct profile *profile = NULL;

        must(filter_add(&selection.filter, FILTER_COMM, names[i]));
        must(query_open(&selection, &query));
        assert_int_equal(query_run(query, &(struct query_request){0}, &profile),
                         i ? QUERY_NO_MATCH : QUERY_DONE);
        assert_int_equal(profile->coverage.idle_weight, i ? 0 : 10 * NS_PER_SEC);
    }
}

static void test_wall_time_adds_cpu_time_to_waits(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(2);
    struct selection selection = waits_of(store, 0, LENGTH_MS);
    _cleanup_(profile_freep) struct profile *profile = NULL;
    uint64_t samples = 0, waits_ns = 0, waits_weight = 0;

    (void)state;
    selection.waits.time = TIME_WALL;
    profile = run(&selection, 0);
    array_for_each (row, &profile->rows) {
        const struct profile_context *context = &profile->contexts.items[row->context];

        assert_int_equal(streq(context->wait, PROFILE_RUNNING), !context->is_wait);
        samples += context->is_wait ? 0 : row->samples;
        waits_ns += context->is_wait ? row->period : 0;
        waits_weight += context->is_wait ? row->weight : 0;
    }
    assert_true(profile->event->has_waits && !profile->event->has_cpu_time);
    assert_int_equal(samples, SEGMENTS * ROUNDS * SAMPLES * SYNTHETIC_CPUS);
    assert_int_equal(waits_ns, (500 + 4750) * NS_PER_MS);
    /* Each stream is averaged over its own time. */
    assert_int_equal(profile->coverage.recorded_ns, LENGTH_MS * NS_PER_MS);
    assert_int_equal(profile->coverage.waits_recorded_ns, LENGTH_MS / 2 * NS_PER_MS);
    assert_int_equal(waits_weight, 2 * waits_ns);
    assert_int_equal(profile->coverage.gaps.list.count, 0);
}

static void test_a_folder_gives_each_stream_alone(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);
    _cleanup_(selection_done) struct selection selection = {0};
    _cleanup_(profile_freep) struct profile *cpu = NULL, *waited = NULL;

    (void)state;
    array_push(&selection.inputs.list, store);
    cpu = run(&selection, 0);
    assert_int_equal(cpu->events.count, 1);
    assert_true(cpu->event->has_cpu_time);
    assert_int_equal(cpu->coverage.samples, SEGMENTS * ROUNDS * SAMPLES * SYNTHETIC_CPUS);
    assert_int_equal(cpu->coverage.gaps.list.count, 0);
    selection.waits.time = TIME_WAITS;
    waited = run(&selection, 0);
    assert_int_equal(waited->coverage.gaps.list.count, 0);
    check_waits(waited, false);
}

static void write_snapshot(const char *store, const char *path, struct window window)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(snapshot_plan_done) struct snapshot_plan plan = {0};
    _cleanup_close_ int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(verify_report_done) struct verify_report report = {0};
    struct snapshot_result result;

    must(catalog_load_waits(&catalog, store, "default", &window));
    must(snapshot_plan_make(&catalog, &window, &plan));
    must(snapshot_write(&plan, 0, &(struct snapshot_options){0}, fd, &result, NULL));
    must(segment_open(path, &segment));
    verify_segment(segment, &report);
    assert_int_equal(report.n_problems, 0);
    array_for_each (chunk, &segment->index.chunks)
        assert_true(chunk->info.last_ns < result.summary.span.end_ns);
}

static struct profile *read_snapshot(const char *store, uint64_t from_ms, uint64_t to_ms)
{
    _cleanup_free_ char *path = xasprintf("%s/waits.data", store);
    _cleanup_(selection_done) struct selection selection = {.waits.kinds = WAIT_KINDS_ALL};

    write_snapshot(store, path, between(from_ms, to_ms));
    array_push(&selection.inputs.list, path);
    return run(&selection, 0);
}

static void test_a_snapshot_holds_exactly_the_waits_of_its_window(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);

    (void)state;
    for (uint64_t seed = 0; seed < 60; seed++) {
        /* The first ends while "shell" waits, and its pid is "tool" in the same round. */
        uint64_t from_ms = seed ? hash_pair(seed, 4) % LENGTH_MS : 1300;
        uint64_t to_ms = seed ? from_ms + 1 + hash_pair(seed, 5) % (LENGTH_MS - from_ms) : 1400;
        _cleanup_(profile_freep) struct profile *profile = read_snapshot(store, from_ms, to_ms);

        assert_int_equal(profile->coverage.recorded_ns, (to_ms - from_ms) * NS_PER_MS);
        check_waits(profile, true);
    }
}

static void test_a_snapshot_has_the_wakers_of_waits_that_outlast_it(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(waker_windows); i++) {
        _cleanup_(profile_freep) struct profile *profile =
            read_snapshot(store, waker_windows[i][0], waker_windows[i][1]);

        check_wakers(profile);
    }
}

static void test_a_later_boot_does_not_tell_who_ended_a_wait(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    struct selection selection = waits_of(store, 2000, 2200);
    struct profile *profiles[2];

    (void)state;
    for (uint64_t i = 0; i < SEGMENTS; i++) {
        struct synthetic_segment segment = nth_segment(i);

        segment.boot = i > 0;
        free(synthetic_write(store, &segment));
        synthetic_write_waits(store, &segment, waits, ARRAY_SIZE(waits));
    }
    profiles[0] = run(&selection, 0);
    profiles[1] = read_snapshot(store, 2000, 2200);
    for (size_t i = 0; i < ARRAY_SIZE(profiles); i++) {
        assert_true(profiles[i]->contexts.count > 0);
        array_for_each (context, &profiles[i]->contexts)
            assert_string_not_equal(context->waker, "holder");
        profile_free(profiles[i]);
    }
}

static void test_a_wait_counts_once_beside_snapshots_that_cut_it(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(0);
    _cleanup_(selection_done) struct selection selection = {.waits.time = TIME_WAITS, .jobs = 3};
    _cleanup_(profile_freep) struct profile *profile = NULL;

    (void)state;
    for (uint64_t i = 0; i < 4; i++) {
        _cleanup_free_ char *path = xasprintf("%s/%d.perf.data", store, (int)i);

        write_snapshot(store, path, between(101 + i * 1300, 4321 + i * 1700));
    }
    array_push(&selection.inputs.list, store);
    profile = run(&selection, 700);
    check_waits(profile, false);
}

static void check_refusal(const struct selection *selection, int code, const char *words)
{
    _cleanup_(query_freep) struct query *query = NULL;

    assert_int_equal(query_open(selection, &query), code);
    assert_non_null(strstr(error_text(code), words));
}

static void test_a_window_without_waits_is_refused_unless_it_may_be_empty(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(2);
    struct selection selection = waits_of(store, 0, 1000);
    _cleanup_(profile_freep) struct profile *profile = NULL;

    (void)state;
    check_refusal(&selection, -ENODATA, "no waits in that window");
    selection.window.may_be_empty = true;
    profile = run(&selection, 0);
    assert_int_equal(profile->coverage.recorded_ns, 0);
    assert_true(profile->event->has_waits);
    selection = waits_of(store, 2 * LENGTH_MS, 3 * LENGTH_MS);
    check_refusal(&selection, -ERANGE, "nothing was recorded");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_waits_are_cut_to_any_window_and_spread_over_its_buckets),
        cmocka_unit_test(test_the_coverage_is_the_same_with_any_step),
        cmocka_unit_test(test_a_named_kind_is_shown_idle_or_not),
        cmocka_unit_test(test_every_piece_of_a_wait_has_its_waker),
        cmocka_unit_test(test_a_process_that_was_only_idle_matches_its_filter),
        cmocka_unit_test(test_wall_time_adds_cpu_time_to_waits),
        cmocka_unit_test(test_a_folder_gives_each_stream_alone),
        cmocka_unit_test(test_a_snapshot_holds_exactly_the_waits_of_its_window),
        cmocka_unit_test(test_a_snapshot_has_the_wakers_of_waits_that_outlast_it),
        cmocka_unit_test(test_a_later_boot_does_not_tell_who_ended_a_wait),
        cmocka_unit_test(test_a_wait_counts_once_beside_snapshots_that_cut_it),
        cmocka_unit_test(test_a_window_without_waits_is_refused_unless_it_may_be_empty),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
