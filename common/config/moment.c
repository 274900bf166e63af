#include "config/moment.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
#include <strings.h>

#define DIGITS "0123456789"
#define SECONDS_PER_DAY (24 * 3600)
/* Far inside what 64 bits of nanoseconds hold. */
#define YEAR_MIN 1970
#define YEAR_MAX 2199
#define UNIX_SECONDS_MAX 7258118399LL

#define NOT_GIVEN (-1)

/* A date and a time of day as they were typed. */
struct civil {
    struct tm fields; /* the year and the weekday may be NOT_GIVEN */
    int64_t fraction_ns;
    bool has_date, has_time, has_zone;
    bool may_swap_day_and_month; /* 01/02/2026 */
    int days_back;               /* without a date: 0 today, 1 yesterday, or NOT_GIVEN */
    long zone_seconds;           /* east of UTC */
    char zone_name[8];           /* an abbreviation that is yet to be looked up */
};

static const char *const months[] = {"January",   "February", "March",    "April",
                                     "May",       "June",     "July",     "August",
                                     "September", "October",  "November", "December"};
static const char *const weekdays[] = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                       "Thursday", "Friday", "Saturday"};

/* Abbreviations with one meaning in the time zone database, in minutes east of UTC. */
static const struct {
    const char *name;
    int minutes;
} zones[] = {
    {"WET", 0},    {"WEST", 60},   {"BST", 60},    {"CET", 60},   {"CEST", 120}, {"EET", 120},
    {"EEST", 180}, {"MSK", 180},   {"WAT", 60},    {"CAT", 120},  {"SAST", 120}, {"EAT", 180},
    {"PKT", 300},  {"WIB", 420},   {"HKT", 480},   {"JST", 540},  {"KST", 540},  {"AWST", 480},
    {"ACST", 570}, {"ACDT", 630},  {"AEST", 600},  {"AEDT", 660}, {"NZST", 720}, {"NZDT", 780},
    {"HST", -600}, {"AKST", -540}, {"AKDT", -480}, {"PDT", -420}, {"MST", -420}, {"MDT", -360},
    {"EST", -300}, {"EDT", -240},
};

static const struct {
    const char *name, *readings;
} ambiguous_zones[] = {
    {"AST", "-04:00 (Atlantic) or +03:00 (Arabia)"},
    {"CDT", "-05:00 (North America) or -04:00 (Cuba)"},
    {"CST", "-06:00 (North America), +08:00 (China) or -05:00 (Cuba)"},
    {"IST", "+05:30 (India), +02:00 (Israel) or +01:00 (Ireland)"},
    {"PST", "-08:00 (North America) or +08:00 (Philippines)"},
};

static bool take_char(const char **text, const char *choices)
{
    if (!**text || !strchr(choices, **text))
        return false;
    (*text)++;
    return true;
}

static bool take_text(const char **text, const char *wanted)
{
    if (strncasecmp(*text, wanted, strlen(wanted)) != 0)
        return false;
    *text += strlen(wanted);
    return true;
}

static size_t word_length(const char *text)
{
    size_t length = 0;

    while (isalpha((unsigned char)text[length]))
        length++;
    return length;
}

static bool take_word(const char **text, const char *word)
{
    return word_length(*text) == word_length(word) && take_text(text, word);
}

/* One of NAMES, or its first three letters or more. */
static bool take_name(const char **text, const char *const *names, size_t count, int *ret_index)
{
    size_t length = word_length(*text);

    for (size_t i = 0; length >= 3 && i < count; i++)
        if (strncasecmp(*text, names[i], length) == 0) {
            *text += length;
            take_char(text, ".");
            *ret_index = (int)i;
            return true;
        }
    return false;
}

/* Browsers put no-break spaces before AM and PM. */
static void skip_spaces(const char **text)
{
    while (take_char(text, " \t") || take_text(text, "\u00a0") || take_text(text, "\u202f"))
        continue;
}

static bool take_digits(const char **text, int fewest, int most, int highest, int *ret)
{
    int count = 0;

    for (*ret = 0; count < most && isdigit((unsigned char)**text); count++)
        *ret = *ret * 10 + (*(*text)++ - '0');
    return count >= fewest && *ret <= highest;
}

