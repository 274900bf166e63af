#include "base/file.h"
#include "base/thread.h"
#include "common/store/synthetic.h"
#include "disk/segment_sink.h"
#include "store/repair.h"
#include "store/segment_name.h"

#include "check.h"

#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATIENCE_NS NS_PER_MIN

#define wait_until(condition)                                                                   \
    for (uint64_t deadline_ns = monotonic_ns() + PATIENCE_NS; !(condition); (void)usleep(1000)) \
    assert_true(monotonic_ns() < deadline_ns)

static const struct disk_manager_limits no_limits = {.max_size = 1024 * GiB, .keep_free = 0};

struct fixture {
    char *store;
    struct disk_manager *disk_manager;
    struct segment_sink *segment_sink;
    struct synthetic_segment shape; /* of the open segment; `rounds` counts up */
};

static void fixture_done(struct fixture *fixture)
{
    segment_sink_free(fixture->segment_sink);
    disk_manager_free(fixture->disk_manager);
    scratch_remove(fixture->store);
}

static struct fixture fixture_start(const struct disk_manager_limits *limits,
                                    struct retention retention)
{
    struct fixture fixture = {scratch_make(),
                              .shape = {.start_ns = SYNTHETIC_START_NS, .samples = 100}};

    must(disk_manager_open(fixture.store, limits, &fixture.disk_manager));
    must(segment_sink_open(fixture.disk_manager, "default", STREAM_CPU, &retention,
                           &fixture.segment_sink));
    return fixture;
}

/* Does what a session's writer does. */
static int record_round(struct segment_sink *segment_sink, struct synthetic_segment *shape)
{
    _cleanup_(description_done) struct description description = {0};
    _cleanup_(buffer_done) struct buffer chunks = {0};
    int r = 0;

    if (!segment_sink_has_segment(segment_sink)) {
        shape->start_ns += shape->rounds * SYNTHETIC_ROUND_NS;
        shape->rounds = 0;
        synthetic_describe(shape, &description);
        r = segment_sink_begin(segment_sink, &description);
    }
    synthetic_round(shape, shape->rounds, &chunks);
    if (r >= 0)
        r = segment_sink_append(segment_sink, chunks.data, chunks.size);
    if (r >= 0)
        r = segment_sink_end_round(segment_sink, synthetic_round_end(shape, shape->rounds++));
    return r >= 0 && segment_sink_wants_rotation(segment_sink)
               ? segment_sink_seal(segment_sink, SEGMENT_ROTATED)
               : r;
}

static void record_segments(struct fixture *fixture, int count)
{
    while (count--) {
        must(record_round(fixture->segment_sink, &fixture->shape));
        must(segment_sink_seal(fixture->segment_sink, SEGMENT_ROTATED));
    }
}

struct on_disk {
    uint64_t count, bytes, first, last;
};

static struct on_disk look(const char *store, const char *session)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};
    struct on_disk found = {0};

    must(catalog_load_session(&catalog, store, session));
    array_for_each (entry, &catalog.entries) {
        found.count++;
        found.bytes += entry->bytes;
        found.first = found.first ?: entry->summary.sequence;
        found.last = entry->summary.sequence;
    }
    return found;
}

static void test_keep_size_holds_after_every_round(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){.keep_size = 200 * KiB});
    struct on_disk found;

    (void)state;
    for (int i = 0; i < 100; i++) {
        must(record_round(fixture.segment_sink, &fixture.shape));
        assert_true(look(fixture.store, "default").bytes <= 200 * KiB);
    }
    found = look(fixture.store, "default");
    assert_true(found.first > 1 && found.bytes > 100 * KiB);
    assert_int_equal(found.count, found.last - found.first + 1);
    assert_string_equal(disk_manager_session_usage(fixture.disk_manager, "default").reach_limit,
                        "keep-size");
}

static void *record_second_session(void *argument)
{
    struct synthetic_segment shape = {.start_ns = SYNTHETIC_START_NS, .samples = 100};
    _cleanup_(segment_sink_freep) struct segment_sink *segment_sink = NULL;

    must(segment_sink_open(argument, "second", STREAM_CPU, &(struct retention){0}, &segment_sink));
    for (int i = 0; i < 100; i++)
        must(record_round(segment_sink, &shape));
    must(segment_sink_seal(segment_sink, SEGMENT_STOPPED));
    return NULL;
}

