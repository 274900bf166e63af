#include "why/why.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/resolver.h"
#include "why/explanation.h"

/* On each side of the window, the base is as long as the window, within these limits. */
#define SIDE_MIN_NS ((int64_t)(15 * NS_PER_SEC))
#define SIDE_MAX_NS ((int64_t)(10 * NS_PER_MIN))

/* Beside the costliest finding, one that costs less than this share is not worth reading. */
#define COST_SHARE_MIN 0.02

void why_done(struct why *why)
{
    array_for_each (finding, &why->findings)
        finding_done(finding);
    array_free(&why->findings);
    gaps_done(&why->gaps);
    string_list_done(&why->notes);
}

static int64_t length_of(struct wall_range range)
{
    return range.end_ns - range.start_ns;
}

static bool coincide(const struct finding *a, const struct finding *b)
{
    int64_t shared =
        MIN(a->during.end_ns, b->during.end_ns) - MAX(a->during.start_ns, b->during.start_ns);

    return 2 * shared >= length_of(a->during) && streq(a->host, b->host);
}

static bool is_for_another_thread(const struct finding *finding)
{
    static const char *const kinds[] = {"lock", "poll", "pipe", "network", "child"};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (streq(finding->wait, kinds[i]))
            return true;
    return false;
}

/* How well CAUSE accounts for EFFECT: 0 for not at all, and more is better. */
static int accounts_for(const struct finding *cause, const struct finding *effect)
{
    bool is_waker = streq(cause->comm, effect->waker);

    if (cause == effect || !coincide(effect, cause))
        return 0;
    if (streq(effect->wait, "cpu"))
        return *cause->wait ? 0 : 1 + is_waker;
    if (!is_for_another_thread(effect) || !is_waker)
        return 0;
    /* Threads that queue for a lock wake each other, so look for what kept the holder. */
    if (streq(cause->comm, effect->comm))
        return is_for_another_thread(cause) ? 0 : 2;
    return 2;
}

static size_t root_of(const struct why *why, size_t index)
{
    while (why->findings.items[index].cause != index)
        index = why->findings.items[index].cause;
    return index;
}

/* The findings are sorted by cost, so of two equal causes the costlier is taken. */
static void find_causes(struct why *why)
{
    struct finding *findings = why->findings.items;

    for (size_t i = 0; i < why->findings.count; i++)
        findings[i].cause = i;
    for (size_t effect = 0; effect < why->findings.count; effect++) {
        int best = 0;

        for (size_t cause = 0; cause < why->findings.count; cause++) {
            int fit = accounts_for(&findings[cause], &findings[effect]);

            if (fit > best && root_of(why, cause) != effect) {
                best = fit;
                findings[effect].cause = cause;
            }
        }
    }
}

static int compare_costs(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;

    if (a->excess_ns != b->excess_ns)
        return a->excess_ns > b->excess_ns ? -1 : 1;
    return a->cause < b->cause ? -1 : a->cause > b->cause;
}

/* A cause is charged with all that follows from it, and comes with the costliest of that. */
static void rank_findings(struct why *why)
{
    size_t count = why->findings.count, kept = 0;
    _cleanup_free_ double *costs = xcalloc(count, sizeof(double));
    _cleanup_free_ size_t *roots = xcalloc(count, sizeof(size_t));
    struct finding *all = why->findings.items, *ranked = xcalloc(WHY_FINDINGS_MAX, sizeof(*ranked));
    double least = 0;

    array_sort(&why->findings, compare_costs);
    find_causes(why);
    for (size_t i = 0; i < count; i++) {
        roots[i] = root_of(why, i);
        costs[roots[i]] += all[i].excess_ns;
    }
    while (kept < MIN(count, WHY_FINDINGS_MAX)) {
        size_t root = 0, first = kept;

        for (size_t i = 0; i < count; i++)
            root = costs[i] > costs[root] ? i : root;
        if (costs[root] <= least)
            break;
        least = MAX(least, COST_SHARE_MIN * costs[root]);
        costs[root] = 0;
        ranked[kept++] = all[root];
        all[root] = (struct finding){0};
        for (size_t i = 0; i < count && kept < MIN(first + 3, WHY_FINDINGS_MAX); i++) {
            if (roots[i] == root && all[i].excess_ns > least) {
                ranked[kept++] = all[i];
                all[i] = (struct finding){0};
            }
        }
        for (size_t i = first; i < kept; i++)
            ranked[i].cause = first;
    }
    array_for_each (finding, &why->findings)
        finding_done(finding);
    free(all);
    why->left_out = count - kept;
    why->findings.items = ranked;
    why->findings.count = why->findings.capacity = kept;
}

static struct observed_ranges with_time_around(struct wall_range window)
{
    int64_t side = CLAMP(length_of(window), SIDE_MIN_NS, SIDE_MAX_NS);