static void take_fraction(const char **text, int64_t *ret_ns)
{
    int64_t place = NS_PER_SEC;

    *ret_ns = 0;
    if (!**text || !isdigit((unsigned char)(*text)[1]) || !take_char(text, ".,"))
        return;
    for (; isdigit((unsigned char)**text); (*text)++) {
        place /= 10;
        *ret_ns += place * (**text - '0');
    }
}

static bool take_year(const char **text, struct civil *civil)
{
    int year;

    if (civil->fields.tm_year != NOT_GIVEN || !take_digits(text, 4, 4, YEAR_MAX, &year))
        return false;
    civil->fields.tm_year = year - 1900;
    return year >= YEAR_MIN;
}

static bool set_date(struct civil *civil, int month, int day)
{
    if (civil->has_date || civil->days_back != NOT_GIVEN)
        return false;
    civil->fields.tm_mon = month - 1;
    civil->fields.tm_mday = day;
    civil->has_date = true;
    return true;
}

/* 2026-12-31, 2026/12/31 */
static bool take_iso_date(const char **text, struct civil *civil)
{
    int month, day;

    if (!take_year(text, civil) || !take_char(text, "-/.") ||
        !take_digits(text, 1, 2, 12, &month) || !take_char(text, "-/.") ||
        !take_digits(text, 1, 2, 31, &day) || isdigit((unsigned char)**text))
        return false;
    take_char(text, "Tt_");
    return set_date(civil, month, day);
}

/* 20261231, 20261231T031531, 202612310315 */
static bool take_compact(const char **text, struct civil *civil)
{
    struct tm *fields = &civil->fields;
    int month, day;

    if (!take_year(text, civil) || !take_digits(text, 2, 2, 12, &month) ||
        !take_digits(text, 2, 2, 31, &day) || !set_date(civil, month, day))
        return false;
    take_char(text, "Tt_-");
    if (strspn(*text, DIGITS) < 4)
        return !isdigit((unsigned char)**text) || strchr(*text, ':');
    if (civil->has_time || !take_digits(text, 2, 2, 23, &fields->tm_hour) ||
        !take_digits(text, 2, 2, 59, &fields->tm_min) ||
        (isdigit((unsigned char)**text) && !take_digits(text, 2, 2, 59, &fields->tm_sec)))
        return false;
    take_fraction(text, &civil->fraction_ns);
    civil->has_time = true;
    return true;
}

/* 31.12.2026, 31/12/2026, 12/31/2026. Only with dots does the day always come first. */
static bool take_date_ending_in_year(const char **text, struct civil *civil)
{
    int first, second;
    bool dotted;

    if (!take_digits(text, 1, 2, 31, &first))
        return false;
    dotted = **text == '.';
    if (!take_char(text, "-/.") || !take_digits(text, 1, 2, 31, &second) ||
        !take_char(text, "-/.") || !take_year(text, civil))
        return false;
    civil->may_swap_day_and_month = !dotted && first <= 12 && second <= 12 && first != second;
    return dotted || first > 12 ? set_date(civil, second, first) : set_date(civil, first, second);
}

static bool take_day(const char **text, int *ret)
{
    if (!take_digits(text, 1, 2, 31, ret))
        return false;
    (void)(take_word(text, "st") || take_word(text, "nd") || take_word(text, "rd") ||
           take_word(text, "th"));
    return !isdigit((unsigned char)**text) && **text != ':';
}

/* 31 Dec, 31-Dec-2026, 31/Dec/2026: */
static bool take_day_and_month(const char **text, struct civil *civil)
{
    int day, month;

    if (!take_day(text, &day))
        return false;
    take_char(text, "-/.");
    skip_spaces(text);
    if (!take_name(text, months, ARRAY_SIZE(months), &month))
        return false;
    if (take_char(text, "-/")) {
        if (!take_year(text, civil))
            return false;
        take_char(text, ":");
    }
    return set_date(civil, month + 1, day);
}

/* Dec 31 */
static bool take_month_and_day(const char **text, struct civil *civil)
{
    int day, month;

    if (!take_name(text, months, ARRAY_SIZE(months), &month))
        return false;
    skip_spaces(text);
    return take_day(text, &day) && set_date(civil, month + 1, day);
}

