/* The texts, labels and event names of a description, as a segment's head stores them. */
#pragma once

#include "segment/description.h"

void description_append_json(const struct description *description, struct buffer *out);

/* DESCRIPTION has its events already, and nothing else that needs freeing. */
int description_parse_json(struct description *description, const char *text, size_t size);
