#include "base/file.h"
#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "commands/status.h"
#include "config.h"
#include "ipc/shipping.h"
#include "store/catalog.h"
#include "store/segment_name.h"
#include "web/server.h"

#include <ctype.h>
#include <fts.h>
#include <sys/stat.h>

DEFINE_CLEANUP(FTS *, fts_close)

/* Names that end in _total are counters, and the others gauges. */
struct metric {
    const char *name, *help;
};

/* Text in Prometheus's format. All zeros is empty. */
struct exposition {
    struct buffer text;
    const struct metric *last;
};

struct options {
    const struct invocation *call;
    const char *output, *address, *ship_state;
};

/* A number in the daemon's Status reply. One that ends in _us is given in seconds. */
struct status_field {
    struct metric metric;
    const char *key;
    const char *label; /* if not NULL, the field is an object of numbers, and this names its keys */
};

static const struct status_field daemon_fields[] = {
    {{"perfcomp_uptime_seconds", "Time since the daemon started."}, .key = "uptime_us"},
    {{"perfcomp_cpu_seconds_total", "CPU time of the daemon and its children."}, .key = "cpu_us"},
    {{"perfcomp_memory_bytes", "Resident memory of the daemon."}, .key = "memory_bytes"},
    {{"perfcomp_ring_bytes", "Size of the kernel's ring buffers."}, .key = "ring_bytes"},
};

static const struct status_field disk_fields[] = {
    {{"perfcomp_store_bytes", "Size of the store, with symbols and incidents."}, .key = "bytes"},
    {{"perfcomp_store_symbol_bytes", "Size of the saved symbols."}, .key = "symbol_bytes"},
    {{"perfcomp_store_incident_bytes", "Size of the saved incidents."}, .key = "incident_bytes"},
    {{"perfcomp_store_limit_bytes", "The most that the store may take."}, .key = "max_size"},
};

static const struct status_field session_fields[] = {
    {{"perfcomp_samples_total", "Samples stored."}, .key = "samples"},
    {{"perfcomp_lost_samples_total", "Samples that the kernel or the daemon dropped."},
     .key = "lost_by_cause",
     .label = "cause"},
    {{"perfcomp_throttles_total", "Times that the kernel held sampling back."}, .key = "throttles"},
    {{"perfcomp_transferred_bytes_total", "Bytes read from the kernel's rings."},
     .key = "bytes_transferred"},
    {{"perfcomp_compressed_bytes_total", "Bytes written for them."}, .key = "bytes_compressed"},
    {{"perfcomp_whole_stacks_total", "Stacks that reach their root."}, .key = "stacks_whole"},
    {{"perfcomp_truncated_stacks_total", "Stacks that stop short of their root."},
     .key = "stacks_truncated"},
    {{"perfcomp_last_sync_timestamp_seconds", "When samples were last made durable."},
     .key = "last_sync_us"},
    {{"perfcomp_stored_bytes", "Size of the session's segments."}, .key = "bytes_stored"},
    {{"perfcomp_stored_segments", "Number of the session's segments."}, .key = "segments_stored"},
    {{"perfcomp_history_seconds", "Age of the oldest stored sample."}, .key = "history_us"},
    {{"perfcomp_history_reach_seconds", "The history that the limits allow at the present rate."},
     .key = "reach_us"},
};

/* In a session's "waits". */
static const struct status_field wait_fields[] = {
    {{"perfcomp_wait_samples_total", "Samples of waits stored."}, .key = "samples"},
    {{"perfcomp_wait_lost_samples_total", "Samples of waits that were dropped."}, .key = "lost"},
    {{"perfcomp_wait_thinning", "The factor by which fewer waits are being sampled than usual."},
     .key = "thinning"},
    {{"perfcomp_wait_stored_bytes", "Size of the session's wait segments."}, .key = "bytes_stored"},
    {{"perfcomp_wait_history_seconds", "Age of the oldest stored wait."}, .key = "history_us"},
};

