/* The tables and text exports, character by character, for profiles whose figures are known. */
#include "capture.h"
#include "made_profile.h"

#include "base/error.h"
#include "export/folded.h"
#include "export/jsonl.h"
#include "views/figures.h"
#include "views/listing.h"
#include "views/summary.h"
#include "views/timeline.h"

#include <string.h>

#include "check.h"

static const struct listing by_function = {.key = &group_by_function, .limit = SIZE_MAX};

/* 4 seconds of CPU in the 4 of 6 that were recorded. */
static int make_service(void **state)
{
    struct profile *profile = made_profile(6);

    made_row(profile, 0, "web\tmain\tparse\tl:malloc", 100);
    made_gap(profile, 1, 3);
    made_row(profile, 3, "web\tmain\twalk\twalk\twalk\tl:malloc\tk:fault", 40);
    made_row(profile, 3, "db\tmain\twalk\twalk", 160);
    made_row(profile, 5, "db\t[truncated]\tl:malloc", 100);
    *state = profile;
    return 0;
}

static int free_service(void **state)
{
    profile_free(*state);
    return 0;
}

static void assert_report(const struct profile *profile, const struct listing *listing,
                          const char *callee, const char *expected)
{
    _cleanup_(capture_done) struct capture capture = {0};
    _cleanup_(report_done) struct report report = {0};

    assert_int_equal(report_build(&report, profile, listing, (struct focus){.function = callee}),
                     0);
    report_print(&report, capture_begin(&capture, 0));
    assert_string_equal(capture_text(&capture) + 1, expected);
}

static void recursion_counts_once(void **state)
{
    assert_report(*state, &by_function, NULL,
                  "  SELF  CORES  SAMPLES    TOTAL  CORES  FUNCTION  BINARY\n"
                  "50.00%  0.500      200   60.00%  0.600  malloc    lib.so\n"
                  "40.00%  0.400      160   50.00%  0.500  walk      app\n"
                  "10.00%  0.100       40   10.00%  0.100  fault     [kernel]\n"
                  " 0.00%  0.000        0   75.00%  0.750  main      app\n"
                  " 0.00%  0.000        0   25.00%  0.250  parse     app\n");
}

static void a_limit_says_what_it_hides(void **state)
{
    assert_report(*state, &(struct listing){&group_by_function, .by_total = true, .limit = 1}, NULL,
                  " SELF  CORES  SAMPLES    TOTAL  CORES  FUNCTION  BINARY\n"
                  "0.00%  0.000        0   75.00%  0.750  main      app\n"
                  "and 4 more; --limit 0 shows all\n");
}

static void callers_leave_out_callees_and_own_up_to_cut_stacks(void **state)
{
    assert_report(*state, &by_function, "malloc",
                  "DIRECT  CORES  SAMPLES    TOTAL  CORES  FUNCTION     BINARY\n"
                  "25.00%  0.250      100   25.00%  0.250  [truncated]\n"
                  "25.00%  0.250      100   25.00%  0.250  parse        app\n"
                  "10.00%  0.100       40   10.00%  0.100  walk         app\n"
                  " 0.00%  0.000        0   35.00%  0.350  main         app\n");
    assert_report(*state, &by_function, "walk",
                  "DIRECT  CORES  SAMPLES    TOTAL  CORES  FUNCTION  BINARY\n"
                  "50.00%  0.500      200   50.00%  0.500  main      app\n");
    assert_report(*state, &(struct listing){&group_by_comm, .limit = SIZE_MAX}, "malloc",
                  " SHARE  CORES  SAMPLES  COMM\n"
                  "35.00%  0.350      140  web\n"
                  "25.00%  0.250      100  db\n");
}

static void an_unknown_callee_gets_a_suggestion(void **state)
{
    _cleanup_(report_done) struct report report = {0};

    assert_int_equal(
        report_build(&report, *state, &by_function, (struct focus){.function = "maloc"}), -ENOENT);
    assert_non_null(strstr(error_text(-ENOENT), "did you mean 'malloc'"));
}

static void the_summary_states_what_is_missing(void **state)
{
    _cleanup_(capture_done) struct capture capture = {0};
    _cleanup_(summary_done) struct summary summary = {0};

    summary_add_profile(&summary, *state);
    assert_int_equal(summary_print(&summary, capture_begin(&capture, 0)), 5);
    assert_string_equal(capture_text(&capture),
                        "Window   2026-03-01 03:10:00 to 03:10:06 UTC (6s)\n"
                        "Samples  400 of cpu-clock, 1.000 cores on average\n"
                        "Stacks   25.0% truncated, 0.0% of frames unnamed\n"
                        "Gaps     1 gap, 2s not recorded\n"
                        "Note     Gap at 2026-03-01 03:10:01 UTC for 2s: daemon-down\n");
}

static void the_timeline_tells_idle_from_not_recorded(void **state)
{
    _cleanup_(capture_done) struct capture capture = {0};
    _cleanup_(timeline_done) struct timeline timeline = {0};

    timeline_build(&timeline, *state, &group_by_comm);
    timeline_print(&timeline, " web", capture_begin(&capture, 0));
    assert_string_equal(capture_text(&capture) + 1,
                        "TIME      CORES                        COMM\n"
                        "03:10:00  1.000  ##########            web 100%\n"
                        "03:10:01      -  2s not recorded       [gap: daemon-down]\n"
                        "03:10:03  2.000  ####################  db 80%, web 20%\n"
                        "03:10:04  0.000\n"
                        "03:10:05  1.000  ##########            db 100%\n"
                        "\n"
                        "Busiest at 03:10:03, with 2.000 cores. To see why:\n"
                        "  perfctl flame web --around 2026-03-01T03:10:03+00:00 --span 2s\n");
}

