#include "why/explanation.h"

#include "base/text.h"

#include <fnmatch.h>

/* So many functions' series are in memory at once. */
#define SERIES_MAX 256

/* A function explains a change if it has this much of it... */
#define COVERAGE_MIN 0.7
/* ...and the change is nearly as large a part of its time as of any such function's. */
#define SPECIFICITY_MIN 0.75
#define WAKER_SHARE_MIN 0.4
/* A wait is no news in code that idles for this share of the rise anyway. */
#define IDLE_SHARE_MAX 0.5

static void keep_greater(const struct time_axis *axis, double *series, struct change *best)
{
    struct change change;

    series_accumulate(series, axis->count);
    if (change_find(axis, series, &change) && change.excess_ns > best->excess_ns)
        *best = change;
}

/* A busy service can change what it does and keep its total, so each function is tested too. */
static struct change greatest_change(const struct observations *observations,
                                     const struct observed_group *group)
{
    struct time_axis axis = observations->axes[group->stream];
    size_t count = observations->functions.count, width = axis.count + 1, tested = 0;
    _cleanup_free_ double *squares = xcalloc(width, sizeof(double));
    _cleanup_free_ double *total = xcalloc(width, sizeof(double));
    _cleanup_free_ double *in_window = xcalloc(count, sizeof(double));
    _cleanup_free_ size_t *places = xcalloc(count, sizeof(size_t));
    struct change best = {0};

    for (const struct observation *seen = group->begin; seen < group->end; seen++) {
        total[seen->bucket + 1] += seen->ns;
        squares[seen->bucket + 1] += seen->square;
        if (bucket_range_has(axis.window, seen->bucket))
            for (uint32_t i = 0; i < seen->stack->count; i++)
                in_window[seen->stack->functions[i]] += seen->ns;
    }
    series_accumulate(squares, axis.count);
    axis.squares = squares;
    keep_greater(&axis, total, &best);
    for (size_t i = 0; i < count; i++)
        places[i] = in_window[i] >= MAX(CHANGE_MIN_NS, best.excess_ns) ? tested++ : SIZE_MAX;
    for (size_t first = 0; first < tested; first += SERIES_MAX) {
        size_t batch = MIN(tested - first, SERIES_MAX);
        _cleanup_free_ double *series = xcalloc(batch * width, sizeof(double));

        for (const struct observation *seen = group->begin; seen < group->end; seen++) {
            for (uint32_t i = 0; i < seen->stack->count; i++) {
                size_t place = places[seen->stack->functions[i]] - first;

                if (place < batch)
                    series[place * width + seen->bucket + 1] += seen->ns;
            }
        }
        for (size_t i = 0; i < batch; i++)
            keep_greater(&axis, series + i * width, &best);
    }
    return best;
}

/* A change of one group, which is being explained. */
struct subject {
    const struct observations *observations;
    const struct observed_group *group;
    struct change change;
    double during_ns, base_ns; /* recorded */
};

struct rates {
    double base, current;
    double idle, idle_alike; /* in waits of any kind, and of the group's */
    double depth;            /* from the innermost frame, summed by `current` */
};

static bool is_in_base(const struct subject *subject, const struct observation *seen)
{
    return bucket_range_has(subject->change.base[0], seen->bucket) ||
           bucket_range_has(subject->change.base[1], seen->bucket);
}

static bool is_during(const struct subject *subject, const struct observation *seen)
{
    return bucket_range_has(subject->change.during, seen->bucket);
}

static void rates_add(struct rates *rates, const struct subject *subject,
                      const struct observation *seen, uint32_t depth)
{
    if (is_in_base(subject, seen)) {
        rates->base += seen->ns / subject->base_ns;
    } else if (is_during(subject, seen)) {
        rates->current += seen->ns / subject->during_ns;
        rates->depth += seen->ns / subject->during_ns * depth;
    }
}

static double rise_of(const struct rates *rates)
{
    return rates->current - rates->base;
}

static double specificity_of(const struct rates *rates)
{
    return rise_of(rates) / (rates->current + rates->idle);
}

static bool matches_any(const char *text, const char *const *globs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(globs[i], text, 0) == 0)
            return true;
    return false;
}