/* I1231, with which Kubernetes begins a line of its log. */
static bool take_klog_date(const char **text, struct civil *civil)
{
    int day, month;

    return take_char(text, "IWEF") && take_digits(text, 2, 2, 12, &month) &&
           take_digits(text, 2, 2, 31, &day) && **text == ' ' && set_date(civil, month, day);
}

static bool take_named_day(const char **text, struct civil *civil)
{
    if (civil->fields.tm_wday != NOT_GIVEN || civil->days_back != NOT_GIVEN)
        return false;
    if (take_name(text, weekdays, ARRAY_SIZE(weekdays), &civil->fields.tm_wday))
        return true;
    civil->days_back = take_word(text, "yesterday");
    return !civil->has_date && (civil->days_back || take_word(text, "today"));
}

/* 03:15, 03:15:31.690, 3:15am, 3 PM */
static bool take_time(const char **text, struct civil *civil)
{
    struct tm *fields = &civil->fields;
    bool has_minutes, is_pm;

    if (civil->has_time || !take_digits(text, 1, 2, 23, &fields->tm_hour))
        return false;
    has_minutes = take_char(text, ":");
    if (has_minutes && !take_digits(text, 2, 2, 59, &fields->tm_min))
        return false;
    if (has_minutes && take_char(text, ":")) {
        if (!take_digits(text, 2, 2, 59, &fields->tm_sec))
            return false;
        take_fraction(text, &civil->fraction_ns);
    }
    if (isdigit((unsigned char)**text))
        return false;
    civil->has_time = true;
    skip_spaces(text);
    is_pm = take_word(text, "pm") || take_word(text, "p.m.");
    if (!is_pm && !take_word(text, "am") && !take_word(text, "a.m."))
        return has_minutes;
    if (fields->tm_hour == 0 || fields->tm_hour > 12)
        return false;
    fields->tm_hour = fields->tm_hour % 12 + (is_pm ? 12 : 0);
    return true;
}

/* Z, UTC, +01:00, -0800, GMT+0100. Go prints the offset twice for a zone without a name. */
static bool take_offset(const char **text, struct civil *civil)
{
    bool is_utc = take_word(text, "UTC") || take_word(text, "GMT") || take_word(text, "UT") ||
                  take_word(text, "Z");
    int sign = **text == '-' ? -1 : 1, hours = 0, minutes = 0;
    long seconds;

    if (take_char(text, "+-")) {
        if (!take_digits(text, is_utc ? 1 : 2, 2, 23, &hours) ||
            ((take_char(text, ":") || isdigit((unsigned char)**text)) &&
             !take_digits(text, 2, 2, 59, &minutes)))
            return false;
    } else if (!is_utc) {
        return false;
    }
    seconds = sign * (hours * 3600L + minutes * 60L);
    /* "UTC +01:00" is one offset. */
    if (!civil->has_time || (civil->zone_seconds && civil->zone_seconds != seconds))
        return false;
    civil->zone_seconds = seconds;
    civil->has_zone = true;
    return true;
}

static bool is_local_zone(const char *name)
{
    return strcasecmp(name, tzname[0]) == 0 || strcasecmp(name, tzname[1]) == 0;
}

static bool take_zone_name(const char **text, struct civil *civil)
{
    size_t length = word_length(*text);
    bool is_upper_case = strspn(*text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == length;

    if (!civil->has_time || *civil->zone_name || length < 3 || length >= sizeof(civil->zone_name))
        return false;
    memcpy(civil->zone_name, *text, length);
    *text += length;
    return is_upper_case || is_local_zone(civil->zone_name);
}

/* What stands between the parts, a zone's long name in parentheses, and Go's monotonic clock. */
static bool take_filler(const char **text, struct civil *civil)
{
    if (civil->has_zone && **text == '(' && strchr(*text, ')')) {
        *text = strchr(*text, ')') + 1;
        return true;
    }
    if (civil->has_zone && take_text(text, "m=")) {
        *text += strspn(*text, "+-." DIGITS);
        return true;
    }
    return take_char(text, ",[]") || take_word(text, "at") || take_text(text, "@ ") ||
           (!civil->has_time && take_text(text, "- "));
}

static bool take_lone_year(const char **text, struct civil *civil)
{
    return civil->has_date && take_year(text, civil) && !isdigit((unsigned char)**text);
}

static bool take_part(const char **text, struct civil *civil)
{
    static bool (*const parts[])(const char **, struct civil *) = {
        take_iso_date,      take_compact,       take_date_ending_in_year,
        take_day_and_month, take_month_and_day, take_klog_date,
        take_named_day,     take_time,          take_lone_year,
        take_offset,        take_filler,        take_zone_name,
    };

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        struct civil tried = *civil;
        const char *rest = *text;

        if (parts[i](&rest, &tried)) {
            *civil = tried;
            *text = rest;
            return true;
        }
    }
    return false;
}

