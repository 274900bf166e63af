#include "base/log.h"
#include "base/text.h"
#include "commands/command.h"
#include "store/catalog.h"
#include "store/trims.h"
#include "views/table.h"

#include <stdio.h>

struct listed_incident {
    const struct catalog_entry *entry;
    char *reason;
    const struct catalog_entry *waits; /* or NULL */
};

struct contents {
    struct catalog segments, waits, incident_files, incident_waits;
    struct gaps gaps, wait_gaps;
    struct trims trims;
    ARRAY(struct listed_incident) incidents;
};

static void contents_done(struct contents *contents)
{
    array_for_each (incident, &contents->incidents)
        free(incident->reason);
    array_free(&contents->incidents);
    catalog_done(&contents->segments);
    catalog_done(&contents->incident_files);
    catalog_done(&contents->waits);
    catalog_done(&contents->incident_waits);
    gaps_done(&contents->gaps);
    gaps_done(&contents->wait_gaps);
    array_free(&contents->trims.list);
}

static const struct catalog_entry *find_waits(const struct contents *contents, const char *incident)
{
    _cleanup_free_ char *path = incident_waits_path(incident);

    array_for_each (entry, &contents->incident_waits.entries)
        if (streq(entry->path, path))
            return entry;
    return NULL;
}

/* Without a name, those of every session: nobody should have to guess where one was saved. */
static void load_incidents(struct contents *contents, const char *store,
                           const struct invocation *call)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, store);
    int r = catalog_add_folder(&contents->incident_files, folder);

    if (r < 0 && r != -ENOENT)
        log_warning("%s", error_text(r));
    if (call->session_named)
        catalog_keep_session(&contents->incident_files, call->session);
    catalog_sort(&contents->incident_files);
    catalog_split_waits(&contents->incident_files, &contents->incident_waits);
    array_for_each (entry, &contents->incident_files.entries) {
        _cleanup_(segment_freep) struct segment *segment = NULL;
        const char *reason =
            catalog_open(entry, &segment) >= 0 ? segment->description.reason : NULL;

        array_push(&contents->incidents,
                   (struct listed_incident){entry, xstrdup(reason ?: ""),
                                            find_waits(contents, entry->path)});
    }
}

/* Those that bear on what is listed. */
static void load_trims(struct contents *contents, const char *store, const struct invocation *call)
{
    _cleanup_(array_done) struct trims all = {0};
    int r = trims_load(store, &all);

    if (r < 0)
        log_warning("%s", error_text(r));
    array_for_each (trim, &all.list)
        if (streq(trim->session, call->session) ||
            (trim->limit == LIMIT_INCIDENT_KEEP_SIZE && !call->session_named))
            trims_add(&contents->trims, trim);
}

static int load(struct contents *contents, const char *store, const struct invocation *call)
{
    /* With an end, so that the time since a daemon died is a gap. */
    struct window window = {instant_at_wall(INT64_MIN), instant_at_wall(INT64_MAX - 1)};
    int r = catalog_load_session(&contents->segments, store, call->session);

    if (r >= 0)
        r = catalog_load_waits(&contents->waits, store, call->session, &window);
    if (r < 0)
        return r;
    catalog_add_gaps(&contents->segments, &window, &contents->gaps);
    catalog_add_gaps(&contents->waits, &window, &contents->wait_gaps);
    load_incidents(contents, store, call);
    load_trims(contents, store, call);
    catalog_warn_rejects(&contents->segments);
    catalog_warn_rejects(&contents->waits);
    catalog_warn_rejects(&contents->incident_files);
    return 0;
}

static json_object *append_file(json_object *list, const struct catalog_entry *entry)
{
    json_object *item = json_append(list, json_new_object());

    json_set_file(item, entry->path, &entry->summary, entry->bytes);
    return item;
}

/* Under KEY, those of a stream's files that stock perf opens; the others go to ARCHIVES. */
static void set_segments(json_object *root, const char *key, const struct catalog *catalog,
                         json_object *archives)
{
    json_object *segments = json_set(root, key, json_new_array());

    array_for_each (entry, &catalog->entries) {
        if (entry->is_packed)
            json_set_text(append_file(archives, entry), "stream",
                          entry->summary.stream == STREAM_WAITS ? "waits" : "cpu");
        else
            json_set_text(append_file(segments, entry), "state",
                          entry->is_open ? "open" : "sealed");
    }
}

static void print_json(const struct contents *contents)
{
    _cleanup_json_ json_object *root = json_new_object();
    json_object *archives = json_new_array(), *incidents, *trims;

    set_segments(root, "segments", &contents->segments, archives);
    json_set(root, "gaps", gaps_to_json(&contents->gaps));
    set_segments(root, "wait_segments", &contents->waits, archives);
    json_set(root, "wait_gaps", gaps_to_json(&contents->wait_gaps));
    json_set(root, "archives", archives);
    incidents = json_set(root, "incidents", json_new_array());
    array_for_each (incident, &contents->incidents) {
        json_object *item = append_file(incidents, incident->entry);

        json_set_text(item, "reason", incident->reason);
        json_set_text(item, "session", incident->entry->summary.session);
        if (incident->waits)
            json_set_text(item, "waits_path", incident->waits->path);
    }
    trims = json_set(root, "deleted_early", json_new_array());
    array_for_each (trim, &contents->trims.list)
        json_append(trims, trim_to_json(trim));
    json_print(root);
}

