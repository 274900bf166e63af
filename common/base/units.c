#include "base/units.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define SPELLINGS_MAX 5
#define FRACTION_MAX_SCALE 1000000000
#define DIGITS "0123456789"

/* A larger bare number can only be bytes: as mebibytes it would be over a tebibyte. */
#define BARE_SIZE_MIN MiB

struct unit {
    uint64_t factor;
    const char *spellings[SPELLINGS_MAX];
};

/* Largest first, with the spelling that we print first, and an empty entry last. */
static const struct unit size_units[] = {
    {1024 * GiB, {"T", "TiB", "TB", "Ti"}}, {GiB, {"G", "GiB", "GB", "Gi"}},
    {MiB, {"M", "MiB", "MB", "Mi"}},        {KiB, {"K", "KiB", "KB", "Ki"}},
    {1, {"", "B", "byte", "bytes"}},        {0},
};

static const struct unit duration_units[] = {
    {365 * NS_PER_DAY, {"y", "yr", "yrs", "year", "years"}},
    {30 * NS_PER_DAY, {"mo", "month", "months"}},
    {7 * NS_PER_DAY, {"w", "wk", "wks", "week", "weeks"}},
    {NS_PER_DAY, {"d", "day", "days"}},
    {NS_PER_HOUR, {"h", "hr", "hrs", "hour", "hours"}},
    {NS_PER_MIN, {"m", "min", "mins", "minute", "minutes"}},
    {NS_PER_SEC, {"s", "sec", "secs", "second", "seconds"}},
    {NS_PER_MS, {"ms", "msec", "millisecond", "milliseconds"}},
    {NS_PER_US, {"us", "usec", "microsecond", "microseconds"}},
    {1, {"ns", "nsec", "nanosecond", "nanoseconds"}},
    {0},
};

/* Years, months and weeks are understood but never printed. */
static const struct unit *const printed_duration_units = duration_units + 3;

/* In parts of a hertz, so that a fraction shows. */
#define HERTZ ((uint64_t)FRACTION_MAX_SCALE)
static const struct unit frequency_units[] = {{1000 * HERTZ, {"kHz", "k"}}, {HERTZ, {"Hz"}}, {0}};

int parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *ret)
{
    unsigned long long value;
    char *end;

    errno = 0;
    value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno || value < min || value > max)
        return fail(-EUSAGE, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text, min,
                    max);
    *ret = value;
    return 0;
}

int parse_boolean(const char *text, bool *ret)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *ret = i % 2;
            return 0;
        }
    }
    return fail(-EUSAGE, "'%s' is neither yes nor no", text);
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Reads the letters at *TEXT; 0 if they name no unit. */
static uint64_t take_unit(const char **text, const struct unit *units)
{
    const char *word = *text;
    size_t length = 0;

    while (isalpha((unsigned char)word[length]))
        length++;
    *text += length;
    for (const struct unit *unit = units; unit->factor; unit++)
        for (size_t i = 0; i < SPELLINGS_MAX && unit->spellings[i]; i++)
            if (strlen(unit->spellings[i]) == length &&
                strncasecmp(word, unit->spellings[i], length) == 0)
                return unit->factor;
    return 0;
}

/* Reads "1.5 UNIT" in integers, so that the result is exact. With no unit, BARE is the factor. */
static bool take_quantity(const char **text, const struct unit *units, uint64_t bare, uint64_t *ret)
{
    uint64_t whole = 0, fraction = 0, scale = 1, factor;
    const char *at = *text;
    unsigned __int128 value;

    if (!isdigit((unsigned char)at[at[0] == '.']))
        return false;
    for (; isdigit((unsigned char)*at); at++) {
        if (whole > INT64_MAX / 10)
            return false;
        whole = whole * 10 + (uint64_t)(*at - '0');
    }
    for (at += *at == '.'; isdigit((unsigned char)*at) && scale < FRACTION_MAX_SCALE; at++) {
        fraction = fraction * 10 + (uint64_t)(*at - '0');
        scale *= 10;
    }
    at = skip_blanks(at);
    factor = *at ? take_unit(&at, units) : bare;
    value = (unsigned __int128)whole * factor + (unsigned __int128)fraction * factor / scale;
    *text = skip_blanks(at);
    *ret = (uint64_t)value;
    return factor && value <= INT64_MAX;
}

int parse_size(const char *text, uint64_t *ret_bytes)
{
    const char *at = skip_blanks(text);
    uint64_t bytes;

    if (!take_quantity(&at, size_units, 1, &bytes) || *at)
        return fail(-EUSAGE, "'%s' is not a size such as 512K, 64M or 1.5GiB", text);
    *ret_bytes = bytes;
    return 0;
}

int parse_duration(const char *text, uint64_t *ret_ns)
{
    const char *at = skip_blanks(text);
    uint64_t total = 0, part, bare = NS_PER_SEC;

    do {
        if (!take_quantity(&at, duration_units, bare, &part) || part > INT64_MAX - total)
            return fail(-EUSAGE, "'%s' is not a duration such as 90s, 5m, 1h30m or 7d", text);
        total += part;
        bare = 0; /* the 30 of "1h30" could mean minutes or seconds */
    } while (*at);
    *ret_ns = total;
    return 0;
}

int parse_frequency(const char *text, uint64_t *ret_hz)
{
    const char *at = skip_blanks(text);
    uint64_t parts;

    if (!take_quantity(&at, frequency_units, HERTZ, &parts) || *at || !parts || parts % HERTZ ||
        parts / HERTZ > UINT32_MAX)
        return fail(-EUSAGE, "'%s' is not a whole number from 1 to %u, such as 99, 99Hz or 1kHz",
                    text, UINT32_MAX);
    *ret_hz = parts / HERTZ;
    return 0;
}

