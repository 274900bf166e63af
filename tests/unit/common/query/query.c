/* The engine on made-up stores, where the right answer follows from how they were made. */
#include "query/query.h"

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "common/store/synthetic.h"
#include "rewrite/rewrite.h"
#include "store/snapshot.h"

#include "check.h"

#include <fcntl.h>
#include <unistd.h>

#define ROUNDS 3
#define SAMPLES 100
#define PER_ROUND (SAMPLES * SYNTHETIC_CPUS)
#define PER_SEGMENT (ROUNDS * PER_ROUND)
#define SEGMENT_NS (ROUNDS * SYNTHETIC_ROUND_NS)
#define WALL_START_NS (SYNTHETIC_WALL_OFFSET_NS + (int64_t)SYNTHETIC_START_NS)

static struct synthetic_segment nth_segment(uint64_t number)
{
    return (struct synthetic_segment){
        .sequence = number + 1,
        .start_ns = SYNTHETIC_START_NS + number * SEGMENT_NS,
        .rounds = ROUNDS,
        .samples = SAMPLES,
        .end = SEGMENT_ROTATED,
    };
}

static void write_segment(const char *store, struct synthetic_segment segment)
{
    free(synthetic_write(store, &segment));
}

static char *make_store(uint64_t count)
{
    char *store = scratch_make();

    for (uint64_t i = 0; i < count; i++)
        write_segment(store, nth_segment(i));
    return store;
}

static struct selection all_of(const char *store)
{
    return (struct selection){
        .store = store, .window = {.is_given = true, .bounds = window_all()}, .jobs = 3};
}

static struct profile *run(const struct selection *selection, struct query_request request)
{
    _cleanup_(query_freep) struct query *query = NULL;
    struct profile *profile = NULL;

    must(query_open(selection, &query));
    must(query_run(query, &request, &profile));
    return profile;
}

static uint64_t count_samples(const struct selection *selection)
{
    _cleanup_(profile_freep) struct profile *profile = run(selection, (struct query_request){0});

    return profile->coverage.samples;
}

static void write_snapshot(const char *store, const char *path, struct window window)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(snapshot_plan_done) struct snapshot_plan plan = {0};
    _cleanup_close_ int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct snapshot_result result;

    must(catalog_load_session(&catalog, store, "default"));
    must(snapshot_plan_make(&catalog, &window, &plan));
    must(snapshot_write(&plan, 0, &(struct snapshot_options){0}, fd, &result, NULL));
}

static void test_each_sample_has_the_program_of_its_time(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(4);
    const struct selection selection = all_of(store);
    _cleanup_(profile_freep) struct profile *profile = run(
        &selection, (struct query_request){.dimensions = PROFILE_BY_THREAD_NAME | PROFILE_BY_HOST,
                                           .step_ns = SYNTHETIC_ROUND_NS});
    uint64_t by_bucket[4 * ROUNDS] = {0};
    char name[16];

    (void)state;
    assert_int_equal(profile->bucket_count, 4 * ROUNDS);
    assert_int_equal(profile->coverage.recorded_ns, 4 * SEGMENT_NS);
    assert_int_equal(profile->coverage.gaps.list.count, 0);
    array_for_each (row, &profile->rows) {
        const struct profile_context *context = &profile->contexts.items[row->context];
        const struct profile_stack *stack = &profile->stacks.items[row->stack];

        text_format(name, sizeof(name), "stage%u", row->bucket % ROUNDS);
        assert_string_equal(context->thread, name);
        assert_string_equal(labels_get(&context->host->labels, "zone"), "test");
        for (uint32_t i = 0; i < stack->depth; i++)
            assert_string_equal(
                profile->binaries.items[profile->frames.items[stack->frames[i]].binary].name, name);
        by_bucket[row->bucket] += row->samples;
    }
    for (size_t i = 0; i < ARRAY_SIZE(by_bucket); i++)
        assert_int_equal(by_bucket[i], PER_ROUND);
}

