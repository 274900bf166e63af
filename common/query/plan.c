#include "query/plan.h"

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "input/wait_sample.h"
#include "query/event_set.h"
#include "store/no_waits.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <xxhash.h>

/* What was learnt by reading a loose input, before the window is known. */
struct loose_file {
    struct planned_file file;
    bool is_of_wanted_host;
    bool clock_estimated, has_cpu_time, has_other_samples;
};

struct loose_files {
    ARRAY(struct loose_file) list;
};

static void planned_file_done(struct planned_file *file)
{
    source_free(take_ptr(&file->source));
    array_free(&file->stretches);
    gaps_done(&file->gaps);
}

static void loose_files_done(struct loose_files *files)
{
    array_for_each (loose, &files->list)
        planned_file_done(&loose->file);
    array_free(&files->list);
}

void plan_done(struct plan *plan)
{
    array_for_each (file, &plan->files)
        planned_file_done(file);
    array_free(&plan->files);
    gaps_done(&plan->gaps);
    inputs_done(&plan->inputs);
}

int plan_open_file(const struct planned_file *file, const struct source_environment *environment,
                   struct source **ret)
{
    _cleanup_close_ int fd = -1;
    struct segment *segment;
    int r;

    if (file->entry) {
        r = catalog_open(file->entry, &segment);
        if (r < 0)
            return r == -ENOENT ? 0 : r;
        r = source_from_segment(segment, file->name, environment, ret);
    } else {
        fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        r = fd < 0 ? fail_errno("cannot open %s", file->name)
                   : source_open(fd, file->name, environment, ret);
    }
    return r < 0 ? r : 1;
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static uint64_t origin_of(const struct segment_summary *summary)
{
    return hash_text(summary->session,
                     XXH3_64bits(&summary->span.boot, sizeof(summary->span.boot)) +
                         summary->stream);
}

static bool keeps_only_some_tasks(const struct description *description)
{
    _cleanup_json_ json_object *settings = json_tokener_parse(description->settings ?: "{}");

    return description->filter || json_object_object_get(settings, "unit") ||
           json_object_object_get(settings, "cgroup") || json_object_object_get(settings, "pid");
}

static const char *host_of_segment(const struct description *description)
{
    return labels_get(&description->labels, "host") ?: description->hostname ?: "";
}

/* Any name matches itself, even one that as a glob would not. Host names have no case. */
static bool is_wanted_host(const struct selection *selection, const char *host)
{
    if (selection->host && !streq(selection->host, host))
        return false;
    array_for_each (glob, &selection->hosts.list)
        if (streq(*glob, host) || fnmatch(*glob, host, FNM_NOESCAPE | FNM_CASEFOLD) == 0)
            return true;
    return selection->hosts.list.count == 0;
}

static struct sampling sampling_of_segment(const struct description *description)
{
    const struct described_event *event = description->events.items;

    if (!event)
        return (struct sampling){0};
    return (struct sampling){hash_text(host_of_segment(description), 0),
                             hash_text(event->name ?: "", 0), clock_period_ns(&event->attr),
                             keeps_only_some_tasks(description), wait_attr_matches(&event->attr)};
}

/* Of several events, the one that is likely to be shown. */
static struct sampling sampling_of_source(const struct source *source, const char *wanted)
{
    struct sampling sampling = {.host = hash_text(labels_get(&source->labels, "host") ?: "", 0)};

