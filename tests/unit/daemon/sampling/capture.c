#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "names/kernel.h"
#include "sampling/deferred_samples.h"
#include "sampling/losses.h"
#include "sampling/sample_encoder.h"

#include "check.h"

#include <sys/mman.h>

static void interrupt_work_on_an_idle_cpu_is_not_a_halt(void **state)
{
    static char kallsyms[] =
        "1000 T _text\n1100 T __irqentry_text_start\n1200 T __irqentry_text_end\n"
        "2000 t do_idle\n2100 T next\n3000 T __cpuidle_text_start\n"
        "3100 T __cpuidle_text_end\n4000 T _etext\n9000 t do_idle\t[module]\n";
    _cleanup_close_ int fd = memfd_create("kallsyms", MFD_CLOEXEC);
    struct kernel_text text;

    (void)state;
    assert_int_equal(write_all(fd, kallsyms, strlen(kallsyms)), 0);
    text = kernel_text_parse(fd);
    assert_int_equal(text.core.end, 0x4000);
    assert_true(kernel_text_is_halted(&text, (uint64_t[]){0x2f00, 0x3010, 0x2010}, 3));
    assert_false(kernel_text_is_halted(&text, (uint64_t[]){0x2500, 0x1110, 0x3010, 0x2010}, 4));
    assert_false(kernel_text_is_halted(&text, (uint64_t[]){0x2500, 0x2010}, 2));
    assert_true(kernel_text_is_idle_task(&text, (uint64_t[]){0x2500, 0x2010}, 2));
    assert_false(kernel_text_is_idle_task(&text, (uint64_t[]){0x2500, 0x2110}, 2));
}

static bool selects(const char *cgroup, const char *unit, const char *path)
{
    _cleanup_(cgroups_done) struct cgroups cgroups = {.root_fd = -1};
    struct settings settings = {0};
    struct selector selector = {.settings = &settings};

    text_copy(settings.cgroup, sizeof(settings.cgroup), cgroup);
    text_copy(settings.unit, sizeof(settings.unit), unit);
    return selector_wants_cgroup(&selector, &cgroups, cgroups_adopt(&cgroups, path, 1));
}

static void a_cgroup_or_unit_covers_its_descendants_and_not_its_namesakes(void **state)
{
    (void)state;
    assert_true(selects("/a", "", "/a/b"));
    assert_true(selects("/", "", "/a"));
    assert_false(selects("/a", "", "/ab"));
    assert_true(selects("", "web.service", "/system.slice/web.service/worker"));
    assert_false(selects("", "web.service", "/system.slice/cobweb.service"));
}