static const struct metric shipping_metrics[SHIPPING_COUNTS] = {
    [SHIPPING_WAITING] = {"perfcomp_ship_backlog", "Files, or slices of a minute, yet to be sent."},
    [SHIPPING_SET_ASIDE] = {"perfcomp_ship_set_aside",
                            "Refused files that are still in the store."},
    [SHIPPING_SENT] = {"perfcomp_ship_sent_total", "Objects or profiles that were accepted."},
    [SHIPPING_BYTES] = {"perfcomp_ship_sent_bytes_total", "Their size."},
    [SHIPPING_EXPIRED] = {"perfcomp_ship_expired_total",
                          "Segments, incidents or slices that expired before they were sent."},
    [SHIPPING_REFUSED] = {"perfcomp_ship_refused_total",
                          "Objects or profiles that were set aside."},
    [SHIPPING_FAILURES] = {"perfcomp_ship_failures_total", "Tries that failed and are repeated."},
};

static const struct flag flags[] = {
    {"output", 'o', "FILE", "replace this file, for node_exporter's textfile collector", flag_text,
     offsetof(struct options, output)},
    {"listen", 0, "ADDRESS:PORT", "serve them at /metrics, to anyone who can connect", flag_text,
     offsetof(struct options, address)},
    {"ship-state", 0, "DIR", "perfcomp-ship's progress (" DEFAULT_SHIP_STATE ")", flag_text,
     offsetof(struct options, ship_state)},
    {0},
};

static void exposition_done(struct exposition *out)
{
    buffer_done(&out->text);
}

static void append_label_value(struct buffer *out, const char *value)
{
    _cleanup_(buffer_done) struct buffer valid = {0};

    text_append_utf8(&valid, value);
    for (const char *at = buffer_text(&valid); *at; at++) {
        uint8_t byte = (uint8_t)*at;

        if (byte == '\n')
            buffer_append_text(out, "\\n");
        else if (byte == '\\' || byte == '"')
            buffer_printf(out, "\\%c", byte);
        else if (byte < ' ' || byte == 0x7f) /* the format allows them, but a terminal obeys them */
            buffer_printf(out, "\\\\x%02x", byte);
        else
            buffer_u8(out, byte);
    }
}

/*
 * LABELS is NULL, or names and values in turn, then NULL; the values may be any bytes. The samples
 * of one metric must follow each other.
 */
static void exposition_add(struct exposition *out, const struct metric *metric,
                           const char *const *labels, double value)
{
    if (metric != out->last)
        buffer_printf(&out->text, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help,
                      metric->name, text_has_suffix(metric->name, "_total") ? "counter" : "gauge");
    out->last = metric;
    buffer_append_text(&out->text, metric->name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        buffer_printf(&out->text, "%c%s=\"", i ? ',' : '{', labels[i]);
        append_label_value(&out->text, labels[i + 1]);
        buffer_append_text(&out->text, labels[i + 2] ? "\"" : "\"}");
    }
    buffer_printf(&out->text, " %.16g\n", value);
}

static uint64_t folder_bytes(const char *store, const char *folder)
{
    _cleanup_free_ char *path = xasprintf("%s/%s", store, folder);
    _cleanup_(fts_closep) FTS *walk =
        fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    uint64_t bytes = 0;

    for (FTSENT *file; walk && (file = fts_read(walk));)
        if (file->fts_info == FTS_F)
            bytes += (uint64_t)file->fts_statp->st_size;
    return bytes;
}

static void add_history(json_object *session, const struct catalog *catalog)
{
    struct instant start = segment_summary_start(&catalog->entries.items[0].summary);
    struct instant end = segment_summary_end(&array_last(&catalog->entries)->summary);
    struct instant now = instant_now();

    json_set_int(session, "history_us",
                 MAX(instant_distance(&start, &now), 0) / (int64_t)NS_PER_US);
    json_set_int(session, "last_sync_us", end.wall_ns / (int64_t)NS_PER_US);
}