    if (source->segment && !source->recording)
        return sampling_of_segment(&source->segment->description);
    array_for_each (event, &source->events->list) {
        sampling.event = hash_text((*event)->name, 0);
        sampling.is_of_waits = event_wait_form(*event) != WAIT_FORM_NONE;
        if (!wanted || event_is_called((*event)->name, wanted))
            break;
    }
    return sampling;
}

static void note_events(struct loose_file *loose, const struct source *source)
{
    array_for_each (event, &source->events->list) {
        bool is_of_waits = event_wait_form(*event) != WAIT_FORM_NONE;

        loose->file.has_waits |= is_of_waits;
        loose->has_cpu_time |= event_is_clock(&(*event)->attr);
        loose->has_other_samples |= !is_of_waits;
    }
}

static int read_loose_file(struct plan *plan, const char *path, const struct selection *selection,
                           const struct source_environment *environment, struct loose_files *files)
{
    struct loose_file loose = {.file = {.path = path, .name = inputs_name_of(&plan->inputs, path)}};
    _cleanup_(source_freep) struct source *source = NULL;
    int r = plan_open_file(&loose.file, environment, &source);
    const char *host;

    if (r <= 0)
        return r;
    host = labels_get(&source->labels, "host");
    loose.file.origin = source->segment && source->segment->summary.session[0]
                            ? origin_of(&source->segment->summary)
                            : hash_text(host ? host : "", 0);
    loose.is_of_wanted_host = is_wanted_host(selection, host ?: "");
    loose.file.bytes = source->size;
    loose.file.sampling =
        sampling_of_source(source, plan->time == TIME_WAITS ? WAIT_EVENT_NAME : selection->event);
    note_events(&loose, source);
    loose.file.span = plan->time != TIME_CPU && source->recording && !source->is_indexed
                          ? source->life
                          : source->span;
    loose.clock_estimated = source->clock_estimated;
    array_for_each (gap, &source->gaps.list)
        array_push(&loose.file.gaps.list, *gap);
    /* Keeping the context of many would make memory follow their number. */
    if (plan->inputs.loose.count == 1)
        loose.file.source = take_ptr(&source);
    array_push(&files->list, loose);
    return 0;
}

static int read_loose_files(struct plan *plan, struct source_environment environment,
                            const struct selection *selection, struct loose_files *files)
{
    _cleanup_(progress_done) struct progress progress = {0};
    uint64_t total = 0;
    struct stat status;

    array_for_each (loose, &plan->inputs.loose)
        total += stat(loose->path, &status) == 0 ? (uint64_t)status.st_size : 0;
    progress_start(&progress, &selection->observer, "reading processes", total);
    environment.progress = &progress;
    array_for_each (loose, &plan->inputs.loose) {
        int r = read_loose_file(plan, loose->path, selection, &environment, files);

        if (r == -ECANCELED || (r < 0 && loose->was_named))
            return r;
        if (r < 0)
            problems_add_damage(environment.problems, "a file is left out", error_text(r));
    }
    if (files->list.count == 0 && plan->inputs.catalog.entries.count == 0 &&
        plan->inputs.waits.entries.count == 0)
        return problems_fail(environment.problems);
    return 0;
}

static struct instant end_of_input(const struct catalog *catalog, const struct loose_files *files)
{
    struct instant end = instant_at_wall(INT64_MIN);

