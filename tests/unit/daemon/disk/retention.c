#include "disk/retention.h"

#include "check.h"

#define FILE_SIZE (100 * KiB)
#define DAY ((int64_t)NS_PER_DAY)
#define COUNT 10

/* Ten segments of a minute each, the first of which begins at FIRST_MINUTE. */
static struct retention_session_dir fill(struct kept_segment *segments, uint64_t first_minute)
{
    for (uint64_t i = 0; i < COUNT; i++)
        segments[i] = (struct kept_segment){
            .name.sequence = i + 1,
            .span = {{{1}},
                     {1000 * DAY, 0},
                     (first_minute + i) * NS_PER_MIN,
                     (first_minute + i + 1) * NS_PER_MIN},
            .bytes = FILE_SIZE,
        };
    return (struct retention_session_dir){
        .segments = segments, .count = COUNT, .pinned_from = UINT64_MAX};
}

static struct boots boots;

/* As a daemon that has never run before sees it. */
static struct retention_input at_end_of(const struct kept_segment *segments)
{
    const struct span *last = &segments[COUNT - 1].span;

    array_free(&boots.list);
    return (struct retention_input){
        .now = instant_in_span(last, last->end_ns), .boots = &boots, .max_size = UINT64_MAX};
}

static size_t expired(const struct retention_input *input,
                      struct retention_session_dir *session_dir)
{
    retention_decide(input, session_dir, 1);
    return session_dir->n_expired;
}

static void test_a_segment_expires_once_its_end_is_older_than_keep_time(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);

    (void)state;
    session_dir.retention.keep_time_ns = 200 * NS_PER_SEC;
    assert_int_equal(retention_decide(&input, &session_dir, 1).next_expiry_ns, 20 * NS_PER_SEC);
    assert_int_equal(session_dir.n_expired, 6);
    assert_int_equal(session_dir.expired_by.by_time, 6);
}

static void test_no_step_of_the_wall_clock_ages_a_segment(void **state)
{
    (void)state;
    for (int64_t step = -30 * DAY; step <= 30 * DAY; step += 60 * DAY) {
        struct kept_segment segments[COUNT];
        struct retention_session_dir session_dir = fill(segments, 0);
        struct retention_input input;

        /* The first three are of the boot before, and the clock steps after the sixth. */
        for (size_t i = 0; i < COUNT; i++) {
            segments[i].span.boot.bytes[0] = i < 3 ? 2 : 1;
            segments[i].span.anchor.wall_offset_ns += i < 6 ? 0 : step;
        }
        input = at_end_of(segments);
        session_dir.retention.keep_time_ns = 9 * NS_PER_MIN;
        assert_int_equal(expired(&input, &session_dir), 1);
    }
}

static void test_a_boot_with_its_clock_in_the_past_wipes_nothing(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);

    (void)state;
    segments[0].span.boot.bytes[0] = 3;
    segments[1].span.boot.bytes[0] = 2;
    segments[1].span.anchor.wall_offset_ns = 0;
    segments[5].span = (struct span){0};
    session_dir.retention.keep_time_ns = NS_PER_HOUR;
    assert_int_equal(expired(&input, &session_dir), 0);
}

/* The daemon stops, and starts a minute into boot ID, with the wall clock STEP_NS further. */
static void reboot(struct retention_input *input, uint8_t id, int64_t step_ns)
{
    _cleanup_json_ json_object *saved = boots_to_json(&boots, &input->now);

    input->now = (struct instant){input->now.wall_ns + step_ns, true, {{id}}, NS_PER_MIN};
    array_free(&boots.list);
    boots_from_json(&boots, saved, &input->now);
}

static void test_only_time_with_the_host_up_counts_whatever_its_clock_says(void **state)
{
    static const int64_t steps[] = {3650 * DAY, 30 * DAY, DAY / 3, 0, -DAY, -999 * DAY};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        struct kept_segment segments[COUNT];
        struct retention_session_dir session_dir = fill(segments, 0);
        struct retention_input input = at_end_of(segments);

        session_dir.retention.keep_time_ns = NS_PER_HOUR;
        /* Boots that record nothing add up all the same. */
        for (uint8_t id = 2; id < 7; id++) {
            reboot(&input, id, id % 2 ? -steps[i] : steps[i]);
            assert_int_equal(expired(&input, &session_dir), 0);
            input.now = instant_add(input.now, 10 * NS_PER_MIN);
        }
        assert_int_equal(retention_decide(&input, &session_dir, 1).next_expiry_ns, NS_PER_MIN);
        input.now = instant_add(input.now, 4 * NS_PER_MIN);
        assert_int_equal(expired(&input, &session_dir), 4);
    }
}

static void test_time_without_a_daemon_counts_within_a_boot(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);
    _cleanup_json_ json_object *saved = NULL;

    (void)state;
    session_dir.retention.keep_time_ns = NS_PER_HOUR;
    reboot(&input, 2, 0);
    saved = boots_to_json(&boots, &input.now);
    array_free(&boots.list);
    input.now = instant_add(input.now, 55 * NS_PER_MIN);
    boots_from_json(&boots, saved, &input.now);
    assert_int_equal(expired(&input, &session_dir), 5);
}

