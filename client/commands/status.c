#include "commands/status.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "ipc/shipping.h"

#include <inttypes.h>
#include <stdio.h>

#define TEXT_COLUMN 12

static const struct flag status_flags[] = {
    {"check", 0, NULL, "for monitors: print one line, and exit with 1 unless all is recording",
     flag_switch, 0},
    {0},
};

static void describe_scope(struct buffer *out, const struct settings *settings, uint64_t cpus)
{
    if (cpuset_count(&settings->cpus) > 0) {
        _cleanup_free_ char *list = cpuset_format(&settings->cpus);

        buffer_printf(out, " on CPU %s", list);
    } else if (cpus > 0) {
        buffer_printf(out, " on %" PRIu64 " CPU%s", cpus, cpus == 1 ? "" : "s");
    }
    if (settings->pid)
        buffer_printf(out, ", only pid %" PRIu64, settings->pid);
    if (settings->unit[0])
        buffer_printf(out, ", only %s", settings->unit);
    if (settings->cgroup[0])
        buffer_printf(out, ", only cgroup %s", settings->cgroup);
}

char *status_describe_session(const json_object *session)
{
    json_object *object = json_get(session, "settings", json_type_object);
    struct buffer out = {0};
    struct settings settings;

    if (!json_get_text(object, "event") || settings_from_json(object, &settings) < 0)
        return xstrdup("unknown");
    if (settings.frequency)
        buffer_printf(&out, "%s at %" PRIu64 " Hz", settings.event->name, settings.frequency);
    else
        buffer_printf(&out, "%s, period %" PRIu64, settings.event->name, settings.period);
    describe_scope(&out, &settings, json_get_uint(session, "cpus"));
    buffer_printf(&out, ", stacks %s, level %" PRIu64, stacks_name(settings.stacks),
                  settings.level);
    if (settings.duration_ns)
        buffer_printf(&out, ", for %s", format_duration_exact(settings.duration_ns).text);
    return buffer_take_text(&out);
}

static const char *text_of(const json_object *object, const char *key)
{
    return json_get_text(object, key) ?: "";
}

static struct short_text size_of(const json_object *object, const char *key)
{
    return format_size(json_get_uint(object, key));
}

static struct short_text count_of(const json_object *object, const char *key)
{
    return format_count(json_get_uint(object, key));
}

static struct short_text duration_of(const json_object *object, const char *key)
{
    return format_duration(json_get_uint(object, key) * NS_PER_US);
}

static struct short_text time_of(const json_object *object, const char *key)
{
    return format_time(json_get_int(object, key) * (int64_t)NS_PER_US);
}

static double ratio_of(const json_object *object, const char *above, const char *below)
{
    uint64_t divisor = json_get_uint(object, below);

    return divisor ? (double)json_get_uint(object, above) / (double)divisor : 0;
}

/* Prints LINE under its label, and empties it. */
static void print_field(const char *label, struct buffer *line)
{
    _cleanup_free_ char *printable = text_printable(buffer_text(line));

    flags_print_entry(label, TEXT_COLUMN, printable);
    line->size = 0;
}

/* " (3 ring-overflow, 1 queue-full)", or nothing. */
static void append_breakdown(struct buffer *line, const json_object *session, const char *key)
{
    json_object *counts = json_get(session, key, json_type_object);
    bool any = false;

    if (!counts)
        return;
    json_object_object_foreach (counts, cause, count) {
        if (json_object_get_uint64(count) == 0)
            continue;
        buffer_printf(line, "%s%s %s", any ? ", " : " (", count_of(counts, cause).text, cause);
        any = true;
    }
    buffer_append_text(line, any ? ")" : "");
}

/* The counts of a session that records are as old as its last flush. */
static void print_samples(struct buffer *line, const json_object *session, bool is_recording)
{
    int64_t since_flush_ns = wall_ns() - json_get_int(session, "last_sync_us") * (int64_t)NS_PER_US;
    uint64_t age_ns = is_recording ? (uint64_t)MAX(since_flush_ns, 0) : 0;
    uint64_t running_ns = json_get_uint(session, "running_us") * NS_PER_US;
    double samples = (double)json_get_uint(session, "samples");

    buffer_append_text(line, count_of(session, "samples").text);
    if (samples > 0 && running_ns > age_ns)
        buffer_printf(line, " at %.0f a second",
                      samples * NS_PER_SEC / (double)(running_ns - age_ns));
    buffer_printf(line, ", %s lost", count_of(session, "lost").text);
    append_breakdown(line, session, "lost_by_cause");
    if (json_get_uint(session, "throttles") > 0)
        buffer_printf(line, ", throttled %s times", count_of(session, "throttles").text);
    if (json_get_uint(session, "idle_samples") > 0)
        buffer_printf(line, ", %s of idle CPUs left out", count_of(session, "idle_samples").text);
    if (is_recording && json_get_int(session, "last_sync_us") == 0)
        buffer_append_text(line, "; the first flush is still to come");
    else if (age_ns >= NS_PER_SEC)
        buffer_printf(line, "; flushed %s ago", format_duration(age_ns).text);
    print_field("Samples", line);
}

