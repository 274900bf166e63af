#include "manager/status.h"

#include "base/text.h"
#include "base/units.h"
#include "config.h"
#include "kernel/cost.h"

#include <unistd.h>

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
        disk_manager_session_usage(managed->host->disk_manager, managed->name);

    json_set_uint(object, "bytes_stored", usage.bytes);
    json_set_uint(object, "segments_stored", usage.segments);
    json_set_int(object, "oldest_us", usage.oldest_wall_ns / (int64_t)NS_PER_US);
    json_set_uint(object, "history_us", usage.history_ns / NS_PER_US);
    json_set_uint(object, "reach_us", usage.reach_ns / NS_PER_US);
    json_set_text(object, "reach_limit", usage.reach_limit);
    json_set_bool(object, "falls_short", managed->session && usage.falls_short);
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
            desired_state_deadline_wall_ns(&managed->desired, managed->host->disk_manager) /
                (int64_t)NS_PER_US);
    add_recording(object, &status);
    add_history(object, managed);
    return object;
}

static void add_cost(json_object *reply, const struct registry *registry, uint64_t ring_bytes)
{
    struct cost cost = cost_measure();

    array_for_each (managed, &registry->sessions) {
        struct session_status status;

        managed_session_get_status(*managed, &status);
        if ((*managed)->session)
            ring_bytes += status.cpus * status.ring_size;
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
    json_object *blamed = json_set(reply, "truncated_in", json_new_array());

    json_set_uint(tracker, "processes", status->processes);
    json_set_uint(tracker, "mappings", status->mappings);
    json_set_uint(tracker, "binaries", status->binaries);
    json_set_uint(tracker, "table_bytes", status->table_bytes);
    json_set_uint(tracker, "side_band_lost", status->side_band_lost);
    json_set_uint(tracker, "rescans", status->rescans);
    json_set_uint(tracker, "jit_lines", status->names.jit_lines);
    json_set_uint(tracker, "jit_lines_broken", status->names.jit_lines_broken);
    json_set_uint(tracker, "jit_lines_dropped", status->names.jit_lines_dropped);
    json_set_uint(tracker, "jit_maps_refused", status->names.jit_maps_refused);
    for (size_t i = 0; i < status->blamed_count; i++) {
        json_object *binary = json_append(blamed, json_new_object());

        json_set_text(binary, "path", status->blamed[i].path);
        json_set_uint(binary, "stacks", status->blamed[i].stacks);
    }
}

static void warn_of_session(json_object *warnings, const struct managed_session *managed)
{
    struct session_usage usage =
        disk_manager_session_usage(managed->host->disk_manager, managed->name);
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

void status_of_daemon(const struct registry *registry, const struct managed_session *only,
                      uint64_t started_ns, json_object *reply)
{
    struct recorder_status recorder;
    json_object *warnings, *sessions;

    recorder_get_status(registry->host.recorder, &recorder);
    json_set_text(reply, "version", PERFCOMP_VERSION);
    json_set_int(reply, "pid", getpid());
    json_set_text(reply, "store", disk_manager_store(registry->host.disk_manager));
    json_set_uint(reply, "uptime_us", (monotonic_ns() - started_ns) / NS_PER_US);
    add_cost(reply, registry, recorder.ring_bytes);
    add_disk(reply, registry->host.disk_manager);
    add_tracker(reply, &recorder);

    warnings = json_set(reply, "warnings", json_new_array());
    sessions = json_set(reply, "sessions", json_new_array());
    for (size_t i = 0; i < recorder.warning_count; i++)
        json_append(warnings, json_new_text(recorder.warnings[i]));
    array_for_each (managed, &registry->sessions) {
        if (only && *managed != only)
            continue;
        json_append(sessions, status_of_session(*managed));
        warn_of_session(warnings, *managed);
    }
}
