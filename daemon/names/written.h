/* Turns facts into records, leaving out what one segment has been told already. One thread. */
#pragma once

#include "base/map.h"
#include "names/name_request.h"

struct written_range {
    uint64_t start, end, name_hash;
    enum fact_kind kind;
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
struct written {
    struct written_ranges kernel;
    struct map processes;       /* of struct written_ranges, by pid and image */
    struct map pods;            /* a set of cgroup ids */
    struct first_sample latest; /* that was looked up: a program's facts come in a row */
};

void written_clear(struct written *written);
bool written_has_pod(const struct written *written, uint64_t cgroup_id);
void written_append(struct written *written, const struct fact *fact,
                    const struct names_round *round, struct buffer *records);
