/* Turns results into records, leaving out what one segment has been told already. One thread. */
#pragma once

#include "base/map.h"
#include "names/name_request.h"

struct written_range {
    uint64_t start, end, name_hash;
    enum name_kind kind;
};

/* What a reader of the segment believes about one address space: disjoint, and in order. */
struct written_ranges {
    ARRAY(struct written_range) list;
};

/* When a round first sampled one program's JIT code; UINT64_MAX if it did not. */
struct first_sample {
    uint64_t round_end_ns, image, time_ns;
    int32_t pid;
};

/* All zeros is a new segment. */
struct name_records {
    struct written_ranges kernel;
    struct map processes;       /* of struct written_ranges, by pid and image */
    struct map pods;            /* a set of cgroup ids */
    struct first_sample latest; /* that was looked up: a program's results come in a row */
};

void name_records_clear(struct name_records *written);
bool name_records_has_pod(const struct name_records *written, uint64_t cgroup_id);
void name_records_append(struct name_records *written, const struct name_result *result,
                         const struct names_round *round, struct buffer *records);