static bool is_bare_number(const char *text)
{
    return !text[strspn(text, DIGITS ". \t")];
}

/* In much of the world, 2.048 is two thousand and forty-eight. */
static int check_separator(const char *text)
{
    const char *at = skip_blanks(text);
    int whole = (int)strspn(at, DIGITS);

    if (!whole || whole > 3 || at[0] == '0' || at[whole] != '.' ||
        strspn(at + whole + 1, DIGITS) != 3)
        return 0;
    return fail(-EUSAGE,
                "the '.' in '%s' could mark thousands or a fraction; write %.*s%s or %.*s0%s", text,
                whole, at, at + whole + 1, whole + 4, at, at + whole + 4);
}

int parse_size_limit(const char *text, uint64_t *ret_bytes)
{
    uint64_t bytes = 0;
    int r = parse_size(text, &bytes);

    if (r < 0)
        return r;
    if (bytes && bytes < BARE_SIZE_MIN && is_bare_number(text))
        return fail(-EUSAGE,
                    "'%s' could be bytes or megabytes; write it with a unit: %sB, %sM or %sG", text,
                    text, text, text);
    r = check_separator(text);
    if (r >= 0)
        *ret_bytes = bytes;
    return r;
}

/* systemd and Grafana take it for months. In "1H30M" it is plain enough. */
static const char *find_doubtful_m(const char *text)
{
    for (const char *at = text; *at && !strchr("hH", *at); at++)
        if (*at == 'M' && !isalpha((unsigned char)at[1]))
            return at;
    return NULL;
}

int parse_duration_limit(const char *text, uint64_t *ret_ns)
{
    const char *m = find_doubtful_m(text);
    uint64_t ns = 0;
    int r = parse_duration(text, &ns);

    if (r < 0)
        return r;
    if (!ns)
        return fail(-EUSAGE, "'%s' could keep nothing or everything; give a time such as 7d or 10y",
                    text);
    if (is_bare_number(text))
        return fail(-EUSAGE, "'%s' could be seconds or days; write it with a unit: %ss or %sd",
                    text, text, text);
    if (m)
        return fail(-EUSAGE, "'%s' could be minutes or months; write %.*smin%s or %.*smonths%s",
                    text, (int)(m - text), text, m + 1, (int)(m - text), text, m + 1);
    r = check_separator(text);
    if (r >= 0)
        *ret_ns = ns;
    return r;
}

static const struct unit *largest_unit_in(const struct unit *unit, uint64_t value)
{
    while (unit->factor > value && unit->factor > 1)
        unit++;
    return unit;
}

struct short_text format_size(uint64_t bytes)
{
    const struct unit *unit = largest_unit_in(size_units, bytes);
    double value = (double)bytes / (double)unit->factor;
    struct short_text out;

    text_format(out.text, sizeof(out.text), "%.*f %s", unit->factor > 1 && value < 99.95, value,
                unit->spellings[1]);
    return out;
}

struct short_text format_duration(uint64_t ns)
{
    const struct unit *unit = largest_unit_in(printed_duration_units, ns ? ns : NS_PER_SEC);
    uint64_t rest = unit->factor > NS_PER_SEC ? ns % unit->factor / unit[1].factor : 0;
    struct short_text out;

    if (unit->factor <= NS_PER_SEC)
        text_format(out.text, sizeof(out.text), "%.3g%s", (double)ns / (double)unit->factor,
                    unit->spellings[0]);
    else if (rest)
        text_format(out.text, sizeof(out.text), "%" PRIu64 "%s %" PRIu64 "%s", ns / unit->factor,
                    unit->spellings[0], rest, unit[1].spellings[0]);
    else
        text_format(out.text, sizeof(out.text), "%" PRIu64 "%s", ns / unit->factor,
                    unit->spellings[0]);
    /* 999.6 of a unit would be printed with an exponent. */
    return strchr(out.text, '+') ? format_duration_exact(unit[-1].factor) : out;
}

struct short_text format_count(uint64_t count)
{
    struct short_text digits, out;
    size_t length = strlen(text_format(digits.text, sizeof(digits.text), "%" PRIu64, count));
    size_t at = 0;

    for (size_t i = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            out.text[at++] = ',';
        out.text[at++] = digits.text[i];
    }
    out.text[at] = 0;
    return out;
}

static struct short_text format_exact(const struct unit *unit, uint64_t value)
{
    struct short_text out;

    while (value % unit->factor)
        unit++;
    text_format(out.text, sizeof(out.text), "%" PRIu64 "%s", value / unit->factor,
                value ? unit->spellings[0] : "");
    return out;
}

struct short_text format_size_exact(uint64_t bytes)
{
    return format_exact(size_units, bytes);
}

struct short_text format_size_limit(uint64_t bytes)
{
    struct short_text out = format_size_exact(bytes);

    if (bytes % KiB)
        text_format(out.text, sizeof(out.text), "%" PRIu64 "B", bytes);
    return out;
}

struct short_text format_duration_exact(uint64_t ns)
{
    return format_exact(printed_duration_units, ns);
}

struct short_text format_time(int64_t wall_ns)
{
    time_t seconds = (time_t)(wall_ns / (int64_t)NS_PER_SEC);
    struct short_text out;
    struct tm parts;

    if (!localtime_r(&seconds, &parts) ||
        !strftime(out.text, sizeof(out.text), "%Y-%m-%d %H:%M:%S %Z", &parts))
        text_format(out.text, sizeof(out.text), "@%lld", (long long)seconds);
    return out;
}
