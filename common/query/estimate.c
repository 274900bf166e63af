#include "query/estimate.h"

#include "base/text.h"
#include "query/exposure.h"
#include "query/request.h"

#include <math.h>

/* A chunk can span a whole flush-interval, so shorter steps would show a smoothness that is false.
 */
#define STEP_MIN_NS (10 * NS_PER_SEC)
/* Reading so many takes a fraction of a second, and tells who ran. */
#define SAMPLES_MIN 300000
#define FOOTERS_PER_STEP 4

struct estimate {
    struct problems problems;
    struct pool pool;
    struct plan plan;
    struct profile *profile;
    struct exposure *exposure;
};

static void estimate_done(struct estimate *estimate)
{
    exposure_free(estimate->exposure);
    profile_free(estimate->profile);
    plan_done(&estimate->plan);
    pool_done(&estimate->pool);
    problems_done(&estimate->problems);
}

/* An incident repeats the samples of the segments beside it. */
static bool is_repeat(const struct planned_file *file)
{
    return file->entry->summary.end == SEGMENT_EXPORTED && file->shared.from < file->shared.until;
}

static bool is_worth_estimating(const struct plan *plan)
{
    uint64_t samples = 0;

    array_for_each (file, &plan->files) {
        if (!file->entry || file->has_waits ||
            file->sampling.event != plan->files.items[0].sampling.event)
            return false;
        samples += file->entry->summary.samples;
    }
    return samples >= SAMPLES_MIN;
}

static void spread(struct estimate *estimate, const struct planned_file *file, uint32_t cpu,
                   struct wall_range times, uint64_t samples)
{
    struct profile *profile = estimate->profile;
    int64_t end_ns = MAX(times.end_ns, times.start_ns + 1);
    int64_t first_ns = MAX(times.start_ns, profile->bucket_origin_ns);

    for (uint64_t bucket = (uint64_t)(first_ns - profile->bucket_origin_ns) / profile->step_ns;
         bucket < profile->bucket_count; bucket++) {
        struct wall_range range = bucket_range(profile, (uint32_t)bucket);
        int64_t within = MIN(range.end_ns, end_ns) - MAX(range.start_ns, times.start_ns);
        double part = (double)samples * (double)within / (double)(end_ns - times.start_ns);
        struct profile_row *row = &profile->rows.items[bucket];

        if (within <= 0)
            return;
        row->samples += (uint64_t)ceil(part);
        row->bucket_weight +=
            (uint64_t)llround(part * (double)(file->sampling.period_ns ?: 1) *
                              exposure_scale(estimate->exposure, file, cpu, row->bucket).in_bucket);
    }
}

/* False if its index is needed, and cannot be had. */
static bool add_file(struct estimate *estimate, const struct planned_file *file)
{
    const struct segment_summary *summary = &file->entry->summary;
    struct wall_range times = {span_wall_start(&summary->span), span_wall_end(&summary->span)};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    int r;

    if (summary->span.end_ns - summary->span.start_ns <=
            estimate->profile->step_ns / FOOTERS_PER_STEP &&
        !summary->lost) {
        spread(estimate, file, CPU_ANY, times, summary->samples);
        return true;
    }
    r = catalog_open(file->entry, &segment);
    if (r < 0)
        return r == -ENOENT;
    array_for_each (chunk, &segment->index.chunks) {
        const struct chunk_info *info = &chunk->info;
        const struct span *span = segment_span_at(segment, info->first_ns);

        times = (struct wall_range){span_wall_ns(span, info->first_ns),
                                    span_wall_ns(span, info->last_ns)};
        if (info->kind == CHUNK_SAMPLES)
            spread(estimate, file, info->cpu, times, info->samples);
    }
    return true;
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct wall_range *)a)->start_ns,
                   ((const struct wall_range *)b)->start_ns);
}

static void set_recorded(struct wall_ranges *recorded, const struct plan *plan)
{
    _cleanup_(array_done) ARRAY(struct wall_range) all = {0};

    array_for_each (file, &plan->files)
        array_for_each (stretch, &file->stretches)
            array_push(&all, (struct wall_range){span_wall_start(&stretch->span),
                                                 span_wall_end(&stretch->span)});
    array_sort(&all, compare_ranges);
    array_for_each (range, &all) {
        struct wall_range *last = recorded->list.count ? array_last(&recorded->list) : NULL;

        if (last && range->start_ns <= last->end_ns)
            last->end_ns = MAX(last->end_ns, range->end_ns);
        else
            array_push(&recorded->list, *range);
    }
}

static struct profile *empty_profile(const struct plan *plan, uint64_t step_ns, uint64_t count)
{
    struct profile *profile = xnew(struct profile);
    bool is_clock = plan->files.items[0].sampling.period_ns > 0;

    coverage_begin(&profile->coverage, plan);
    set_recorded(&profile->coverage.recorded, plan);
    array_push(&profile->events,
               (struct profile_event){.name = "samples", .has_cpu_time = is_clock});
    profile->event = profile->events.items;
    profile->step_ns = step_ns;
    profile->bucket_origin_ns = plan->start_ns - plan->start_ns % (int64_t)step_ns;
    profile->bucket_count = (uint32_t)count;
    for (uint32_t bucket = 0; bucket < count; bucket++)
        array_push(&profile->rows, (struct profile_row){.bucket = bucket});
    return profile;
}

int query_estimate(const struct selection *selection, uint64_t step_ns, struct profile **ret)
{
    SCOPED_LOG_REDIRECT(&selection->observer.warnings);
    _cleanup_(estimate_done) struct estimate estimate = {.problems.lock = PTHREAD_MUTEX_INITIALIZER,
                                                         .pool.lock = PTHREAD_MUTEX_INITIALIZER};
    const struct plan *plan = &estimate.plan;
    uint64_t count;
    int r;

    if (step_ns < STEP_MIN_NS || !filter_is_empty(&selection->filter) || selection->event ||
        selection->waits.time != TIME_CPU)
        return 0;
    r = plan_make(&estimate.plan, selection,
                  &(struct source_environment){&estimate.pool, &estimate.problems, NULL});
    if (r < 0 || !is_worth_estimating(plan) || plan->start_ns < 0)
        return MIN(r, 0);
    count = ((uint64_t)plan->end_ns - 1) / step_ns - (uint64_t)plan->start_ns / step_ns + 1;
    if (count > QUERY_BUCKETS_MAX)
        return 0;
    estimate.profile = empty_profile(plan, step_ns, count);
    estimate.exposure = exposure_new(plan, estimate.profile, false);
    array_for_each (file, &plan->files)
        if (!is_repeat(file) && !add_file(&estimate, file))
            return 0;
    *ret = take_ptr(&estimate.profile);
    return 1;
}