static void test_max_size_holds_for_two_writers_at_once(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&(struct disk_manager_limits){.max_size = 400 * KiB, .keep_free = 0},
                      (struct retention){0});
    uint64_t bytes;
    pthread_t second;

    (void)state;
    must(thread_start(&second, "second", record_second_session, fixture.disk_manager));
    for (int i = 0; i < 100; i++) {
        must(record_round(fixture.segment_sink, &fixture.shape));
        assert_true(disk_manager_store_usage(fixture.disk_manager).bytes <= 400 * KiB);
    }
    pthread_join(second, NULL);
    bytes = look(fixture.store, "default").bytes + look(fixture.store, "second").bytes;
    assert_in_range(bytes, 200 * KiB, 400 * KiB);
    assert_int_equal(disk_manager_store_usage(fixture.disk_manager).bytes, bytes);
}

static void test_a_pin_delays_expiry_until_it_is_released(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});
    _cleanup_(catalog_done) struct catalog covering = {0};
    int64_t third_ns =
        SYNTHETIC_WALL_OFFSET_NS + (int64_t)(SYNTHETIC_START_NS + 2 * SYNTHETIC_ROUND_NS);
    struct window window = {instant_at_wall(third_ns), instant_at_wall(third_ns + 1)};
    struct disk_manager_pin *pin;

    (void)state;
    record_segments(&fixture, 8);
    pin = disk_manager_pin(fixture.disk_manager, "default", &window, &covering);
    assert_int_equal(covering.entries.count, 1);
    assert_int_equal(covering.entries.items[0].summary.sequence, 3);
    disk_manager_set_limits(
        fixture.disk_manager,
        &(struct disk_manager_limits){.max_size = look(fixture.store, "default").bytes * 5 / 8,
                                      .keep_free = 0});
    must(disk_manager_make_room(fixture.disk_manager, 0));
    assert_int_equal(look(fixture.store, "default").first, 3);
    disk_manager_unpin(pin);
    wait_until(look(fixture.store, "default").first > 3);
}

static void test_no_room_pauses_and_room_resumes(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});
    _cleanup_(catalog_done) struct catalog catalog = {0};

    (void)state;
    must(record_round(fixture.segment_sink, &fixture.shape));
    disk_manager_set_limits(fixture.disk_manager,
                            &(struct disk_manager_limits){.max_size = GiB, .keep_free = INT64_MAX});
    for (int i = 0; i < 3; i++) {
        assert_int_equal(record_round(fixture.segment_sink, &fixture.shape), -ENOSPC);
        assert_non_null(strstr(error_text(-ENOSPC), "keep-free"));
    }
    disk_manager_set_limits(fixture.disk_manager, &no_limits);
    record_segments(&fixture, 1);
    must(catalog_load_session(&catalog, fixture.store, "default"));
    assert_int_equal(catalog.entries.count, 2);
    assert_int_equal(catalog.entries.items[0].summary.end, SEGMENT_DISK_FULL);
    assert_int_equal(catalog.entries.items[0].summary.samples, 200);
    assert_int_equal(catalog.entries.items[1].summary.sequence, 2);
}

static void test_below_keep_free_the_store_neither_grows_nor_shrinks(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});
    _cleanup_(array_done) struct trims trims = {0};
    struct on_disk found;

    (void)state;
    fixture.shape.samples = 130; /* so that every segment takes as many blocks */
    record_segments(&fixture, 23);
    disk_manager_set_limits(fixture.disk_manager,
                            &(struct disk_manager_limits){.max_size = GiB, .keep_free = INT64_MAX});
    must(disk_manager_make_room(fixture.disk_manager, 0));
    assert_int_equal(look(fixture.store, "default").count, 23);
    for (int i = 0; i < 50; i++) {
        record_segments(&fixture, 1);
        assert_in_range(look(fixture.store, "default").count, 22, 23);
    }
    segment_sink_free(take_ptr(&fixture.segment_sink));
    disk_manager_free(take_ptr(&fixture.disk_manager));
    found = look(fixture.store, "default");
    must(trims_load(fixture.store, &trims));
    assert_int_equal(trims.list.count, 1);
    assert_int_equal(trims.list.items[0].limit, LIMIT_KEEP_FREE);
    assert_int_equal(trims.list.items[0].files, found.first - 1);
}

