#include "views/figures.h"

#include "base/clock.h"
#include "base/text.h"

#include <math.h>

void amount_add(struct amount *amount, const struct profile_row *row)
{
    amount->samples += row->samples;
    amount->period += row->period;
    amount->weight += row->weight;
    amount->bucket_weight += row->bucket_weight;
}

struct amount amount_of_all(const struct coverage *coverage)
{
    return (struct amount){coverage->samples, coverage->period, coverage->weight, 0};
}

double share_of(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

enum measure measure_of(const struct profile *profile)
{
    return profile->event->has_cpu_time ? MEASURE_CORES : MEASURE_RATE;
}

double measure_over(enum measure measure, uint64_t weight, uint64_t recorded_ns)
{
    return share_of(weight, recorded_ns) * (measure == MEASURE_CORES ? 1 : (double)NS_PER_SEC);
}

double measure_in(enum measure measure, const struct amount *amount, const struct profile *profile)
{
    if (measure == MEASURE_SHARE)
        return share_of(amount->period, profile->coverage.period);
    return measure_over(measure, amount->weight, profile->coverage.recorded_ns);
}

const char *measure_name(enum measure measure)
{
    static const char *const names[] = {
        [MEASURE_CORES] = "cores",
        [MEASURE_RATE] = "events_per_second",
        [MEASURE_SHARE] = "share",
    };

    return names[measure];
}

const char *measure_title(enum measure measure)
{
    static const char *const titles[] = {
        [MEASURE_CORES] = "CORES",
        [MEASURE_RATE] = "EVENTS/S",
        [MEASURE_SHARE] = "SHARE",
    };

    return titles[measure];
}

struct short_text measure_format(enum measure measure, double value)
{
    struct short_text out;

    if (measure == MEASURE_CORES)
        text_format(out.text, sizeof(out.text), "%.3f", value);
    else if (measure == MEASURE_SHARE)
        text_format(out.text, sizeof(out.text), "%.2f%%", 100 * value);
    else if (value < 1000)
        text_format(out.text, sizeof(out.text), "%.1f", value);
    else
        out = format_count((uint64_t)fmin(round(value), 0x1p63));
    return out;
}

struct short_text measure_describe(enum measure measure, double value)
{
    static const char *const units[] = {
        [MEASURE_CORES] = " cores",
        [MEASURE_RATE] = " events/s",
        [MEASURE_SHARE] = "",
    };
    struct short_text out;

    text_format(out.text, sizeof(out.text), "%s%s", measure_format(measure, value).text,
                units[measure]);
    return out;
}
