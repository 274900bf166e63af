/* What the store itself says, for metrics without the daemon. Any thread. */
#pragma once

#include "base/json.h"
#include "segment/description.h"

/*
 * Those fields of the daemon's Status reply that the files can tell: `disk`, and `sessions` with
 * what each has stored. What cannot be read is left out. The caller owns the result.
 */
json_object *survey_store(const char *store);

/* The description of the segment that began last; false if there is none. */
bool survey_newest_description(const char *store, struct description *ret);