static void paths_from_a_namespace_become_the_hosts(void **state)
{
    static const char *const cases[][3] = {
        {"/pods/a/b", "/", "/pods/a/b"},         {"/pods/a/b", "/inner", "/pods/a/b/inner"},
        {"/pods/a/b", "/..", "/pods/a"},         {"/pods/a/b", "/../../c/d", "/pods/c/d"},
        {"/pods/a/b", "/../../..", "/"},         {"/pods/a/b", "/../../../../x", "/x"},
        {"/pods/a/b", "/../..c", "/pods/a/..c"}, {"/", "/web.service", "/web.service"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        char *path = cgroups_join_path(cases[i][0], cases[i][1]);

        assert_string_equal(path, cases[i][2]);
        free(path);
    }
}

static void the_hierarchy_that_knows_the_unit_is_chosen(void **state)
{
    (void)state;
    assert_string_equal(cgroups_parse_membership((char[]){"0::/a.service\n"}), "/a.service");
    assert_string_equal(cgroups_parse_membership((char[]){"1:name=systemd:/docker/1\n0::/\n"}),
                        "/docker/1");
    assert_string_equal(cgroups_parse_membership((char[]){"1:name=systemd:/\n0::/a\n"}), "/a");
    assert_null(cgroups_parse_membership((char[]){"3:cpu:/a\n"}));
}

static bool take_even(void *context, const struct ring_sample *sample)
{
    assert_int_equal(sample->user.stack_size, sample->time_ns);
    assert_memory_equal(sample->user.stack, (uint8_t *)context + sample->time_ns, sample->time_ns);
    assert_int_equal(sample->kernel_frames[0], sample->time_ns);
    return sample->time_ns % 2 == 0;
}

static void waiting_samples_stay_whole_as_others_leave(void **state)
{
    _cleanup_(deferred_samples_done) struct deferred_samples room;
    uint64_t time_ns = 2, seed = 1;
    uint8_t stacks[1024];
    size_t full;

    (void)state;
    for (size_t i = 0; i < sizeof(stacks); i++)
        stacks[i] = (uint8_t)draw(&seed, 256);
    deferred_samples_init(&room, 16 * KiB);
    while (deferred_samples_add(
        &room, &(struct ring_sample){.time_ns = time_ns,
                                     .kernel_frames = &time_ns,
                                     .kernel_count = 1,
                                     .user = {.stack = stacks + time_ns, .stack_size = time_ns}}))
        time_ns++;
    full = room.used;
    assert_in_range(full, 15 * KiB, 16 * KiB);
    deferred_samples_review(&room, take_even, stacks);
    deferred_samples_review(&room, take_even, stacks);
    assert_in_range(room.used, full * 2 / 5, full * 3 / 5);
    assert_int_equal(room.oldest_ns, 3);
}

static void note(struct losses *losses, uint32_t type, uint64_t count, uint64_t time_ns)
{
    struct {
        struct perf_event_header header;
        uint64_t words[2]; /* an id and a count, but LOST_SAMPLES has no id */
    } record = {{type, 0, sizeof(record)}, {type == PERF_RECORD_LOST_SAMPLES ? count : 1, count}};

    losses_note_record(losses, &record.header, time_ns);
}

static void losses_are_counted_once_and_idle_throttling_is_none(void **state)
{
    struct capture_plan plan = {.settings.event = event_kind_default(), .period = 10};
    struct queue_position position = {0};
    struct losses losses = {.plan = &plan, .queue = queue_new(1, -1), .position = &position};
    uint64_t lost[GAP_CAUSES] = {0};

    (void)state;
    losses_note_total(&losses, 5, 100);
    note(&losses, PERF_RECORD_LOST, 7, 200);
    losses_note_total(&losses, 7, 300);
    note(&losses, PERF_RECORD_THROTTLE, 0, 400);
    losses_end_round(&losses, 450);
    note(&losses, PERF_RECORD_UNTHROTTLE, 0, 500);
    losses.last_was_halted = true;
    note(&losses, PERF_RECORD_THROTTLE, 0, 600);
    note(&losses, PERF_RECORD_UNTHROTTLE, 0, 9000);
    queue_count_lost(losses.queue, lost);
    assert_int_equal(lost[GAP_RING_OVERFLOW], 7);
    assert_int_equal(lost[GAP_THROTTLED], 10);
    assert_int_equal(losses.throttles, 1);
    queue_free(losses.queue);
}

static void only_a_ring_that_was_full_has_overflowed(void **state)
{
    struct queue_position position = {0};
    struct losses losses = {.queue = queue_new(1, -1), .position = &position};
    uint64_t lost[GAP_CAUSES] = {0};

    (void)state;
    losses_note_online(&losses, 50);
    losses_note_total(&losses, 3, 100);
    /* This overflow comes after the count was read, and shows in the next reading. */
    losses.full_ns = 200;
    losses_note_total(&losses, 3, 200);
    losses_note_total(&losses, 43, 300);
    note(&losses, PERF_RECORD_LOST, 50, 400);
    losses_note_total(&losses, 55, 500);
    note(&losses, PERF_RECORD_LOST_SAMPLES, 100, 600);
    queue_count_lost(losses.queue, lost);
    assert_int_equal(lost[GAP_RING_OVERFLOW], 50);
    assert_int_equal(lost[GAP_DISCARDED], 105);
    queue_free(losses.queue);
}

static uint64_t multiplexed_after(struct losses *losses, uint64_t samples, uint64_t enabled_ns,
                                  uint64_t running_ns)
{
    struct cpu_event_reading reading = {.enabled_ns = enabled_ns, .running_ns = running_ns};
    uint64_t lost[GAP_CAUSES] = {0};

    losses->samples += samples;
    losses_note_times(losses, &reading, losses->counted_ns + enabled_ns);
    queue_count_lost(losses->queue, lost);
    return lost[GAP_MULTIPLEXED];
}

static void the_turns_of_other_events_are_lost_at_the_rate_of_our_own(void **state)
{
    struct queue_position position = {0};
    struct losses losses = {.queue = queue_new(1, -1), .position = &position};

    (void)state;
    losses_note_online(&losses, 50);
    assert_int_equal(multiplexed_after(&losses, 100, 1000, 1000), 0);
    assert_int_equal(multiplexed_after(&losses, 25, 2000, 1250), 75);
    assert_int_equal(multiplexed_after(&losses, 100, 3000, 2250), 75);
    assert_int_equal(multiplexed_after(&losses, 0, 4000, 2250), 75);
    /* The clocks of a new event begin at 0. */
    losses_note_online(&losses, 5000);
    assert_int_equal(multiplexed_after(&losses, 10, 1000, 500), 85);
    queue_free(losses.queue);
}

static void publish_one_module(struct kernel_places *places, uint64_t checked_ns,
                               const struct kernel_questions *questions)
{
    struct kernel_layout layout = {.checked_ns = checked_ns};

    array_push(&layout.modules, (struct kernel_place){0x10000, 0x1000, kernel_place_of("module", 1),
                                                      kernel_places_expiry(checked_ns), 0, 0});
    array_push(&layout.programs, (struct kernel_place){0x20000, 0x10, 0xb000, UINT64_MAX, 50, 60});
    array_push(&layout.programs, (struct kernel_place){0x20000, 0x10, 0xa000, 50, 20, 20});
    kernel_places_publish(places, &layout, questions);
}

static uint64_t rebase(struct kernel_places *places, struct kernel_place_cache *cache,
                       uint64_t address, uint64_t time_ns, bool *waits)
{
    return kernel_places_rebase(places, cache, (struct kernel_frame){address, time_ns, true},
                                waits);
}

static void kernel_code_is_placed_by_time_and_the_unknown_waits_once(void **state)
{
    struct kernel_place_cache cache = {0};
    struct kernel_questions questions;
    struct kernel_places places;
    _cleanup_close_ int doorbell = -1;
    bool waits = false;

    (void)state;
    assert_int_equal(doorbell_open(&doorbell), 0);
    kernel_places_init(&places, doorbell);
    publish_one_module(&places, 100, NULL);
    assert_int_equal(rebase(&places, &cache, 0x20001, 49, &waits), 0xa001);
    assert_int_equal(rebase(&places, &cache, 0x20001, 50, &waits), 0xb001);
    assert_int_equal(rebase(&places, &cache, 0x20002, 19, &waits), UNKNOWN_KERNEL_FRAME);
    assert_int_equal(rebase(&places, &cache, 0x20002, 20, &waits), 0xa002);
    assert_int_equal(rebase(&places, &cache, 0x10fff, 200, &waits),
                     kernel_place_of("module", 1) + 0xfff);
    assert_int_equal(rebase(&places, &cache, 0x11000, 99, &waits), UNKNOWN_KERNEL_FRAME);
    /* Until the program was seen, only a caller tells it from a filter that was there before. */
    for (uint64_t time_ns = 59; time_ns <= 60; time_ns++) {
        struct kernel_frame frame = {0x20001, time_ns, false};

        assert_int_equal(kernel_places_rebase(&places, &cache, frame, &waits),
                         time_ns < 60 ? UNKNOWN_KERNEL_FRAME : 0xb001);
    }
    assert_false(waits);

    /* A module may have been loaded there since. */
    assert_int_equal(rebase(&places, &cache, 0x11000, 200, &waits), UNKNOWN_KERNEL_FRAME);
    assert_true(waits);
    questions = kernel_places_take_questions(&places);
    assert_int_equal(questions.addresses.count, 1);
    publish_one_module(&places, 300, &questions);
    waits = false;
    assert_int_equal(rebase(&places, &cache, 0x11008, 400, &waits), UNKNOWN_KERNEL_FRAME);
    assert_false(waits);
    rebase(&places, &cache, 0x10000, kernel_places_expiry(300), &waits);
    assert_true(waits);
    array_free(&questions.addresses);
    kernel_places_done(&places);
}

static void a_kernel_thread_at_the_depth_limit_is_marked_truncated(void **state)
{
    static const uint64_t frames[] = {0x1100, 0x1200, 0x1300};
    static const struct capture_plan plan = {.stacks = STACKS_UNWIND,
                                             .kernel.core = {0x1000, 0x2000}};
    static const struct host_state host = {.table.doubt_ns = TIME_NEVER};
    static struct sample_encoder encoder = {
        .plan = &plan,
        .state = &host,
        .selector.settings = &plan.settings,
        .stack = {.method = STACKS_UNWIND, .chain_max = ARRAY_SIZE(frames)}};

    (void)state;
    encoder.builder = batch_builder_new(0, 1, 4096);
    for (size_t depth = 1; depth <= ARRAY_SIZE(frames); depth++) {
        struct ring_sample sample = {.ip = frames[0],
                                     .pid = 2,
                                     .tid = 2,
                                     .mode = PERF_RECORD_MISC_KERNEL,
                                     .kernel_frames = frames,
                                     .kernel_count = depth};
        const uint64_t *chain = (const uint64_t *)(batch_builder_next_sample(encoder.builder) + 1);
        size_t is_truncated = depth == ARRAY_SIZE(frames);
        struct batch *batch;

        assert_true(sample_encoder_store(&encoder, &sample, false));
        assert_int_equal(chain[0], 1 + depth + 2 * is_truncated);
        assert_int_equal(chain[chain[0]] == TRUNCATED_FRAME, is_truncated);
        batch = batch_builder_finish(encoder.builder);
        assert_int_equal(batch->counts.stacks_by_end[UNWIND_END_DEPTH], is_truncated);
        assert_int_equal(batch->refs[batch->ref_count - 1].kind,
                         is_truncated ? REF_TRUNCATED : REF_THREAD);
        batch_free(batch);
    }
    batch_builder_free(encoder.builder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kernel_thread_at_the_depth_limit_is_marked_truncated),
        cmocka_unit_test(kernel_code_is_placed_by_time_and_the_unknown_waits_once),
        cmocka_unit_test(interrupt_work_on_an_idle_cpu_is_not_a_halt),
        cmocka_unit_test(a_cgroup_or_unit_covers_its_descendants_and_not_its_namesakes),
        cmocka_unit_test(paths_from_a_namespace_become_the_hosts),
        cmocka_unit_test(the_hierarchy_that_knows_the_unit_is_chosen),
        cmocka_unit_test(waiting_samples_stay_whole_as_others_leave),
        cmocka_unit_test(losses_are_counted_once_and_idle_throttling_is_none),
        cmocka_unit_test(only_a_ring_that_was_full_has_overflowed),
        cmocka_unit_test(the_turns_of_other_events_are_lost_at_the_rate_of_our_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
