#include "kernel/side_band.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/log.h"

#include <limits.h>
#include <sys/epoll.h>

/* A fork, exec and exit take about 1 KiB. With many CPUs, the tracker soon finds a free one. */
#define RING_SIZE (256 * KiB)
#define RING_SIZE_MANY_CPUS (128 * KiB)
#define MANY_CPUS 128
#define RECORD_SIZE_MAX (PATH_MAX + 128)

/* What a burst made the buffers grow beyond this is given back. */
#define RECORDS_KEPT_BYTES (128 * KiB)

/* build_id, ksymbol and bpf_event stay off: on many kernels they damage other tools' recordings. */
static const struct cpu_event_request side_band_request = {
    .attr = {.type = PERF_TYPE_SOFTWARE,
             .config = PERF_COUNT_SW_DUMMY,
             .sample_period = 1,
             .sample_type = PERF_SAMPLE_TIME,
             .mmap = 1,
             .mmap2 = 1,
             .comm = 1,
             .comm_exec = 1,
             .task = 1,
             .cgroup = 1},
    .name = "dummy",
    .flush_size = 1,
};

static int open_ring(struct side_band *band, uint32_t cpu)
{
    struct side_band_ring ring = {.cpu = cpu, .last_ns = monotonic_ns()};
    struct epoll_event readable = {.events = EPOLLIN | EPOLLET, .data.fd = -1};
    struct cpu_event_request request = side_band_request;
    int r;

    request.ring_size = band->ring_size;
    r = cpu_event_open(&ring.event, &request, cpu);
    if (r < 0)
        return r;
    if (epoll_ctl(band->epoll_fd, EPOLL_CTL_ADD, ring.event.ring.fd, &readable) < 0) {
        r = fail_errno("cannot watch the ring of CPU %u", cpu);
        cpu_event_close(&ring.event);
        return r;
    }
    band->has_cgroups = ring.event.has_cgroups;
    array_push(&band->rings, ring);
    return 0;
}

int side_band_open(struct side_band *band, int epoll_fd)
{
    struct cpuset online;
    int r = cpuset_read("online", &online);

    *band = (struct side_band){.epoll_fd = epoll_fd};
    if (r < 0)
        return r;
    band->ring_size = cpuset_count(&online) > MANY_CPUS ? RING_SIZE_MANY_CPUS : RING_SIZE;
    cpuset_for_each (cpu, &online) {
        r = open_ring(band, cpu);
        if (r < 0 && r != -ENODEV)
            return r;
    }
    return 0;
}

void side_band_close(struct side_band *band)
{
    array_for_each (ring, &band->rings)
        cpu_event_close(&ring->event);
    array_free(&band->rings);
    array_free(&band->entries);
    buffer_done(&band->records);
}

static bool close_dead_rings(struct side_band *band, struct cpuset *alive, bool *ret_missed_records)
{
    size_t count = band->rings.count;

    band->rings.count = 0;
    for (struct side_band_ring *ring = band->rings.items; ring < band->rings.items + count;
         ring++) {
        if (cpu_event_read(&ring->event).dead) {
            *ret_missed_records |= ring_room(&ring->event.ring) < ring->event.ring.size;
            cpu_event_close(&ring->event);
            continue;
        }
        cpuset_add(alive, ring->cpu);
        band->rings.items[band->rings.count++] = *ring;
    }
    return band->rings.count < count;
}

bool side_band_follow_cpus(struct side_band *band, bool *ret_missed_records)
{
    struct cpuset online, alive = {{0}};
    bool changed;

    *ret_missed_records = false;
    changed = close_dead_rings(band, &alive, ret_missed_records);
    if (cpuset_read("online", &online) < 0)
        return changed;
    cpuset_for_each (cpu, &online) {
        int r;

        if (cpuset_has(&alive, cpu))
            continue;
        r = open_ring(band, cpu);
        if (r < 0 && r != -ENODEV)
            log_warning("cannot follow the processes on CPU %u: %s", cpu, error_text(r));
        changed = *ret_missed_records = true;
    }
    return changed;
}

static void note_missing(struct side_band *band, const struct side_band_ring *ring)
{
    band->missing_since_ns = MIN(band->missing_since_ns, ring->last_ns + 1);
}

static void note_lost(struct side_band *band, struct side_band_ring *ring,
                      const struct perf_event_header *record)
{
    struct cursor body = cursor_over(record + 1, record->size - sizeof(*record));

    cursor_u64(&body);
    band->lost += cursor_u64(&body);
    if (!ring->expects_lost)
        note_missing(band, ring);
    ring->expects_lost = false;
}

/* Whether the ring is so full that it may be dropping records. */
static bool is_full(const struct side_band_ring *ring)
{
    return ring_room(&ring->event.ring) < RECORD_SIZE_MAX;
}

static void take_from_ring(struct side_band *band, struct side_band_ring *ring, uint64_t limit_ns)
{
    /* The kernel reports a loss only with the next record that fits, which may be long after. */
    bool was_full = is_full(ring);
    struct ring_batch batch = ring_begin(&ring->event.ring);
    const struct perf_event_header *record;

    for (; (record = ring_peek(&batch)) && ring_record_time(record) < limit_ns;
         ring_advance(&batch)) {
        if (record->type == PERF_RECORD_LOST) {
            note_lost(band, ring, record);
            continue;
        }
        ring->last_ns = ring_record_time(record);
        ring->expects_lost = false;
        array_push(&band->entries, (struct side_band_entry){ring->last_ns, band->records.size});
        buffer_append(&band->records, record, record->size);
    }
    if (was_full || batch.corrupt)
        note_missing(band, ring);
    ring->expects_lost |= was_full && !record;
}

static size_t end_of_run(const struct side_band_entry *entries, size_t at, size_t count)
{
    while (++at < count && entries[at].time_ns >= entries[at - 1].time_ns)
        ;
    return MIN(at, count);
}

/* Each ring's entries are in order already, so neighbouring runs are merged until one is left. */
static void sort_entries(struct side_band *band)
{
    size_t count = band->entries.count;

    while (end_of_run(band->entries.items, 0, count) < count) {
        const struct side_band_entry *from = band->entries.items;
        __typeof__(band->entries) merged = {0};

        array_reserve(&merged, band->entries.capacity);
        for (size_t left = 0; left < count; left = merged.count) {
            size_t middle = end_of_run(from, left, count), right = middle;
            size_t end = end_of_run(from, middle, count);

            while (merged.count < end) {
                bool is_left =
                    right == end || (left < middle && from[left].time_ns <= from[right].time_ns);

                merged.items[merged.count++] = from[is_left ? left++ : right++];
            }
        }
        array_free(&band->entries);
        band->entries = merged;
    }
}

/*
 * A record is published before anything that follows from it happens. So among those stamped
 * before a time that has passed, none can be missing its cause, whichever ring is read first.
 */
void side_band_take(struct side_band *band, uint64_t limit_ns)
{
    if (band->records.capacity > RECORDS_KEPT_BYTES) {
        buffer_done(&band->records);
        array_free(&band->entries);
    }
    band->records.size = 0;
    band->entries.count = 0;
    band->missing_since_ns = UINT64_MAX;
    array_for_each (ring, &band->rings)
        take_from_ring(band, ring, limit_ns);
    sort_entries(band);
    band->taken_ns = limit_ns;
}

uint64_t side_band_ring_bytes(const struct side_band *band)
{
    uint64_t bytes = 0;

    array_for_each (ring, &band->rings)
        bytes += ring->event.ring.size;
    return bytes;
}