/* Returns its bytes. */
static uint64_t add_stream(json_object *object, const struct catalog *catalog)
{
    uint64_t bytes = 0;

    array_for_each (entry, &catalog->entries)
        bytes += entry->bytes;
    json_set_uint(object, "bytes_stored", bytes);
    json_set_uint(object, "segments_stored", catalog->entries.count);
    add_history(object, catalog);
    return bytes;
}

/* Likewise. */
static uint64_t add_session(json_object *sessions, const char *store, const char *name)
{
    _cleanup_(catalog_done) struct catalog catalog = {0}, waits = {0};
    struct window all = window_all();
    json_object *session;
    uint64_t bytes;

    if (catalog_load_session(&catalog, store, name) < 0 || !catalog.entries.count)
        return 0;
    session = json_append(sessions, json_new_object());
    json_set_text(session, "name", name);
    bytes = add_stream(session, &catalog);
    if (catalog_load_waits(&waits, store, name, &all) >= 0 && waits.entries.count)
        bytes += add_stream(json_set(session, "waits", json_new_object()), &waits);
    return bytes;
}

/*
 * Those fields of the daemon's Status reply that the files can tell: `disk`, and `sessions` with
 * what each has stored. What cannot be read is left out. The caller owns the result.
 */
static json_object *status_from_store(const char *store)
{
    _cleanup_(string_list_done) struct string_list names = {0};
    json_object *status = json_new_object(), *sessions, *disk;
    uint64_t symbols = folder_bytes(store, STORE_SYMBOLS);
    uint64_t incidents = folder_bytes(store, STORE_INCIDENTS), bytes = symbols + incidents;

    sessions = json_set(status, "sessions", json_new_array());
    if (catalog_list_sessions(store, &names) < 0)
        return status;
    array_for_each (name, &names)
        bytes += add_session(sessions, store, *name);
    disk = json_set(status, "disk", json_new_object());
    json_set_uint(disk, "bytes", bytes);
    json_set_uint(disk, "symbol_bytes", symbols);
    json_set_uint(disk, "incident_bytes", incidents);
    return status;
}

/* By name alone: this runs every minute, and must not read thousands of footers. */
static char *newest_path(const char *store, const char *session, int64_t *ret_start_sec)
{
    _cleanup_free_ char *path = session_folder(store, session);
    _cleanup_(closedirp) DIR *folder = open_directory_at(AT_FDCWD, path);
    struct segment_name name, newest = {0};

    for (struct dirent *entry; folder && (entry = directory_next(folder));)
        if (segment_name_parse(entry->d_name, &name) && name.sequence > newest.sequence)
            newest = name;
    *ret_start_sec = newest.start_sec;
    return newest.sequence ? segment_name_path(path, &newest) : NULL;
}

/* The description of the segment that began last; false if there is none. */
static bool find_newest_description(const char *store, struct description *ret)
{
    _cleanup_(string_list_done) struct string_list names = {0};
    int64_t best_sec = INT64_MIN;

    if (catalog_list_sessions(store, &names) < 0)
        return false;
    array_for_each (name, &names) {
        int64_t start_sec;
        _cleanup_free_ char *path = newest_path(store, *name, &start_sec);
        _cleanup_(segment_freep) struct segment *segment = NULL;

        if (!path || start_sec <= best_sec ||
            catalog_open(&(struct catalog_entry){.path = path, .is_open = true}, &segment) < 0)
            continue;
        best_sec = start_sec;
        description_done(ret);
        description_copy(ret, &segment->description);
    }
    return best_sec != INT64_MIN;
}

/* SESSION is NULL for the daemon's own fields. An unknown time or duration is left out. */
static void add_field(struct exposition *out, const struct status_field *field,
                      const json_object *object, const char *session)
{
    json_object *parts = json_get(object, field->key, json_type_object);
    const char *labels[] = {session ? "session" : NULL, session, NULL, NULL, NULL};
    double value = (double)json_get_uint(object, field->key);
    bool is_time = text_has_suffix(field->key, "_us");

    if (parts && field->label) {
        json_object_object_foreach (parts, name, count) {
            labels[2] = field->label;
            labels[3] = name;
            exposition_add(out, &field->metric, labels, (double)json_object_get_uint64(count));
        }
    } else if (json_get(object, field->key, json_type_int) && (value > 0 || !is_time)) {
        exposition_add(out, &field->metric, labels, is_time ? value / 1e6 : value);
    }
}

