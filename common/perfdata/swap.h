/* Turns what a machine of the other byte order wrote into this machine's, in place. Any thread. */
#pragma once

#include "perfdata/parse.h"

void swap_attr(struct perf_event_attr *attr);

/*
 * RECORD is one of the kernel's types, and BYTES is its data, writable. The payload of a tracepoint
 * stays as it is, since TRACING_DATA states its byte order.
 */
void swap_record(const struct events *events, const struct raw_record *record, uint8_t *bytes);

/* False, with BODY spoilt, if the layout of this feature section is not known. */
bool swap_feature(unsigned bit, uint8_t *body, size_t size);