/* Symbols that are saved while they are being counted count twice, until the next count. */
static void test_miscounted_symbols_do_not_change_what_the_store_holds(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});

    (void)state;
    fixture.shape.samples = 130;
    record_segments(&fixture, 22);
    disk_manager_symbols_grew(fixture.disk_manager, MiB);
    record_segments(&fixture, 1);
    disk_manager_set_limits(fixture.disk_manager,
                            &(struct disk_manager_limits){.max_size = GiB, .keep_free = INT64_MAX});
    for (int i = 0; i < 5; i++) {
        must(disk_manager_collect_symbols(fixture.disk_manager));
        record_segments(&fixture, 10);
        assert_in_range(look(fixture.store, "default").count, 22, 23);
        disk_manager_symbols_grew(fixture.disk_manager, 16 * KiB);
    }
}

/* Of the session's limits, 7 days and 64 MiB. */
static void assert_reach_is_true(struct fixture *fixture, uint64_t bytes, uint64_t rounds)
{
    struct session_usage usage = disk_manager_session_usage(fixture->disk_manager, "default");
    uint64_t true_ns = 64 * MiB * SYNTHETIC_ROUND_NS / (bytes / rounds);

    assert_true(usage.falls_short);
    assert_in_range(usage.reach_ns, true_ns / 10 * 8, true_ns / 10 * 12);
}

static void test_the_reach_goes_by_the_present_rate_from_the_second_round(void **state)
{
    const struct retention retention = {7 * NS_PER_DAY, 64 * MiB};
    _cleanup_(fixture_done) struct fixture fixture = fixture_start(&no_limits, retention);
    uint64_t before;

    (void)state;
    fixture.shape.samples = 1;
    for (int i = 0; i < 20; i++)
        must(record_round(fixture.segment_sink, &fixture.shape));
    must(segment_sink_seal(fixture.segment_sink, SEGMENT_STOPPED));
    segment_sink_free(take_ptr(&fixture.segment_sink));

    must(segment_sink_open(fixture.disk_manager, "default", STREAM_CPU, &retention,
                           &fixture.segment_sink));
    fixture.shape.samples = 2000;
    must(record_round(fixture.segment_sink, &fixture.shape));
    assert_int_equal(disk_manager_session_usage(fixture.disk_manager, "default").reach_ns, 0);
    before = segment_sink_size(fixture.segment_sink);
    for (uint64_t rounds = 1; rounds < 4; rounds++) {
        must(record_round(fixture.segment_sink, &fixture.shape));
        assert_reach_is_true(&fixture, segment_sink_size(fixture.segment_sink) - before, rounds);
    }
    before = segment_sink_size(fixture.segment_sink);
    must(segment_sink_seal(fixture.segment_sink, SEGMENT_ROTATED));
    assert_reach_is_true(&fixture, before, 4);
}

static void test_a_segment_that_never_got_a_round_is_not_kept(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture = fixture_start(
        &(struct disk_manager_limits){.max_size = 16 * KiB, .keep_free = 0}, (struct retention){0});

    (void)state;
    fixture.shape.samples = 2000;
    assert_int_equal(record_round(fixture.segment_sink, &fixture.shape), -ENOSPC);
    assert_non_null(strstr(error_text(-ENOSPC), "max-size"));
    assert_int_equal(look(fixture.store, "default").count, 0);
    disk_manager_set_limits(fixture.disk_manager, &no_limits);
    record_segments(&fixture, 1);
    assert_int_equal(look(fixture.store, "default").first, 1);
}

static void test_the_store_may_be_deleted_at_any_time(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});
    _cleanup_free_ char *lock_path = xasprintf("%s/lock", fixture.store);
    _cleanup_close_ int lock_fd = -1;

    (void)state;
    record_segments(&fixture, 2);
    must(record_round(fixture.segment_sink, &fixture.shape));
    scratch_remove(xstrdup(fixture.store));
    record_segments(&fixture, 1);
    assert_int_equal(look(fixture.store, "default").first, 4);
    wait_until(disk_manager_session_usage(fixture.disk_manager, "default").segments == 1);
    lock_fd = open(lock_path, O_RDWR | O_CLOEXEC);
    assert_int_equal(fcntl(lock_fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}), -1);
    assert_int_equal(errno, EAGAIN);
}

