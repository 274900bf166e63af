/* What perf writes and perfcomp only reads, beyond format.h and the oldest kernel headers we use.
 */
#pragma once

#include "perfdata/format.h"

#define RECORD_HEAD_SIZE sizeof(struct perf_event_header)

enum {
    RECORD_CALLCHAIN_DEFERRED = 22,
    RECORD_ATTR = 64,
    RECORD_EVENT_TYPE = 65,
    RECORD_TRACING_DATA = 66,
    RECORD_BUILD_ID = 67,
    RECORD_AUXTRACE = 71,
    RECORD_STAT_CONFIG = 75,
    RECORD_EVENT_UPDATE = 78,
    RECORD_FEATURE = 80,
    RECORD_FINISHED_INIT = 82,
    RECORD_COMPRESSED2 = 83,
    RECORD_KNOWN_LAST = 86, /* up to here, none of the others holds samples */
};

/* Its body lists offsets in the file. */
#define FEATURE_AUXTRACE 18

/* In a call chain: the user part comes in a later record, and a cookie for it follows. */
#define WIRE_CONTEXT_USER_DEFERRED ((uint64_t)-640)

#define WIRE_FORMAT_LOST (1U << 4)
#define WIRE_BRANCH_HW_INDEX (1U << 17)
#define WIRE_BRANCH_COUNTERS (1U << 19)
#define WIRE_BUILD_ID_HAS_SIZE 0x8000

/* From, to and flags. */
#define BRANCH_WORDS 3
