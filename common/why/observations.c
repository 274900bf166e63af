#include "why/observations.h"

#include "base/error.h"
#include "base/text.h"

/* A burst of 300 ms still fills a bucket of a five-minute window. */
#define STEP_MIN_NS (50 * NS_PER_MS)
#define WINDOW_BUCKETS_MAX 1500

/* Waits come in a heavier tail than CPU time: one slow sync is no news. */
#define CPU_PEAK_MARGIN 2.0
#define WAIT_PEAK_MARGIN 3.0
#define SAMPLE_MIN_NS (10.0 * NS_PER_MS)

#define SERVICE_DIMENSIONS \
    (PROFILE_BY_PROCESS_NAME | PROFILE_BY_CGROUP | PROFILE_BY_HOST | PROFILE_BY_WAIT)

struct observed_profile {
    struct profile *profile;
    struct observed_stack *stacks;
    uint32_t *functions;
};

void observations_done(struct observations *observations)
{
    array_for_each (observed, &observations->profiles) {
        profile_free((*observed)->profile);
        free((*observed)->stacks);
        free((*observed)->functions);
        free(*observed);
    }
    for (size_t i = 0; i < OBSERVED_STREAMS; i++)
        free(observations->axes[i].recorded);
    array_free(&observations->profiles);
    array_free(&observations->groups);
    array_free(&observations->functions);
    array_free(&observations->list);
    array_free(&observations->idle);
    array_free(&observations->waited_before);
    intern_done(&observations->function_keys);
    intern_done(&observations->group_keys);
    gaps_done(&observations->gaps);
    string_list_done(&observations->notes);
}

static uint32_t intern_texts(struct intern *intern, const char *const *texts, size_t count)
{
    _cleanup_(buffer_done) struct buffer key = {0};

    for (size_t i = 0; i < count; i++)
        buffer_append(&key, texts[i], strlen(texts[i]) + 1);
    return intern_add(intern, key.data, key.size);
}

static uint32_t function_number(struct observations *observations,
                                const struct profile_function *function)
{
    const char *key[] = {function->name, function->binary};
    uint32_t number = intern_texts(&observations->function_keys, key, ARRAY_SIZE(key));

    if (number == observations->functions.count)
        array_push(&observations->functions, (struct observed_function){function, ""});
    return number;
}

/* A container's unit is new at each start, so it would make every rollout a change. */
static uint32_t group_number(struct observations *observations,
                             const struct profile_context *context)
{
    const char *key[] = {context->host ? context->host->name : "", context->process,
                         *context->container ? "" : context->unit,
                         context->is_wait ? context->wait : ""};

    return intern_texts(&observations->group_keys, key, ARRAY_SIZE(key));
}

/* Takes over the profile. */
static const struct observed_profile *adopt(struct observations *observations,
                                            struct profile *profile)
{
    struct observed_profile *observed = xnew(struct observed_profile);
    _cleanup_free_ uint32_t *numbers = xcalloc(profile->functions.count, sizeof(uint32_t));
    _cleanup_free_ size_t *last_stack = xcalloc(profile->functions.count, sizeof(size_t));
    size_t frames = 0, used = 0;

    for (size_t i = 0; i < profile->functions.count; i++)
        numbers[i] = function_number(observations, &profile->functions.items[i]);
    array_for_each (frame, &profile->frames)
        observations->functions.items[numbers[frame->function]].file = frame->file;
    array_for_each (stack, &profile->stacks)
        frames += stack->depth;
    observed->profile = profile;
    observed->stacks = xcalloc(profile->stacks.count, sizeof(*observed->stacks));
    observed->functions = xcalloc(frames, sizeof(uint32_t));
    for (size_t i = 0; i < profile->stacks.count; i++) {
        const struct profile_stack *stack = &profile->stacks.items[i];
        size_t first = used;

        for (uint32_t depth = 0; depth < stack->depth; depth++) {
            uint32_t function = profile->frames.items[stack->frames[depth]].function;

            if (last_stack[function] != i + 1)
                observed->functions[used++] = numbers[function];
            last_stack[function] = i + 1;
        }
        observed->stacks[i] = (struct observed_stack){profile, stack, observed->functions + first,
                                                      (uint32_t)(used - first)};
    }
    array_push(&observations->profiles, observed);
    return observed;
}

static int run_query(const struct selection *original, struct wait_choice waits,
                     struct wall_range range, struct query_request request, struct profile **ret)
{
    _cleanup_(query_freep) struct query *query = NULL;
    struct selection selection = *original;
    int r;

    selection.waits = waits;
    selection.window = (struct selection_window){
        .is_given = true,
        .bounds = {instant_at_wall(range.start_ns), instant_at_wall(range.end_ns)},
    };
    if (waits.time != TIME_CPU)
        selection.event = NULL;
    r = query_open(&selection, &query);
    return r < 0 ? r : query_run(query, &request, ret);
}

