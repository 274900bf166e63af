#include "perfdata/record.h"

#include "base/clock.h"
#include "base/error.h"

#include <sys/mman.h>
#include <time.h>

#define COMM_MAX 15
#define MAP_IDENTITY_SIZE 24

struct perf_event_attr record_stored_attr(uint32_t type, uint64_t config, uint64_t rate,
                                          bool rate_is_frequency, bool has_stacks)
{
    return (struct perf_event_attr){
        .type = type,
        .size = STORED_ATTR_SIZE,
        .config = config,
        .sample_period = rate,
        .sample_type = STORED_SAMPLE_TYPE | (has_stacks ? PERF_SAMPLE_CALLCHAIN : 0),
        .freq = rate_is_frequency,
        .mmap = 1,
        .comm = 1,
        .task = 1,
        .sample_id_all = 1,
        .mmap2 = 1,
        .comm_exec = 1,
        .use_clockid = 1,
        .ksymbol = 1,
        .cgroup = 1,
        .build_id = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

/* Returns where the record starts, for finish(). */
static size_t begin(struct buffer *out, uint32_t type, uint16_t misc)
{
    struct perf_event_header header = {.type = type, .misc = misc};

    buffer_append(out, &header, sizeof(header));
    return out->size - sizeof(header);
}

static void finish(struct buffer *out, size_t start, struct stored_trailer trailer)
{
    uint16_t size;

    trailer.id = STORED_EVENT_ID;
    buffer_append(out, &trailer, sizeof(trailer));
    size = (uint16_t)(out->size - start);
    memcpy(out->data + start + offsetof(struct perf_event_header, size), &size, sizeof(size));
}

static void append_name(struct buffer *out, const char *name, size_t max, const char *suffix)
{
    size_t start = out->size;

    buffer_append(out, name, strnlen(name, max));
    buffer_append_text(out, suffix);
    buffer_append_zeros(out, 8 - (out->size - start) % 8);
}

void record_append_fork(struct buffer *out, uint32_t pid, uint32_t tid, uint64_t time_ns)
{
    size_t start = begin(out, PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC);
    uint32_t parent = pid == tid ? 0 : pid;

    buffer_u32(out, pid);
    buffer_u32(out, parent);
    buffer_u32(out, tid);
    buffer_u32(out, parent);
    buffer_u64(out, time_ns);
    finish(out, start, (struct stored_trailer){.pid = pid, .tid = tid, .time_ns = time_ns});
}

void record_append_comm(struct buffer *out, uint32_t pid, uint32_t tid, const char *comm,
                        bool is_exec, uint64_t time_ns)
{
    size_t start = begin(out, PERF_RECORD_COMM, is_exec ? PERF_RECORD_MISC_COMM_EXEC : 0);

    buffer_u32(out, pid);
    buffer_u32(out, tid);
    append_name(out, comm, COMM_MAX, "");
    finish(out, start, (struct stored_trailer){.pid = pid, .tid = tid, .time_ns = time_ns});
}

static void append_identity(struct buffer *out, const struct build_id *id)
{
    size_t end = out->size + MAP_IDENTITY_SIZE;

    if (id->is_content_key) {
        buffer_u32(out, CONTENT_KEY_MAJOR);
        buffer_u32(out, CONTENT_KEY_MINOR);
        buffer_append(out, id->bytes, CONTENT_KEY_SIZE);
    } else {
        buffer_u32(out, id->size);
        buffer_append(out, id->bytes, id->size);
    }
    buffer_append_zeros(out, end - out->size);
}

void record_append_map(struct buffer *out, const struct record_map *map, uint64_t time_ns)
{
    struct build_id id = map->unverified ? (struct build_id){0} : map->id;
    bool is_kernel = map->pid == PID_NONE;
    uint32_t tid = is_kernel ? 0 : map->pid;
    uint16_t misc = is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
    size_t start;

    if (id.size && !id.is_content_key)
        misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
    start = begin(out, PERF_RECORD_MMAP2, misc);
    buffer_u32(out, map->pid);
    buffer_u32(out, tid);
    buffer_u64(out, map->start);
    buffer_u64(out, map->length);
    buffer_u64(out, map->offset);
    append_identity(out, &id);
    buffer_u32(out, PROT_READ | PROT_EXEC);
    buffer_u32(out, MAP_PRIVATE);
    append_name(out, map->path, RECORD_NAME_MAX, map->unverified ? UNVERIFIED_SUFFIX : "");
    finish(out, start, (struct stored_trailer){.pid = map->pid, .tid = tid, .time_ns = time_ns});
}

void record_append_truncated_map(struct buffer *out, uint32_t pid, uint64_t time_ns)
{
    struct record_map map = {
        .pid = pid,
        .start = TRUNCATED_MAP_START,
        .length = TRUNCATED_MAP_LENGTH,
        .path = TRUNCATED_MAP_NAME,
    };

    record_append_map(out, &map, time_ns);
}

void record_append_kernel_map(struct buffer *out, uint64_t text_start, uint64_t text_end,
                              const struct build_id *id)
{
    struct record_map map = {
        .pid = PID_NONE,
        .start = text_start,
        .length = text_end - text_start,
        .offset = text_start,
        .path = KERNEL_MAP_NAME,
        .id = *id,
    };

    record_append_map(out, &map, 0);
}

void record_append_cgroup(struct buffer *out, uint64_t id, const char *path, uint64_t time_ns)
{
    size_t start = begin(out, PERF_RECORD_CGROUP, 0);

    buffer_u64(out, id);
    append_name(out, path, RECORD_NAME_MAX, "");
    finish(out, start, (struct stored_trailer){.time_ns = time_ns});
}

struct ksymbol_fields {
    uint64_t address;
    uint32_t length;
    uint16_t type, flags;
};

static void append_ksymbol(struct buffer *out, struct ksymbol_fields fields, const char *name,
                           uint32_t pid, uint64_t time_ns)
{
    size_t start = begin(out, PERF_RECORD_KSYMBOL, 0);

    buffer_append(out, &fields, sizeof(fields));
    append_name(out, name, RECORD_NAME_MAX, "");
    finish(out, start, (struct stored_trailer){.pid = pid, .tid = pid, .time_ns = time_ns});
}

void record_append_ksymbol(struct buffer *out, uint16_t type, uint64_t address, uint32_t length,
                           const char *name, uint64_t time_ns)
{
    append_ksymbol(out, (struct ksymbol_fields){address, length, type, 0}, name, 0, time_ns);
}

void record_append_ksymbol_removal(struct buffer *out, uint64_t address, uint32_t length,
                                   uint64_t time_ns)
{
    struct ksymbol_fields fields = {address, length, PERF_RECORD_KSYMBOL_TYPE_BPF,
                                    PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER};

    append_ksymbol(out, fields, "", 0, time_ns);
}

void record_append_jit_note(struct buffer *out, uint32_t pid, uint64_t address, uint32_t length,
                            const char *name, uint64_t time_ns)
{
    struct ksymbol_fields fields = {address, length, NOTE_JIT_SYMBOL,
                                    PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER};

    append_ksymbol(out, fields, name, pid, time_ns);
}

void record_append_late_note(struct buffer *out, uint32_t pid, uint64_t first_ns, uint64_t last_ns,
                             uint64_t time_ns)
{
    uint64_t length_ms = (last_ns - MIN(first_ns, last_ns)) / NS_PER_MS;
    struct ksymbol_fields fields = {last_ns, (uint32_t)MIN(length_ms, UINT32_MAX), NOTE_LATE,
                                    PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER};

    append_ksymbol(out, fields, "", pid, time_ns);
}

void record_append_pod_note(struct buffer *out, uint64_t cgroup_id, const char *pod,
                            uint64_t time_ns)
{
    struct ksymbol_fields fields = {cgroup_id, 0, NOTE_POD, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER};

    append_ksymbol(out, fields, pod, 0, time_ns);
}

void record_append_note(struct buffer *out, enum note_type type, uint32_t pid, uint64_t address,
                        uint32_t length, const char *name, uint64_t time_ns)
{
    struct ksymbol_fields fields = {address, length, (uint16_t)type,
                                    PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER};

    append_ksymbol(out, fields, name, pid, time_ns);
}

void record_append_lost(struct buffer *out, uint32_t cpu, uint64_t count, uint64_t time_ns)
{
    size_t start = begin(out, PERF_RECORD_LOST_SAMPLES, 0);

    buffer_u64(out, count);
    finish(out, start, (struct stored_trailer){.time_ns = time_ns, .cpu = cpu});
}

int raw_record_next(struct cursor *run, struct raw_record *ret)
{
    if (run->left == 0)
        return 0;
    ret->data = run->at;
    ret->type = cursor_u32(run);
    ret->misc = cursor_u16(run);
    ret->size = cursor_u16(run);
    if (run->overrun || ret->size < RECORD_HEAD_SIZE ||
        !cursor_take(run, ret->size - RECORD_HEAD_SIZE))
        return fail(-EBADMSG, "a record of type %u has an impossible size, %u", ret->type,
                    ret->size);
    return 1;
}

uint64_t raw_record_time(const struct raw_record *record)
{
    struct cursor bytes = cursor_over(record->data, record->size);

    if (record->type == PERF_RECORD_SAMPLE)
        cursor_take(&bytes, offsetof(struct stored_sample, time_ns));
    else if (bytes.left >= RECORD_HEAD_SIZE + sizeof(struct stored_trailer))
        cursor_take(&bytes, bytes.left - sizeof(struct stored_trailer) +
                                offsetof(struct stored_trailer, time_ns));
    else
        return 0;
    return cursor_u64(&bytes);
}

bool raw_record_note(const struct raw_record *record, struct record_note *ret)
{
    struct cursor body = raw_record_body(record);
    struct stored_trailer trailer;
    struct ksymbol_fields fields;

    if (record->type != PERF_RECORD_KSYMBOL || body.left < sizeof(fields) + sizeof(trailer))
        return false;
    memcpy(&trailer, record->data + record->size - sizeof(trailer), sizeof(trailer));
    cursor_copy(&body, &fields, sizeof(fields));
    *ret = (struct record_note){fields.address, fields.length, trailer.pid, fields.type,
                                cursor_text(&body)};
    return ret->name != NULL;
}

static void take_identity(struct cursor *body, uint16_t misc, struct parsed_mmap *mmap)
{
    uint8_t bytes[BUILD_ID_MAX];
    uint32_t major, minor;

    if (misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
        uint8_t size = cursor_u8(body);

        cursor_take(body, 3);
        cursor_copy(body, bytes, sizeof(bytes));
        mmap->id = build_id_from(bytes, MIN(size, sizeof(bytes)));
        return;
    }
    major = cursor_u32(body);
    minor = cursor_u32(body);
    if (major == CONTENT_KEY_MAJOR && minor == CONTENT_KEY_MINOR) {
        cursor_copy(body, bytes, CONTENT_KEY_SIZE);
        mmap->id = build_id_from(bytes, CONTENT_KEY_SIZE);
        mmap->id.is_content_key = true;
        return;
    }
    mmap->major = major;
    mmap->minor = minor;
    mmap->inode = cursor_u64(body);
    mmap->generation = cursor_u64(body);
}

bool record_take_mmap(struct cursor *body, uint32_t type, uint16_t misc, struct parsed_mmap *ret)
{
    *ret = (struct parsed_mmap){.executable = !(misc & PERF_RECORD_MISC_MMAP_DATA)};
    ret->pid = cursor_u32(body);
    ret->tid = cursor_u32(body);
    ret->start = cursor_u64(body);
    ret->length = cursor_u64(body);
    ret->offset = cursor_u64(body);
    if (type == PERF_RECORD_MMAP2) {
        take_identity(body, misc, ret);
        ret->writable = cursor_u32(body) & PROT_WRITE;
        cursor_u32(body); /* flags */
    }
    ret->path = cursor_text(body);
    return ret->path && !body->overrun;
}

bool raw_record_map(const struct raw_record *record, struct parsed_mmap *ret)
{
    struct cursor body = raw_record_body(record);

    return record->type == PERF_RECORD_MMAP2 &&
           record_take_mmap(&body, record->type, record->misc, ret);
}
