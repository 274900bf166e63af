#include "why/change.h"

#include <math.h>

#define RATE_RISE_MIN 0.05 /* cores or threads */
#define RATIO_MIN 1.4
#define BASE_MIN_NS (1.0 * NS_PER_SEC)

/* Of the likelihood ratio's logarithm: chance gives it once in ten million series and stretches. */
#define EVIDENCE_MIN 14.0

/* The base is cut into at least so many stretches, to see how much it varies. */
#define BASE_STRETCHES_MIN 6

static size_t length_of(struct bucket_range range)
{
    return range.end - range.start;
}

static double rate_in(const struct time_axis *axis, const double *series, struct bucket_range range)
{
    double recorded = series_sum(axis->recorded, range);

    return recorded > 0 ? series_sum(series, range) / recorded : 0;
}

static double base_sum(const double *series, const struct change *change)
{
    return series_sum(series, change->base[0]) + series_sum(series, change->base[1]);
}

static double log_likelihood(double seen, double expected)
{
    return (seen > 0 ? seen * log(seen / expected) : 0) - (seen - expected);
}

/* The stretch of LENGTH buckets in RANGE that is furthest above RATE. They overlap by half. */
static struct bucket_range highest_stretch(const struct time_axis *axis, const double *series,
                                           struct bucket_range range, size_t length, double rate)
{
    struct bucket_range best = {range.start, range.start};
    double most = -INFINITY;

    for (size_t at = range.start; length <= length_of(range); at += (length + 1) / 2) {
        struct bucket_range stretch = {MIN(at, range.end - length), MIN(at + length, range.end)};
        double excess = series_sum(series, stretch) - rate * series_sum(axis->recorded, stretch);

        if (excess > most) {
            most = excess;
            best = stretch;
        }
        if (stretch.end == range.end)
            break;
    }
    return best;
}

/* Of the quieter side, since a change may go on into the other. Never 0, for the logarithms. */
static double quiet_rate(const struct time_axis *axis, const double *series)
{
    const struct bucket_range all = {0, axis->count};
    const struct bucket_range sides[] = {{0, axis->window.start}, {axis->window.end, axis->count}};
    double rate = rate_in(axis, series, all);

    for (size_t i = 0; i < ARRAY_SIZE(sides); i++)
        if (series_sum(axis->recorded, sides[i]) >= BASE_MIN_NS)
            rate = MIN(rate, rate_in(axis, series, sides[i]));
    return MAX(rate, axis->sample_ns / series_sum(axis->recorded, all));
}

/* Tries stretches of every length, doubling, so that a burst is not averaged away. */
static struct bucket_range clearest_stretch(const struct time_axis *axis, const double *series,
                                            double rate)
{
    size_t whole = length_of(axis->window);
    struct bucket_range best = {0};
    double most = 0;

    for (size_t length = 1; length < 2 * whole; length *= 2) {
        struct bucket_range stretch =
            highest_stretch(axis, series, axis->window, MIN(length, whole), rate);
        double seen = series_sum(series, stretch);
        double expected = rate * series_sum(axis->recorded, stretch);

        if (expected > 0 && seen > expected && log_likelihood(seen, expected) > most) {
            most = log_likelihood(seen, expected);
            best = stretch;
        }
    }
    return best;
}

/* Puts the edges where the buckets stop looking more like the stretch than like the rate LOW. */
static struct bucket_range fit_edges(const struct time_axis *axis, const double *series,
                                     struct bucket_range stretch, double low)
{
    double high = rate_in(axis, series, stretch), between = (high - low) / log(high / low);
    size_t middle = stretch.start + length_of(stretch) / 2;
    struct bucket_range fitted = {middle, middle + 1};
    double lowest = INFINITY, highest = -INFINITY;

    for (size_t at = axis->base_is_apart ? axis->window.start : 0; at <= axis->count; at++) {
        double level = series[at] - between * axis->recorded[at];

        if (at <= middle && level <= lowest) {
            lowest = level;
            fitted.start = at;
        } else if (at > middle && level > highest) {
            highest = level;
            fitted.end = at;
        }
    }
    return fitted;
}