/* Programs print the parts in every order, but each part can be told by its form. */
static bool read_civil(const char *text, struct civil *civil)
{
    *civil = (struct civil){
        .fields = {.tm_year = NOT_GIVEN, .tm_wday = NOT_GIVEN},
        .days_back = NOT_GIVEN,
    };
    for (; *text; skip_spaces(&text))
        if (!take_part(&text, civil))
            return false;
    return civil->has_date || civil->has_time || civil->days_back != NOT_GIVEN ||
           civil->fields.tm_wday != NOT_GIVEN;
}

/* Turns another place's abbreviation into an offset. The local zone's stays, to choose the hour. */
static int resolve_zone_name(const char *text, struct civil *civil)
{
    const char *name = civil->zone_name;

    if (civil->has_zone || !*name || is_local_zone(name))
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(ambiguous_zones); i++)
        if (streq(name, ambiguous_zones[i].name))
            return fail(-EUSAGE,
                        "'%s' is ambiguous: %s is not the local zone, and can mean %s; write the "
                        "offset in its place",
                        text, name, ambiguous_zones[i].readings);
    for (size_t i = 0; i < ARRAY_SIZE(zones); i++)
        if (streq(name, zones[i].name)) {
            civil->has_zone = true;
            civil->zone_seconds = zones[i].minutes * 60L;
        }
    return 0;
}

/* The latest time up to PLAIN_NOW that has the fields that were typed, all as if in UTC. */
static time_t latest_day(const struct civil *civil, time_t plain_now)
{
    struct tm fields = civil->fields, today;
    int weekday = fields.tm_wday, period = weekday == NOT_GIVEN ? 1 : 7;
    time_t plain;

    gmtime_r(&plain_now, &today);
    fields.tm_year = today.tm_year;
    fields.tm_mon = today.tm_mon;
    fields.tm_mday = today.tm_mday - MAX(civil->days_back, 0);
    if (weekday != NOT_GIVEN)
        fields.tm_mday -= (today.tm_wday - weekday + 7) % 7;
    plain = timegm(&fields);
    if (civil->days_back == NOT_GIVEN && plain > plain_now)
        plain -= (time_t)period * SECONDS_PER_DAY;
    return plain;
}

/* A log without years is of the past, give or take a day for its zone. */
static int latest_year(const struct civil *civil, time_t plain_now)
{
    struct tm fields = civil->fields, tomorrow;
    time_t limit = plain_now + SECONDS_PER_DAY;

    fields.tm_year = gmtime_r(&limit, &tomorrow)->tm_year;
    return timegm(&fields) > limit ? tomorrow.tm_year - 1 : tomorrow.tm_year;
}