static void print_stacks(struct buffer *line, const json_object *session)
{
    double whole = (double)json_get_uint(session, "stacks_whole");
    double truncated = (double)json_get_uint(session, "stacks_truncated");

    if (whole + truncated <= 0)
        return;
    buffer_printf(line, "%.1f%% whole, %s truncated", 100 * whole / (whole + truncated),
                  count_of(session, "stacks_truncated").text);
    append_breakdown(line, session, "truncated_by_reason");
    print_field("Stacks", line);
}

static void print_data(struct buffer *line, const json_object *session)
{
    if (json_get_uint(session, "samples") == 0)
        return;
    buffer_printf(line, "%s from the rings, %s written: %.1f bytes a sample, compressed %.1fx",
                  size_of(session, "bytes_transferred").text,
                  size_of(session, "bytes_compressed").text,
                  ratio_of(session, "bytes_compressed", "samples"),
                  ratio_of(session, "bytes_uncompressed", "bytes_compressed"));
    if (json_get_uint(session, "compression_failures") > 0)
        buffer_printf(line, "; zstd failed %s times",
                      count_of(session, "compression_failures").text);
    print_field("Data", line);
}

bool status_is_in_state(const json_object *session, const char *state)
{
    return streq(text_of(session, "state"), state);
}

/* Nothing is promised for a session that is paused, or that ends before it gets there. */
static bool will_reach(const json_object *session)
{
    int64_t deadline_us = json_get_int(session, "deadline_us");
    int64_t missing_us = json_get_int(session, "reach_us") - json_get_int(session, "history_us");

    return status_is_in_state(session, "running") && json_get_int(session, "reach_us") > 0 &&
           (!deadline_us || deadline_us - wall_ns() / (int64_t)NS_PER_US >= missing_us);
}

static void print_history(struct buffer *line, const json_object *session)
{
    uint64_t segments = json_get_uint(session, "segments_stored");

    if (segments == 0)
        buffer_append_text(line, "none");
    else
        buffer_printf(line, "%s in %s segment%s, back %s to %s",
                      size_of(session, "bytes_stored").text, format_count(segments).text,
                      segments == 1 ? "" : "s", duration_of(session, "history_us").text,
                      time_of(session, "oldest_us").text);
    if (will_reach(session))
        buffer_printf(line, "; will reach %s (%s)", duration_of(session, "reach_us").text,
                      text_of(session, "reach_limit"));
    print_field("History", line);
}

static void print_waits(struct buffer *line, const json_object *session)
{
    const json_object *waits = json_get(session, "waits", json_type_object);
    bool is_running = status_is_in_state(waits, "running");

    if (status_is_in_state(waits, "unavailable") || status_is_in_state(waits, "paused"))
        buffer_printf(line, "not recorded: %s", text_of(waits, "reason"));
    else if (is_running || json_get_uint(waits, "samples") > 0)
        buffer_printf(line, "%s samples, %s lost", count_of(waits, "samples").text,
                      count_of(waits, "lost").text);
    if (json_get_uint(waits, "long_sampled") > 0)
        buffer_printf(line, "; %s long waits beyond %s a second were sampled",
                      count_of(waits, "long_sampled").text, count_of(waits, "rate").text);
    if (is_running && json_get_uint(waits, "thinning") > 1)
        buffer_printf(line, "; sampling is thinned %s times, to about %s a second",
                      count_of(waits, "thinning").text, count_of(waits, "rate").text);
    if (json_get_uint(waits, "segments_stored") > 0)
        buffer_printf(line, "%s%s stored, back %s", line->size ? "; " : "",
                      size_of(waits, "bytes_stored").text, duration_of(waits, "history_us").text);
    if (line->size > 0)
        print_field("Waits", line);
}

static void print_session(struct buffer *line, const json_object *session)
{
    _cleanup_free_ char *description = status_describe_session(session);
    bool is_recording =
        status_is_in_state(session, "running") || status_is_in_state(session, "paused");

    printf("\n%s: %s", text_of(session, "name"), text_of(session, "state"));
    if (status_is_in_state(session, "running"))
        printf(" for %s", duration_of(session, "running_us").text);
    if (json_get_int(session, "deadline_us"))
        printf(", until %s", time_of(session, "deadline_us").text);
    printf("%s\n", json_get_bool(session, "configured") ? " (configured)" : "");
    buffer_append_text(line, text_of(session, "reason"));
    if (line->size > 0)
        print_field("Reason", line);
    buffer_append_text(line, description);
    print_field("Settings", line);
    if (json_get_uint(session, "running_us") > 0) {
        print_samples(line, session, is_recording);
        print_stacks(line, session);
        print_data(line, session);
    }
    print_history(line, session);
    print_waits(line, session);
}