static void add_rows(struct observations *observations, enum observed_stream stream,
                     struct profile *profile, int64_t origin_ns)
{
    const struct observed_profile *observed = adopt(observations, profile);
    const struct coverage *coverage = &profile->coverage;
    struct time_axis *axis = &observations->axes[stream];
    uint32_t first =
        (uint32_t)((uint64_t)(profile->bucket_origin_ns - origin_ns) / profile->step_ns);
    _cleanup_free_ uint32_t *groups = xcalloc(profile->contexts.count, sizeof(uint32_t));
    const struct window all = window_all();

    for (size_t i = 0; i < profile->contexts.count; i++)
        groups[i] = group_number(observations, &profile->contexts.items[i]);
    array_for_each (row, &profile->rows) {
        const struct profile_context *context = &profile->contexts.items[row->context];
        double ns = (double)row->bucket_weight;

        if (first + row->bucket < axis->count)
            array_push(&observations->list,
                       (struct observation){groups[row->context], first + row->bucket, ns,
                                            context->is_estimate * ns * ns / (double)row->samples,
                                            context, &observed->stacks[row->stack]});
    }
    for (uint32_t i = 0; i < profile->bucket_count && first + i < axis->count; i++)
        if (!map_get(&coverage->blind_buckets, i))
            axis->recorded[first + i + 1] =
                (double)wall_ranges_within(&coverage->recorded, bucket_range(profile, i));
    if (stream == OBSERVED_CPU && coverage->samples)
        axis->sample_ns =
            MAX(axis->sample_ns, (double)coverage->period / (double)coverage->samples);
    array_for_each (gap, &coverage->gaps.list)
        gaps_add(&observations->gaps, gap, &all);
    observations->is_damaged |= coverage->damaged > 0;
    observations->has_match |= profile->rows.count > 0;
    array_for_each (host, &profile->hosts)
        observations->has_many_hosts |= !streq(host->name, profile->hosts.items[0].name);
}

/* 1, or 0 with a note if the stream has nothing to compare. */
static int load_stream(struct observations *observations, const struct selection *selection,
                       enum observed_stream stream, bool has_frames)
{
    const struct observed_ranges *ranges = &observations->ranges;
    const struct wait_choice waits = stream == OBSERVED_CPU
                                         ? (struct wait_choice){0}
                                         : (struct wait_choice){TIME_WAITS, selection->waits.kinds};
    const struct query_request request = {
        SERVICE_DIMENSIONS | PROFILE_BY_WAKER | PROFILE_BY_ESTIMATE |
            (has_frames ? PROFILE_BY_PID | PROFILE_BY_WAKER_PID : PROFILE_NO_FRAMES),
        .step_ns = observations->step_ns,
    };

    for (int is_window = 0; is_window <= ranges->base_is_apart; is_window++) {
        _cleanup_(profile_freep) struct profile *profile = NULL;
        int r = run_query(selection, waits, is_window ? ranges->window : ranges->base, request,
                          &profile);

        if (stream == OBSERVED_WAITS && (r == -ENODATA || r == -ERANGE)) {
            array_push(&observations->notes, xasprintf("Waits are left out: %s", error_text(r)));
            return 0;
        }
        if (r < 0)
            return ranges->base_is_apart && !is_window ? fail_context(r, "base") : r;
        if (!profile->event->has_cpu_time && !profile->event->has_waits) {
            array_push(&observations->notes,
                       xasprintf("CPU use is left out: %s does not measure time; compare it with "
                                 "perfctl diff",
                                 profile->event->name));
            return 0;
        }
        add_rows(observations, stream, take_ptr(&profile),
                 is_window ? observations->window_origin_ns : observations->base_origin_ns);
    }
    return 1;
}

/* Code that idle threads wait in too says little about a wait. */
static int load_idle(struct observations *observations, const struct selection *selection)
{
    const struct observed_profile *observed;
    struct profile *profile;
    int r = run_query(selection, (struct wait_choice){TIME_WAITS, WAIT_KINDS_ALL},
                      observations->ranges.base,
                      (struct query_request){.dimensions = SERVICE_DIMENSIONS}, &profile);

    if (r < 0)
        return r;
    observed = adopt(observations, profile);
    array_for_each (row, &profile->rows)
        if (profile->contexts.items[row->context].is_idle)
            array_push(&observations->idle, (struct observation){
                                                .ns = (double)row->weight /
                                                      (double)MAX(profile->coverage.recorded_ns, 1),
                                                .context = &profile->contexts.items[row->context],
                                                .stack = &observed->stacks[row->stack],
                                            });
    return 0;
}

