#include "base/log.h"
#include "base/text.h"
#include "commands/store/commands.h"
#include "store/catalog.h"

#include <stdio.h>

struct incident {
    const struct catalog_entry *entry;
    char *reason;
};

struct listing {
    struct catalog segments, incident_files;
    struct gaps gaps;
    ARRAY(struct incident) incidents;
};

static void listing_done(struct listing *listing)
{
    array_for_each (incident, &listing->incidents)
        free(incident->reason);
    array_free(&listing->incidents);
    catalog_done(&listing->segments);
    catalog_done(&listing->incident_files);
    gaps_done(&listing->gaps);
}

/* Without a name, those of every session: nobody should have to guess where one was saved. */
static void load_incidents(struct listing *listing, const char *store,
                           const struct invocation *call)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, store);
    int r = catalog_add_folder(&listing->incident_files, folder);

    if (r < 0 && r != -ENOENT)
        log_warning("%s", error_text(r));
    if (call->session_named)
        catalog_keep_session(&listing->incident_files, call->session);
    catalog_sort(&listing->incident_files);
    array_for_each (entry, &listing->incident_files.entries) {
        _cleanup_(segment_freep) struct segment *segment = NULL;
        const char *reason =
            catalog_open(entry, &segment) >= 0 ? segment->description.reason : NULL;

        array_push(&listing->incidents, (struct incident){entry, xstrdup(reason ?: "")});
    }
}

static int load(struct listing *listing, const char *store, const struct invocation *call)
{
    /* With an end, so that the time since a daemon died is a gap. */
    struct window window = {instant_at_wall(INT64_MIN), instant_at_wall(INT64_MAX - 1)};
    int r = catalog_load_session(&listing->segments, store, call->session);

    if (r < 0)
        return r;
    catalog_add_gaps(&listing->segments, &window, &listing->gaps);
    load_incidents(listing, store, call);
    catalog_warn_rejects(&listing->segments);
    catalog_warn_rejects(&listing->incident_files);
    return 0;
}

static json_object *append_file(json_object *list, const struct catalog_entry *entry)
{
    json_object *item = json_append(list, json_new_object());

    json_set_file(item, entry->path, &entry->summary, entry->bytes);
    return item;
}

static void print_json(const struct listing *listing)
{
    _cleanup_json_ json_object *root = json_new_object();
    json_object *segments = json_set(root, "segments", json_new_array());
    json_object *incidents;

    array_for_each (entry, &listing->segments.entries)
        json_set_text(append_file(segments, entry), "state", entry->is_open ? "open" : "sealed");
    json_set(root, "gaps", gaps_to_json(&listing->gaps));
    incidents = json_set(root, "incidents", json_new_array());
    array_for_each (incident, &listing->incidents) {
        json_object *item = append_file(incidents, incident->entry);

        json_set_text(item, "reason", incident->reason);
        json_set_text(item, "session", incident->entry->summary.session);
    }
    json_print(root);
}

#define ROW_FORMAT "%-25s %9s %11s %10s  %s"

static void print_row(const struct catalog_entry *entry)
{
    const struct span *span = &entry->summary.span;
    _cleanup_free_ char *name = text_printable(basename(entry->path));

    printf(ROW_FORMAT, format_time(span_wall_start(span)).text,
           format_duration(span->end_ns - span->start_ns).text,
           format_count(entry->summary.samples).text, format_size(entry->bytes).text, name);
}

static void print_segments(const struct catalog *catalog)
{
    uint64_t samples = 0, bytes = 0, recorded_ns = 0;
    size_t count = catalog->entries.count;

    printf(ROW_FORMAT "\n", "START", "LENGTH", "SAMPLES", "SIZE", "SEGMENT");
    array_for_each (entry, &catalog->entries) {
        print_row(entry);
        puts(!entry->is_open ? "" : entry->is_live ? " (being written)" : " (not repaired yet)");
        samples += entry->summary.samples;
        bytes += entry->bytes;
        recorded_ns += entry->summary.span.end_ns - entry->summary.span.start_ns;
    }
    printf(ROW_FORMAT " segment%s\n", "in all", format_duration(recorded_ns).text,
           format_count(samples).text, format_size(bytes).text, format_count(count).text,
           count == 1 ? "" : "s");
}

static void print_text(const struct listing *listing)
{
    if (listing->segments.entries.count)
        print_segments(&listing->segments);
    if (listing->gaps.list.count)
        puts("\nGaps:");
    array_for_each (gap, &listing->gaps.list) {
        _cleanup_free_ char *text = gap_describe(gap);

        puts(text);
    }
    if (listing->incidents.count)
        puts("\nIncidents:");
    array_for_each (incident, &listing->incidents) {
        _cleanup_free_ char *reason = text_printable(incident->reason);

        print_row(incident->entry);
        printf("  %s\n", reason);
    }
}

static int run_list(struct invocation *call)
{
    _cleanup_(store_access_done) struct store_access access = {0};
    _cleanup_(listing_done) struct listing listing = {0};
    int r = command_parse(call, NULL);

    if (r <= 0)
        return r;
    r = command_find_store(call, &access);
    if (r >= 0)
        r = load(&listing, access.path, call);
    if (r < 0)
        return r;
    if (call->json) {
        print_json(&listing);
        return 0;
    }
    if (!listing.segments.entries.count)
        log_notice("%s", error_text(fail_for_empty_session(access.path, call->session)));
    print_text(&listing);
    return 0;
}

const struct command list_command = {
    .name = "list",
    .synopsis = "[NAME]",
    .summary = "show a session's segments, gaps and incidents",
    .details =
        "The files are in STORE/sessions/NAME and STORE/incidents; --json gives their paths.\n"
        "An open segment is shown as of its last flush.\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_list,
};
