#include "query/moment.h"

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

static void test_times_that_are_understood(void **state)
{
    static const struct {
        const char *text;
        int64_t from_0312_utc;
        bool relative;
    } cases[] = {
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
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct moment moment = {0};

        if (moment_parse(cases[i].text, NOW, &moment) < 0 ||
            moment.wall_ns != MARCH_FIRST_0312_UTC + cases[i].from_0312_utc ||
            moment.relative != cases[i].relative)
            fail_msg("'%s' gave %lld", cases[i].text, (long long)moment.wall_ns);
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
