/* The Pyroscope destination: a profile for each service and minute. */
#pragma once

#include "destination.h"

/* NULL if the configuration has no [pyroscope]. */
struct destination *pyroscope_new(const struct shipper *shipper);

/*
 * Adds a label in a form that every server takes. It is left out if the value is empty, the name
 * is taken or reserved, or the series is full.
 */
void pyroscope_add_label(struct labels *series, const char *name, const char *value);

/* A name that outlasts restarts, where the pod or the cgroup has one. The caller frees it. */
char *pyroscope_service_name(const struct profile_context *context);

/* One profile a request, so that a retry repeats nothing that was stored. */
int pyroscope_push(struct destination *pyroscope, const struct labels *series,
                   const struct buffer *profile);
