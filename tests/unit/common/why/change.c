#include "why/change.h"

#include "check.h"

#define BUCKETS 1800
#define SAMPLES_A_BUCKET 10
#define SAMPLE_NS 1e7
#define BUCKET_NS (SAMPLES_A_BUCKET * SAMPLE_NS)
#define TRIALS 200

/* One CPU for three minutes. The window is the second. */
struct recording {
    unsigned percent[BUCKETS];
    bool is_gap[BUCKETS];
    struct bucket_range window;
};

static void set_load(struct recording *recording, size_t start, size_t end, unsigned percent)
{
    for (size_t i = start; i < end; i++)
        recording->percent[i] = percent;
}

static struct recording steady(unsigned percent)
{
    struct recording recording = {.window = {600, 1200}};

    set_load(&recording, 0, BUCKETS, percent);
    return recording;
}

static bool sample_and_find(const struct recording *recording, uint64_t *seed, struct change *ret)
{
    double series[BUCKETS + 1] = {0}, recorded[BUCKETS + 1] = {0};
    struct time_axis axis = {BUCKETS, recording->window, false, recorded, SAMPLE_NS, 2, NULL};

    for (size_t i = 0; i < BUCKETS; i++) {
        series[i + 1] = series[i];
        recorded[i + 1] = recorded[i] + (recording->is_gap[i] ? 0 : BUCKET_NS);
        for (int j = 0; j < SAMPLES_A_BUCKET && !recording->is_gap[i]; j++)
            series[i + 1] += draw(seed, 100) < recording->percent[i] ? SAMPLE_NS : 0;
    }
    return change_find(&axis, series, ret);
}

static void expect_nothing(const struct recording *recording)
{
    struct change change;
    uint64_t seed = 1;

    for (int i = 0; i < TRIALS; i++)
        assert_false(sample_and_find(recording, &seed, &change));
}

static void expect(const struct recording *recording, size_t start, size_t end, size_t tolerance)
{
    struct change change;
    uint64_t seed = 1;

    for (int i = 0; i < TRIALS; i++) {
        assert_true(sample_and_find(recording, &seed, &change));
        assert_in_range(change.whole.start + tolerance, start, start + 2 * tolerance);
        assert_in_range(change.whole.end + tolerance, end, end + 2 * tolerance);
    }
}

static void test_sampling_noise_is_no_change(void **state)
{
    (void)state;
    for (unsigned percent = 0; percent <= 100; percent += 1 + percent) {
        struct recording recording = steady(percent);

        expect_nothing(&recording);
    }
}

static void test_a_job_that_recurs_is_no_change(void **state)
{
    struct recording recording = steady(2);

    (void)state;
    for (size_t at = 100; at < BUCKETS; at += 450)
        set_load(&recording, at, at + 20, 100);
    expect_nothing(&recording);
}

static void test_one_sample_that_stands_for_seconds_is_no_change(void **state)
{
    double series[BUCKETS + 1], squares[BUCKETS + 1], recorded[BUCKETS + 1];
    struct time_axis axis = {BUCKETS, {600, 1200}, false, recorded, SAMPLE_NS, 2, NULL};
    struct change change;

    (void)state;
    for (size_t i = 0; i <= BUCKETS; i++) {
        recorded[i] = (double)i * BUCKET_NS;
        series[i] = i > 900 ? 4e9 : 0;
        squares[i] = series[i] * series[i];
    }
    assert_true(change_find(&axis, series, &change));
    axis.squares = squares;
    assert_false(change_find(&axis, series, &change));
}

static void test_a_burst_of_300_ms_is_found(void **state)
{
    struct recording recording = steady(1);

    (void)state;
    set_load(&recording, 871, 874, 100);
    expect(&recording, 871, 874, 2);
    recording.window = (struct bucket_range){0, BUCKETS};
    expect(&recording, 871, 874, 2);
}

static void test_a_change_may_outlast_the_window_on_either_side(void **state)
{
    struct recording deploy = steady(10), recovery = steady(10);

    (void)state;
    set_load(&deploy, 1000, BUCKETS, 60);
    expect(&deploy, 1000, BUCKETS, 5);
    set_load(&recovery, 0, 700, 60);
    expect(&recovery, 0, 700, 5);
}

static void test_a_change_at_another_time_is_not_the_windows(void **state)
{
    struct recording earlier = steady(10), later = steady(10);

    (void)state;
    set_load(&earlier, 100, BUCKETS, 60);
    expect_nothing(&earlier);
    set_load(&later, 1300, 1700, 90);
    expect_nothing(&later);
}

static void test_a_gap_is_not_an_idle_time(void **state)
{
    struct recording recording = steady(50);

    (void)state;
    for (size_t i = 50; i < 600; i++)
        recording.is_gap[i] = recording.is_gap[i + 1150] = true;
    expect_nothing(&recording);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sampling_noise_is_no_change),
        cmocka_unit_test(test_a_job_that_recurs_is_no_change),
        cmocka_unit_test(test_one_sample_that_stands_for_seconds_is_no_change),
        cmocka_unit_test(test_a_burst_of_300_ms_is_found),
        cmocka_unit_test(test_a_change_may_outlast_the_window_on_either_side),
        cmocka_unit_test(test_a_change_at_another_time_is_not_the_windows),
        cmocka_unit_test(test_a_gap_is_not_an_idle_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
