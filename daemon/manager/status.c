#include "manager/status.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "config.h"
#include "kernel/wait_probe.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* What the daemon costs the host, with its children, running or ended */

struct cost {
    uint64_t cpu_us;
    uint64_t memory_bytes; /* resident */
};

#define CHILD_LIST_MAX (4 * KiB)
#define COST_TRIES 3

static uint64_t cpu_time_us(int who)
{
    struct rusage usage = {0};

    (void)getrusage(who, &usage);
    return (uint64_t)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 +
           (uint64_t)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

static uint64_t resident_bytes(const char *statm)
{
    _cleanup_(buffer_done) struct buffer sizes = {0};
    const char *second;

    if (read_file_at(AT_FDCWD, statm, KiB, &sizes) < 0)
        return 0;
    second = strchr(buffer_text(&sizes), ' ');
    return second ? strtoul(second, NULL, 10) * (size_t)getpagesize() : 0;
}

static void add_child(struct cost *cost, pid_t pid)
{
    _cleanup_free_ char *statm = xasprintf("/proc/%d/statm", pid);
    struct timespec used;
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0)
        cost->cpu_us += ((uint64_t)used.tv_sec * NS_PER_SEC + (uint64_t)used.tv_nsec) / NS_PER_US;
    cost->memory_bytes += resident_bytes(statm);
}

/* The kernel lists a child under the thread that started it. */
static struct cost cost_of_running_children(void)
{
    _cleanup_(closedirp) DIR *threads = open_directory_at(AT_FDCWD, "/proc/self/task");
    _cleanup_(buffer_done) struct buffer list = {0};
    struct cost cost = {0};

    for (struct dirent *entry; threads && (entry = directory_next(threads));) {
        _cleanup_free_ char *path = xasprintf("%s/children", entry->d_name);
        char *end;
        long pid;

        if (read_file_at(dirfd(threads), path, CHILD_LIST_MAX, &list) < 0)
            continue;
        for (const char *at = buffer_text(&list); (pid = strtol(at, &end, 10)) > 0; at = end)
            add_child(&cost, (pid_t)pid);
    }
    return cost;
}

static struct cost cost_measure(void)
{
    struct cost cost;
    uint64_t ended_us;
    int tries = 0;

    /* A child that is reaped meanwhile would count twice, or not at all. */
    do {
        ended_us = cpu_time_us(RUSAGE_CHILDREN);
        cost = cost_of_running_children();
    } while (ended_us != cpu_time_us(RUSAGE_CHILDREN) && ++tries < COST_TRIES);
    cost.cpu_us += ended_us + cpu_time_us(RUSAGE_SELF);
    cost.memory_bytes += resident_bytes("/proc/self/statm");
    return cost;
}

/* The replies */

const char *status_state_name(const struct managed_session *managed,
                              const struct session_status *status)
{
    if (managed_session_has_failed(managed))
        return "failed";
    if (status->state == SESSION_PAUSED)
        return "paused";
    return status->state == SESSION_RUNNING ? "running" : "stopped";
}

static void set_counts(json_object *object, const char *key, const struct named_counts *counts)
{
    json_object *map = json_set(object, key, json_new_object());

    for (size_t i = 0; i < counts->count; i++)
        json_set_uint(map, counts->items[i].name, counts->items[i].count);
}

static void add_recording(json_object *object, const struct session_status *status)
{
    json_set_uint(object, "running_us", status->running_ns / NS_PER_US);
    json_set_int(object, "last_sync_us", status->last_sync_wall_ns / (int64_t)NS_PER_US);
    json_set_uint(object, "cpus", status->cpus);
    json_set_uint(object, "ring_size", status->ring_size);
    json_set_uint(object, "flush_size", status->flush_size);
    json_set_uint(object, "samples", status->samples);
    json_set_uint(object, "idle_samples", status->idle_samples);
    json_set_uint(object, "lost", status->lost);
    set_counts(object, "lost_by_cause", &status->lost_by_cause);
    json_set_uint(object, "throttles", status->throttles);
    json_set_uint(object, "segments", status->segments);
    json_set_uint(object, "bytes_transferred", status->bytes_transferred);
    json_set_uint(object, "bytes_uncompressed", status->bytes_uncompressed);
    json_set_uint(object, "bytes_compressed", status->bytes_compressed);
    json_set_uint(object, "compression_failures", status->compression_failures);
    json_set_uint(object, "stacks_whole", status->stacks_whole);
    json_set_uint(object, "stacks_truncated", status->stacks_truncated);
    set_counts(object, "truncated_by_reason", &status->truncated_by_reason);
}