static void test_a_window_is_exact_to_the_sample(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(3);
    const struct synthetic_segment first = nth_segment(0), last = nth_segment(2);
    struct selection selection = all_of(store);

    (void)state;
    selection.window.may_be_empty = true;
    selection.window.bounds = (struct window){
        instant_at_wall(SYNTHETIC_WALL_OFFSET_NS +
                        (int64_t)synthetic_sample_time(&first, 2, 1, SAMPLES - 1)),
        instant_at_wall(SYNTHETIC_WALL_OFFSET_NS + (int64_t)synthetic_sample_time(&last, 0, 1, 0)),
    };
    assert_int_equal(count_samples(&selection), 1 + PER_SEGMENT + 1);
    selection.window.bounds.since.wall_ns++;
    selection.window.bounds.until.wall_ns--;
    assert_int_equal(count_samples(&selection), PER_SEGMENT);
    selection.window.bounds.since.wall_ns = 1;
    selection.window.bounds.until.wall_ns = 2;
    assert_int_equal(count_samples(&selection), 0);
}

static void test_an_idle_window_is_valid_beside_an_unreadable_segment(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    struct synthetic_segment first = nth_segment(0), idle = nth_segment(1);
    _cleanup_free_ char *path = synthetic_write(store, &first);
    const struct selection selection = all_of(store);

    (void)state;
    write_plain_file(path, "noise", 5);
    idle.samples = 0;
    write_segment(store, idle);
    assert_int_equal(count_samples(&selection), 0);
}

static void test_the_default_is_the_last_five_recorded_minutes(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(2);
    struct synthetic_segment late = nth_segment(2);
    struct selection selection = all_of(store);

    (void)state;
    late.start_ns = SYNTHETIC_START_NS + WINDOW_DEFAULT_NS;
    late.end = SEGMENT_UNFINISHED;
    write_segment(store, late);
    selection.window.is_given = false;
    assert_int_equal(count_samples(&selection), 2 * PER_SEGMENT);
}

static void test_a_clock_that_steps_back_does_not_double_the_load(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(1);
    struct synthetic_segment stepped = nth_segment(1);
    const struct selection selection = all_of(store);
    _cleanup_(profile_freep) struct profile *profile = NULL;

    (void)state;
    stepped.wall_step_ns = -(int64_t)SEGMENT_NS;
    write_segment(store, stepped);
    profile = run(&selection, (struct query_request){0});
    assert_int_equal(profile->coverage.samples, 2 * PER_SEGMENT);
    assert_int_equal(profile->coverage.recorded_ns, 2 * SEGMENT_NS);
}

static void test_a_session_shows_its_newest_event(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(2);
    struct synthetic_segment changed = nth_segment(2);
    struct selection selection = all_of(store);
    _cleanup_(profile_freep) struct profile *profile = NULL;

    (void)state;
    changed.event = PERF_COUNT_SW_TASK_CLOCK;
    write_segment(store, changed);
    profile = run(&selection, (struct query_request){0});
    assert_string_equal(profile->event->name, "task-clock");
    assert_int_equal(profile->coverage.samples, PER_SEGMENT);
    assert_int_equal(profile->coverage.recorded_ns, SEGMENT_NS);
    selection.event = "cpu-clock";
    assert_int_equal(count_samples(&selection), 2 * PER_SEGMENT);
}

static void test_snapshots_beside_their_segments_add_nothing(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(2);
    _cleanup_free_ char *snapshot = xasprintf("%s/snapshot.data", store);
    _cleanup_(selection_done) struct selection selection = all_of(store);
    _cleanup_(profile_freep) struct profile *profile = NULL;
    struct synthetic_segment lossy = nth_segment(2);

    (void)state;
    lossy.lost = 5;
    write_segment(store, lossy);
    write_snapshot(store, snapshot,
                   (struct window){instant_at_wall(WALL_START_NS + 1500 * (int64_t)NS_PER_MS),
                                   instant_at_wall(WALL_START_NS + 8500 * (int64_t)NS_PER_MS)});
    array_push(&selection.inputs.list, snapshot);
    assert_int_equal(count_samples(&selection), 7 * PER_ROUND);
    array_push(&selection.inputs.list, store);
    profile = run(&selection, (struct query_request){0});
    assert_int_equal(profile->coverage.samples, 3 * PER_SEGMENT);
    assert_int_equal(profile->coverage.recorded_ns, 3 * SEGMENT_NS);
    assert_int_equal(profile->coverage.lost, 5 * ROUNDS);
}

