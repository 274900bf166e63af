/* The Pyroscope destination: a profile for each service and minute. */
#pragma once

#include "destination.h"

int pusher_new(const struct shipment *shipment, struct destination **ret);
