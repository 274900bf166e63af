/*
 * A loss is made up for in one of two ways. Our own clocks lose the samples of halted CPUs and of
 * unwanted tasks along with the others, so their count tells only for how long a CPU was blind.
 * For any other recording the count is held against the samples that were kept, which takes a scan.
 * Lost waits are not made up for: a count says nothing of how long they were.
 */
#include "query/exposure.h"

#include <math.h>

/* When at least one of some files was recording. All zeros is empty. */
struct recorded_time {
    struct wall_ranges ranges;
    /* Of the run of files with the latest origin. */
    uint64_t origin, reach_ns, elapsed_ns;
};

/* Leaves it empty. */
static void recorded_time_done(struct recorded_time *time)
{
    array_free(&time->ranges.list);
    *time = (struct recorded_time){0};
}

/* In the plan's order. */
static void recorded_time_add(struct recorded_time *time, const struct planned_file *file)
{
    if (file->origin != time->origin)
        time->reach_ns = time->elapsed_ns = 0;
    time->origin = file->origin;
    array_for_each (stretch, &file->stretches) {
        const struct span *span = &stretch->span;

        array_push(&time->ranges.list,
                   (struct wall_range){span_wall_start(span), span_wall_end(span)});
        time->elapsed_ns += span->end_ns - CLAMP(time->reach_ns, span->start_ns, span->end_ns);
        time->reach_ns = MAX(time->reach_ns, span->end_ns);
    }
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct wall_range *)a)->start_ns,
                   ((const struct wall_range *)b)->start_ns);
}

static void recorded_time_seal(struct recorded_time *time)
{
    struct wall_range *ranges = time->ranges.list.items;
    size_t kept = 0;

    array_sort(&time->ranges.list, compare_ranges);
    array_for_each (range, &time->ranges.list) {
        if (kept > 0 && range->start_ns <= ranges[kept - 1].end_ns)
            ranges[kept - 1].end_ns = MAX(ranges[kept - 1].end_ns, range->end_ns);
        else
            ranges[kept++] = *range;
    }
    time->ranges.list.count = kept;
}

static uint64_t recorded_time_total(const struct recorded_time *time)
{
    uint64_t shown_ns =
        wall_ranges_within(&time->ranges, (struct wall_range){INT64_MIN, INT64_MAX});

    /* After a step back, the wall clock shows the same times twice. */
    return MAX(shown_ns, time->elapsed_ns);
}

/* In the place of a bucket. */
#define WHOLE_WINDOW UINT32_MAX

/* With less of its time observed than this, a cell's samples say nothing about the rest. */
#define OBSERVED_SHARE_MIN 0.01

/* One CPU, or all of them, in one bucket or in the whole window. Only where something is amiss. */
struct cell {
    double blind_ns, lost;
    atomic_uint_fast64_t kept;
    double scale;
    bool is_blind;
};

struct loss {
    struct wall_range times;
    uint32_t cpu;
    double blind_share; /* of the times */
    uint64_t lost;      /* if it is to be held against the samples kept */
};

/* All that one host recorded of one event. */
struct host_event {
    uint64_t event;
    uint64_t period_ns; /* the longest, of our own clocks */
    struct recorded_time time;
    ARRAY(struct loss) losses;
    struct map cells;
};

struct exposed_file {
    struct host_event *host_event;
    struct gaps damage;
    bool is_unreadable;
};

struct exposure {
    const struct plan *plan;
    const struct profile *profile;
    bool as_totals;
    struct exposed_file *files; /* as in the plan */
    struct map host_events;     /* by host and event */
    struct map events;          /* struct recorded_time, of all hosts */
    bool is_provisional, is_revised;
};

static struct exposed_file *exposed(const struct exposure *exposure,
                                    const struct planned_file *file)
{
    return &exposure->files[file - exposure->plan->files.items];
}

static uint64_t cell_key(uint32_t cpu, uint32_t bucket)
{
    return (uint64_t)cpu << 32 | bucket;
}

static struct cell *cell_at(struct host_event *host_event, uint32_t cpu, uint32_t bucket)
{
    struct cell *cell = map_get(&host_event->cells, cell_key(cpu, bucket));

    if (!cell) {
        cell = xnew(struct cell);
        map_put(&host_event->cells, cell_key(cpu, bucket), cell);
    }
    return cell;
}

static double time_in(const struct exposure *exposure, const struct recorded_time *time,
                      uint32_t bucket)
{
    if (bucket == WHOLE_WINDOW)
        return (double)recorded_time_total(time);
    return (double)wall_ranges_within(&time->ranges, bucket_range(exposure->profile, bucket));
}