static void test_a_segment_that_expires_meanwhile_is_a_gap(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(1);
    const struct synthetic_segment second = nth_segment(1);
    _cleanup_free_ char *path = synthetic_write(store, &second);
    const struct selection selection = all_of(store);
    _cleanup_(query_freep) struct query *query = NULL;
    _cleanup_(profile_freep) struct profile *profile = NULL;

    (void)state;
    must(query_open(&selection, &query));
    assert_int_equal(unlink(path), 0);
    must(query_run(query, &(struct query_request){0}, &profile));
    assert_int_equal(profile->coverage.samples, PER_SEGMENT);
    assert_int_equal(profile->coverage.recorded_ns, SEGMENT_NS);
    assert_int_equal(profile->coverage.gaps.list.count, 1);
    assert_int_equal(profile->coverage.gaps.list.items[0].cause, GAP_DELETED);
}

static void test_a_damaged_chunk_does_not_lower_the_rate(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    const struct synthetic_segment shape = nth_segment(0);
    _cleanup_free_ char *path = synthetic_write(store, &shape);
    const struct selection selection = all_of(store);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(profile_freep) struct profile *profile = NULL;
    _cleanup_(query_freep) struct query *query = NULL;
    const struct segment_chunk *chunk;

    (void)state;
    must(segment_open(path, &segment));
    chunk = &segment->index.chunks.items[1];
    assert_int_equal(chunk->info.kind, CHUNK_SAMPLES);
    flip_byte(path, chunk->offset + chunk->size / 2);
    must(query_open(&selection, &query));
    /* A second run must not count the same damage again. */
    for (int i = 0; i < 2; i++) {
        profile_free(take_ptr(&profile));
        must(query_run(query, &(struct query_request){0}, &profile));
    }
    assert_int_equal(profile->coverage.samples, PER_SEGMENT - SAMPLES);
    assert_int_equal(profile->coverage.damaged, 1);
    assert_int_equal(profile->coverage.lost, SAMPLES);
    assert_in_range(profile->coverage.weight, PER_SEGMENT - 20, PER_SEGMENT + 20);
}

/* With many threads a partial profile is small, and is handed over in mid-run. */
static void assert_same_rows(const struct profile *one, const struct profile *two)
{
    assert_int_equal(one->rows.count, two->rows.count);
    for (size_t i = 0; i < one->rows.count; i++) {
        const struct profile_row *left = &one->rows.items[i], *right = &two->rows.items[i];

        assert_true(left->stack == right->stack && left->context == right->context &&
                    left->bucket == right->bucket && left->samples == right->samples);
        assert_int_equal(left->weight, right->weight);
        assert_int_equal(left->bucket_weight, right->bucket_weight);
    }
}

static void test_large_partial_profiles_merge_alike_for_any_number_of_threads(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    const struct query_request request = {.dimensions = PROFILE_BY_CPU, .step_ns = NS_PER_MS};
    struct synthetic_segment large = nth_segment(0);
    struct selection selection = all_of(store);
    _cleanup_(profile_freep) struct profile *one = NULL;
    _cleanup_(profile_freep) struct profile *two = NULL;

    (void)state;
    large.samples = 50000;
    write_segment(store, large);
    selection.jobs = 1;
    one = run(&selection, request);
    selection.jobs = 32;
    two = run(&selection, request);
    assert_int_equal(one->coverage.samples, large.samples * ROUNDS * SYNTHETIC_CPUS);
    assert_same_rows(one, two);
}

