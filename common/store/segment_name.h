/* The names of a session's files, such as 20260301T031200Z-000042.perf.data. Any thread. */
#pragma once

#include "base/units.h"

struct segment_name {
    int64_t start_sec; /* wall time, for people; only the sequence gives the order */
    uint64_t sequence;
    bool is_open;
};

/* True only for what segment_name_format() makes. */
bool segment_name_parse(const char *text, struct segment_name *ret);
struct short_text segment_name_format(const struct segment_name *name);