static void test_a_boot_never_seen_expires_nothing_at_once_but_sizes_hold(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);

    (void)state;
    session_dir.retention.keep_time_ns = NS_PER_HOUR;
    input.now = (struct instant){input.now.wall_ns + 3650 * DAY, true, {{2}}, 100 * DAY};
    assert_int_equal(expired(&input, &session_dir), 0);
    input.max_size = 7 * FILE_SIZE;
    assert_int_equal(expired(&input, &session_dir), 3);
    input.now = instant_add(input.now, NS_PER_HOUR);
    assert_int_equal(expired(&input, &session_dir), COUNT);
}

static void test_keep_size_counts_the_open_segment(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);

    (void)state;
    session_dir.retention.keep_size = COUNT * FILE_SIZE;
    assert_int_equal(expired(&input, &session_dir), 0);
    session_dir.open_footprint = FILE_SIZE + 1;
    assert_int_equal(expired(&input, &session_dir), 2);
    assert_int_equal(session_dir.expired_by.by_size[LIMIT_KEEP_SIZE], 2);
}

static void test_max_size_takes_the_oldest_of_any_session(void **state)
{
    struct kept_segment older[COUNT], newer[COUNT];
    struct retention_session_dir session_dirs[] = {fill(newer, 6), fill(older, 0)};
    struct retention_input input = at_end_of(newer);

    (void)state;
    input.other_bytes = 3 * FILE_SIZE;
    input.max_size = 13 * FILE_SIZE;
    assert_false(retention_decide(&input, session_dirs, 2).exceeds_max_size);
    assert_int_equal(session_dirs[0].n_expired, 2);
    assert_int_equal(session_dirs[1].n_expired, 8);
    session_dirs[0].open_footprint = 11 * FILE_SIZE;
    assert_true(retention_decide(&input, session_dirs, 2).exceeds_max_size);
}

static void test_a_pin_holds_up_to_twice_the_limit(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);

    (void)state;
    session_dir.pinned_from = 3;
    session_dir.retention = (struct retention){.keep_time_ns = 1, .keep_size = 5 * FILE_SIZE};
    assert_int_equal(expired(&input, &session_dir), 2);
    session_dir.retention.keep_size = 2 * FILE_SIZE;
    assert_int_equal(expired(&input, &session_dir), 6);
}

static void test_keep_free_overrides_pins_but_spares_what_led_up_to_it(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);

    (void)state;
    session_dir.pinned_from = 1;
    session_dir.is_recording = true;
    input.missing_bytes = 2 * FILE_SIZE + 1;
    assert_false(retention_decide(&input, &session_dir, 1).lacks_free_space);
    assert_int_equal(session_dir.n_expired, 3);
    input.missing_bytes = (COUNT - 1) * FILE_SIZE + 1;
    assert_true(retention_decide(&input, &session_dir, 1).lacks_free_space);
    assert_int_equal(session_dir.n_expired, 0);
}

static void test_a_disk_that_another_fills_costs_only_the_room_for_new_data(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);

    (void)state;
    input.held_bytes = COUNT * FILE_SIZE;
    input.missing_bytes = GiB;
    assert_int_equal(expired(&input, &session_dir), 0);
    session_dir.open_footprint = FILE_SIZE + 1;
    assert_false(retention_decide(&input, &session_dir, 1).lacks_free_space);
    assert_int_equal(session_dir.n_expired, 2);
    assert_int_equal(session_dir.expired_by.by_size[LIMIT_KEEP_FREE], 2);
}

static void test_nothing_goes_for_a_file_that_cannot_fit(void **state)
{
    struct kept_segment segments[COUNT];
    struct retention_session_dir session_dir = fill(segments, 0);
    struct retention_input input = at_end_of(segments);

    (void)state;
    input.max_size = COUNT * FILE_SIZE;
    input.extra_bytes = FILE_SIZE;
    assert_int_equal(expired(&input, &session_dir), 1);
    input.extra_bytes = input.max_size + 1;
    assert_true(retention_decide(&input, &session_dir, 1).exceeds_max_size);
    assert_int_equal(session_dir.n_expired, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_segment_expires_once_its_end_is_older_than_keep_time),
        cmocka_unit_test(test_no_step_of_the_wall_clock_ages_a_segment),
        cmocka_unit_test(test_a_boot_with_its_clock_in_the_past_wipes_nothing),
        cmocka_unit_test(test_only_time_with_the_host_up_counts_whatever_its_clock_says),
        cmocka_unit_test(test_time_without_a_daemon_counts_within_a_boot),
        cmocka_unit_test(test_a_boot_never_seen_expires_nothing_at_once_but_sizes_hold),
        cmocka_unit_test(test_keep_size_counts_the_open_segment),
        cmocka_unit_test(test_max_size_takes_the_oldest_of_any_session),
        cmocka_unit_test(test_a_pin_holds_up_to_twice_the_limit),
        cmocka_unit_test(test_keep_free_overrides_pins_but_spares_what_led_up_to_it),
        cmocka_unit_test(test_a_disk_that_another_fills_costs_only_the_room_for_new_data),
        cmocka_unit_test(test_nothing_goes_for_a_file_that_cannot_fit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