static void print_runtimes(struct buffer *line, const json_object *status)
{
    json_object *runtimes = json_get(status, "runtimes", json_type_array);

    for (size_t i = 0; i < json_count(runtimes); i++) {
        const json_object *runtime = json_object_array_get_idx(runtimes, i);

        buffer_printf(line, "%s %s in %s process%s%s", text_of(runtime, "name"),
                      text_of(runtime, "version"), count_of(runtime, "processes").text,
                      json_get_uint(runtime, "processes") == 1 ? "" : "es",
                      json_get(runtime, "problem", json_type_string) ? ", with only native frames"
                                                                     : "");
        print_field(i == 0 ? "Runtimes" : "", line);
    }
}

static void print_daemon(struct buffer *line, const json_object *status)
{
    const json_object *disk = json_get(status, "disk", json_type_object);
    json_object *binaries = json_get(status, "truncated_in", json_type_array);

    printf("perfcompd %s, pid %d, up %s\n", text_of(status, "version"),
           (int)json_get_int(status, "pid"), duration_of(status, "uptime_us").text);
    buffer_printf(line, "%.2f%% of one CPU, %s of memory, %s of rings",
                  100 * ratio_of(status, "cpu_us", "uptime_us"),
                  size_of(status, "memory_bytes").text, size_of(status, "ring_bytes").text);
    print_field("Cost", line);
    buffer_printf(line, "%s: %s of at most %s, %s free", text_of(status, "store"),
                  size_of(disk, "bytes").text, size_of(disk, "max_size").text,
                  size_of(disk, "free_bytes").text);
    print_field("Store", line);
    print_runtimes(line, status);
    for (size_t i = 0; i < json_count(binaries); i++) {
        const json_object *binary = json_object_array_get_idx(binaries, i);

        buffer_printf(line, "%s stacks end in %s", count_of(binary, "stacks").text,
                      text_of(binary, "path"));
        print_field(i == 0 ? "Cut off" : "", line);
    }
}

static void print_status(const json_object *status)
{
    _cleanup_(buffer_done) struct buffer line = {0};
    json_object *sessions = json_get(status, "sessions", json_type_array);
    json_object *warnings = json_get(status, "warnings", json_type_array);

    print_daemon(&line, status);
    shipping_print();
    for (size_t i = 0; i < json_count(sessions); i++)
        print_session(&line, json_object_array_get_idx(sessions, i));
    if (json_count(sessions) == 0)
        printf("\nNo sessions. 'perfctl start' begins one.\n");
    (void)fflush(stdout);
    for (size_t i = 0; i < json_count(warnings); i++)
        log_warning("%s", json_object_get_string(json_object_array_get_idx(warnings, i)));
}

static int check_status(const json_object *status, bool quietly)
{
    _cleanup_(buffer_done) struct buffer running = {0};
    json_object *sessions = json_get(status, "sessions", json_type_array);

    for (size_t i = 0; i < json_count(sessions); i++) {
        const json_object *session = json_object_array_get_idx(sessions, i);

        if (status_is_in_state(session, "running"))
            buffer_printf(&running, "%s%s", running.size ? ", " : "", text_of(session, "name"));
        else if (!status_is_in_state(session, "stopped"))
            return fail(-EIO, "session '%s' has %s: %s", text_of(session, "name"),
                        text_of(session, "state"), text_of(session, "reason"));
    }
    if (running.size == 0)
        return fail(-ESRCH, "nothing is recording; run 'perfctl start'");
    if (!quietly)
        printf("Recording: %s\n", buffer_text(&running));
    return 0;
}

static int run_status(struct invocation *call)
{
    _cleanup_json_ json_object *status = NULL;
    bool check = false;
    int r = command_parse(
        call, (const struct flag_group[]){{.flags = status_flags, .target = &check}, {0}});

    if (r <= 0)
        return r;
    r = command_get_status(call, call->session_named ? call->session : NULL, &status);
    if (r < 0)
        return r;
    if (call->json) {
        json_set(status, "shipping", shipping_json());
        json_print(status);
    } else if (!check) {
        print_status(status);
    }
    return check ? check_status(status, call->json) : 0;
}

const struct command status_command = {
    .name = "status",
    .synopsis = "[NAME] [--check]",
    .summary = "show the sessions, their losses and history, and the cost",
    .details = "Without NAME it covers every session. Counts are as of the last flush.\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_status,
};
