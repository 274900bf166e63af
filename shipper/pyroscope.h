/* The Pyroscope destination: a profile for each service and minute, many in a request. */
#pragma once

#include "pusher.h"

/* NULL if the configuration has no [pyroscope]. */
struct destination *pyroscope_new(const struct shipper *shipper);

/*
 * Adds a label in a form that every server takes. It is left out if the value is empty, the name
 * is taken or reserved, or the series is full.
 */
void pyroscope_add_label(struct labels *series, const char *name, const char *value);