static bool is_running(const json_object *session)
{
    return status_is_in_state(session, "running");
}

static bool is_failing(const json_object *session)
{
    return status_is_in_state(session, "paused") || status_is_in_state(session, "failed");
}

static const json_object *waits_of(const json_object *session)
{
    return json_get(session, "waits", json_type_object);
}

static bool records_waits(const json_object *session)
{
    return is_running(session) && status_is_in_state(waits_of(session), "running");
}

static bool falls_short(const json_object *session)
{
    return json_get_bool(session, "falls_short");
}

static void add_sessions(struct exposition *out, const json_object *sessions)
{
    static const struct {
        struct metric metric;
        bool (*is_true)(const json_object *session);
    } conditions[] = {
        {{"perfcomp_session_running", "1 if the session is recording."}, is_running},
        {{"perfcomp_session_failing", "1 if it should be, but is paused or has failed."},
         is_failing},
        {{"perfcomp_history_falls_short", "1 if size limits cut keep-time short."}, falls_short},
        {{"perfcomp_waits_running", "1 if the session is recording waits."}, records_waits},
    };

    for (size_t i = 0; i < ARRAY_SIZE(conditions) + ARRAY_SIZE(session_fields); i++)
        for (size_t j = 0; j < json_count(sessions); j++) {
            const json_object *session = json_object_array_get_idx(sessions, j);
            const char *name = json_get_text(session, "name") ?: "";

            if (i < ARRAY_SIZE(conditions))
                exposition_add(out, &conditions[i].metric, (const char *[]){"session", name, NULL},
                               conditions[i].is_true(session));
            else
                add_field(out, &session_fields[i - ARRAY_SIZE(conditions)], session, name);
        }
    for (size_t i = 0; i < ARRAY_SIZE(wait_fields); i++)
        for (size_t j = 0; j < json_count(sessions); j++) {
            const json_object *session = json_object_array_get_idx(sessions, j);

            add_field(out, &wait_fields[i], waits_of(session),
                      json_get_text(session, "name") ?: "");
        }
}

/* The prefix keeps a name clear of those that Prometheus reserves. */
static void set_host_label(struct labels *labels, const struct label *label)
{
    _cleanup_free_ char *name = xasprintf("label_%s", label->name);

    for (char *at = name; *at; at++)
        *at = (char)(isalnum((uint8_t)*at) ? tolower((uint8_t)*at) : '_');
    labels_set(labels, name, label->value);
}

static void add_info(struct exposition *out, const char *store, const char *version)
{
    static const struct metric info = {"perfcomp_info", "The version, the host and its labels."};
    _cleanup_(description_done) struct description newest = {0};
    _cleanup_(labels_done) struct labels labels = {0};
    _cleanup_(array_done) ARRAY(const char *) pairs = {0};

    labels_set(&labels, "version", version ? version : PERFCOMP_VERSION);
    if (find_newest_description(store, &newest)) {
        labels_set(&labels, "host", newest.hostname ?: "");
        labels_set(&labels, "machine_id", newest.machine_id ?: "");
        labels_set(&labels, "kernel", newest.kernel_release ?: "");
    }
    array_for_each (label, &newest.labels.list)
        set_host_label(&labels, label);
    array_for_each (label, &labels.list) {
        array_push(&pairs, label->name);
        array_push(&pairs, label->value);
    }
    array_push(&pairs, NULL);
    exposition_add(out, &info, pairs.items, 1);
}