    if (catalog->entries.count > 0)
        end = catalog_last_window(catalog, 0).until;
    array_for_each (loose, &files->list)
        if (span_wall_end(&loose->file.span) > end.wall_ns)
            end = instant_at_wall(span_wall_end(&loose->file.span));
    return end;
}

static struct window choose_window(const struct plan *plan, const struct selection_window *wanted,
                                   const struct loose_files *files)
{
    const struct inputs *inputs = &plan->inputs;
    const struct catalog *catalog =
        plan->time == TIME_WAITS && !inputs->catalog.is_store && inputs->waits.entries.count
            ? &inputs->waits
            : &inputs->catalog;

    if (!wanted->is_given)
        return catalog->is_store ? catalog_last_window(catalog, WINDOW_DEFAULT_NS) : window_all();
    if (wanted->last_ns && !catalog->is_store)
        return window_ending(end_of_input(catalog, files), wanted->last_ns);
    return wanted->bounds;
}

static void add_stretches(struct planned_file *file, const struct window *window,
                          const struct span *spans, size_t count)
{
    bool may_grow = file->entry && file->entry->is_open;

    for (size_t i = 0; i < count; i++) {
        struct stretch stretch;

        if (!window_clip(window, &spans[i], &stretch.span))
            continue;
        stretch.accepts = (struct validity){stretch.span.start_ns, stretch.span.end_ns};
        if (i == 0 && stretch.span.start_ns == spans[i].start_ns)
            stretch.accepts.from = 0;
        if (i == count - 1 && stretch.span.end_ns == spans[i].end_ns && !may_grow)
            stretch.accepts.until = UINT64_MAX;
        array_push(&file->stretches, stretch);
    }
}

static void add_loose_file(struct plan *plan, struct loose_file *loose)
{
    if (plan->time == TIME_WAITS && !loose->file.has_waits)
        return;
    add_stretches(&loose->file, &plan->window, &loose->file.span, 1);
    if (loose->file.stretches.count == 0)
        return;
    array_for_each (gap, &loose->file.gaps.list)
        gaps_add(&plan->gaps, gap, &plan->window);
    plan->clock_estimated |= loose->clock_estimated;
    array_push(&plan->files, loose->file);
    loose->file = (struct planned_file){0};
}

/* The file before ENTRY, if one session wrote both: then the host is one, whatever it was called.
 */
static const struct planned_file *predecessor(const struct plan *plan,
                                              const struct catalog_entry *entry)
{
    const struct planned_file *last = plan->files.count ? array_last(&plan->files) : NULL;
    const struct segment_summary *earlier = last ? &last->entry->summary : NULL;

    if (!last || plan->inputs.catalog.is_store)
        return last;
    return earlier->sequence && earlier->sequence + 1 == entry->summary.sequence &&
                   earlier->host_key == entry->summary.host_key &&
                   streq(earlier->session, entry->summary.session) &&
                   span_wall_end(&earlier->span) <=
                       span_wall_start(&entry->summary.span) + SEGMENT_ORDER_SLACK_NS
               ? last
               : NULL;
}

/* Most of a session's segments need no more than their footer. */
static void add_entry(struct plan *plan, const struct catalog_entry *entry)
{
    const struct segment_summary *summary = &entry->summary;
    const struct planned_file *before = predecessor(plan, entry);
    bool is_alike =
        before && before->sampling.event && before->entry->summary.event_key == summary->event_key;
    _cleanup_(segment_freep) struct segment *segment = NULL;
    struct window all = window_all();
    struct planned_file file = {
        .entry = entry,
        .path = entry->path,
        .name = inputs_name_of(&plan->inputs, entry->path),
        .bytes = entry->bytes,
        .has_waits = summary->stream == STREAM_WAITS,
        .origin = origin_of(summary),
    };

    if (is_alike)
        file.sampling = before->sampling;
    if ((!is_alike || summary->end == SEGMENT_EXPORTED || summary->n_gaps > 0) &&
        catalog_open(entry, &segment) >= 0) {
        segment_add_gaps(segment, &plan->window, &plan->gaps);
        segment_add_gaps(segment, &all, &file.gaps);
        file.sampling = sampling_of_segment(&segment->description);
    }
    if (before)
        file.sampling.host = before->sampling.host;
    if (segment && summary->end == SEGMENT_EXPORTED)
        add_stretches(&file, &plan->window, segment->index.spans.items, segment->index.spans.count);
    else
        add_stretches(&file, &plan->window, &summary->span, 1);
    if (file.stretches.count > 0)
        array_push(&plan->files, file);
    else
        planned_file_done(&file);
}

static void add_entries(struct plan *plan, const struct catalog *catalog)
{
    array_for_each (entry, &catalog->entries)
        if (catalog_entry_overlaps(entry, &plan->window))
            add_entry(plan, entry);
    catalog_add_outer_gaps(catalog, &plan->window, &plan->gaps);
}

static int refuse_window(const struct plan *plan, const struct loose_files *files)
{
    int64_t first_ns = INT64_MAX, last_ns = INT64_MIN;
    bool is_estimated = false;

    if (files->list.count == 0) {
        int r = catalog_check_window(
            plan->time == TIME_WAITS ? &plan->inputs.waits : &plan->inputs.catalog, &plan->window);

        return r < 0
                   ? r
                   : fail(-ERANGE, "nothing was recorded in that window; leave it out to see all");
    }
    array_for_each (loose, &files->list) {
        first_ns = MIN(first_ns, span_wall_start(&loose->file.span));
        last_ns = MAX(last_ns, span_wall_end(&loose->file.span));
        is_estimated |= loose->clock_estimated;
    }
    return fail(-ERANGE, "nothing was recorded in that window: the input runs from %s to %s%s",
                format_time(first_ns).text, format_time(last_ns).text,
                is_estimated ? ", going by its modification time" : "");
}

static int check_waits(const struct plan *plan, const struct loose_files *files)
{
    const struct inputs *inputs = &plan->inputs;

    array_for_each (file, &plan->files)
        if (file->has_waits)
            return 0;
    if (inputs->catalog.entries.count || inputs->waits.entries.count)
        return fail_for_no_waits(&inputs->catalog, &inputs->waits, &plan->window);
    array_for_each (loose, &files->list)
        if (loose->file.has_waits)
            return refuse_window(plan, files);
    return fail(-ENODATA, "the input has no waits; perf records them with `perf record --off-cpu`");
}

/* Only a clock's samples are time, which can be added to that of waits. */
static int check_cpu_time(const struct plan *plan, const struct loose_files *files,
                          bool may_be_empty)
{
    bool has_cpu_time = false, has_other_event = false;

    array_for_each (file, &plan->files) {
        has_cpu_time |= file->sampling.period_ns > 0;
        has_other_event |=
            file->entry && !file->has_waits && file->sampling.event && !file->sampling.period_ns;
    }
    array_for_each (loose, &files->list) {
        has_cpu_time |= loose->has_cpu_time;
        has_other_event |= loose->has_other_samples && !loose->has_cpu_time;
    }
    if (has_other_event)
        return fail(-EINVAL, "--wall needs CPU time, and only cpu-clock and task-clock measure "
                             "that; use --waits, or record one of them");
    if (!has_cpu_time && !may_be_empty)
        return fail(-ENODATA, "--wall needs CPU time, and the input has only waits; use --waits, "
                              "or name the file with the CPU samples too");
    return 0;
}

static struct validity times_of(const struct planned_file *file)
{
    return (struct validity){file->stretches.items[0].span.start_ns,
                             array_last(&file->stretches)->span.end_ns};
}

static int compare_origins(const void *a, const void *b)
{
    const struct planned_file *left = *(struct planned_file *const *)a;
    const struct planned_file *right = *(struct planned_file *const *)b;

    return left->origin != right->origin ? COMPARE(left->origin, right->origin)
                                         : COMPARE(times_of(left).from, times_of(right).from);
}

static void add_shared_times(struct planned_file *file, struct validity times)
{
    bool is_first = file->shared.from == file->shared.until;

    file->shared.from = is_first ? times.from : MIN(file->shared.from, times.from);
    file->shared.until = MAX(file->shared.until, times.until);
}

/* Each file is held against the one that reaches furthest of those that begin before it. */
static void find_overlaps(struct plan *plan)
{
    _cleanup_(array_done) ARRAY(struct planned_file *) sorted = {0};
    struct planned_file *furthest = NULL;

    array_for_each (file, &plan->files)
        array_push(&sorted, file);
    array_sort(&sorted, compare_origins);
    array_for_each (item, &sorted) {
        struct validity times = times_of(*item);
        uint64_t reach =
            furthest && furthest->origin == (*item)->origin ? times_of(furthest).until : 0;

        if (furthest && times.from < reach) {
            add_shared_times(furthest, (struct validity){times.from, MIN(times.until, reach)});
            add_shared_times(*item, (struct validity){times.from, MIN(times.until, reach)});
        }
        if (times.until > reach)
            furthest = *item;
    }
}

static int compare_gap_kinds(const struct gap *left, const struct gap *right)
{
    if (left->cause != right->cause || left->cpu != right->cpu)
        return COMPARE((uint64_t)left->cause << 32 | left->cpu,
                       (uint64_t)right->cause << 32 | right->cpu);
    return left->lost != right->lost
               ? COMPARE(left->lost, right->lost)
               : memcmp(&left->span.boot, &right->span.boot, sizeof(left->span.boot));
}

/* A gap comes before those that lie inside it. */
static int compare_gaps(const void *a, const void *b)
{
    const struct gap *left = a, *right = b;
    int order = compare_gap_kinds(left, right);

    if (order == 0)
        order = COMPARE(left->span.start_ns, right->span.start_ns);
    return order ? order : COMPARE(right->span.end_ns, left->span.end_ns);
}

/* A snapshot tells of its segments' gaps again, perhaps cut, and those losses must not add up. */
static void merge_gaps(struct gaps *gaps)
{
    struct gap *list = gaps->list.items;
    size_t kept = 0;

    array_sort(&gaps->list, compare_gaps);
    array_for_each (gap, &gaps->list)
        if (kept == 0 || compare_gap_kinds(gap, &list[kept - 1]) != 0 ||
            gap->span.end_ns > list[kept - 1].span.end_ns)
            list[kept++] = *gap;
    gaps->list.count = kept;
    gaps_merge(gaps);
}

static void extend_window(struct plan *plan, const struct span *span)
{
    plan->start_ns = MIN(plan->start_ns, span_wall_start(span));
    plan->end_ns = MAX(plan->end_ns, span_wall_end(span));
}

static bool share_a_folder(const char *path, const char *other)
{
    const char *slash = strrchr(path, '/');

    return slash && strncmp(path, other, (size_t)(slash - path) + 1) == 0;
}

static void complete_plan(struct plan *plan)
{
    const char *previous = "";

    merge_gaps(&plan->gaps);
    find_overlaps(plan);
    plan->start_ns = INT64_MAX;
    plan->end_ns = INT64_MIN;
    array_for_each (gap, &plan->gaps.list)
        extend_window(plan, &gap->span);
    array_for_each (file, &plan->files) {
        array_for_each (stretch, &file->stretches)
            extend_window(plan, &stretch->span);
        if (!plan->inputs.catalog.is_store && !share_a_folder(file->path, previous))
            inputs_seek_symbols(&plan->inputs, file->path);
        previous = file->path;
        plan->bytes += file->bytes;
    }
}

/* Of a run of one session's segments, only the first is opened. */
static void keep_entries_of_host(struct catalog *catalog, const struct selection *selection)
{
    uint64_t run_key = 0, next_sequence = 0;
    bool is_wanted = false;
    size_t kept = 0;

    array_for_each (entry, &catalog->entries) {
        const struct segment_summary *summary = &entry->summary;
        _cleanup_(segment_freep) struct segment *segment = NULL;

        if (!run_key || summary->host_key != run_key || summary->sequence != next_sequence) {
            is_wanted = catalog_open(entry, &segment) >= 0 &&
                        is_wanted_host(selection, host_of_segment(&segment->description));
            run_key = segment && summary->sequence ? summary->host_key : 0;
        }
        next_sequence = summary->sequence + 1;
        if (is_wanted)
            catalog->entries.items[kept++] = *entry;
        else
            free(entry->path);
    }
    catalog->entries.count = kept;
}

static int keep_host(struct inputs *inputs, struct loose_files *files,
                     const struct selection *selection)
{
    size_t kept = 0;

    keep_entries_of_host(&inputs->catalog, selection);
    keep_entries_of_host(&inputs->waits, selection);
    array_for_each (loose, &files->list) {
        if (loose->is_of_wanted_host)
            files->list.items[kept++] = *loose;
        else
            planned_file_done(&loose->file);
    }
    files->list.count = kept;
    if (kept + inputs->catalog.entries.count + inputs->waits.entries.count == 0)
        return fail(-ENOENT, "the input has no host '%s'; `perfctl report --by host` lists them",
                    selection->host ?: selection->hosts.list.items[0]);
    return 0;
}

static enum time_choice choose_time(const struct inputs *inputs, const struct selection *selection)
{
    enum time_choice time = selection_time(selection);
    bool has_only_waits =
        inputs->waits.entries.count && !inputs->catalog.entries.count && !inputs->loose.count;