/* The time around the window. Where none was recorded, the rest of the window stands in. */
static void choose_base(const struct time_axis *axis, struct change *change)
{
    change->base[0] = (struct bucket_range){0, MIN(change->whole.start, axis->window.start)};
    change->base[1] = (struct bucket_range){MAX(change->whole.end, axis->window.end), axis->count};
    if (base_sum(axis->recorded, change) >= BASE_MIN_NS)
        return;
    change->base[0].end = change->whole.start;
    change->base[1].start = change->whole.end;
}

/* What one sample of the change stands for. On a busy host, a short wait may stand for seconds. */
static double sample_weight(const struct time_axis *axis, const double *series,
                            const struct change *change)
{
    double squares = axis->squares ? series_sum(axis->squares, change->during) : 0;

    return MAX(axis->sample_ns, squares / series_sum(series, change->during));
}

/*
 * The variance for each nanosecond of a stretch. Sampling alone gives a sample's weight; a program
 * that works in bursts gives more.
 */
static double dispersion(const struct time_axis *axis, const double *series,
                         const struct change *change, double rate)
{
    size_t buckets = length_of(change->base[0]) + length_of(change->base[1]);
    size_t length = MAX(MIN(length_of(change->during), buckets / BASE_STRETCHES_MIN), 1);
    double squares = 0, sum = 0;

    for (const struct bucket_range *side = change->base; side < change->base + 2; side++) {
        for (size_t at = side->start; at + length <= side->end; at += length) {
            struct bucket_range stretch = {at, at + length};
            double expected = rate * series_sum(axis->recorded, stretch);

            squares += pow(series_sum(series, stretch) - expected, 2);
            sum += expected;
        }
    }
    return MAX(sum > 0 ? squares / sum : 0, sample_weight(axis, series, change));
}

/* How far above RATE the base ever was, for as long as the change lasted. */
static double peak_rise(const struct time_axis *axis, const double *series,
                        const struct change *change, double rate)
{
    size_t longest = MAX(length_of(change->base[0]), length_of(change->base[1]));
    size_t length = MIN(length_of(change->during), (longest + 1) / 2);
    double most = 0;

    for (const struct bucket_range *side = change->base; side < change->base + 2; side++)
        most = MAX(most, rate_in(axis, series, highest_stretch(axis, series, *side, length, rate)) -
                             rate);
    return most;
}

/* What was so long before the window, and still is at its end, is not about the window. */
static bool is_background(const struct time_axis *axis, const struct change *change)
{
    return change->whole.start + length_of(axis->window) / 2 < axis->window.start &&
           change->whole.end + length_of(axis->window) / 10 >= axis->window.end;
}

static bool is_significant(const struct time_axis *axis, const double *series,
                           struct change *change)
{
    double seen = series_sum(series, change->during), base = base_sum(series, change);
    double time = series_sum(axis->recorded, change->during);
    double base_time = base_sum(axis->recorded, change);
    double rate, rise, pooled;

    if (time <= 0 || base_time < BASE_MIN_NS)
        return false;
    rate = base / base_time;
    rise = seen / time - rate;
    pooled = (seen + base) / (time + base_time);
    change->excess_ns = rise * time;
    return change->excess_ns >= CHANGE_MIN_NS && rise >= RATE_RISE_MIN &&
           rise >= (RATIO_MIN - 1) * rate &&
           log_likelihood(seen, pooled * time) + log_likelihood(base, pooled * base_time) >=
               EVIDENCE_MIN * dispersion(axis, series, change, rate) &&
           rise >= axis->peak_margin * peak_rise(axis, series, change, rate);
}

bool change_find(const struct time_axis *axis, const double *series, struct change *ret)
{
    struct bucket_range stretch;
    double rate;

    if (series_sum(series, axis->window) < CHANGE_MIN_NS ||
        series_sum(axis->recorded, axis->window) <= 0)
        return false;
    rate = quiet_rate(axis, series);
    stretch = clearest_stretch(axis, series, rate);
    if (length_of(stretch) == 0)
        return false;
    ret->whole = fit_edges(axis, series, stretch, rate);
    ret->during = (struct bucket_range){MAX(ret->whole.start, axis->window.start),
                                        MIN(ret->whole.end, axis->window.end)};
    choose_base(axis, ret);
    return !is_background(axis, ret) && is_significant(axis, series, ret);
}
