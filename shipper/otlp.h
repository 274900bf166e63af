/* The OTLP destination: each minute as one request, or a few, with a resource for each service. */
#pragma once

#include "pusher.h"

/* NULL if the configuration has no [otlp]. */
struct destination *otlp_new(const struct shipper *shipper);
