/* The perf.data container, and the one form in which perfcomp stores its own samples. */
#pragma once

#include "base/macros.h"

#include <linux/perf_event.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored files are little-endian");

#define PERF_FILE_MAGIC 0x32454c4946524550ULL /* "PERFILE2" */
#define PERF_FEATURE_BITS 256

struct perf_file_section {
    uint64_t offset, size;
};

struct perf_file_header {
    uint64_t magic, size, attr_size;
    struct perf_file_section attrs, data, unused;
    uint64_t features[PERF_FEATURE_BITS / 64];
};
_Static_assert(sizeof(struct perf_file_header) == 104, "fixed by perf");

#define RECORD_HEAD_SIZE sizeof(struct perf_event_header)

/* Beyond the oldest kernel headers we use. From RECORD_USER_FIRST up, perf makes them: no trailer.
 */
enum {
    RECORD_CALLCHAIN_DEFERRED = 22,
    RECORD_USER_FIRST = 64,
    RECORD_ATTR = 64,
    RECORD_EVENT_TYPE = 65,
    RECORD_TRACING_DATA = 66,
    RECORD_BUILD_ID = 67,
    RECORD_FINISHED_ROUND = 68,
    RECORD_AUXTRACE = 71,
    RECORD_STAT_CONFIG = 75,
    RECORD_EVENT_UPDATE = 78,
    RECORD_FEATURE = 80,
    RECORD_COMPRESSED = 81,
    RECORD_FINISHED_INIT = 82,
    RECORD_COMPRESSED2 = 83,
    RECORD_KNOWN_LAST = 86, /* up to here, none of the others holds samples */
};

enum perf_feature {
    FEATURE_TRACING_DATA = 1,
    FEATURE_BUILD_ID = 2,
    FEATURE_HOSTNAME = 3,
    FEATURE_OSRELEASE = 4,
    FEATURE_VERSION = 5,
    FEATURE_ARCH = 6,
    FEATURE_NRCPUS = 7,
    FEATURE_CPUDESC = 8,
    FEATURE_CPUID = 9,
    FEATURE_TOTAL_MEM = 10,
    FEATURE_CMDLINE = 11,
    FEATURE_EVENT_DESC = 12,
    FEATURE_AUXTRACE = 18, /* lists offsets in the file */
    FEATURE_SAMPLE_TIME = 21,
    FEATURE_CLOCKID = 23,
    FEATURE_DIR_FORMAT = 24,
    FEATURE_COMPRESSED = 27,
    FEATURE_CLOCK_DATA = 29,
    FEATURE_WRITABLE_END = 32, /* `perf inject` crashes on higher bits */
};

/* In a call chain: the user part comes in a later record, and a cookie for it follows. */
#define WIRE_CONTEXT_USER_DEFERRED ((uint64_t)-640)

#define WIRE_FORMAT_LOST (1U << 4)
#define WIRE_BRANCH_HW_INDEX (1U << 17)
#define WIRE_BRANCH_COUNTERS (1U << 19)
#define WIRE_BUILD_ID_HAS_SIZE 0x8000

/* From, to and flags. */
#define BRANCH_WORDS 3

/* In the COMPRESSED feature. */
#define PERF_COMPRESSION_ZSTD 1

/* perf refuses an attr that is larger than its own. */
#define STORED_ATTR_SIZE 112
#define STORED_EVENT_ID 1

/* With PERF_SAMPLE_CALLCHAIN too, unless stacks are off. */
#define STORED_SAMPLE_TYPE                                                          \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
     PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CGROUP)

/* Sample times are CLOCK_MONOTONIC, rounded down to this: the low bits do not compress. */
#define STORED_TIME_STEP_NS 1024

/* The pid and tid of the kernel's maps, and of tasks outside the daemon's pid namespace. */
#define PID_NONE UINT32_MAX

/* Followed by the call chain, if any (u64 count, u64 entries[count]), and by a u64 cgroup id. */
struct stored_sample {
    struct perf_event_header header;
    uint64_t id, ip;
    uint32_t pid, tid;
    uint64_t time_ns;
    uint32_t cpu, zero;
    uint64_t period;
};
_Static_assert(sizeof(struct stored_sample) == 56, "follows from STORED_SAMPLE_TYPE");

/* Ends every other record. */
struct stored_trailer {
    uint32_t pid, tid;
    uint64_t time_ns;
    uint32_t cpu, zero;
    uint64_t id;
};
_Static_assert(sizeof(struct stored_trailer) == 32, "follows from STORED_SAMPLE_TYPE");

/*
 * User callers are stored as the return address less one, so readers look every address up
 * unchanged. A stack that stops short of its root ends with TRUNCATED_FRAME, inside a map that
 * gives it a name in stock perf.
 */
#define USER_FRAMES_MAX 1024
#define TRUNCATED_FRAME 0x810
#define TRUNCATED_MAP_START 0x800
#define TRUNCATED_MAP_LENGTH 0x800
#define TRUNCATED_MAP_NAME "[truncated]"

#define KERNEL_NAME "[kernel.kallsyms]"
#define KERNEL_MAP_NAME KERNEL_NAME "_text"
#define ANON_MAP_NAME "//anon"
#define VDSO_MAP_NAME "[vdso]"

/* Ends the path of a file that could not be identified, so nobody names it from a wrong one. */
#define UNVERIFIED_SUFFIX " (unverified)"

/* An MMAP2 with this device has a content key in place of the inode and its generation. */
#define CONTENT_KEY_MAJOR 0
#define CONTENT_KEY_MINOR 0xfffff

/* A note is a KSYMBOL record with the UNREGISTER flag, which perf ignores, and one of these. */
enum note_type {
    NOTE_JIT_SYMBOL = 0x7001, /* address, length and name; the trailer has the pid */
    NOTE_POD = 0x7002,        /* the address is a cgroup id, the name NAMESPACE/POD */
    /*
     * The next record is a JIT symbol that samples of earlier rounds waited for. Their program had
     * the trailer's pid at the time in the address, and for as many ms before as the length says.
     */
    NOTE_LATE = 0x7003,
    NOTE_RUNTIME_FUNCTION = 0x7020, /* see perfdata/runtime_note.h, also for the next */
    NOTE_RUNTIME_REFUSAL = 0x7021,
};