static void add_history(json_object *object, const struct managed_session *managed)
{
    struct session_usage usage =
        disk_manager_session_usage(managed->registry->disk_manager, managed->name);

    json_set_uint(object, "bytes_stored", usage.bytes);
    json_set_uint(object, "segments_stored", usage.segments);
    json_set_int(object, "oldest_us", usage.oldest_wall_ns / (int64_t)NS_PER_US);
    json_set_uint(object, "history_us", usage.history_ns / NS_PER_US);
    json_set_uint(object, "reach_us", usage.reach_ns / NS_PER_US);
    json_set_text(object, "reach_limit", usage.reach_limit);
    json_set_bool(object, "falls_short", managed->session && usage.falls_short);
}

static const char *wait_state_name(const struct managed_session *managed,
                                   const struct session_status *status)
{
    if (!managed->has_settings || !managed->desired.settings.waits)
        return "off";
    if (status->state == SESSION_STOPPED || !managed->session)
        return "stopped";
    if (!status->has_waits)
        return "unavailable";
    return status->waits.paused ? "paused" : "running";
}

static void add_waits(json_object *session, const struct managed_session *managed,
                      const struct session_status *status)
{
    struct session_usage usage =
        disk_manager_wait_usage(managed->registry->disk_manager, managed->name);
    json_object *object = json_set(session, "waits", json_new_object());
    const struct wait_stream_status *waits = &status->waits;

    json_set_text(object, "state", wait_state_name(managed, status));
    json_set_text(object, "reason", waits->reason);
    json_set_uint(object, "samples", waits->samples);
    json_set_uint(object, "lost", waits->lost);
    json_set_uint(object, "bytes_compressed", waits->bytes_compressed);
    json_set_uint(object, "stacks_whole", waits->stacks_whole);
    json_set_uint(object, "stacks_truncated", waits->stacks_truncated);
    json_set_uint(object, "rate", waits->rate);
    json_set_uint(object, "long_sampled", waits->long_sampled);
    json_set_uint(object, "thinning", MAX(waits->thinning, 1));
    json_set_uint(object, "bytes_stored", usage.bytes);
    json_set_uint(object, "segments_stored", usage.segments);
    json_set_int(object, "oldest_us", usage.oldest_wall_ns / (int64_t)NS_PER_US);
    json_set_uint(object, "history_us", usage.history_ns / NS_PER_US);
}

json_object *status_of_session(const struct managed_session *managed)
{
    json_object *object = json_new_object();
    struct session_status status;
    const char *reason;

    managed_session_get_status(managed, &status);
    reason = managed->session ? status.reason : managed->reason;
    json_set_text(object, "name", managed->name);
    json_set_text(object, "state", status_state_name(managed, &status));
    json_set_text(object, "reason", reason ? reason : "");
    json_set_bool(object, "configured", managed->desired.is_configured);
    json_set(object, "settings",
             managed->has_settings ? settings_to_json(&managed->desired.settings)
                                   : json_new_object());
    if (managed->desired.should_record && managed->desired.settings.duration_ns)
        json_set_int(
            object, "deadline_us",
            desired_state_deadline_wall_ns(&managed->desired, managed->registry->disk_manager) /
                (int64_t)NS_PER_US);
    add_recording(object, &status);
    add_history(object, managed);
    add_waits(object, managed, &status);
    return object;
}

static void add_cost(json_object *reply, const struct registry *registry, uint64_t ring_bytes)
{
    struct cost cost = cost_measure();

    array_for_each (managed, &registry->sessions) {
        struct session_status status;

        managed_session_get_status(*managed, &status);
        if ((*managed)->session)
            ring_bytes += status.cpus * status.ring_size + status.has_waits * WAIT_PROBE_RING_SIZE;
    }
    json_set_uint(reply, "cpu_us", cost.cpu_us);
    json_set_uint(reply, "memory_bytes", cost.memory_bytes);
    json_set_uint(reply, "ring_bytes", ring_bytes);
}

