#include "input/event_set.h"

#include "base/text.h"

void census_init(struct census *census, const char *wanted, bool newest_first)
{
    *census = (struct census){
        .lock = PTHREAD_MUTEX_INITIALIZER, .wanted = wanted, .newest_first = newest_first};
}

void census_done(struct census *census)
{
    intern_done(&census->names);
    array_free(&census->events);
    map_done(&census->uses);
}

bool event_is_called(const char *name, const char *typed)
{
    const char *slash = strchr(name, '/');
    const char *rest = text_after_prefix(name, typed);

    if (!rest && slash)
        rest = text_after_prefix(slash + 1, typed);
    return rest && (!*rest || strchr(":/,", *rest));
}

static bool is_clock(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

uint64_t clock_period_ns(const struct perf_event_attr *attr)
{
    if (!is_clock(attr))
        return 0;
    return attr->freq && attr->sample_freq ? NS_PER_SEC / attr->sample_freq : attr->sample_period;
}

static struct census_event describe(const struct perf_event_attr *attr, uint64_t rank)
{
    return (struct census_event){
        .event =
            {
                .has_cpu_time = is_clock(attr),
                .frequency = attr->freq ? attr->sample_freq : 0,
                .period = attr->freq ? 0 : attr->sample_period,
            },
        .rank = rank,
        .is_group_member = attr->sample_period == 0 && (attr->read_format & PERF_FORMAT_GROUP),
    };
}

static void note_event(struct census *census, uint32_t number, struct census_event described)
{
    struct census_event *known;

    if (number == census->events.count) {
        array_push(&census->events, described);
        return;
    }
    known = &census->events.items[number];
    described.event.samples = known->event.samples;
    if (described.rank < known->rank)
        *known = described;
}

struct event_use *census_add(struct census *census, const struct source *source, uint32_t file)
{
    uint64_t file_rank = census->newest_first ? UINT32_MAX - file : file;
    struct event_use *uses = xcalloc(source->events->list.count, sizeof(*uses));
    _cleanup_(intern_done) struct intern in_file = {0};
    SCOPED_LOCK(&census->lock);

    array_for_each (item, &source->events->list) {
        const struct event *event = *item;
        uint32_t names_before = intern_count(&in_file);
        /* Two events of one file are never added up, even if perf gave them one name. */
        _cleanup_free_ char *name = intern_add_text(&in_file, event->name) == names_before
                                        ? xstrdup(event->name)
                                        : xasprintf("%s#%u", event->name, event->index + 1);
        struct event_use *use = &uses[event->index];

        if (!(event->attr.sample_type & PERF_SAMPLE_PERIOD))
            use->ns_per_sample = clock_period_ns(&event->attr);
        use->number = intern_add_text(&census->names, name);
        use->is_wanted = !census->wanted || event_is_called(name, census->wanted);
        note_event(census, use->number, describe(&event->attr, file_rank << 32 | event->index));
        map_add_key(&census->uses, (uint64_t)file << 32 | use->number);
        census->has_cgroups |= (event->attr.sample_type & PERF_SAMPLE_CGROUP) != 0;
        census->has_cpus |= (event->attr.sample_type & PERF_SAMPLE_CPU) != 0;
    }
    return uses;
}

void census_count(struct census *census, uint32_t number, uint64_t samples)
{
    SCOPED_LOCK(&census->lock);
    census->events.items[number].event.samples += samples;
}

uint64_t census_samples(const struct census *census)
{
    uint64_t samples = 0;

    array_for_each (known, &census->events)
        samples += known->event.samples;
    return samples;
}

bool census_file_has(const struct census *census, uint32_t file, uint32_t number)
{
    return map_get(&census->uses, (uint64_t)file << 32 | number);
}

static int compare_ranks(const void *a, const void *b)
{
    return COMPARE((*(const struct census_event *const *)a)->rank,
                   (*(const struct census_event *const *)b)->rank);
}

/* The higher the better; 0 is not to be shown. */
static int merit(const struct census *census, const struct profile_event *event)
{
    if (census->wanted && streq(event->name, census->wanted))
        return 3;
    if (census->wanted && !event_is_called(event->name, census->wanted))
        return 0;
    return event->samples > 0 ? 2 : 1;
}

static int refuse_event(const struct census *census, const struct profile *profile)
{
    _cleanup_(buffer_done) struct buffer names = {0};

    array_for_each (event, &profile->events)
        buffer_printf(&names, "%s%s", names.size ? ", " : "", event->name);
    return fail(-ENOENT, "there is no event '%s' in the recording; name one of: %s", census->wanted,
                buffer_text(&names));
}

int census_choose(const struct census *census, struct profile *profile)
{
    _cleanup_(array_done) ARRAY(const struct census_event *) sorted = {0};
    const struct census_event *chosen = NULL;
    int best = 0;

    array_for_each (known, &census->events)
        array_push(&sorted, known);
    array_sort(&sorted, compare_ranks);
    array_reserve(&profile->events, sorted.count + 1);
    array_for_each (known, &sorted) {
        struct profile_event event = (*known)->event;
        const char *name = intern_data(&census->names, (uint32_t)(*known - census->events.items));

        event.name =
            intern_data(&profile->event_names, intern_add_text(&profile->event_names, name));
        array_push(&profile->events, event);
        if (merit(census, &event) > best) {
            best = merit(census, &event);
            chosen = *known;
            profile->event = array_last(&profile->events);
        }
    }
    if (sorted.count == 0) {
        /* No file lies in the window. */
        array_push(&profile->events, (struct profile_event){.name = ""});
        profile->event = profile->events.items;
        return 0;
    }
    if (!chosen)
        return refuse_event(census, profile);
    if (census->wanted && chosen->is_group_member && chosen->event.samples == 0)
        return fail(-EOPNOTSUPP,
                    "%s was only counted in the samples of its group's leader (:S), which is "
                    "not supported; use `perf report`",
                    profile->event->name);
    return (int)(chosen - census->events.items);
}