/* Plainly, with weights that make up for lost samples, and with a part that is in two files. */
static void test_packed_samples_count_like_their_records(void **state)
{
    const struct query_request request = {.dimensions = PROFILE_BY_CPU | PROFILE_BY_PROCESS_NAME,
                                          .step_ns = 1300 * NS_PER_MS};
    enum {
        PLAIN,
        LOSSY,
        OVERLAPPED,
        CASES
    };

    (void)state;
    for (int i = PLAIN; i < CASES; i++) {
        _cleanup_(scratch_removep) char *store = scratch_make();
        _cleanup_free_ char *snapshot = xasprintf("%s/snapshot.data", store), *path = NULL;
        _cleanup_(selection_done) struct selection selection = all_of(store);
        _cleanup_(profile_freep) struct profile *before = NULL;
        _cleanup_(profile_freep) struct profile *after = NULL;
        struct synthetic_segment segment = nth_segment(0);

        segment.samples = i == PLAIN ? 25000 : SAMPLES;
        segment.lost = i == LOSSY ? 7 : 0;
        path = synthetic_write(store, &segment);
        array_push(&selection.inputs.list, store);
        if (i == OVERLAPPED) {
            write_snapshot(
                store, snapshot,
                (struct window){instant_at_wall(WALL_START_NS + 1500 * (int64_t)NS_PER_MS),
                                instant_at_wall(WALL_START_NS + 2500 * (int64_t)NS_PER_MS)});
            array_push(&selection.inputs.list, snapshot);
        }
        before = run(&selection, request);
        synthetic_pack(path);
        after = run(&selection, request);
        assert_int_equal(after->coverage.samples, segment.samples * ROUNDS * SYNTHETIC_CPUS);
        assert_same_rows(before, after);
    }
}

static void test_no_match_is_an_outcome_with_a_profile(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(1);
    _cleanup_(selection_done) struct selection selection = all_of(store);
    _cleanup_(query_freep) struct query *query = NULL;
    _cleanup_(profile_freep) struct profile *profile = NULL;

    (void)state;
    must(filter_add(&selection.filter, FILTER_COMM, "absent"));
    must(query_open(&selection, &query));
    assert_int_equal(query_run(query, &(struct query_request){0}, &profile), QUERY_NO_MATCH);
    assert_int_equal(profile->rows.count, 0);
    assert_int_equal(profile->event->samples, PER_SEGMENT);
}

static bool cancel_when_begun(void *cancels, const char *stage, double done)
{
    return !*(bool *)cancels || !stage || done == 0;
}

static void test_a_query_can_be_cancelled_and_run_again(void **state)
{
    _cleanup_(scratch_removep) char *store = make_store(4);
    struct selection selection = all_of(store);
    _cleanup_(query_freep) struct query *query = NULL;
    _cleanup_(profile_freep) struct profile *profile = NULL;
    bool cancels = true;

    (void)state;
    selection.jobs = 1;
    selection.observer = (struct observer){.progress = cancel_when_begun, .context = &cancels};
    must(query_open(&selection, &query));
    assert_int_equal(query_run(query, &(struct query_request){0}, &profile), -ECANCELED);
    assert_null(profile);
    cancels = false;
    assert_int_equal(query_run(query, &(struct query_request){0}, &profile), QUERY_DONE);
    assert_int_equal(profile->coverage.samples, 4 * PER_SEGMENT);
}

#define REPEATS 5

struct caller {
    struct selection selection;
    pthread_t thread;
    uint64_t samples;
    atomic_uint warnings;
};

static void count_warning(void *caller, const char *line)
{
    ((struct caller *)caller)->warnings += strstr(line, "skipping") != NULL;
}

static void *query_repeatedly(void *argument)
{
    struct caller *caller = argument;

    caller->selection.observer.warnings = (struct log_redirect){count_warning, caller};
    for (int i = 0; i < REPEATS; i++)
        caller->samples += count_samples(&caller->selection);
    return NULL;
}

static void test_two_threads_get_their_own_profiles_and_warnings(void **state)
{
    _cleanup_(scratch_removep) char *sound = make_store(3);
    _cleanup_(scratch_removep) char *damaged = make_store(2);
    const struct synthetic_segment last = nth_segment(2);
    _cleanup_free_ char *path = synthetic_write(damaged, &last);
    struct caller callers[] = {{.selection = all_of(sound)}, {.selection = all_of(damaged)}};

    (void)state;
    write_plain_file(path, "noise", 5);
    for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
        must(thread_start(&callers[i].thread, "caller", query_repeatedly, &callers[i]));
    for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
        pthread_join(callers[i].thread, NULL);
    assert_int_equal(callers[0].samples, REPEATS * 3 * PER_SEGMENT);
    assert_int_equal(callers[0].warnings, 0);
    assert_int_equal(callers[1].samples, REPEATS * 2 * PER_SEGMENT);
    assert_int_equal(callers[1].warnings, REPEATS);
}

