#include "query/query.h"

#include "base/text.h"
#include "base/units.h"
#include "query/scan.h"

#define THINNING_MAX (1U << 30)

struct query {
    const struct selection *selection;
    struct pool pool;
    struct problems problems;
    uint32_t damaged_when_opened; /* each run meets the rest of the damage anew */
    struct plan plan;
    struct resolver *resolver, *own_resolver;
    ARRAY(const char *) binary_folders; /* ends with NULL */
    struct unwind_tables *unwind_tables;
};

void selection_done(struct selection *selection)
{
    array_free(&selection->inputs.list);
    array_free(&selection->hosts.list);
    array_free(&selection->symbol_dirs.list);
    filter_done(&selection->filter);
}

struct resolver *selection_new_resolver(const struct selection *selection)
{
    return resolver_new(RESOLVE_FOR_PERSON | (selection->lines ? RESOLVE_LINES : 0) |
                        (selection->no_inline ? 0 : RESOLVE_INLINED));
}

void query_free(struct query *query)
{
    if (!query)
        return;
    unwind_tables_free(query->unwind_tables);
    array_free(&query->binary_folders);
    resolver_free(query->own_resolver);
    plan_done(&query->plan);
    problems_done(&query->problems);
    pool_done(&query->pool);
    free(query);
}

static int prepare_symbols(struct query *query)
{
    const struct selection *selection = query->selection;
    const struct intern *found = &query->plan.inputs.symbol_folders;

    query->own_resolver = selection->resolver ? NULL : selection_new_resolver(selection);
    query->resolver = selection->resolver ? selection->resolver : query->own_resolver;
    /* The daemon may have saved more symbols since a borrowed one last looked. */
    resolver_retry_missing(query->resolver);
    array_for_each (folder, &selection->symbol_dirs.list) {
        int r = resolver_add_directory(query->resolver, *folder);

        if (r < 0)
            return r;
        array_push(&query->binary_folders, *folder);
    }
    array_push(&query->binary_folders, NULL);
    query->unwind_tables = unwind_tables_new(query->binary_folders.items);
    /* These are guesses, and need not exist. */
    for (uint32_t i = 0; i < intern_count(found); i++)
        (void)resolver_add_directory(query->resolver, intern_data(found, i));
    /* Last, because this host may know another file by the same build id. */
    if (query->plan.inputs.store_symbols)
        (void)resolver_add_directory(query->resolver, query->plan.inputs.store_symbols);
    return 0;
}

int query_open(const struct selection *selection, struct query **ret)
{
    SCOPED_LOG_REDIRECT(&selection->observer.warnings);
    _cleanup_(query_freep) struct query *query = xnew(struct query);
    int r;

    *query = (struct query){.selection = selection,
                            .pool.lock = PTHREAD_MUTEX_INITIALIZER,
                            .problems.lock = PTHREAD_MUTEX_INITIALIZER};
    if (selection->waits.time == TIME_WAITS && selection->event &&
        !streq(selection->event, WAIT_EVENT_NAME))
        return fail(-EUSAGE, "waits have an event of their own; leave out --event, or --waits");
    r = plan_make(&query->plan, selection,
                  &(struct source_environment){&query->pool, &query->problems, NULL});
    if (r >= 0)
        r = prepare_symbols(query);
    if (r < 0)
        return r;
    query->damaged_when_opened = query->problems.damaged;
    *ret = take_ptr(&query);
    return 0;
}

void query_window(const struct query *query, int64_t *ret_start_ns, int64_t *ret_end_ns)
{
    *ret_start_ns = query->plan.start_ns;
    *ret_end_ns = query->plan.end_ns;
}

static int lay_out_buckets(struct profile *profile, uint64_t step_ns)
{
    const struct coverage *coverage = &profile->coverage;
    int64_t step = (int64_t)step_ns;
    uint64_t length_ns, count;

    profile->step_ns = step_ns;
    profile->bucket_origin_ns = coverage->start_ns;
    profile->bucket_count = 1;
    if (step_ns == 0)
        return 0;
    profile->bucket_origin_ns -= coverage->start_ns > 0 ? coverage->start_ns % step : 0;
    length_ns = (uint64_t)coverage->end_ns - (uint64_t)profile->bucket_origin_ns;
    count = length_ns / step_ns + (length_ns % step_ns > 0);
    if (count > QUERY_BUCKETS_MAX)
        return fail(-EUSAGE,
                    "%s in steps of %s is over %s steps; take a longer step or a shorter window",
                    format_duration(length_ns).text, format_duration(step_ns).text,
                    format_count(QUERY_BUCKETS_MAX).text);
    profile->bucket_count = (uint32_t)MAX(count, 1);
    return 0;
}

