#include "views/figures.h"

#include "base/clock.h"
#include "base/text.h"

#include <math.h>

const struct measure_names measures[] = {
    [MEASURE_CORES] = {"cores", "CORES", " cores", "CPU cores"},
    [MEASURE_THREADS] = {"threads", "THREADS", " threads", "threads on average"},
    [MEASURE_RATE] = {"events_per_second", "EVENTS/S", " events/s", "events a second"},
    [MEASURE_SHARE] = {"share", "SHARE", "", "shares of each side"},
};

void amount_add(struct amount *amount, const struct profile_row *row)
{
    amount->samples += row->samples;
    amount->period += row->period;
    amount->weight += row->weight;
    amount->bucket_weight += row->bucket_weight;
}

double share_of(uint64_t part, uint64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

enum measure measure_of(const struct profile *profile)
{
    if (profile->event->has_waits)
        return MEASURE_THREADS;
    return profile->event->has_cpu_time ? MEASURE_CORES : MEASURE_RATE;
}

double measure_over(enum measure measure, uint64_t weight, uint64_t recorded_ns)
{
    return share_of(weight, recorded_ns) * (measure_is_of_time(measure) ? 1 : (double)NS_PER_SEC);
}

double measure_in(enum measure measure, const struct amount *amount, const struct profile *profile)
{
    if (measure == MEASURE_SHARE)
        return share_of(amount->period, profile->coverage.period);
    return measure_over(measure, amount->weight, profile->coverage.recorded_ns);
}

struct short_text measure_format(enum measure measure, double value)
{
    struct short_text out;

    if (measure_is_of_time(measure))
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
    struct short_text out;

    text_format(out.text, sizeof(out.text), "%s%s", measure_format(measure, value).text,
                measures[measure].suffix);
    return out;
}

uint64_t bucket_step_for(uint64_t length_ns, uint64_t most)
{
    static const struct {
        uint64_t unit_ns;
        unsigned counts[9];
    } steps[] = {
        {NS_PER_MS, {1, 2, 5, 10, 20, 50, 100, 200, 500}},
        {NS_PER_SEC, {1, 2, 5, 10, 15, 30}},
        {NS_PER_MIN, {1, 2, 5, 10, 15, 30}},
        {NS_PER_HOUR, {1, 2, 3, 6, 12}},
    };
    uint64_t least = length_ns / most + (length_ns % most != 0);

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        for (size_t j = 0; j < ARRAY_SIZE(steps[i].counts); j++)
            if (steps[i].counts[j] * steps[i].unit_ns >= MAX(least, 1))
                return steps[i].counts[j] * steps[i].unit_ns;
    return ALIGN_UP(least, NS_PER_DAY);
}

uint64_t bucket_recorded_ns(const struct profile *profile, uint32_t bucket, bool has_samples)
{
    if (!has_samples && map_get(&profile->coverage.blind_buckets, bucket))
        return 0;
    return wall_ranges_within(&profile->coverage.recorded, bucket_range(profile, bucket));
}

struct wall_range gap_range(const struct coverage *coverage, const struct gap *gap)
{
    return cut_to_window(coverage, span_wall_start(&gap->span), span_wall_end(&gap->span));
}

struct local_time local_time_at(int64_t wall)
{
    time_t seconds = wall / (int64_t)NS_PER_SEC;
    struct local_time local = {0};
    struct tm parts;

    if (!localtime_r(&seconds, &parts))
        return local;
    (void)strftime(local.date, sizeof(local.date), "%F", &parts);
    (void)strftime(local.clock, sizeof(local.clock), "%T", &parts);
    (void)strftime(local.offset, sizeof(local.offset), "%z", &parts);
    text_copy(local.zone, sizeof(local.zone), parts.tm_zone);
    local.offset_seconds = parts.tm_gmtoff;
    return local;
}
