#include "query/moment.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
#include <strings.h>

#define SECONDS_PER_DAY (24 * 3600)
/* Far inside what 64 bits of nanoseconds hold. */
#define YEAR_MIN 1970
#define YEAR_MAX 2199
#define UNIX_SECONDS_MAX 7258118399LL

/* A date and a time of day as they were typed. */
struct civil {
    struct tm fields;
    int64_t fraction_ns;
    bool has_date, has_zone;
    int days_back; /* without a date: 0 today, 1 yesterday, -1 whichever makes it the latest past */
    long zone_seconds; /* east of UTC */
};

static bool take_char(const char **text, const char *choices)
{
    if (!**text || !strchr(choices, **text))
        return false;
    (*text)++;
    return true;
}

static bool take_word(const char **text, const char *word)
{
    if (strncasecmp(*text, word, strlen(word)) != 0)
        return false;
    *text += strlen(word);
    return true;
}

static void skip_spaces(const char **text)
{
    *text += strspn(*text, " \t");
}

static bool take_digits(const char **text, int fewest, int most, int highest, int *ret)
{
    int count = 0;

    for (*ret = 0; count < most && isdigit((unsigned char)**text); count++)
        *ret = *ret * 10 + (*(*text)++ - '0');
    return count >= fewest && *ret <= highest;
}

static bool take_fraction(const char **text, int64_t *ret_ns)
{
    int64_t place = NS_PER_SEC;

    *ret_ns = 0;
    if (!take_char(text, ".,"))
        return true;
    if (!isdigit((unsigned char)**text))
        return false;
    for (; isdigit((unsigned char)**text); (*text)++) {
        place /= 10;
        *ret_ns += place * (**text - '0');
    }
    return true;
}

static bool take_date(const char **text, struct tm *fields)
{
    int year, month;

    if (!take_digits(text, 4, 4, YEAR_MAX, &year) || year < YEAR_MIN || !take_char(text, "-") ||
        !take_digits(text, 1, 2, 12, &month) || !take_char(text, "-") ||
        !take_digits(text, 1, 2, 31, &fields->tm_mday))
        return false;
    fields->tm_year = year - 1900;
    fields->tm_mon = month - 1;
    return true;
}

static bool take_time(const char **text, struct civil *civil)
{
    struct tm *fields = &civil->fields;

    if (!take_digits(text, 1, 2, 23, &fields->tm_hour) || !take_char(text, ":") ||
        !take_digits(text, 2, 2, 59, &fields->tm_min))
        return false;
    return !take_char(text, ":") || (take_digits(text, 2, 2, 59, &fields->tm_sec) &&
                                     take_fraction(text, &civil->fraction_ns));
}

static bool take_offset(const char **text, long *ret_seconds)
{
    int sign = **text == '-' ? -1 : 1, hours, minutes = 0;

    if (!take_char(text, "+-") || !take_digits(text, 2, 2, 23, &hours))
        return false;
    if ((take_char(text, ":") || **text) && !take_digits(text, 2, 2, 59, &minutes))
        return false;
    *ret_seconds = sign * (hours * 3600L + minutes * 60L);
    return true;
}

/* Leaves in TEXT what may be the local zone's abbreviation. */
static bool take_zone(const char **text, struct civil *civil)
{
    skip_spaces(text);
    civil->has_zone = take_word(text, "UTC") || take_word(text, "GMT") || take_char(text, "Zz");
    if (**text != '+' && **text != '-')
        return !civil->has_zone || !**text;
    civil->has_zone = true;
    return take_offset(text, &civil->zone_seconds) && !**text;
}

static bool take_civil(const char **text, struct civil *civil)
{
    bool has_day = true;

    if (take_word(text, "yesterday"))
        civil->days_back = 1;
    else if (strspn(*text, "0123456789") == 4)
        has_day = civil->has_date = take_date(text, &civil->fields);
    else if (!take_word(text, "today"))
        civil->days_back = -1;
    if (!has_day)
        return false;
    if (civil->days_back >= 0) {
        if (!**text)
            return true;
        if (!take_char(text, civil->has_date ? "Tt _" : " "))
            return false;
        skip_spaces(text);
    }
    return take_time(text, civil) && take_zone(text, civil);
}

/* The civil time as if it were UTC. False for a day that the month does not have. */
static bool plain_seconds(const struct civil *civil, time_t now, time_t *ret)
{
    struct tm fields = civil->fields, today;
    time_t shifted = now + civil->zone_seconds;

    if (civil->has_date) {
        *ret = timegm(&fields);
        return fields.tm_mday == civil->fields.tm_mday && fields.tm_mon == civil->fields.tm_mon;
    }
    if (!(civil->has_zone ? gmtime_r(&shifted, &today) : localtime_r(&now, &today)))
        return false;
    fields.tm_year = today.tm_year;
    fields.tm_mon = today.tm_mon;
    fields.tm_mday = today.tm_mday - MAX(civil->days_back, 0);
    *ret = timegm(&fields);
    return true;
}