static bool took_every_sample(const struct gap *gap)
{
    /* Damaged context, which is about no CPU, costs names and not samples. */
    if (gap->cause == GAP_DAMAGED)
        return gap->lost || gap->cpu != CPU_ANY;
    return gap->cause == GAP_MULTIPLEXED && !gap->lost;
}

static void add_loss(struct host_event *host_event, const struct sampling *sampling,
                     const struct gap *gap)
{
    struct loss loss = {{span_wall_start(&gap->span), span_wall_end(&gap->span)}, gap->cpu, 0, 0};
    bool is_of_kept_samples = gap->cause == GAP_QUEUE_FULL;

    /* A CPU that is offline runs nothing. */
    if (loss.times.end_ns <= loss.times.start_ns || gap->cause == GAP_CPU_OFFLINE ||
        sampling->is_of_waits)
        return;
    if (took_every_sample(gap) || (is_of_kept_samples && sampling->period_ns))
        loss.blind_share = 1;
    else if (sampling->period_ns)
        loss.blind_share = fmin(1, (double)gap->lost * (double)sampling->period_ns /
                                       (double)(gap->span.end_ns - gap->span.start_ns));
    else if (is_of_kept_samples || !sampling->is_selective)
        loss.lost = gap->lost;
    if (loss.blind_share > 0 || loss.lost)
        array_push(&host_event->losses, loss);
}

static void add_file(struct exposure *exposure, const struct planned_file *file)
{
    const struct exposed_file *known = exposed(exposure, file);
    struct host_event *host_event = known->host_event;

    if (known->is_unreadable)
        return;
    host_event->period_ns = MAX(host_event->period_ns, file->sampling.period_ns);
    recorded_time_add(&host_event->time, file);
    recorded_time_add(map_get(&exposure->events, host_event->event), file);
    array_for_each (gap, &file->gaps.list)
        add_loss(host_event, &file->sampling, gap);
    array_for_each (gap, &known->damage.list)
        add_loss(host_event, &file->sampling, gap);
}

/* Gives CELL the part of LOSS that lies in RANGE and was recorded. */
static void charge(struct host_event *host_event, const struct loss *loss, struct wall_range range,
                   uint32_t bucket)
{
    struct wall_range part = {MAX(range.start_ns, loss->times.start_ns),
                              MIN(range.end_ns, loss->times.end_ns)};
    double ns = (double)wall_ranges_within(&host_event->time.ranges, part);
    struct cell *cell = ns > 0 ? cell_at(host_event, loss->cpu, bucket) : NULL;

    if (!cell)
        return;
    cell->blind_ns += ns * loss->blind_share;
    cell->lost += ns * (double)loss->lost /
                  (double)((uint64_t)loss->times.end_ns - (uint64_t)loss->times.start_ns);
}

static void charge_buckets(const struct profile *profile, struct host_event *host_event,
                           const struct loss *loss)
{
    int64_t start_ns = MAX(loss->times.start_ns, profile->bucket_origin_ns);
    uint64_t bucket = ((uint64_t)start_ns - (uint64_t)profile->bucket_origin_ns) / profile->step_ns;

    for (; bucket < profile->bucket_count; bucket++) {
        struct wall_range range = bucket_range(profile, (uint32_t)bucket);

        if (range.start_ns >= loss->times.end_ns)
            return;
        charge(host_event, loss, range, (uint32_t)bucket);
    }
}

static int compare_losses(const void *left, const void *right)
{
    const struct loss *a = left, *b = right;

    if (a->cpu != b->cpu)
        return COMPARE(a->cpu, b->cpu);
    if (a->times.start_ns != b->times.start_ns)
        return COMPARE(a->times.start_ns, b->times.start_ns);
    if (a->times.end_ns != b->times.end_ns)
        return COMPARE(b->times.end_ns, a->times.end_ns);
    return COMPARE(b->blind_share, a->blind_share) ?: COMPARE(a->lost, b->lost);
}

/* A snapshot tells of its segments' losses again, and no time is blind twice. */
static void charge_losses(const struct exposure *exposure, struct host_event *host_event)
{
    const struct loss *previous = NULL;
    int64_t blind_until_ns = INT64_MIN;

    array_sort(&host_event->losses, compare_losses);
    array_for_each (item, &host_event->losses) {
        struct loss loss = *item;

        if (previous && compare_losses(previous, item) == 0)
            continue;
        if (previous && previous->cpu != loss.cpu)
            blind_until_ns = INT64_MIN;
        previous = item;
        if (!loss.lost)
            loss.times.start_ns = MAX(loss.times.start_ns, blind_until_ns);
        if (loss.blind_share >= 1)
            blind_until_ns = MAX(blind_until_ns, loss.times.end_ns);
        charge(host_event, &loss, loss.times, WHOLE_WINDOW);
        if (exposure->profile->step_ns)
            charge_buckets(exposure->profile, host_event, &loss);
    }
}