/* A process that had no work before the window is not a new one. */
static int load_earlier_processes(struct observations *observations,
                                  const struct selection *selection)
{
    const struct observed_ranges *ranges = &observations->ranges;
    const struct query_request request = {
        .dimensions = PROFILE_BY_PID | PROFILE_BY_PROCESS_NAME | PROFILE_NO_FRAMES,
    };
    struct wall_range before = ranges->base;
    struct profile *profile;
    int r;

    if (!ranges->base_is_apart)
        before.end_ns = ranges->window.start_ns - (int64_t)START_UP_NS;
    r = run_query(selection, (struct wait_choice){TIME_WAITS, WAIT_KINDS_ALL}, before, request,
                  &profile);
    if (r < 0)
        return r == -ENODATA || r == -ERANGE ? 0 : r;
    adopt(observations, profile);
    array_for_each (context, &profile->contexts)
        array_push(&observations->waited_before, context);
    return 0;
}

static int64_t round_down(int64_t time_ns, uint64_t step_ns)
{
    int64_t step = (int64_t)step_ns;

    return time_ns - (time_ns % step + step) % step;
}

static size_t buckets_between(int64_t from_ns, int64_t to_ns, uint64_t step_ns)
{
    return (size_t)(((uint64_t)(to_ns - from_ns) + step_ns - 1) / step_ns);
}

static void lay_out_axes(struct observations *observations)
{
    const struct observed_ranges *ranges = &observations->ranges;
    uint64_t longest = (uint64_t)MAX(ranges->window.end_ns - ranges->window.start_ns,
                                     (ranges->base.end_ns - ranges->base.start_ns) / 3);
    uint64_t step = STEP_MIN_NS * (1 + longest / (STEP_MIN_NS * WINDOW_BUCKETS_MAX + 1));
    int64_t window_start = round_down(ranges->window.start_ns, step);
    struct time_axis axis = {.base_is_apart = ranges->base_is_apart, .sample_ns = SAMPLE_MIN_NS};

    observations->step_ns = step;
    observations->base_origin_ns = round_down(ranges->base.start_ns, step);
    axis.window.start =
        buckets_between(observations->base_origin_ns,
                        axis.base_is_apart ? ranges->base.end_ns : window_start, step);
    axis.window.end =
        axis.window.start + buckets_between(window_start, ranges->window.end_ns, step);
    axis.count = MAX(axis.window.end,
                     buckets_between(observations->base_origin_ns, ranges->base.end_ns, step));
    observations->window_origin_ns = window_start - (int64_t)(axis.window.start * step);
    for (size_t i = 0; i < OBSERVED_STREAMS; i++) {
        axis.recorded = xcalloc(axis.count + 1, sizeof(double));
        axis.peak_margin = i == OBSERVED_CPU ? CPU_PEAK_MARGIN : WAIT_PEAK_MARGIN;
        observations->axes[i] = axis;
    }
}

/* A counting sort, so each group keeps the order of time. */
static void sort_into_groups(struct observations *observations)
{
    size_t count = intern_count(&observations->group_keys);
    _cleanup_free_ size_t *next = xcalloc(count + 1, sizeof(size_t));
    struct observation *sorted = xcalloc(observations->list.count, sizeof(*sorted));

    array_for_each (observation, &observations->list)
        next[observation->group + 1]++;
    for (size_t i = 0; i < count; i++)
        next[i + 1] += next[i];
    array_for_each (observation, &observations->list)
        sorted[next[observation->group]++] = *observation;
    free(observations->list.items);
    observations->list.items = sorted;
    observations->list.capacity = observations->list.count;
    for (size_t i = 0, begin = 0; i < count; begin = next[i++])
        if (begin < next[i])
            array_push(&observations->groups,
                       (struct observed_group){sorted + begin, sorted + next[i],
                                               sorted[begin].context->is_wait ? OBSERVED_WAITS
                                                                              : OBSERVED_CPU});
}

int observations_load(struct observations *observations, const struct selection *selection,
                      const struct observed_ranges *ranges, bool has_frames)
{
    int has_cpu = 0, r;

    observations->ranges = *ranges;
    lay_out_axes(observations);
    if (selection->waits.time != TIME_WAITS)
        has_cpu = load_stream(observations, selection, OBSERVED_CPU, has_frames);
    r = has_cpu < 0 ? has_cpu : load_stream(observations, selection, OBSERVED_WAITS, has_frames);
    if (r == 0 && !has_cpu)
        return fail(-ENODATA, "nothing can be compared. %s", observations->notes.items[0]);
    if (r > 0 && has_frames)
        r = load_idle(observations, selection) ?: load_earlier_processes(observations, selection);
    if (r < 0)
        return r;
    for (size_t i = 0; i < OBSERVED_STREAMS; i++)
        series_accumulate(observations->axes[i].recorded, observations->axes[i].count);
    gaps_merge(&observations->gaps);
    sort_into_groups(observations);
    return 0;
}

struct wall_range observations_time(const struct observations *observations,
                                    struct bucket_range range)
{
    bool is_base = range.start < observations->axes[0].window.start;
    int64_t origin_ns = is_base ? observations->base_origin_ns : observations->window_origin_ns;

    return (struct wall_range){origin_ns + (int64_t)(range.start * observations->step_ns),
                               origin_ns + (int64_t)(range.end * observations->step_ns)};
}