/* One scan of the samples. All zeros is empty. */
struct pass {
    struct event_set event_set;
    struct builder *builder;
};

static void pass_done(struct pass *pass)
{
    event_set_done(&pass->event_set);
    builder_free(take_ptr(&pass->builder));
}

static int run_pass(struct query *query, unsigned dimensions, struct exposure *exposure,
                    struct pass *pass, struct profile *profile)
{
    struct event_set *event_set = &pass->event_set;
    int r;

    pass_done(pass);
    event_set_init(event_set, query->selection->event, query->plan.time,
                   query->plan.inputs.catalog.is_store);
    pass->builder = builder_new(query->resolver, dimensions, query->plan.bytes);
    coverage_begin(&profile->coverage, &query->plan);
    r = scan_run(&(struct scan_task){
        .selection = query->selection,
        .plan = &query->plan,
        .dimensions = dimensions,
        .profile = profile,
        .pool = &query->pool,
        .problems = &query->problems,
        .unwind_tables = query->unwind_tables,
        .exposure = exposure,
        .event_set = event_set,
        .builder = pass->builder,
    });
    /* Without this, damage would look like an idle machine. */
    return r >= 0 && event_set_samples(event_set) == 0 ? problems_fail(&query->problems) : r;
}

static int run_thinned(struct query *query, const struct query_request *request, uint64_t thinning,
                       struct profile **ret)
{
    const struct selection *selection = query->selection;
    _cleanup_(profile_freep) struct profile *profile = xnew(struct profile);
    _cleanup_(exposure_freep) struct exposure *exposure = NULL;
    _cleanup_(pass_done) struct pass pass = {0};
    struct coverage *coverage = &profile->coverage;
    int r;

    profile->dimensions = request->dimensions;
    coverage->thinning = thinning;
    query->problems.damaged = query->damaged_when_opened;
    coverage_begin(coverage, &query->plan);
    r = lay_out_buckets(profile, request->step_ns);
    if (r < 0)
        return r;
    exposure = exposure_new(&query->plan, profile, request->dimensions & PROFILE_TOTALS);
    r = run_pass(query, request->dimensions, exposure, &pass, profile);
    coverage->damaged = query->problems.damaged;
    if (r >= 0 && exposure_revise(exposure)) {
        /* The same damage is met again. */
        unsigned listed = query->problems.count;

        r = run_pass(query, request->dimensions, exposure, &pass, profile);
        query->problems.count = listed;
        query->problems.damaged = coverage->damaged;
    }
    if (r >= 0)
        r = event_set_choose(&pass.event_set, profile);
    if (r < 0)
        return r;
    builder_finish(pass.builder, (uint32_t)r, request->any_order, profile);
    coverage_finish(coverage, &query->plan, &pass.event_set, exposure, (uint32_t)r);
    if (!selection->quiet) {
        problems_warn(&query->problems);
        resolver_warn_of_missing_lines(query->resolver);
    }
    coverage->has_cgroups = pass.event_set.has_cgroups;
    coverage->has_cpus = pass.event_set.has_cpus;
    *ret = take_ptr(&profile);
    return coverage->samples == 0 && coverage->waits_left_out == 0 &&
                   !filter_is_empty(&selection->filter)
               ? QUERY_NO_MATCH
               : QUERY_DONE;
}

/* A run ends as soon as it is too large, so those that fail take about as long as the last. */
int query_run(struct query *query, const struct query_request *request, struct profile **ret)
{
    SCOPED_LOG_REDIRECT(&query->selection->observer.warnings);
    unsigned listed = query->problems.count;
    int r = run_thinned(query, request, 1, ret);

    for (uint64_t thinning = 2;
         r == -E2BIG && (request->dimensions & PROFILE_MAY_THIN) && thinning <= THINNING_MAX;
         thinning *= 2) {
        problems_keep_first(&query->problems, listed); /* the same damage is met again */
        r = run_thinned(query, request, thinning, ret);
    }
    return r;
}