static void test_removal_spares_what_is_not_ours(void **state)
{
    static const char *const others[] = {"notes.txt", "20200101T000000Z-000001.perf.data",
                                         "20200101T000000Z-000900.open"};
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});
    _cleanup_free_ char *folder = session_folder(fixture.store, "default");
    _cleanup_close_ int folder_fd = -1;

    (void)state;
    record_segments(&fixture, 3);
    folder_fd = open(folder, O_RDONLY | O_CLOEXEC);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        assert_int_equal(mknodat(folder_fd, others[i], S_IFREG | 0600, 0), 0);
    assert_int_equal(disk_manager_remove(fixture.disk_manager, "default"), -EBUSY);
    segment_sink_free(take_ptr(&fixture.segment_sink));
    assert_int_equal(disk_manager_remove(fixture.disk_manager, "default"), 1);
    assert_int_equal(disk_manager_remove(fixture.disk_manager, "default"), 0);
    assert_int_equal(look(fixture.store, "default").count, 0);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        assert_int_equal(faccessat(folder_fd, others[i], F_OK, 0), 0);
}

static void test_a_stopped_session_still_expires(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){.keep_time_ns = NS_PER_MS});
    struct window all = window_all();
    struct disk_manager_pin *pin = disk_manager_pin(fixture.disk_manager, "default", &all, NULL);

    (void)state;
    record_segments(&fixture, 2);
    segment_sink_free(take_ptr(&fixture.segment_sink));
    assert_int_equal(look(fixture.store, "default").count, 2);
    disk_manager_unpin(pin);
    wait_until(look(fixture.store, "default").count == 0);
}

static void test_a_start_that_fails_costs_no_history(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});

    (void)state;
    record_segments(&fixture, 3);
    segment_sink_free(take_ptr(&fixture.segment_sink));
    must(segment_sink_open(fixture.disk_manager, "default", STREAM_CPU, &(struct retention){1, 1},
                           &fixture.segment_sink));
    segment_sink_free(take_ptr(&fixture.segment_sink));
    must(disk_manager_make_room(fixture.disk_manager, 0));
    assert_int_equal(look(fixture.store, "default").count, 3);
}

static void test_a_link_to_a_session_is_left_alone(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});
    _cleanup_free_ char *link = session_folder(fixture.store, "current");
    _cleanup_(catalog_done) struct catalog catalog = {0};

    (void)state;
    record_segments(&fixture, 1);
    must(record_round(fixture.segment_sink, &fixture.shape));
    assert_int_equal(symlink("default", link), 0);
    assert_int_equal(disk_manager_remove(fixture.disk_manager, "current"), 0);
    must(catalog_load_session(&catalog, fixture.store, "default"));
    assert_int_equal(catalog.entries.count, 2);
    assert_int_equal(segment_repair(array_last(&catalog.entries)->path), -EBUSY);
}

static void test_no_symbols_go_while_a_file_cannot_be_opened(void **state)
{
    _cleanup_(fixture_done) struct fixture fixture =
        fixture_start(&no_limits, (struct retention){0});
    _cleanup_close_ int store_fd = open(fixture.store, O_RDONLY | O_CLOEXEC);

    (void)state;
    must(make_directories_at(store_fd, STORE_SYMBOLS, 0700));
    must(make_directories_at(store_fd, STORE_INCIDENTS, 0700));
    /* Unlike a lack of permission, this stops root too. */
    assert_int_equal(symlinkat("a.perf.data", store_fd, STORE_INCIDENTS "/a.perf.data"), 0);
    assert_int_equal(disk_manager_collect_symbols(fixture.disk_manager), -ELOOP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_keep_size_holds_after_every_round),
        cmocka_unit_test(test_max_size_holds_for_two_writers_at_once),
        cmocka_unit_test(test_a_pin_delays_expiry_until_it_is_released),
        cmocka_unit_test(test_no_room_pauses_and_room_resumes),
        cmocka_unit_test(test_below_keep_free_the_store_neither_grows_nor_shrinks),
        cmocka_unit_test(test_miscounted_symbols_do_not_change_what_the_store_holds),
        cmocka_unit_test(test_the_reach_goes_by_the_present_rate_from_the_second_round),
        cmocka_unit_test(test_a_segment_that_never_got_a_round_is_not_kept),
        cmocka_unit_test(test_the_store_may_be_deleted_at_any_time),
        cmocka_unit_test(test_removal_spares_what_is_not_ours),
        cmocka_unit_test(test_a_stopped_session_still_expires),
        cmocka_unit_test(test_a_start_that_fails_costs_no_history),
        cmocka_unit_test(test_a_link_to_a_session_is_left_alone),
        cmocka_unit_test(test_no_symbols_go_while_a_file_cannot_be_opened),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