/* The caller adds two more: the file, and a note on it. */
static void add_columns(struct table *table)
{
    table_add_column(table, "START", COLUMN_TEXT, 0);
    table_add_column(table, "LENGTH", COLUMN_NUMBER, 0);
    table_add_column(table, "SAMPLES", COLUMN_NUMBER, 2);
    table_add_column(table, "SIZE", COLUMN_NUMBER, 3);
}

struct file_row {
    const char *start;
    uint64_t length_ns, samples, bytes;
    const char *file, *note;
};

static void add_row(struct table *table, const struct file_row *row)
{
    table_add_cell(table, STYLE_PLAIN, row->start);
    table_add_cell(table, STYLE_PLAIN, format_duration(row->length_ns).text);
    table_add_cell(table, STYLE_PLAIN, format_count(row->samples).text);
    table_add_cell(table, STYLE_PLAIN, format_size(row->bytes).text);
    table_add_cell(table, STYLE_PLAIN, row->file);
    table_add_cell(table, STYLE_PLAIN, row->note);
}

static void add_file(struct table *table, const struct catalog_entry *entry, const char *note)
{
    const struct span *span = &entry->summary.span;
    struct short_text start = format_time(span_wall_start(span));

    add_row(table,
            &(struct file_row){start.text, span->end_ns - span->start_ns, entry->summary.samples,
                               entry->bytes, basename(entry->path), note});
}

static void print_segments(const struct catalog *catalog, const struct terminal *terminal)
{
    size_t count = catalog->entries.count;
    _cleanup_free_ char *files =
        xasprintf("%s segment%s", format_count(count).text, count == 1 ? "" : "s");
    struct file_row total = {.start = "in all", .file = files, .note = ""};
    _cleanup_(table_done) struct table table = {0};

    add_columns(&table);
    table_add_column(&table, "SEGMENT", COLUMN_TEXT, 1);
    table_add_column(&table, "", COLUMN_TEXT, 4);
    array_for_each (entry, &catalog->entries) {
        add_file(&table, entry,
                 entry->is_packed  ? "packed"
                 : !entry->is_open ? ""
                 : entry->is_live  ? "being written"
                                   : "not repaired yet");
        total.samples += entry->summary.samples;
        total.bytes += entry->bytes;
        total.length_ns += entry->summary.span.end_ns - entry->summary.span.start_ns;
    }
    add_row(&table, &total);
    table_print(&table, terminal);
}

/* They follow the CPU stream's, so a second table would say little. */
static void print_waits(const struct catalog *waits)
{
    size_t count = waits->entries.count;
    uint64_t length_ns = 0, bytes = 0;

    array_for_each (entry, &waits->entries) {
        length_ns += entry->summary.span.end_ns - entry->summary.span.start_ns;
        bytes += entry->bytes;
    }
    printf("\nWaits: %s since %s, %s in %s file%s\n", format_duration(length_ns).text,
           format_time(span_wall_start(&waits->entries.items[0].summary.span)).text,
           format_size(bytes).text, format_count(count).text, count == 1 ? "" : "s");
}

static void print_incidents(const struct contents *contents, const struct terminal *terminal)
{
    _cleanup_(table_done) struct table table = {0};

    puts("\nIncidents:");
    add_columns(&table);
    table_add_column(&table, "FILE", COLUMN_TEXT, 0);
    table_add_column(&table, "REASON", COLUMN_TEXT, 0);
    array_for_each (incident, &contents->incidents)
        add_file(&table, incident->entry, incident->reason);
    table_print(&table, terminal);
}

static void print_text(const struct contents *contents)
{
    struct terminal terminal = terminal_describe(stdout);

    if (contents->segments.entries.count)
        print_segments(&contents->segments, &terminal);
    if (contents->waits.entries.count)
        print_waits(&contents->waits);
    if (contents->gaps.list.count)
        puts("\nGaps:");
    array_for_each (gap, &contents->gaps.list) {
        _cleanup_free_ char *text = gap_describe(gap);

        puts(text);
    }
    if (contents->incidents.count)
        print_incidents(contents, &terminal);
    if (contents->trims.list.count)
        puts("\nDeleted early:");
    array_for_each (trim, &contents->trims.list) {
        _cleanup_free_ char *text = trim_describe(trim);
        _cleanup_free_ char *printable = text_printable(text);

        puts(printable);
    }
}

static int run_list(struct invocation *call)
{
    _cleanup_(store_access_done) struct store_access access = {0};
    _cleanup_(contents_done) struct contents contents = {0};
    int r = command_parse(call, NULL);

    if (r <= 0)
        return r;
    r = command_find_store(call, &access);
    if (r >= 0)
        r = load(&contents, access.path, call);
    if (r < 0)
        return r;
    if (call->json) {
        print_json(&contents);
        return 0;
    }
    if (!contents.segments.entries.count)
        log_notice("%s", error_text(fail_for_empty_session(access.path, call->session)));
    print_text(&contents);
    return 0;
}

const struct command list_command = {
    .name = "list",
    .synopsis = "[NAME]",
    .summary = "show a session's segments, gaps and incidents",
    .details =
        "The files are in STORE/sessions/NAME and STORE/incidents; --json gives their paths.\n"
        "An open segment is shown as of its last flush. What a size limit has deleted\n"
        "before its keep-time is summed up at the end.\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_list,
};
