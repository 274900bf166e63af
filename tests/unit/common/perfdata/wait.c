#include "perfdata/wait.h"

#include "check.h"

static const struct wait example = {
    .start_ns = 5000,
    .end_ns = 8000,
    .began_ns = 1000,
    .period_ns = 100001,
    .kind = WAIT_LOCK,
    .flags = WAIT_ONGOING,
    .waker = {42, "holder"},
};

struct sample {
    struct stored_sample head;
    uint64_t cgroup, size;
    struct stored_wait wait;
};

static struct sample encode(const struct wait *wait)
{
    struct sample sample = {.head.header = {PERF_RECORD_SAMPLE, 0, sizeof(sample)}};

    wait_encode(wait, &sample);
    return sample;
}

static bool decode(const struct sample *sample, struct wait *ret)
{
    return wait_decode(
        &(struct raw_record){PERF_RECORD_SAMPLE, 0, sizeof(*sample), (const uint8_t *)sample}, ret);
}

static void a_sample_comes_back(void **state __attribute__((unused)))
{
    struct sample sample = encode(&example), again;
    struct wait wait;

    assert_int_equal(sample.head.time_ns, 7999);
    assert_int_equal(sample.wait.length_ns, 3000);
    assert_int_equal(sample.wait.earlier_ns, 4000);
    assert_true(decode(&sample, &wait));
    again = encode(&wait);
    assert_memory_equal(&again, &sample, sizeof(sample));
}

static void impossible_times_are_refused(void **state __attribute__((unused)))
{
    struct sample sample = encode(&example);
    struct wait wait;

    sample.wait.earlier_ns = 5001;
    assert_false(decode(&sample, &wait));
    sample.wait = (struct stored_wait){.length_ns = 8001};
    assert_false(decode(&sample, &wait));
    sample.wait.length_ns = 0;
    assert_false(decode(&sample, &wait));
}

static void windows_that_touch_add_up(void **state __attribute__((unused)))
{
    uint64_t sum = 0;

    for (uint64_t since_ns = 0; since_ns < 10000; since_ns += 7) {
        struct wait wait = example;

        sum += wait_clip(&wait, since_ns, since_ns + 7) ? wait.period_ns : 0;
    }
    assert_int_equal(sum, example.period_ns);
}

static void a_note_comes_back(void **state __attribute__((unused)))
{
    _cleanup_(buffer_done) struct buffer out = {0};
    struct raw_record record;
    struct wait_end end;
    struct cursor run;

    wait_end_append(&out, &(struct wait_end){7, 8, 1000, example.waker}, 9000);
    run = cursor_over(out.data, out.size);
    assert_int_equal(raw_record_next(&run, &record), 1);
    assert_int_equal(raw_record_time(&record), 9000);
    assert_true(wait_end_decode(&record, &end));
    assert_int_equal(end.tid, 8);
    assert_int_equal(end.began_ns, 1000);
    assert_string_equal(end.waker.comm, "holder");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_comes_back),
        cmocka_unit_test(impossible_times_are_refused),
        cmocka_unit_test(windows_that_touch_add_up),
        cmocka_unit_test(a_note_comes_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