static void add_shipping(struct exposition *out, const char *folder)
{
    static const struct metric lag = {"perfcomp_ship_lag_seconds",
                                      "Time since all that was ready had last been sent."};
    struct shipping_status statuses[SHIPPING_DESTINATIONS];
    bool is_known[SHIPPING_DESTINATIONS];

    for (size_t j = 0; j < SHIPPING_DESTINATIONS; j++) {
        is_known[j] = shipping_status_read(folder, shipping_destinations[j], &statuses[j]);
        if (is_known[j])
            exposition_add(out, &lag,
                           (const char *[]){"destination", shipping_destinations[j], NULL},
                           (double)shipping_lag_ns(&statuses[j]) / NS_PER_SEC);
    }
    for (size_t i = 0; i < SHIPPING_COUNTS; i++)
        for (size_t j = 0; j < SHIPPING_DESTINATIONS; j++)
            if (is_known[j])
                exposition_add(out, &shipping_metrics[i],
                               (const char *[]){"destination", shipping_destinations[j], NULL},
                               (double)statuses[j].counts[i]);
}

static void add_status(struct exposition *out, const struct invocation *call, json_object *reply)
{
    static const struct metric up = {"perfcomp_up", "1 if the daemon answers."};
    const char *store = reply ? json_get_text(reply, "store") : call->store;
    _cleanup_json_ json_object *status = NULL;

    store = store ? store : DEFAULT_STORE;
    status = reply ? json_object_get(reply) : status_from_store(store);
    exposition_add(out, &up, NULL, reply != NULL);
    add_info(out, store, json_get_text(status, "version"));
    for (size_t i = 0; i < ARRAY_SIZE(daemon_fields); i++)
        add_field(out, &daemon_fields[i], status, NULL);
    for (size_t i = 0; i < ARRAY_SIZE(disk_fields); i++)
        add_field(out, &disk_fields[i], json_get(status, "disk", json_type_object), NULL);
    add_sessions(out, json_get(status, "sessions", json_type_array));
}

static int collect(const struct options *options, struct exposition *out)
{
    _cleanup_json_ json_object *reply = NULL;
    int r = command_get_status(options->call, NULL, &reply);

    /* A daemon that is stuck counts as down. Being refused says nothing about either. */
    if (r == -EACCES || r == -EUSAGE)
        return r;
    add_status(out, options->call, reply);
    add_shipping(out, shipping_state_folder(options->ship_state));
    return 0;
}

static int answer_scrape(void *options, struct exchange *exchange)
{
    _cleanup_(exposition_done) struct exposition out = {0};
    int r = collect(options, &out);

    if (r >= 0)
        (void)fwrite(out.text.data, 1, out.text.size, exchange->out);
    return r;
}

static int serve_metrics(struct options *options)
{
    static const struct route routes[] = {
        {"/metrics", "text/plain; version=0.0.4; charset=utf-8", 0, answer_scrape},
        {0},
    };
    _cleanup_(server_freep) struct server *server = NULL;
    int r = server_new(options->address, routes, options, &server);

    if (r < 0)
        return r;
    server_make_public(server);
    log_info("serving /metrics on port %u", server_port(server));
    return server_run(server);
}

static int run_metrics(struct invocation *call)
{
    _cleanup_(exposition_done) struct exposition out = {0};
    struct options options = {.call = call};
    int r =
        command_parse(call, (const struct flag_group[]){{.flags = flags, .target = &options}, {0}});

    if (r <= 0)
        return r;
    if (options.address && options.output)
        return fail(-EUSAGE, "--listen and --output exclude each other; give one");
    r = collect(&options, &out);
    if (r < 0)
        return r;
    if (options.address)
        return serve_metrics(&options);
    return write_file_at(AT_FDCWD, options.output ?: "-", 0644, out.text.data, out.text.size);
}

const struct command metrics_command = {
    .name = "metrics",
    .synopsis = "[-o FILE | --listen ADDRESS:PORT]",
    .summary = "print metrics in Prometheus's text format",
    .details = "With the daemon down, perfcomp_up is 0 and the rest comes from the store.\n",
    .takes = COMMAND_TAKES_NOTHING,
    .run = run_metrics,
};