/* How much a function's name tells the owner of a service. */
enum relevance {
    RELEVANCE_NONE,
    RELEVANCE_UNNAMED,
    RELEVANCE_KERNEL,
    RELEVANCE_SYSTEM,
    RELEVANCE_NATIVE,
    RELEVANCE_LIBRARY, /* in a runtime's language */
    RELEVANCE_RUNTIME,
};

static enum relevance relevance_of(const struct observed_function *observed)
{
    const struct profile_function *function = observed->function;
    static const char *const in_every_stack[] = {
        "_start",         "__libc_start_*", "start_thread", "*clone",       "*clone3",
        "entry_SYSCALL*", "do_syscall_64",  "x64_sys_call", "el0*",         "ret_from_fork*",
        "kthread",        "*schedule",      "[[]unknown]",  "*_EvalFrame*",
    };
    static const char *const system_libraries[] = {
        "libc.so*", "libm.so*", "libpthread*", "libstdc++*",
        "libc++*",  "libgcc*",  "ld-*",        "[[]vdso]",
    };
    static const char *const standard_classes[] = {"java.*", "jdk.*", "sun.*", "std::*",
                                                   "runtime.*"};
    static const char *const library_files[] = {
        "*/lib*/python3*", "<frozen *", "node:*", "*/node_modules/*", "*/vendor/*",
    };
    bool is_standard = matches_any(function->name, standard_classes, ARRAY_SIZE(standard_classes));

    if (matches_any(function->name, in_every_stack, ARRAY_SIZE(in_every_stack)))
        return RELEVANCE_NONE;
    if (!function->named)
        return RELEVANCE_UNNAMED;
    if (function->kernel)
        return RELEVANCE_KERNEL;
    if (function->jit || function->language)
        return is_standard || matches_any(observed->file, library_files, ARRAY_SIZE(library_files))
                   ? RELEVANCE_LIBRARY
                   : RELEVANCE_RUNTIME;
    if (is_standard ||
        matches_any(function->binary, system_libraries, ARRAY_SIZE(system_libraries)))
        return RELEVANCE_SYSTEM;
    return RELEVANCE_NATIVE;
}

struct candidate {
    const struct profile_function *function;
    const struct rates *rates;
    enum relevance relevance;
    double depth;
};

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;

    if (a->relevance != b->relevance)
        return a->relevance > b->relevance ? -1 : 1;
    if (a->depth != b->depth)
        return a->depth < b->depth ? -1 : 1;
    return a->rates < b->rates ? -1 : a->rates > b->rates;
}

static struct rates *rates_by_function(const struct subject *subject)
{
    const struct observed_group *group = subject->group;
    struct rates *rates = xcalloc(subject->observations->functions.count, sizeof(*rates));

    for (const struct observation *seen = group->begin; seen < group->end; seen++)
        for (uint32_t i = 0; i < seen->stack->count; i++)
            rates_add(&rates[seen->stack->functions[i]], subject, seen, i);
    array_for_each (idle, &subject->observations->idle) {
        const struct profile_context *context = group->begin->context;

        if (!context->is_wait || !streq(idle->context->process, context->process))
            continue;
        for (uint32_t i = 0; i < idle->stack->count; i++) {
            rates[idle->stack->functions[i]].idle += idle->ns;
            if (streq(idle->context->wait, context->wait))
                rates[idle->stack->functions[i]].idle_alike += idle->ns;
        }
    }
    return rates;
}

static double least_rise_of(const struct subject *subject)
{
    return COVERAGE_MIN * subject->change.excess_ns / subject->during_ns;
}

/* The recorder's rule for idle waits sees no names, and now and then misses one. */
static bool is_idling(const struct subject *subject, const struct rates *rates)
{
    bool is_covered = false;

    for (size_t i = 0; i < subject->observations->functions.count; i++) {
        if (rise_of(&rates[i]) < least_rise_of(subject))
            continue;
        if (rates[i].idle_alike < IDLE_SHARE_MAX * rise_of(&rates[i]))
            return false;
        is_covered |= !subject->observations->functions.items[i].function->kernel;
    }
    return is_covered;
}

/*
 * Of the functions that hold most of the rise, and little else, the innermost of the service's own.
 * Its callers hold as much, but say less; each of its callees holds only a part.
 */