static void scale_for_losses(struct exposure *exposure, const struct host_event *host_event,
                             uint32_t bucket, struct cell *cell)
{
    double recorded_ns = time_in(exposure, &host_event->time, bucket);
    double observed_ns = recorded_ns - cell->blind_ns, kept = (double)cell->kept;
    /* One sample stands for a whole period, however short the glimpse in which it was taken. */
    double least_ns =
        fmin(recorded_ns, fmax(recorded_ns * OBSERVED_SHARE_MIN, (double)host_event->period_ns));

    cell->scale = cell->blind_ns > 0 ? recorded_ns / fmax(observed_ns, least_ns) : 1;
    if (kept > 0)
        cell->scale *= (kept + cell->lost) / kept;
    cell->is_blind =
        observed_ns < recorded_ns * OBSERVED_SHARE_MIN || (cell->lost > 0 && kept == 0);
    exposure->is_provisional |= cell->lost > 0;
}

static void scale_to_all_hosts(const struct exposure *exposure, struct host_event *host_event,
                               uint32_t bucket, double all_ns)
{
    double own_ns = time_in(exposure, &host_event->time, bucket);
    struct cell *cell;

    if (own_ns <= 0 || own_ns >= all_ns)
        return;
    cell = cell_at(host_event, CPU_ANY, bucket);
    cell->scale = (cell->scale > 0 ? cell->scale : 1) * all_ns /
                  fmin(all_ns, fmax(own_ns, (double)host_event->period_ns));
}

static void scale_hosts(struct exposure *exposure, uint32_t bucket)
{
    map_for_each (event, &exposure->events) {
        double all_ns = time_in(exposure, event->value, bucket);

        map_for_each (slot, &exposure->host_events)
            if (((struct host_event *)slot->value)->event == event->key)
                scale_to_all_hosts(exposure, slot->value, bucket, all_ns);
    }
}

/* Keeps only the counts of samples. */
static void clear_scales(struct exposure *exposure)
{
    map_for_each (slot, &exposure->events)
        recorded_time_done(slot->value);
    map_for_each (slot, &exposure->host_events) {
        struct host_event *host_event = slot->value;

        recorded_time_done(&host_event->time);
        array_free(&host_event->losses);
        map_for_each (entry, &host_event->cells) {
            struct cell *cell = entry->value;

            cell->blind_ns = cell->lost = 0;
        }
    }
}

static void find_scales(struct exposure *exposure)
{
    array_for_each (file, &exposure->plan->files)
        add_file(exposure, file);
    map_for_each (slot, &exposure->events)
        recorded_time_seal(slot->value);
    map_for_each (slot, &exposure->host_events) {
        struct host_event *host_event = slot->value;

        recorded_time_seal(&host_event->time);
        charge_losses(exposure, host_event);
        map_for_each (entry, &host_event->cells)
            scale_for_losses(exposure, host_event, (uint32_t)entry->key, entry->value);
    }
    if (exposure->as_totals || exposure->host_events.count == exposure->events.count)
        return;
    scale_hosts(exposure, WHOLE_WINDOW);
    for (uint32_t i = 0; exposure->profile->step_ns && i < exposure->profile->bucket_count; i++)
        scale_hosts(exposure, i);
}

static struct host_event *host_event_of(struct exposure *exposure, const struct sampling *sampling)
{
    uint64_t key = hash_pair(sampling->host, sampling->event);
    struct host_event *host_event = map_get(&exposure->host_events, key);

    if (host_event)
        return host_event;
    host_event = xnew(struct host_event);
    /* The two streams of wall time are scaled to a common time, as two hosts are. */
    host_event->event = exposure->plan->time == TIME_WALL ? 0 : sampling->event;
    map_put(&exposure->host_events, key, host_event);
    if (!map_get(&exposure->events, host_event->event))
        map_put(&exposure->events, host_event->event, xnew(struct recorded_time));
    return host_event;
}

struct exposure *exposure_new(const struct plan *plan, const struct profile *profile,
                              bool as_totals)
{
    struct exposure *exposure = xnew(struct exposure);

    *exposure = (struct exposure){.plan = plan, .profile = profile, .as_totals = as_totals};
    exposure->files = xcalloc(plan->files.count, sizeof(*exposure->files));
    array_for_each (file, &plan->files)
        exposed(exposure, file)->host_event = host_event_of(exposure, &file->sampling);
    find_scales(exposure);
    return exposure;
}

