/*
 * Writing records in the stored form of format.h, and reading what needs no event's attr; parse.h
 * reads the rest. Each record_append_* adds one whole record to OUT, with TIME_NS in its trailer.
 * Any thread.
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
void record_append_note(struct buffer *out, enum note_type type, uint32_t pid, uint64_t address,
                        uint32_t length, const char *name, uint64_t time_ns);
void record_append_lost(struct buffer *out, uint32_t cpu, uint64_t count, uint64_t time_ns);

/* One record among others. It borrows the bytes, which may be unaligned. */
struct raw_record {
    uint32_t type;
    uint16_t misc, size;
    const uint8_t *data; /* all SIZE bytes, the header included */
};

/* 1 and the next record of a run, 0 at its end, or -EBADMSG. */
int raw_record_next(struct cursor *run, struct raw_record *ret);

/* What follows the header. */
static inline struct cursor raw_record_body(const struct raw_record *record)
{
    return cursor_over(record->data + RECORD_HEAD_SIZE, record->size - RECORD_HEAD_SIZE);
}

/* The time of a record in the stored form; 0 if it is too short to have one. */
uint64_t raw_record_time(const struct raw_record *record);

struct record_note {
    uint64_t address;
    uint32_t length, pid;
    uint16_t type;    /* enum note_type, or one of the kernel's */
    const char *name; /* borrowed */
};

/* False unless RECORD is a sound KSYMBOL. */
bool raw_record_note(const struct raw_record *record, struct record_note *ret);

struct parsed_mmap {
    uint32_t pid, tid;
    uint64_t start, length, offset;
    struct build_id id; /* a build id, a content key, or none */
    /* These are 0 unless it has no id and the record tells. */
    uint32_t major, minor;
    uint64_t inode, generation;
    bool executable, writable;
    const char *path; /* borrowed, with any suffix */
};

/* Takes the fields of an MMAP or MMAP2 from BODY, up to its trailer. False if they do not fit. */
bool record_take_mmap(struct cursor *body, uint32_t type, uint16_t misc, struct parsed_mmap *ret);

/* False unless RECORD is a sound MMAP2. */
bool raw_record_map(const struct raw_record *record, struct parsed_mmap *ret);
