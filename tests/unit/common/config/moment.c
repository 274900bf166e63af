#include "config/moment.h"

#include "base/clock.h"
#include "base/error.h"

#include "check.h"

#include <stdlib.h>
#include <string.h>

#define SECOND ((int64_t)NS_PER_SEC)
#define HOUR (3600 * SECOND)
#define MARCH_FIRST_0312_UTC (1772334720 * SECOND)

/* 2026-03-01 13:12:00 CET. The clocks go forward on March 29, and back on October 25. */
#define NOW (MARCH_FIRST_0312_UTC + 9 * HOUR)

static int use_central_european_time(void **state)
{
    (void)state;
    return setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
}

static const struct {
    const char *text;
    int64_t from_0312_utc;
    bool relative;
} understood[] = {
    {"2026-03-01 03:12", -HOUR, false},
    {"  2026-3-1   3:12:00 ", -HOUR, false},
    {"2026-03-01T03:12:00Z", 0, false},
    {"2026-03-01t03:12:01.5z", 3 * SECOND / 2, false},
    {"2026-03-01T03:12:00+05:30", -11 * HOUR / 2, false},
    {"2026-03-01 03:12 -0800", 8 * HOUR, false},
    {"2026-03-01 03:12:00 UTC", 0, false},
    {"2026-03-01 03:12:00 CET", -HOUR, false},
    {"2026-03-01", -(4 * HOUR + 720 * SECOND), false},
    {"2026-10-25 02:12 CEST", 238 * 24 * HOUR - 3 * HOUR, false},
    {"2026-10-25 02:12 CET", 238 * 24 * HOUR - 2 * HOUR, false},
    {"03:12", -HOUR, false},
    {"13:12", 9 * HOUR, false},
    {"14:12", -14 * HOUR, false},
    {"12:12Z", 9 * HOUR, false},
    {"13:12 UTC", -14 * HOUR, false},
    {"today 14:12", 10 * HOUR, false},
    {"Yesterday 03:12", -25 * HOUR, false},
    {"@1772334720.25", SECOND / 4, false},
    {"@1772334720.0000000019", 1, false},
    {"now", 9 * HOUR, true},
    {"-1h30m", 15 * HOUR / 2, true},
    {"2h ago", 7 * HOUR, true},
    {"now-15m", 9 * HOUR - 900 * SECOND, true},
    {"now - 2h", 7 * HOUR, true},
    {"1772334720", 0, false},
    {"1772334720.25", SECOND / 4, false},
    {"1772334720250", SECOND / 4, false},
    {"1772334720250000", SECOND / 4, false},
    {"1772334720250000001", SECOND / 4 + 1, false},
    {"Mar  1 04:12:00", 0, false},
    {"Dec 31 04:12:00", -60 * 24 * HOUR, false},
    {"Sun 2026-03-01 03:12:00 UTC", 0, false},
    {"[01/Mar/2026:03:12:00 +0000]", 0, false},
    {"[Sun Mar 01 04:12:00.250000 2026]", SECOND / 4, false},
    {"2026/03/01 04:12:00", 0, false},
    {"2026/03/01 - 04:12:00", 0, false},
    {"2026-03-01 04:12:00,250", SECOND / 4, false},
    {"20260301T031200Z", 0, false},
    {"20260301041200", 0, false},
    {"4:12am", 0, false},
    {"12:12 AM", -4 * HOUR, false},
    {"12:12 p.m.", 8 * HOUR, false},
    {"yesterday 4pm", -12 * HOUR - 720 * SECOND, false},
    {"Friday 04:12", -48 * HOUR, false},
    {"Sun 14:12", (10 - 7 * 24) * HOUR, false},
    {"Sun Mar  1 03:12:00 UTC 2026", 0, false},
    {"Sun Mar  1 04:12:00 AM CET 2026", 0, false},
    {"Sun Mar  1 06:12:00 +03 2026", 0, false},
    {"Sun 01 Mar 2026 12:12:00 PM JST", 0, false},
    {"01 Mar 2026 04:12:00.250", SECOND / 4, false},
    {"01-Mar-2026 04:12:00.250", SECOND / 4, false},
    {"2026-03-01 03:12:00.25 +0000 UTC m=+12.000000001", SECOND / 4, false},
    {"2026-03-01 11:12:00 +0800 CST", 0, false},
    {"2026-03-01 06:12:00 +0300 +03", 0, false},
    {"Sun, 01 Mar 2026 03:12:00 GMT", 0, false},
    {"Sat, 28 Feb 2026 22:12:00 -0500 (EST)", 0, false},
    {"Sat, 28 Feb 2026 22:12:00 EST", 0, false},
    {"Sun Mar 01 2026 04:12:00 GMT+0100 (Central European Standard Time)", 0, false},
    {"Mar 1, 2026 @ 04:12:00.250", SECOND / 4, false},
    {"March 1st, 2026 at 4:12 AM GMT+1", 0, false},
    {"2/28/2026, 4:12:00\u202fAM", -24 * HOUR, false},
    {"28/02/2026 04:12", -24 * HOUR, false},
    {"01.03.2026 04:12", 0, false},
    {"I0301 04:12:00.250000", SECOND / 4, false},
};

