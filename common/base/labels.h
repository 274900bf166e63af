/*
 * Names and values, in order of first arrival. It owns its strings. All zeros is empty. Not thread-
 * safe.
 */
#pragma once

#include "base/array.h"

struct label {
    char *name, *value;
};

struct labels {
    ARRAY(struct label) list;
};

void labels_done(struct labels *labels);
void labels_set(struct labels *labels, const char *name, const char *value);
void labels_set_all(struct labels *labels, const struct labels *from);
const char *labels_get(const struct labels *labels, const char *name);