/* The instants at which the local clock shows PLAIN, earliest first: none, one or two. */
static size_t local_instants(time_t plain, const char *abbreviation, time_t ret[static 2])
{
    size_t count = 0;

    for (int side = -1; side <= 1; side += 2) {
        time_t nearby = plain + (time_t)side * SECONDS_PER_DAY, candidate;
        struct tm around, shown;

        if (!localtime_r(&nearby, &around))
            continue;
        candidate = plain - around.tm_gmtoff;
        if (localtime_r(&candidate, &shown) && shown.tm_gmtoff == around.tm_gmtoff &&
            (!*abbreviation || strcasecmp(abbreviation, shown.tm_zone) == 0) &&
            (count == 0 || ret[0] != candidate))
            ret[count++] = candidate;
    }
    return count;
}

static int unreadable(const char *text)
{
    return fail(-EUSAGE,
                "'%s' is not a time; write it like '2026-03-01 03:12', '03:12', "
                "'yesterday 03:12', '-10m', 'now' or '@1772334720'",
                text);
}

static int settle_local(const char *text, time_t plain, const char *abbreviation, time_t *ret)
{
    time_t instants[2];
    size_t count = local_instants(plain, abbreviation, instants);

    if (count == 0 && *abbreviation)
        return fail(-EUSAGE,
                    "'%s' ends in '%s', which is not the local zone at that time; give an "
                    "offset such as +01:00, or UTC",
                    text, abbreviation);
    if (count == 0)
        return fail(-EUSAGE,
                    "'%s' never occurs in local time, because the clocks skip it; give "
                    "another time, or add a zone",
                    text);
    if (count == 2) {
        long first = plain - instants[0], second = plain - instants[1];

        return fail(
            -EUSAGE, "'%s' occurs twice in local time; add a zone, %+03ld:%02ld or %+03ld:%02ld",
            text, first / 3600, labs(first) / 60 % 60, second / 3600, labs(second) / 60 % 60);
    }
    *ret = instants[0];
    return 0;
}

static bool is_still_to_come(const struct civil *civil, time_t plain, time_t now)
{
    struct tm local;

    if (civil->has_zone)
        return plain - civil->zone_seconds > now;
    return localtime_r(&now, &local) && plain - local.tm_gmtoff > now;
}

static int parse_civil(const char *text, int64_t now_ns, int64_t *ret_ns)
{
    time_t now = now_ns / (int64_t)NS_PER_SEC, plain, seconds;
    struct civil civil = {0};
    const char *rest = text;

    tzset();
    if (!take_civil(&rest, &civil))
        return unreadable(text);
    if (!plain_seconds(&civil, now, &plain))
        return fail(-EUSAGE, "'%s' is not in the calendar; check the month and the day", text);
    if (civil.days_back < 0 && is_still_to_come(&civil, plain, now))
        plain -= SECONDS_PER_DAY;
    seconds = plain - civil.zone_seconds;
    if (!civil.has_zone) {
        int r = settle_local(text, plain, rest, &seconds);

        if (r < 0)
            return r;
    }
    *ret_ns = seconds * (int64_t)NS_PER_SEC + civil.fraction_ns;
    return 0;
}

static int parse_unix(const char *text, int64_t *ret_ns)
{
    const char *rest = text + 1;
    int64_t seconds = 0, fraction_ns;

    if (!isdigit((unsigned char)*rest))
        return unreadable(text);
    for (; isdigit((unsigned char)*rest); rest++) {
        seconds = seconds * 10 + (*rest - '0');
        if (seconds > UNIX_SECONDS_MAX)
            return fail(-EUSAGE,
                        "'%s' is after the year %d; after @ come seconds, not smaller "
                        "units",
                        text, YEAR_MAX);
    }
    if (!take_fraction(&rest, &fraction_ns) || *rest)
        return unreadable(text);
    *ret_ns = seconds * (int64_t)NS_PER_SEC + fraction_ns;
    return 0;
}

static char *trimmed(const char *text, size_t length)
{
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    for (; length > 0 && isspace((unsigned char)*text); length--)
        text++;
    return xstrndup(text, length);
}

/* The duration in "now", "-10m" or "10m ago", which the caller frees; or NULL. */
static char *elapsed_part(const char *text)
{
    size_t length = strlen(text), suffix = strlen(" ago");

    if (strcasecmp(text, "now") == 0)
        return xstrdup("0s");
    if (text[0] == '-')
        return trimmed(text + 1, length - 1);
    if (length > suffix && strcasecmp(text + length - suffix, " ago") == 0)
        return trimmed(text, length - suffix);
    return NULL;
}

int moment_parse(const char *text, int64_t now_ns, struct moment *ret)
{
    _cleanup_free_ char *typed = trimmed(text, strlen(text));
    _cleanup_free_ char *elapsed = elapsed_part(typed);
    uint64_t elapsed_ns;
    int r;

    ret->relative = elapsed != NULL;
    if (!elapsed)
        return typed[0] == '@' ? parse_unix(typed, &ret->wall_ns)
                               : parse_civil(typed, now_ns, &ret->wall_ns);
    r = parse_duration(elapsed, &elapsed_ns);
    if (r < 0)
        return r;
    ret->wall_ns = now_ns - (int64_t)elapsed_ns;
    return 0;
}
