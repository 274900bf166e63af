/* Loading only what a window needs, against loading everything, on stores that a disk manager
 * wrote. */
#include "common/store/synthetic.h"
#include "disk/segment_sink.h"

#include "check.h"

#include <unistd.h>

#define SEGMENTS 40
#define SECOND ((int64_t)NS_PER_SEC)

static void record(struct segment_sink *segment_sink, const struct synthetic_segment *shape)
{
    _cleanup_(description_done) struct description description = {0};

    synthetic_describe(shape, &description);
    must(segment_sink_begin(segment_sink, &description));
    must(segment_sink_end_round(segment_sink, synthetic_round_end(shape, shape->rounds - 1)));
    must(segment_sink_seal(segment_sink, shape->end));
}

/* Rotations and stops; with STEPS, the clock is also set both ways. Each stop ends the disk
 * manager. */
static void fill(const char *store, uint64_t *seed, bool steps)
{
    static const struct disk_manager_limits limits = {.max_size = 1024 * GiB};
    struct synthetic_segment shape = {.start_ns = SYNTHETIC_START_NS};

    for (int left = SEGMENTS; left > 0; shape.start_ns += draw(seed, 20 * NS_PER_SEC)) {
        struct disk_manager *disk_manager;
        struct segment_sink *segment_sink;

        must(disk_manager_open(store, &limits, &disk_manager));
        must(segment_sink_open(disk_manager, "default", STREAM_CPU, &(struct retention){0},
                               &segment_sink));
        do {
            shape.rounds = draw(seed, 8) ? 3 + (uint32_t)draw(seed, 3) : 60;
            shape.end = --left && draw(seed, 6) ? SEGMENT_ROTATED : SEGMENT_STOPPED;
            record(segment_sink, &shape);
            shape.start_ns += shape.rounds * SYNTHETIC_ROUND_NS;
            if (steps && draw(seed, 8) == 0)
                shape.wall_step_ns += (int64_t)draw(seed, 100 * NS_PER_SEC) - 60 * SECOND;
        } while (shape.end == SEGMENT_ROTATED);
        segment_sink_free(segment_sink);
        disk_manager_free(disk_manager);
    }
}

static void spoil_some(const char *store, uint64_t *seed)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};

    must(catalog_load_session(&catalog, store, "default"));
    array_for_each (entry, &catalog.entries) {
        if (draw(seed, 20) == 0)
            assert_int_equal(unlink(entry->path), 0);
        else if (draw(seed, 10) == 0)
            write_plain_file(entry->path, "rubbish", 7);
    }
}

static struct window draw_window(const struct catalog *catalog, uint64_t *seed)
{
    const struct catalog_entry *entry = &catalog->entries.items[draw(seed, catalog->entries.count)];
    struct instant until = instant_add(segment_summary_start(&entry->summary),
                                       (int64_t)draw(seed, 40 * NS_PER_SEC) - 10 * SECOND);

    return window_ending(draw(seed, 2) ? until : instant_at_wall(until.wall_ns),
                         1 + draw(seed, 20 * NS_PER_SEC));
}

static uint64_t overlapping(const struct catalog *catalog, const struct window *window)
{
    uint64_t sequences = 0;

    array_for_each (entry, &catalog->entries)
        if (catalog_entry_overlaps(entry, window))
            sequences |= 1ULL << entry->summary.sequence;
    return sequences;
}

static void assert_same_gaps(const struct catalog *part, const struct catalog *whole,
                             const struct window *window)
{
    _cleanup_(gaps_done) struct gaps found = {0}, expected = {0};

    catalog_add_outer_gaps(part, window, &found);
    catalog_add_outer_gaps(whole, window, &expected);
    assert_int_equal(found.list.count, expected.list.count);
    for (size_t i = 0; i < found.list.count; i++) {
        assert_int_equal(found.list.items[i].cause, expected.list.items[i].cause);
        assert_int_equal(found.list.items[i].span.start_ns, expected.list.items[i].span.start_ns);
        assert_int_equal(found.list.items[i].span.end_ns, expected.list.items[i].span.end_ns);
    }
}

/* Returns how many segments were loaded for a window by the wall clock, on average. */
static size_t compare_windows(uint64_t seed, bool steps)
{
    _cleanup_(scratch_removep) char *store = scratch_make();
    _cleanup_(catalog_done) struct catalog whole = {0};
    size_t loaded = 0, windows = 0;

    fill(store, &seed, steps);
    spoil_some(store, &seed);
    must(catalog_load_session(&whole, store, "default"));
    while (windows < 25) {
        _cleanup_(catalog_done) struct catalog part = {0};
        struct window window = draw_window(&whole, &seed);

        must(catalog_load_window(&part, store, "default", &window));
        assert_int_equal(overlapping(&part, &window), overlapping(&whole, &window));
        if (!overlapping(&whole, &window)) {
            assert_int_equal(part.entries.count, whole.entries.count);
            continue;
        }
        /* After a step, a distant gap may fall in the window by the clock that it began with. */
        if (!steps)
            assert_same_gaps(&part, &whole, &window);
        /* Names cannot tell where an elapsed window ends, so all since then is loaded. */
        if (window.until.is_elapsed)
            continue;
        loaded += part.entries.count;
        windows++;
    }
    return loaded / windows;
}

static void test_a_window_gets_its_segments_and_gaps_from_a_few_footers(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 10; seed++)
        assert_in_range(compare_windows(seed << 32, false), 1, SEGMENTS / 5);
}

static void test_a_time_that_came_twice_is_found_both_times(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++)
        assert_in_range(compare_windows(seed << 32, true), 1, SEGMENTS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_window_gets_its_segments_and_gaps_from_a_few_footers),
        cmocka_unit_test(test_a_time_that_came_twice_is_found_both_times),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
