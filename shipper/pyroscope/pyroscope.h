/* Pyroscope's push protocol. Failures are those of failure.h. */
#pragma once

#include "base/labels.h"
#include "http.h"
#include "options.h"

/* A stock server's limits. It takes 30 labels, but adds those of the samples to the series. */
#define PYROSCOPE_SAMPLES_MAX 16000
#define PYROSCOPE_DEPTH_MAX 999
#define PYROSCOPE_LABELS_MAX 25

/* One thread. */
struct pyroscope {
    const struct pyroscope_options *options;
    struct http *http;
    struct credentials credentials;
    uint64_t retry_after_ns; /* what the last answer asked for, or 0 */
};

/* The options and the rate limit must outlive it. */
int pyroscope_init(struct pyroscope *server, const struct ship_options *options,
                   struct rate_limit *rate_limit);
void pyroscope_done(struct pyroscope *server);

/*
 * Adds a label in a form that every server takes. It is left out if the value is empty, the name
 * is taken or reserved, or the series is full.
 */
void pyroscope_add_label(struct labels *series, const char *name, const char *value);

/* One profile a request, so that a retry repeats nothing that was stored. */
int pyroscope_push(struct pyroscope *server, const struct labels *series,
                   const struct buffer *profile);
