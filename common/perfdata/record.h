/*
 * Records in the stored form of format.h. Each record_append_* adds one whole record to OUT, with
 * TIME_NS in its trailer. Any thread.
 */
#pragma once

#include "base/buffer.h"
#include "base/build_id.h"
#include "base/cursor.h"
#include "perfdata/format.h"

/* Longer names are cut, so that every record fits a chunk. */
#define RECORD_NAME_MAX 60000

struct record_map {
    uint32_t pid; /* PID_NONE: the kernel or a module */
    uint64_t start, length, offset;
    const char *path;
    struct build_id id; /* a build id, a content key, or empty */
    bool unverified;    /* adds UNVERIFIED_SUFFIX to the path, and leaves the id out */
};

/* The attr that describes stored samples. RATE is a frequency or a period. */
struct perf_event_attr record_stored_attr(uint32_t type, uint64_t config, uint64_t rate,
                                          bool rate_is_frequency, bool has_stacks);

/* With PID == TID this starts a program image, with no maps; otherwise a thread of PID. */
void record_append_fork(struct buffer *out, uint32_t pid, uint32_t tid, uint64_t time_ns);
void record_append_comm(struct buffer *out, uint32_t pid, uint32_t tid, const char *comm,
                        bool is_exec, uint64_t time_ns);
void record_append_map(struct buffer *out, const struct record_map *map, uint64_t time_ns);
void record_append_truncated_map(struct buffer *out, uint32_t pid, uint64_t time_ns);

/* Has time 0, for a segment's preamble. */
void record_append_kernel_map(struct buffer *out, uint64_t text_start, uint64_t text_end,
                              const struct build_id *id);
void record_append_cgroup(struct buffer *out, uint64_t id, const char *path, uint64_t time_ns);

/* TYPE is PERF_RECORD_KSYMBOL_TYPE_BPF or _OOL. */
void record_append_ksymbol(struct buffer *out, uint16_t type, uint64_t address, uint32_t length,
                           const char *name, uint64_t time_ns);

/* Says that the code of an earlier record_append_ksymbol() is gone. */
void record_append_ksymbol_removal(struct buffer *out, uint64_t address, uint32_t length,
                                   uint64_t time_ns);

void record_append_jit_note(struct buffer *out, uint32_t pid, uint64_t address, uint32_t length,
                            const char *name, uint64_t time_ns);
/* The program had PID from FIRST_NS to LAST_NS at least. */
void record_append_late_note(struct buffer *out, uint32_t pid, uint64_t first_ns, uint64_t last_ns,
                             uint64_t time_ns);
void record_append_pod_note(struct buffer *out, uint64_t cgroup_id, const char *pod,
                            uint64_t time_ns);
void record_append_lost(struct buffer *out, uint32_t cpu, uint64_t count, uint64_t time_ns);

/* One record among others. It borrows the bytes, which may be unaligned. */
struct record_view {
    struct perf_event_header header;
    const uint8_t *bytes; /* header.size of them, from the header on */
};

/* False at the end, and at a broken record, for which it sets the cursor's `overrun`. */
bool record_view_next(struct cursor *records, struct record_view *ret);

/* What follows the header. */
struct cursor record_view_body(const struct record_view *record);

/* The time of a record in the stored form; 0 if it is too short to have one. */
uint64_t record_view_time(const struct record_view *record);

struct record_note {
    uint64_t address;
    uint32_t length, pid;
    uint16_t type;    /* enum note_type, or one of the kernel's */
    const char *name; /* borrowed */
};

/* False unless RECORD is a sound KSYMBOL. */
bool record_view_note(const struct record_view *record, struct record_note *ret);

/* False unless RECORD is a sound MMAP2. The path is borrowed, and keeps any suffix. */
bool record_view_map(const struct record_view *record, struct record_map *ret);