static uint64_t rewrite(const char *from, const char *to, const struct filter *filter,
                        struct buffer *ret_bytes)
{
    _cleanup_close_ int input = open(from, O_RDONLY | O_CLOEXEC);
    _cleanup_close_ int output = open(to, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct rewrite_result result;

    must(rewrite_recording(input, from, output,
                           &(struct rewrite_options){.filter = filter, .uncompressed = true},
                           &result));
    must(read_file_at(AT_FDCWD, to, MiB, ret_bytes));
    return result.samples;
}

static void test_a_filter_leaves_nothing_of_other_programs_with_the_same_pid(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    const struct synthetic_segment segment = nth_segment(0);
    _cleanup_free_ char *from = synthetic_write(store, &segment);
    _cleanup_free_ char *to = xasprintf("%s/filtered.data", store);
    _cleanup_(filter_done) struct filter filter = {0};
    _cleanup_(buffer_done) struct buffer bytes = {0};

    (void)state;
    must(filter_add(&filter, FILTER_COMM, "stage1"));
    must(filter_add(&filter, FILTER_CPUS, "1"));
    assert_int_equal(rewrite(from, to, &filter, &bytes), SAMPLES);
    assert_non_null(memmem(bytes.data, bytes.size, "/stage1", 7));
    assert_null(memmem(bytes.data, bytes.size, "stage0", 6));
    assert_null(memmem(bytes.data, bytes.size, "stage2", 6));
}

static void test_converting_damaged_context_gives_no_wrong_name(void **state)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    const struct synthetic_segment shape = nth_segment(0);
    _cleanup_free_ char *from = synthetic_write(store, &shape);
    _cleanup_free_ char *to = xasprintf("%s/converted.data", store);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(selection_done) struct selection selection = all_of(store);
    _cleanup_(buffer_done) struct buffer bytes = {0};

    (void)state;
    must(segment_open(from, &segment));
    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.kind == CHUNK_CONTEXT && chunk->round == 1)
            flip_byte(from, chunk->offset + chunk->size - 8);
    must(filter_add(&selection.filter, FILTER_COMM, "stage0"));
    must(filter_add(&selection.filter, FILTER_COMM, "stage2"));
    assert_int_equal(count_samples(&selection), 2 * PER_ROUND);
    assert_int_equal(rewrite(from, to, NULL, &bytes), PER_SEGMENT);
    array_push(&selection.inputs.list, to);
    assert_int_equal(count_samples(&selection), 2 * PER_ROUND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_sample_has_the_program_of_its_time),
        cmocka_unit_test(test_a_window_is_exact_to_the_sample),
        cmocka_unit_test(test_an_idle_window_is_valid_beside_an_unreadable_segment),
        cmocka_unit_test(test_the_default_is_the_last_five_recorded_minutes),
        cmocka_unit_test(test_a_clock_that_steps_back_does_not_double_the_load),
        cmocka_unit_test(test_a_session_shows_its_newest_event),
        cmocka_unit_test(test_snapshots_beside_their_segments_add_nothing),
        cmocka_unit_test(test_a_segment_that_expires_meanwhile_is_a_gap),
        cmocka_unit_test(test_a_damaged_chunk_does_not_lower_the_rate),
        cmocka_unit_test(test_large_partial_profiles_merge_alike_for_any_number_of_threads),
        cmocka_unit_test(test_packed_samples_count_like_their_records),
        cmocka_unit_test(test_no_match_is_an_outcome_with_a_profile),
        cmocka_unit_test(test_a_query_can_be_cancelled_and_run_again),
        cmocka_unit_test(test_two_threads_get_their_own_profiles_and_warnings),
        cmocka_unit_test(test_a_filter_leaves_nothing_of_other_programs_with_the_same_pid),
        cmocka_unit_test(test_converting_damaged_context_gives_no_wrong_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
