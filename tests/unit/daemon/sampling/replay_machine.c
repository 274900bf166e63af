/* Stands in for the kernel, by way of the linker's --wrap. */
#include "replay.h"

#include "base/thread.h"
#include "daemon/kernel/fake_ring.h"
#include "perfdata/format.h"
#include "segment/description.h"

#include <string.h>
#include <sys/sysmacros.h>

struct fake_event {
    struct ring ring; /* a copy of the reader's */
    uint64_t flush_size, since_wake_up;
};

/* The thread for names runs from the start, and reads real rings. */
static _Atomic uint32_t cpu_count; /* 0 until we pretend */
static _Atomic uint64_t side_band_size;
static struct fake_event sample_events[CPUS_MAX], side_band_events[CPUS_MAX];

#define DECLARE_WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
DECLARE_WRAPPED(cpu_event_open);
DECLARE_WRAPPED(cpu_event_read);
DECLARE_WRAPPED(cpuset_read);
DECLARE_WRAPPED(ring_begin);
DECLARE_WRAPPED(description_set_host);

void machine_pretend(uint32_t cpus)
{
    cpu_count = cpus;
}

int __wrap_cpuset_read(const char *which, struct cpuset *ret)
{
    if (!cpu_count)
        return __real_cpuset_read(which, ret);
    *ret = (struct cpuset){{0}};
    for (uint32_t cpu = 0; cpu < cpu_count; cpu++)
        cpuset_add(ret, cpu);
    return 0;
}

void __wrap_description_set_host(struct description *description)
{
    __real_description_set_host(description);
    description->cpus_available = description->cpus_online = cpu_count;
}

int __wrap_cpu_event_open(struct cpu_event *event, const struct cpu_event_request *request,
                          uint32_t cpu)
{
    if (!cpu_count)
        return __real_cpu_event_open(event, request, cpu);
    *event = (struct cpu_event){.opened_ns = monotonic_ns(), .has_cgroups = true};
    fake_ring_open(&event->ring, request->ring_size);
    (request->attr.task ? side_band_events : sample_events)[cpu] =
        (struct fake_event){event->ring, request->flush_size, 0};
    if (request->attr.task)
        side_band_size = event->ring.size;
    return 0;
}

struct cpu_event_reading __wrap_cpu_event_read(const struct cpu_event *event)
{
    return (struct cpu_event_reading){.dead = !ring_is_open(&event->ring)};
}

/* The kernel reports each wake-up once. The tracker's are edge-triggered, and need no help. */
struct ring_batch __wrap_ring_begin(struct ring *ring)
{
    if (side_band_size && ring->size > side_band_size)
        doorbell_clear(ring->fd);
    return __real_ring_begin(ring);
}

static void publish(struct fake_event *event, size_t size)
{
    fake_ring_publish(&event->ring, size);
    event->since_wake_up += size;
    if (event->since_wake_up < event->flush_size)
        return;
    event->since_wake_up %= event->flush_size;
    doorbell_ring(event->ring.fd);
}

bool machine_sample(uint32_t cpu, const struct taped_sample *sample, uint32_t pid)
{
    struct fake_event *event = &sample_events[cpu];
    const uint8_t *bytes = (const uint8_t *)sample->record;
    size_t size = sample->record->size, rest_at = sample->stack_at + sample->stack_room;
    struct {
        uint32_t pid, tid;
        uint64_t time_ns;
    } stamp = {pid, pid, monotonic_ns()};

    if (ring_room(&event->ring) < size)
        return false;
    fake_ring_put(&event->ring, 0, bytes, sample->stack_at + sample->stack_size);
    fake_ring_put(&event->ring, rest_at, bytes + rest_at, size - rest_at);
    fake_ring_put(&event->ring, sizeof(*sample->record) + sizeof(uint64_t), &stamp, sizeof(stamp));
    publish(event, size);
    return true;
}

static bool write_side_band(uint32_t cpu, struct perf_event_header header, const void *body,
                            size_t size, const char *name)
{
    _cleanup_(buffer_done) struct buffer record = {0};
    struct fake_event *event = &side_band_events[cpu];
    size_t name_size = name ? ALIGN_UP(strlen(name) + 1, 8) : 0;

    header.size = (uint16_t)(sizeof(header) + size + name_size + sizeof(uint64_t));
    buffer_append(&record, &header, sizeof(header));
    buffer_append(&record, body, size);
    buffer_append_text(&record, name ? name : "");
    buffer_append_zeros(&record, header.size - sizeof(uint64_t) - record.size);
    buffer_u64(&record, monotonic_ns());
    if (ring_room(&event->ring) < record.size)
        return false;
    fake_ring_put(&event->ring, 0, record.data, record.size);
    publish(event, record.size);
    return true;
}

bool machine_task(uint32_t cpu, uint32_t type, uint32_t pid, uint32_t parent_pid)
{
    uint32_t body[6] = {pid, parent_pid, pid, parent_pid};

    return write_side_band(cpu, (struct perf_event_header){.type = type}, body, sizeof(body), NULL);
}

static bool write_mapping(uint32_t cpu, uint32_t pid, const struct mapping *mapping)
{
    struct file_key key = mapping->file ? mapping->file->key : (struct file_key){0};
    struct {
        uint32_t pid, tid;
        uint64_t start, length, offset;
        uint32_t device[2];
        uint64_t inode, generation, flags;
    } body = {pid,
              pid,
              mapping->start,
              mapping->end - mapping->start,
              mapping->offset,
              {major(key.device), minor(key.device)},
              key.inode,
              0,
              0};

    return write_side_band(cpu, (struct perf_event_header){.type = PERF_RECORD_MMAP2}, &body,
                           sizeof(body), mapping->file ? mapping->file->path : ANON_MAP_NAME);
}

bool machine_exec(uint32_t cpu, uint32_t pid, const struct process_reading *program)
{
    struct perf_event_header header = {PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, 0};
    uint32_t ids[] = {pid, pid};
    bool written = write_side_band(cpu, header, ids, sizeof(ids), program->threads.items[0].comm);

    array_for_each (mapping, &program->mappings)
        written &= write_mapping(cpu, pid, mapping);
    return written;
}