static void assert_diff(const struct comparison *sides, const char *expected)
{
    _cleanup_(capture_done) struct capture capture = {0};
    _cleanup_(diff_done) struct diff diff = {0};

    diff_build(&diff, sides, &(struct listing){&group_by_function, .limit = 4});
    diff_print(&diff, capture_begin(&capture, 0));
    assert_string_equal(capture_text(&capture) + 1, expected);
}

static void diff_allows_for_length_and_matches_by_name(void **state)
{
    _cleanup_(profile_freep) struct profile *base = made_profile(100);

    made_row(base, 0, "web\tmain\tmalloc", 2000);
    made_row(base, 1, "web\tmain\twalk", 4000);
    made_row(base, 2, "web\tmain\tparse", 14000);
    assert_diff(&(struct comparison){base, *state, MEASURE_CORES},
                " DELTA   BASE  CURRENT  CHANGE  FUNCTION  BINARY\n"
                "-1.400  1.400    0.000    gone  parse     app\n"
                "+0.300  0.200    0.500   +150%  malloc    lib.so\n"
                "+0.100  0.000    0.100     new  fault     [kernel]\n"
                " 0.000  0.000    0.000          main      app\n"
                "and 1 more; --limit 0 shows all\n");
    assert_diff(&(struct comparison){base, *state, MEASURE_SHARE},
                "  DELTA    BASE  CURRENT  CHANGE  FUNCTION  BINARY\n"
                "-70.00%  70.00%    0.00%    gone  parse     app\n"
                "+40.00%  10.00%   50.00%   +400%  malloc    lib.so\n"
                "+20.00%  20.00%   40.00%   +100%  walk      app\n"
                "+10.00%   0.00%   10.00%     new  fault     [kernel]\n"
                "and 1 more; --limit 0 shows all\n");
}

static void folded_lines_survive_odd_names(void **state)
{
    _cleanup_(profile_freep) struct profile *profile = made_profile(2);
    _cleanup_(capture_done) struct capture capture = {0};

    (void)state;
    made_row(profile, 0, "worker 12\t[truncated]\tf(int, char)\tk:read", 1);
    made_row(profile, 0, "a;b\tx;y\nz\tlambda 3", 2);
    made_row(profile, 1, "a:b\tl:x:y\nz\tlambda 3", 3);
    made_row(profile, 1, "\tmain", 4);
    folded_write(profile, capture_begin(&capture, 0)->out);
    assert_string_equal(capture_text(&capture), "[unknown];main 4\n"
                                                "a:b;x:y\\x0az;lambda_3 5\n"
                                                "worker_12;[truncated];f(int, char);read_[k] 1\n");
}

static void json_lines_have_every_column(void **state)
{
    _cleanup_(profile_freep) struct profile *profile = made_profile(61);
    _cleanup_(capture_done) struct capture capture = {0};

    (void)state;
    made_row(profile, 60, "a\"\n\t[truncated]\tf\tk:g", 3);
    jsonl_write(profile, capture_begin(&capture, 0)->out);
    assert_string_equal(
        capture_text(&capture),
        "{\"time\":\"2026-03-01T03:11:00Z\",\"time_us\":1772334660000000,\"host\":\"\","
        "\"labels\":{},\"session\":\"\",\"event\":\"cpu-clock\",\"pid\":-1,\"comm\":\"a\\\"\\n\","
        "\"service\":\"system\",\"unit\":\"\","
        "\"container\":\"\",\"pod\":\"\",\"cgroup\":\"\",\"function\":\"g\","
        "\"binary\":\"[kernel]\",\"kernel\":true,\"stack\":[\"f\",\"g_[k]\"],\"truncated\":true,"
        "\"samples\":3,\"period\":30000000,\"cpu_ns\":30000000}\n");
}

static void steps_are_round(void **state)
{
    (void)state;
    assert_int_equal(bucket_step_for(0, 40), NS_PER_MS);
    assert_int_equal(bucket_step_for(400 * NS_PER_SEC, 40), 10 * NS_PER_SEC);
    assert_int_equal(bucket_step_for(400 * NS_PER_SEC + 1, 40), 15 * NS_PER_SEC);
    assert_int_equal(bucket_step_for(7 * NS_PER_DAY, 40), 6 * NS_PER_HOUR);
    assert_int_equal(bucket_step_for(100 * NS_PER_DAY, 40), 3 * NS_PER_DAY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recursion_counts_once),
        cmocka_unit_test(a_limit_says_what_it_hides),
        cmocka_unit_test(callers_leave_out_callees_and_own_up_to_cut_stacks),
        cmocka_unit_test(an_unknown_callee_gets_a_suggestion),
        cmocka_unit_test(the_summary_states_what_is_missing),
        cmocka_unit_test(the_timeline_tells_idle_from_not_recorded),
        cmocka_unit_test(diff_allows_for_length_and_matches_by_name),
        cmocka_unit_test(folded_lines_survive_odd_names),
        cmocka_unit_test(json_lines_have_every_column),
        cmocka_unit_test(steps_are_round),
    };

    setenv("TZ", "UTC", 1);
    return cmocka_run_group_tests(tests, make_service, free_service);
}