static void explain_function(const struct subject *subject, const struct rates *rates,
                             struct finding *finding)
{
    const struct observations *observations = subject->observations;
    _cleanup_(array_done) ARRAY(struct candidate) candidates = {0};
    double least_rise = least_rise_of(subject), best = 0;

    for (size_t i = 0; i < observations->functions.count; i++) {
        const struct observed_function *observed = &observations->functions.items[i];
        const struct profile_function *function = observed->function;

        if (rise_of(&rates[i]) < least_rise || relevance_of(observed) == RELEVANCE_NONE)
            continue;
        array_push(&candidates, (struct candidate){function, &rates[i], relevance_of(observed),
                                                   rates[i].depth / rates[i].current});
        if (function->named && !function->kernel)
            best = MAX(best, specificity_of(&rates[i]));
    }
    array_sort(&candidates, compare_candidates);
    array_for_each (candidate, &candidates) {
        if (finding->function) {
            if (finding->callers.count < FINDING_CALLERS_MAX &&
                candidate->relevance == candidate[-1].relevance)
                string_list_add(&finding->callers, candidate->function->name);
            else
                break;
        } else if (specificity_of(candidate->rates) >= SPECIFICITY_MIN * best) {
            finding->function = xstrdup(candidate->function->name);
            finding->base = candidate->rates->base;
            finding->current = candidate->rates->current;
        }
    }
}

/* The name or pid that has the greatest part of the rise, if it has enough. */
static const struct profile_context *main_waker(const struct subject *subject, bool by_pid)
{
    _cleanup_(intern_done) struct intern keys = {0};
    _cleanup_(array_done) ARRAY(struct {
        const struct profile_context *context;
        struct rates rates;
    }) wakers = {0};
    const struct profile_context *found = NULL;
    double most = WAKER_SHARE_MIN * subject->change.excess_ns / subject->during_ns;

    for (const struct observation *seen = subject->group->begin; seen < subject->group->end;
         seen++) {
        const struct profile_context *context = seen->context;
        uint32_t number = by_pid ? intern_add(&keys, &context->waker_pid, sizeof(int32_t))
                                 : intern_add_text(&keys, context->waker);

        if (number == wakers.count)
            array_push(&wakers, (__typeof__(*wakers.items)){.context = context});
        rates_add(&wakers.items[number].rates, subject, seen, 0);
    }
    array_for_each (waker, &wakers) {
        if (rise_of(&waker->rates) > most) {
            most = rise_of(&waker->rates);
            found = waker->context;
        }
    }
    return found;
}

static void explain_waker(const struct subject *subject, struct finding *finding)
{
    bool is_wait = subject->group->stream == OBSERVED_WAITS;
    const struct profile_context *named = is_wait ? main_waker(subject, false) : NULL;
    const struct profile_context *process = named ? main_waker(subject, true) : NULL;

    finding->waker = xstrdup(named ? named->waker : "");
    finding->waker_pid = process && streq(process->waker, named->waker) ? process->waker_pid : -1;
}

static void note_builds(struct map *builds, const struct observed_stack *stack)
{
    const struct profile *profile = stack->profile;

    for (uint32_t i = 0; i < stack->stack->depth; i++) {
        const struct profile_binary *binary =
            &profile->binaries.items[profile->frames.items[stack->stack->frames[i]].binary];

        map_put(builds, (uintptr_t)binary, (void *)binary);
    }
}

static bool replaces_a_build(const struct profile_binary *binary, const struct map *earlier)
{
    bool has_namesake = false;

    map_for_each (slot, earlier) {
        const struct profile_binary *other = slot->value;

        if (build_id_equal(&other->id, &binary->id))
            return false;
        has_namesake |= streq(other->name, binary->name) && other->id.size;
    }
    return has_namesake && binary->id.size;
}

