/*
 * `convert --unwind`: records in which a call chain has taken the place of the stack's copy. No
 * state; any thread.
 */
#pragma once

#include "input/chain.h"

/* Of an event that copies stacks. */
void unwind_samples_attr(struct perf_event_attr *attr);

/* Appends SAMPLE, from RECORD, with CHAIN. True if the stored chain is marked as truncated. */
bool unwind_samples_sample(struct buffer *out, const struct raw_record *record,
                           const struct parsed_sample *sample, const struct chain *chain);

/* Appends the map that names the mark for perf, in the process and at the time of a COMM record. */
void unwind_samples_append_mark_map(struct buffer *out, const struct raw_record *comm,
                                    const struct parsed_context *context);
