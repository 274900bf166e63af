#include "kernel/cpu_event.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"

#include <sys/syscall.h>
#include <unistd.h>

/* Holds the largest record, and its wake-up. */
#define RING_SIZE_MIN (128 * KiB)

static int explain_refusal(int code)
{
    long long paranoid = 0;

    (void)read_number_file("/proc/sys/kernel/perf_event_paranoid", &paranoid);
    if (paranoid >= 3)
        return fail(code,
                    "no permission to sample: kernel.perf_event_paranoid is %lld; run perfcompd as "
                    "root or with CAP_SYS_ADMIN, or set the sysctl to 2 and grant CAP_PERFMON",
                    paranoid);
    return fail(code, "no permission to sample: run perfcompd as root or with CAP_PERFMON%s",
                code == -EPERM ? ", and allow perf_event_open in its system-call filter" : "");
}

static int explain(int code, const char *name, uint32_t cpu)
{
    switch (code) {
    case -EACCES:
    case -EPERM:
        return explain_refusal(code);
    case -ENOENT:
    case -EOPNOTSUPP:
        return fail(code, "this machine cannot sample the event %s; use --event cpu-clock", name);
    case -ENODEV:
        return fail(code, "CPU %u is offline, or cannot sample the event %s", cpu, name);
    case -EBUSY:
        return fail(
            code, "another tool holds the counter for %s; stop it, or use --event cpu-clock", name);
    case -EMFILE:
        return fail(code, "out of file descriptors at CPU %u; raise LimitNOFILE", cpu);
    case -ENOSYS:
        return fail(code, "the kernel or the container does not offer perf_event_open; allow it");
    default:
        errno = -code;
        return fail_errno("cannot open the event %s on CPU %u", name, cpu);
    }
}

/*
 * Gives up a field that may be refused: the count of lost records by Linux 5, cgroups by a kernel
 * without CONFIG_CGROUP_PERF, exclude_guest by some PMUs. False if none is left.
 */
static bool drop_optional_field(struct perf_event_attr *attr)
{
    if (attr->read_format & PERF_FORMAT_LOST) {
        attr->read_format &= ~(uint64_t)PERF_FORMAT_LOST;
        return true;
    }
    if (attr->cgroup || (attr->sample_type & PERF_SAMPLE_CGROUP)) {
        attr->cgroup = 0;
        attr->sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;
        return true;
    }
    if (attr->exclude_guest) {
        attr->exclude_guest = 0;
        return true;
    }
    return false;
}

static int open_descriptor(struct perf_event_attr *attr, uint32_t cpu)
{
    for (;;) {
        long fd = syscall(SYS_perf_event_open, attr, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);

        if (fd >= 0)
            return (int)fd;
        if (errno != EINVAL || !drop_optional_field(attr))
            return error_code(-errno);
    }
}

static int open_with_ring(struct cpu_event *event, const struct cpu_event_request *request,
                          uint32_t cpu, uint64_t ring_size)
{
    struct perf_event_attr attr = request->attr;
    _cleanup_close_ int fd = -1;

    attr.size = sizeof(attr);
    attr.read_format =
        PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_FORMAT_LOST;
    attr.sample_id_all = 1;
    attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC;
    attr.watermark = 1;
    attr.wakeup_watermark = (uint32_t)MIN(request->flush_size, ring_size / 2);
    event->opened_ns = monotonic_ns();
    fd = open_descriptor(&attr, cpu);
    if (fd < 0)
        return explain(fd, request->name, cpu);
    if (ring_map(&event->ring, fd, ring_size) < 0)
        return fail(errno == ENODEV ? -ENODEV : -ENOMEM,
                    "cannot lock memory for the ring of CPU %u; grant CAP_IPC_LOCK, or raise "
                    "LimitMEMLOCK",
                    cpu);
    take_fd(&fd);
    event->has_cgroups = attr.cgroup || (attr.sample_type & PERF_SAMPLE_CGROUP);
    return 0;
}

int cpu_event_open(struct cpu_event *event, const struct cpu_event_request *request, uint32_t cpu)
{
    for (uint64_t size = request->ring_size;; size /= 2) {
        int r = open_with_ring(event, request, cpu, size);

        if (r != -ENOMEM || size <= RING_SIZE_MIN)
            return r;
    }
}

void cpu_event_close(struct cpu_event *event)
{
    ring_close(&event->ring);
}

struct counters {
    uint64_t value, enabled_ns, running_ns, lost;
};

static bool read_counters(const struct cpu_event *event, struct counters *ret)
{
    *ret = (struct counters){0};
    return read(event->ring.fd, ret, sizeof(*ret)) > 0;
}

/*
 * The kernel ends a CPU's events silently when it goes offline; only their clocks tell. An event
 * that is opened while its CPU is still coming up is accepted, but never runs.
 */
struct cpu_event_reading cpu_event_read(const struct cpu_event *event)
{
    struct counters first, second;

    if (!ring_is_open(&event->ring) || !read_counters(event, &first) ||
        !read_counters(event, &second) || second.running_ns == 0)
        return (struct cpu_event_reading){.dead = true, .died_ns = event->opened_ns};
    return (struct cpu_event_reading){
        .dead = first.enabled_ns == second.enabled_ns,
        .died_ns = event->opened_ns + second.enabled_ns,
        .lost = second.lost,
        .enabled_ns = second.enabled_ns,
        .running_ns = second.running_ns,
    };
}