static void test_times_that_are_understood(void **state)
{
    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(understood); i++) {
        struct moment moment = {0};

        if (moment_parse(understood[i].text, NOW, &moment) < 0 ||
            moment.wall_ns != MARCH_FIRST_0312_UTC + understood[i].from_0312_utc ||
            moment.relative != understood[i].relative)
            fail_msg("'%s' gave %lld", understood[i].text, (long long)moment.wall_ns);
    }
}

static void test_times_that_are_refused(void **state)
{
    static const struct {
        const char *text, *message;
    } cases[] = {
        {"2026-10-25 02:30", "occurs twice in local time; add a zone, +02:00 or +01:00"},
        {"2026-03-29 02:30", "never occurs"},
        {"2026-02-30 12:00", "not in the calendar"},
        {"2026-00-10 12:00", "not in the calendar"},
        {"2026-03-01 03:12 PST", "not the local zone"},
        {"2026-03-01 03:12 CEST", "not the local zone"},
        {"@1772334720000", "seconds"},
        {"", "not a time"},
        {"@", "not a time"},
        {"@12x", "not a time"},
        {"24:00", "not a time"},
        {"03:60", "not a time"},
        {"3", "not a time"},
        {"10m", "not a time"},
        {"03:12+1", "not a time"},
        {"03:12Zulu", "not a time"},
        {"1969-12-31 23:00", "not a time"},
        {"yesterdays", "not a time"},
        {"-soon", "soon"},
        {"Sun Mar  1 03:12:00 CST 2026", "-06:00 (North America), +08:00 (China)"},
        {"2026-03-01 03:12 XYZ", "not the local zone"},
        {"01/02/2026 03:12", "January 2 or February 1"},
        {"Mon 2026-03-01 03:12", "that date is a Sunday"},
        {"31/31/2026", "not in the calendar"},
        {"9772334720", "after the year"},
        {"17723347201", "not a time"},
        {"13:12pm", "not a time"},
        {"03:12 04:12", "not a time"},
        {"03:12 +0100 +0200", "not a time"},
        {"yesterday 2026-03-01", "not a time"},
        {"2026", "not a time"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct moment moment;
        int r = moment_parse(cases[i].text, NOW, &moment);

        if (r != -EUSAGE || !strstr(error_text(r), cases[i].message))
            fail_msg("'%s' gave %d: %s", cases[i].text, r, r < 0 ? error_text(r) : "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_times_that_are_understood),
        cmocka_unit_test(test_times_that_are_refused),
    };

    return cmocka_run_group_tests(tests, use_central_european_time, NULL);
}