static void free_values(struct map *map)
{
    map_for_each (slot, map)
        free(slot->value);
    map_done(map);
}

void exposure_free(struct exposure *exposure)
{
    if (!exposure)
        return;
    clear_scales(exposure);
    map_for_each (slot, &exposure->host_events)
        free_values(&((struct host_event *)slot->value)->cells);
    free_values(&exposure->host_events);
    free_values(&exposure->events);
    for (size_t i = 0; i < exposure->plan->files.count; i++)
        gaps_done(&exposure->files[i].damage);
    free(exposure->files);
    free(exposure);
}

static double scale_in(const struct exposure *exposure, const struct host_event *host_event,
                       uint32_t cpu, uint32_t bucket, atomic_uint_fast64_t **ret_kept)
{
    const uint32_t cpus[] = {CPU_ANY, cpu};
    double scale = 1;

    for (size_t i = 0; i < (cpu == CPU_ANY ? 1U : 2U); i++) {
        struct cell *cell = map_get(&host_event->cells, cell_key(cpus[i], bucket));

        if (cell)
            scale *= cell->scale;
        if (cell && cell->lost > 0 && !exposure->is_revised)
            ret_kept[i] = &cell->kept;
    }
    return scale;
}

struct scale exposure_scale(const struct exposure *exposure, const struct planned_file *file,
                            uint32_t cpu, uint32_t bucket)
{
    const struct host_event *host_event = exposed(exposure, file)->host_event;
    struct scale scale = {0};

    scale.in_window = scale_in(exposure, host_event, cpu, WHOLE_WINDOW, scale.kept);
    scale.in_bucket = exposure->profile->step_ns
                          ? scale_in(exposure, host_event, cpu, bucket, scale.kept + 2)
                          : scale.in_window;
    return scale;
}

void exposure_note_damage(struct exposure *exposure, const struct planned_file *file,
                          const struct gap *gap)
{
    if (gap)
        array_push(&exposed(exposure, file)->damage.list, *gap);
    else
        exposed(exposure, file)->is_unreadable = true;
    exposure->is_provisional = true;
}

bool exposure_revise(struct exposure *exposure)
{
    if (!exposure->is_provisional || exposure->is_revised)
        return false;
    clear_scales(exposure);
    find_scales(exposure);
    exposure->is_revised = true;
    return true;
}

/* Lists the buckets in which a CPU of FILE's host and event was not observed at all. */
static void add_blind_buckets(const struct exposure *exposure, const struct planned_file *file,
                              struct coverage *coverage)
{
    map_for_each (slot, &exposed(exposure, file)->host_event->cells)
        if (((const struct cell *)slot->value)->is_blind && (uint32_t)slot->key != WHOLE_WINDOW)
            map_add_key(&coverage->blind_buckets, (uint32_t)slot->key);
}

void coverage_begin(struct coverage *coverage, const struct plan *plan)
{
    coverage->start_ns = plan->start_ns;
    coverage->end_ns = plan->end_ns;
    coverage->clock_estimated = plan->clock_estimated;
    coverage->gaps.list.count = 0;
    coverage->idle_weight = coverage->waits_left_out = 0;
    array_for_each (gap, &plan->gaps.list)
        array_push(&coverage->gaps.list, *gap);
}

void coverage_finish(struct coverage *coverage, const struct plan *plan,
                     const struct event_set *event_set, const struct exposure *exposure,
                     uint32_t event)
{
    _cleanup_(map_done) struct map host_events = {0};
    _cleanup_(recorded_time_done) struct recorded_time waits_time = {0};
    struct recorded_time time = {0};

    array_for_each (file, &plan->files) {
        if (!event_set_file_has(event_set, (uint32_t)(file - plan->files.items), event))
            continue;
        recorded_time_add(&time, file);
        if (file->has_waits)
            recorded_time_add(&waits_time, file);
        if (map_add_key(&host_events, hash_pair(file->sampling.host, file->sampling.event)))
            add_blind_buckets(exposure, file, coverage);
    }
    recorded_time_seal(&waits_time);
    coverage->waits_recorded_ns = recorded_time_total(&waits_time);
    recorded_time_seal(&time);
    coverage->recorded_ns = recorded_time_total(&time);
    coverage->recorded = time.ranges;
    gaps_merge(&coverage->gaps);
    coverage->lost = gaps_lost(&coverage->gaps);
}