    return (struct observed_ranges){window, {window.start_ns - side, window.end_ns + side}, false};
}

static int compare(const struct selection *selection, const struct observed_ranges *ranges,
                   bool has_frames, struct why *why)
{
    _cleanup_(observations_done) struct observations observations = {0};
    const struct time_axis *axis = &observations.axes[OBSERVED_WAITS];
    int r = observations_load(&observations, selection, ranges, has_frames);

    if (r < 0)
        return r;
    if (!observations.has_match && !filter_is_empty(&selection->filter)) {
        _cleanup_free_ char *flags = filter_describe(&selection->filter);

        return fail(-ESRCH, "no sample matches %s; `perfctl report --by %s` shows what ran", flags,
                    filter_key(&selection->filter));
    }
    why_done(why);
    *why = (struct why){ranges->window, ranges->base, ranges->base_is_apart,
                        .has_waits = axis->recorded[axis->count] > 0,
                        .has_many_hosts = observations.has_many_hosts};
    if (observations.axes[OBSERVED_CPU].recorded[axis->count] > 0)
        axis = &observations.axes[OBSERVED_CPU];
    why->window_recorded_ns = (uint64_t)series_sum(axis->recorded, axis->window);
    why->base_recorded_ns = (uint64_t)axis->recorded[axis->count] - why->window_recorded_ns;
    array_for_each (group, &observations.groups) {
        struct finding finding;

        if (!explain_group(&observations, group, &finding))
            continue;
        finding.cause = why->findings.count;
        array_push(&why->findings, finding);
    }
    rank_findings(why);
    why->gaps = observations.gaps;
    observations.gaps = (struct gaps){0};
    array_for_each (note, &observations.notes)
        string_list_add(&why->notes, *note);
    if (observations.is_damaged)
        string_list_add(&why->notes, "Damaged parts of the input are left out");
    return 0;
}

static int find_range(const struct selection *original, const struct selection_window *window,
                      struct wall_range *ret)
{
    _cleanup_(query_freep) struct query *query = NULL;
    struct selection selection = *original;
    int r;

    selection.window = *window;
    if (selection.waits.time == TIME_WALL)
        selection.waits = (struct wait_choice){0};
    r = query_open(&selection, &query);
    if (r >= 0)
        query_window(query, &ret->start_ns, &ret->end_ns);
    return r;
}

static int find_ranges(const struct selection *selection, const struct selection_window *base,
                       struct observed_ranges *ret)
{
    struct wall_range window;
    int r = find_range(selection, &selection->window, &window);

    if (r < 0)
        return r;
    *ret = with_time_around(window);
    if (!base)
        return 0;
    ret->base_is_apart = true;
    r = find_range(selection, base, &ret->base);
    if (r < 0)
        return fail_context(r, "base");
    if ((uint64_t)length_of(ret->base) > 2 * WHY_WINDOW_MAX_NS)
        return fail(-EUSAGE, "the base is %s long; give one of at most %s",
                    format_duration((uint64_t)length_of(ret->base)).text,
                    format_duration(2 * WHY_WINDOW_MAX_NS).text);
    return 0;
}

/* Stacks for every moment of a long window would not fit in memory. */
static int compare_long_window(const struct selection *selection, struct observed_ranges ranges,
                               struct why *why)
{
    struct wall_range part;
    int r = compare(selection, &ranges, false, why);

    if (r < 0)
        return r;
    if (why->findings.count) {
        part = why->findings.items[0].during;
        part.end_ns = MIN(part.end_ns, part.start_ns + SIDE_MAX_NS);
        ranges.window = part;
        if (!ranges.base_is_apart)
            ranges = with_time_around(part);
        r = compare(selection, &ranges, true, why);
    }
    array_push(&why->notes,
               xasprintf("A window of over %s is searched by each service's totals, and only the "
                         "greatest change is explained",
                         format_duration(WHY_WINDOW_MAX_NS).text));
    return r;
}

int why_run(const struct selection *selection, const struct selection_window *base, struct why *ret)
{
    _cleanup_(resolver_freep) struct resolver *resolver =
        selection->resolver ? NULL : selection_new_resolver(selection);
    struct selection own = *selection;
    struct observed_ranges ranges;
    int r;

    array_for_each (path, &own.inputs.list)
        if (streq(*path, "-"))
            return fail(-EUSAGE, "standard input cannot be read twice; save it to a file first");
    own.resolver = selection->resolver ?: resolver;
    r = find_ranges(&own, base, &ranges);
    if (r < 0)
        return r;
    own.quiet = true;
    if ((uint64_t)length_of(ranges.window) > WHY_WINDOW_MAX_NS)
        return compare_long_window(&own, ranges, ret);
    return compare(&own, &ranges, true, ret);
}