/* The civil time as if it were UTC. */
static int plain_seconds(const char *text, const struct civil *civil, time_t now, time_t *ret)
{
    struct tm fields = civil->fields, local;
    time_t plain_now = now + (civil->has_zone || !localtime_r(&now, &local) ? civil->zone_seconds
                                                                            : local.tm_gmtoff);

    if (!civil->has_date) {
        *ret = latest_day(civil, plain_now);
        return 0;
    }
    if (civil->may_swap_day_and_month)
        return fail(-EUSAGE, "'%s' is ambiguous: it can mean %s %d or %s %d; write the year first",
                    text, months[MAX(fields.tm_mon, 0)], fields.tm_mday,
                    months[MAX(fields.tm_mday - 1, 0)], fields.tm_mon + 1);
    if (fields.tm_year == NOT_GIVEN)
        fields.tm_year = latest_year(civil, plain_now);
    *ret = timegm(&fields);
    if (fields.tm_mday != civil->fields.tm_mday || fields.tm_mon != civil->fields.tm_mon)
        return fail(-EUSAGE, "'%s' is not in the calendar; check the month and the day", text);
    if (civil->fields.tm_wday != NOT_GIVEN && civil->fields.tm_wday != fields.tm_wday)
        return fail(-EUSAGE, "'%s' names a %s, but that date is a %s; check the date", text,
                    weekdays[civil->fields.tm_wday], weekdays[fields.tm_wday]);
    return 0;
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

static int resolve_local_time(const char *text, time_t plain, const char *abbreviation, time_t *ret)
{
    time_t instants[2];
    size_t count = local_instants(plain, abbreviation, instants);

    if (count == 0 && *abbreviation)
        return fail(-EUSAGE,
                    "'%s' names '%s', which is not the local zone at that time; give an "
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

static int parse_civil(const char *text, int64_t now_ns, int64_t *ret_ns)
{
    time_t plain, seconds;
    struct civil civil;
    int r;

    tzset();
    if (!read_civil(text, &civil))
        return unreadable(text);
    r = resolve_zone_name(text, &civil);
    if (r < 0)
        return r;
    r = plain_seconds(text, &civil, now_ns / (int64_t)NS_PER_SEC, &plain);
    if (r < 0)
        return r;
    seconds = plain - civil.zone_seconds;
    if (!civil.has_zone) {
        r = resolve_local_time(text, plain, civil.zone_name, &seconds);
        if (r < 0)
            return r;
    }
    *ret_ns = seconds * (int64_t)NS_PER_SEC + civil.fraction_ns;
    return 0;
}

/*
 * The nanoseconds in one unit of a Unix time, or 0 if TEXT is none. From 2001 to 2286 it has ten
 * digits in seconds, and three more for each smaller unit. No compact date has as many.
 */
static int64_t unix_unit_ns(const char *text)
{
    size_t digits = strspn(text, DIGITS);
    int64_t unit_ns = NS_PER_SEC;

    if (text[0] == '@')
        return unit_ns;
    for (size_t expected = 10; unit_ns; expected += 3, unit_ns /= 1000)
        if (digits == expected)
            return unit_ns;
    return 0;
}

static int parse_unix(const char *text, int64_t unit_ns, int64_t *ret_ns)
{
    const int64_t most = UNIX_SECONDS_MAX * ((int64_t)NS_PER_SEC / unit_ns);
    const char *rest = text + (text[0] == '@');
    int64_t count = 0, fraction_ns;

    if (!isdigit((unsigned char)*rest))
        return unreadable(text);
    for (; isdigit((unsigned char)*rest); rest++) {
        if (count > (most - (*rest - '0')) / 10)
            return fail(-EUSAGE, "'%s' is after the year %d%s", text, YEAR_MAX,
                        text[0] == '@' ? "; after @ come seconds, so leave it out" : "");
        count = count * 10 + (*rest - '0');
    }
    take_fraction(&rest, &fraction_ns);
    if (*rest)
        return unreadable(text);
    *ret_ns = count * unit_ns + fraction_ns / ((int64_t)NS_PER_SEC / unit_ns);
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

/* The duration in "now", "now-10m", "-10m" or "10m ago", which the caller frees; or NULL. */
static char *elapsed_part(const char *text)
{
    size_t length = strlen(text), suffix = strlen(" ago");
    const char *rest = text;

    if (take_word(&rest, "now")) {
        if (!*rest)
            return xstrdup("0s");
        skip_spaces(&rest);
    }
    if (take_char(&rest, "-"))
        return trimmed(rest, strlen(rest));
    if (length > suffix && strcasecmp(text + length - suffix, " ago") == 0)
        return trimmed(text, length - suffix);
    return NULL;
}

int moment_parse(const char *text, int64_t now_ns, struct moment *ret)
{
    _cleanup_free_ char *typed = trimmed(text, strlen(text));
    _cleanup_free_ char *elapsed = elapsed_part(typed);
    int64_t unit_ns = unix_unit_ns(typed);
    uint64_t elapsed_ns;
    int r;

    ret->relative = elapsed != NULL;
    if (!elapsed)
        return unit_ns ? parse_unix(typed, unit_ns, &ret->wall_ns)
                       : parse_civil(typed, now_ns, &ret->wall_ns);
    r = parse_duration(elapsed, &elapsed_ns);
    if (r < 0)
        return r;
    ret->wall_ns = now_ns - (int64_t)elapsed_ns;
    return 0;
}
