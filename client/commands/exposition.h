/* Prometheus's text format. One thread. */
#pragma once

#include "base/buffer.h"

/* Names that end in _total are counters, and the others gauges. */
struct metric {
    const char *name, *help;
};

/* All zeros is empty. */
struct exposition {
    struct buffer text;
    const struct metric *last;
};

void exposition_done(struct exposition *out);

/*
 * LABELS is NULL, or names and values in turn, then NULL; the values may be any bytes. The samples
 * of one metric must follow each other.
 */
void exposition_add(struct exposition *out, const struct metric *metric, const char *const *labels,
                    double value);
