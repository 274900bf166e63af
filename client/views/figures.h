/* The arithmetic that all outputs share, and how its results are written. Any thread. */
#pragma once

#include "base/units.h"
#include "query/profile.h"

/* What some rows add up to. */
struct amount {
    uint64_t samples, period, weight, bucket_weight;
};

void amount_add(struct amount *amount, const struct profile_row *row);
struct amount amount_of_all(const struct coverage *coverage);

/* How amounts from windows of different lengths and sampling rates are made comparable. */
enum measure {
    MEASURE_CORES,
    MEASURE_RATE,  /* events a second */
    MEASURE_SHARE, /* of the profile's period, from 0 to 1 */
};

/* Cores if the event stands for time on a CPU, or else its rate. */
enum measure measure_of(const struct profile *profile);

/* Over RECORDED_NS, or 0 if that is 0. Not for MEASURE_SHARE. */
double measure_over(enum measure measure, uint64_t weight, uint64_t recorded_ns);

/* Over all that the profile covers. */
double measure_in(enum measure measure, const struct amount *amount, const struct profile *profile);

const char *measure_name(enum measure measure);  /* for JSON: "cores" */
const char *measure_title(enum measure measure); /* for a column: "CORES" */
struct short_text measure_format(enum measure measure, double value);

/* With its unit: "1.250 cores". */
struct short_text measure_describe(enum measure measure, double value);

/* 0 if WHOLE is 0. */
double share_of(uint64_t part, uint64_t whole);