static void add_disk(json_object *reply, struct disk_manager *disk_manager)
{
    struct store_usage usage = disk_manager_store_usage(disk_manager);
    json_object *disk = json_set(reply, "disk", json_new_object());

    json_set_uint(disk, "bytes", usage.bytes);
    json_set_uint(disk, "symbol_bytes", usage.symbol_bytes);
    json_set_uint(disk, "incident_bytes", usage.incident_bytes);
    json_set_uint(disk, "free_bytes", usage.free_bytes);
    json_set_uint(disk, "max_size", usage.limits.max_size);
    json_set_uint(disk, "keep_free", usage.limits.keep_free);
}

static void add_tracker(json_object *reply, const struct recorder_status *status)
{
    json_object *tracker = json_set(reply, "tracker", json_new_object());
    json_object *truncated_in = json_set(reply, "truncated_in", json_new_array());

    json_set_uint(tracker, "processes", status->processes);
    json_set_uint(tracker, "mappings", status->mappings);
    json_set_uint(tracker, "binaries", status->binaries);
    json_set_uint(tracker, "table_bytes", status->table_bytes);
    json_set_uint(tracker, "runtime_bytes", status->runtime_bytes);
    json_set_uint(tracker, "side_band_lost", status->side_band_lost);
    json_set_uint(tracker, "rescans", status->rescans);
    json_set_uint(tracker, "jit_lines", status->names.jit_lines);
    json_set_uint(tracker, "jit_lines_broken", status->names.jit_lines_broken);
    json_set_uint(tracker, "jit_lines_dropped", status->names.jit_lines_dropped);
    json_set_uint(tracker, "jit_maps_refused", status->names.jit_maps_refused);
    for (size_t i = 0; i < status->truncation_count; i++) {
        json_object *binary = json_append(truncated_in, json_new_object());

        json_set_text(binary, "path", status->truncations[i].path);
        json_set_uint(binary, "stacks", status->truncations[i].stacks);
    }
}

static void warn_of_session(json_object *warnings, const struct managed_session *managed)
{
    struct session_usage usage =
        disk_manager_session_usage(managed->registry->disk_manager, managed->name);
    char line[256];

    if (managed->session && usage.falls_short)
        json_append(
            warnings,
            json_new_text(text_format(
                line, sizeof(line),
                "the history of session %s will reach back %s, short of keep-time, %s; "
                "%s %s, or sample less often",
                managed->name, format_duration(usage.reach_ns).text,
                format_duration_exact(managed->desired.settings.keep_time_ns).text,
                streq(usage.reach_limit, "keep-free") ? "free some disk space for" : "raise",
                usage.reach_limit)));
    if (managed->next_save_ns)
        json_append(warnings, json_new_text(text_format(
                                  line, sizeof(line),
                                  "a restart would forget the last change to session %s; make "
                                  "room in the store, and check that it can be written",
                                  managed->name)));
}

static void add_runtimes(json_object *reply, json_object *warnings, struct recorder *recorder)
{
    json_object *runtimes = json_set(reply, "runtimes", recorder_list_runtimes(recorder));

    for (size_t i = 0; i < json_object_array_length(runtimes); i++) {
        json_object *problem =
            json_object_object_get(json_object_array_get_idx(runtimes, i), "problem");

        if (problem)
            json_append(warnings, json_object_get(problem));
    }
}

void status_of_daemon(const struct registry *registry, const struct managed_session *only,
                      uint64_t started_ns, json_object *reply)
{
    struct recorder_status recorder;
    json_object *warnings, *sessions;

    recorder_get_status(registry->recorder, &recorder);
    json_set_text(reply, "version", PERFCOMP_VERSION);
    json_set_int(reply, "pid", getpid());
    json_set_text(reply, "store", disk_manager_store(registry->disk_manager));
    json_set_uint(reply, "uptime_us", (monotonic_ns() - started_ns) / NS_PER_US);
    add_cost(reply, registry, recorder.ring_bytes);
    add_disk(reply, registry->disk_manager);
    add_tracker(reply, &recorder);

    warnings = json_set(reply, "warnings", json_new_array());
    sessions = json_set(reply, "sessions", json_new_array());
    for (size_t i = 0; i < recorder.warning_count; i++)
        json_append(warnings, json_new_text(recorder.warnings[i]));
    add_runtimes(reply, warnings, registry->recorder);
    array_for_each (managed, &registry->sessions) {
        if (only && *managed != only)
            continue;
        json_append(sessions, status_of_session(*managed));
        warn_of_session(warnings, *managed);
    }
}