    return time == TIME_CPU && has_only_waits ? TIME_WAITS : time;
}

int plan_make(struct plan *plan, const struct selection *selection,
              const struct source_environment *environment)
{
    _cleanup_(loose_files_done) struct loose_files files = {0};
    const struct selection_window *wanted = &selection->window;
    int r = inputs_gather(&plan->inputs, selection, wanted->is_given ? &wanted->bounds : NULL);

    plan->time = choose_time(&plan->inputs, selection);
    if (r >= 0)
        r = read_loose_files(plan, *environment, selection, &files);
    if (r >= 0 && (selection->host || selection->hosts.list.count))
        r = keep_host(&plan->inputs, &files, selection);
    if (r < 0)
        return r;
    plan->window = choose_window(plan, wanted, &files);
    if (plan->time != TIME_WAITS)
        add_entries(plan, &plan->inputs.catalog);
    if (plan->time != TIME_CPU)
        add_entries(plan, &plan->inputs.waits);
    array_for_each (loose, &files.list)
        add_loose_file(plan, loose);
    if (plan->time != TIME_CPU && !wanted->may_be_empty)
        r = check_waits(plan, &files);
    if (r >= 0 && plan->time == TIME_WALL)
        r = check_cpu_time(plan, &files, wanted->may_be_empty);
    if (r < 0)
        return r;
    if (plan->files.count == 0 && !wanted->may_be_empty)
        return refuse_window(plan, &files);
    complete_plan(plan);
    if (plan->start_ns > plan->end_ns)
        plan->start_ns = plan->end_ns = wanted->bounds.since.wall_ns;
    return 0;
}
