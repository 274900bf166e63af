/* An order of rows in which neighbours are alike, so that they compress well. Any thread. */
#pragma once

#include "query/profile.h"

/*
 * Sorts COUNT indexes of rows by bucket, context, and then frames from the outermost. CHOSEN is
 * NULL for the first COUNT rows. The caller frees the result.
 */
uint32_t *rows_by_callers(const struct profile *profile, const uint32_t *chosen, size_t count);