/* What had not been seen before the change: the service, its processes, a build. */
static void explain_novelty(const struct subject *subject, struct finding *finding)
{
    const struct observations *observations = subject->observations;
    const struct observed_group *group = subject->group;
    const struct time_axis *axis = &observations->axes[group->stream];
    size_t lead = START_UP_NS / observations->step_ns, start = subject->change.whole.start;
    struct bucket_range before = subject->change.base[0];
    _cleanup_(map_done) struct map pids = {0}, new_pids = {0}, earlier = {0}, later = {0};
    const char *build = "";
    double new_ns = 0;

    if (!axis->base_is_apart)
        before.end = start - MIN(start, lead);
    if (series_sum(axis->recorded, before) > 0) {
        array_for_each (seen, &observations->list) {
            if (bucket_range_has(before, seen->bucket) &&
                streq(seen->context->process, finding->comm)) {
                map_add_key(&pids, (uint32_t)seen->context->pid);
                note_builds(&earlier, seen->stack);
            }
        }
        array_for_each (context, &observations->waited_before)
            if (streq((*context)->process, finding->comm))
                map_add_key(&pids, (uint32_t)(*context)->pid);
        finding->is_new_program = pids.count == 0;
        for (const struct observation *seen = group->begin; seen < group->end; seen++) {
            if (!is_during(subject, seen))
                continue;
            note_builds(&later, seen->stack);
            if (!map_get(&pids, (uint32_t)seen->context->pid)) {
                map_add_key(&new_pids, (uint32_t)seen->context->pid);
                new_ns += seen->ns;
            }
        }
    }
    if (new_ns >= COVERAGE_MIN * subject->change.excess_ns)
        finding->new_processes = new_pids.count;
    map_for_each (slot, &later) {
        const struct profile_binary *binary = slot->value;

        if (replaces_a_build(binary, &earlier) && strcmp(binary->path, build) > 0)
            build = binary->path;
    }
    finding->new_build = xstrdup(build);
}

static void describe_service(const struct subject *subject, struct finding *finding)
{
    const struct observation *heaviest = subject->group->begin;
    const struct profile_context *context;
    struct rates total = {0};

    for (const struct observation *seen = heaviest; seen < subject->group->end; seen++) {
        rates_add(&total, subject, seen, 0);
        if (is_during(subject, seen) && (!is_during(subject, heaviest) || seen->ns > heaviest->ns))
            heaviest = seen;
    }
    context = heaviest->context;
    finding->host = xstrdup(context->host ? context->host->name : "");
    finding->comm = xstrdup(context->process);
    finding->unit = xstrdup(context->unit);
    finding->container = xstrdup(context->container);
    finding->pod = xstrdup(context->pod);
    finding->wait = xstrdup(context->is_wait ? context->wait : "");
    finding->base = total.base;
    finding->current = total.current;
}

bool explain_group(const struct observations *observations, const struct observed_group *group,
                   struct finding *ret)
{
    const struct time_axis *axis = &observations->axes[group->stream];
    struct subject subject = {observations, group, .change = greatest_change(observations, group)};
    const struct change *change = &subject.change;
    _cleanup_free_ struct rates *rates = NULL;
    double before_ns = series_sum(axis->recorded, change->base[0]);
    double after_ns = series_sum(axis->recorded, change->base[1]);

    if (change->excess_ns == 0)
        return false;
    subject.during_ns = series_sum(axis->recorded, change->during);
    subject.base_ns = before_ns + after_ns;
    rates = rates_by_function(&subject);
    if (is_idling(&subject, rates))
        return false;
    *ret = (struct finding){
        .excess_ns = change->excess_ns,
        .during = observations_time(observations, change->during),
        .base_range = observations_time(observations, change->base[before_ns < after_ns / 2]),
        .began_ns = observations_time(observations, change->whole).start_ns,
        .goes_on =
            change->whole.end > axis->window.end ||
            series_sum(axis->recorded, (struct bucket_range){change->whole.end, axis->count}) <
                subject.during_ns / 20,
    };
    describe_service(&subject, ret);
    explain_function(&subject, rates, ret);
    ret->function = ret->function ?: xstrdup("");
    explain_waker(&subject, ret);
    explain_novelty(&subject, ret);
    return true;
}

void finding_done(struct finding *finding)
{
    char *texts[] = {finding->host,      finding->comm,     finding->unit,
                     finding->container, finding->pod,      finding->wait,
                     finding->waker,     finding->function, finding->new_build};

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        free(texts[i]);
    string_list_done(&finding->callers);
}
