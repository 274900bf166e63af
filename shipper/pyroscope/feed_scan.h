/*
 * Cuts the segments, the open ones too, into slices that end on the minute, and lists those in the
 * upload log. A slice's bounds are in its key, so a retry sends what the first try would have.
 * Slices follow segments, not the clock, so a clock step neither skips nor repeats any. One thread.
 */
#pragma once

#include "destination.h"
#include "inventory.h"
#include "query_context.h"

#define KEY_SLICE "slice/" /* SESSION/STEM/START-END */
#define KEY_PART "part/"   /* the slice's key, "/" and a name; it goes when the slice does */

int feed_scan(struct inventory *inventory, const struct shipment *shipment,
              struct upload_log *upload_log);

/* False if KEY is not a slice's, or the server would no longer take the slice. */
bool feed_slice_of(const struct shipment *shipment, const char *key, struct slice *ret);
