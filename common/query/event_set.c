#include "query/event_set.h"

#include "base/text.h"

/* The one event that a clock and the waits together make. */
#define WALL_EVENT_NAME "wall-time"

void event_set_init(struct event_set *event_set, const char *wanted, enum time_choice time,
                    bool newest_first)
{
    *event_set = (struct event_set){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wanted = time == TIME_WALL    ? WALL_EVENT_NAME
                  : time == TIME_WAITS ? WAIT_EVENT_NAME
                                       : wanted,
        .time = time,
        .clock = wanted,
        .newest_first = newest_first,
    };
}

void event_set_done(struct event_set *event_set)
{
    intern_done(&event_set->names);
    array_free(&event_set->events);
    map_done(&event_set->uses);
}

bool event_is_called(const char *name, const char *typed)
{
    const char *slash = strchr(name, '/');
    const char *rest = text_after_prefix(name, typed);

    if (!rest && slash)
        rest = text_after_prefix(slash + 1, typed);
    return rest && (!*rest || strchr(":/,", *rest));
}

static struct event_set_event describe(const struct perf_event_attr *attr, bool has_waits,
                                       uint64_t rank)
{
    return (struct event_set_event){
        .event = {.has_cpu_time = event_is_clock(attr) && !has_waits, .has_waits = has_waits},
        .rank = rank,
        .is_group_member = attr->sample_period == 0 && (attr->read_format & PERF_FORMAT_GROUP),
    };
}

static void note_event(struct event_set *event_set, uint32_t number,
                       struct event_set_event described)
{
    struct event_set_event *known;

    if (number == event_set->events.count) {
        array_push(&event_set->events, described);
        return;
    }
    known = &event_set->events.items[number];
    described.event.samples = known->event.samples;
    if (described.rank < known->rank)
        *known = described;
}

/* The clock whose time is added to the waits', or NULL. */
static const struct event *find_wall_clock(const struct event_set *event_set,
                                           const struct source *source)
{
    const struct event *first = NULL;

    array_for_each (event, &source->events->list) {
        if (event_set->time != TIME_WALL || !event_is_clock(&(*event)->attr))
            continue;
        if (!event_set->clock || event_is_called((*event)->name, event_set->clock))
            return *event;
        first = first ?: *event;
    }
    return first;
}

struct event_use *event_set_add(struct event_set *event_set, const struct source *source,
                                uint32_t file)
{
    uint64_t file_rank = event_set->newest_first ? UINT32_MAX - file : file;
    struct event_use *uses = xcalloc(source->events->list.count, sizeof(*uses));
    const struct event *wall_clock = find_wall_clock(event_set, source);
    _cleanup_(intern_done) struct intern in_file = {0};
    SCOPED_LOCK(&event_set->lock);

    array_for_each (item, &source->events->list) {
        const struct event *event = *item;
        uint32_t names_before = intern_count(&in_file);
        /* Two events of one file are never added up, even if perf gave them one name. */
        _cleanup_free_ char *name = intern_add_text(&in_file, event->name) == names_before
                                        ? xstrdup(event->name)
                                        : xasprintf("%s#%u", event->name, event->index + 1);
        struct event_use *use = &uses[event->index];
        enum wait_form wait_form = event_wait_form(event);
        bool has_waits = wait_form != WAIT_FORM_NONE || event == wall_clock;
        const char *shown = has_waits && event_set->time != TIME_CPU ? event_set->wanted : name;

        use->wait_form = wait_form;
        if (!(event->attr.sample_type & PERF_SAMPLE_PERIOD))
            use->ns_per_sample = clock_period_ns(&event->attr);
        use->number = intern_add_text(&event_set->names, shown);
        use->is_wanted = !event_set->wanted || event_is_called(shown, event_set->wanted);
        note_event(event_set, use->number,
                   describe(&event->attr, has_waits, file_rank << 32 | event->index));
        map_add_key(&event_set->uses, (uint64_t)file << 32 | use->number);
        event_set->has_cgroups |= (event->attr.sample_type & PERF_SAMPLE_CGROUP) != 0;
        event_set->has_cpus |= (event->attr.sample_type & PERF_SAMPLE_CPU) != 0;
    }
    return uses;
}

void event_set_count(struct event_set *event_set, uint32_t number, uint64_t samples)
{
    SCOPED_LOCK(&event_set->lock);
    event_set->events.items[number].event.samples += samples;
}

uint64_t event_set_samples(const struct event_set *event_set)
{
    uint64_t samples = 0;

    array_for_each (known, &event_set->events)
        samples += known->event.samples;
    return samples;
}

bool event_set_file_has(const struct event_set *event_set, uint32_t file, uint32_t number)
{
    return map_get(&event_set->uses, (uint64_t)file << 32 | number);
}

static int compare_ranks(const void *a, const void *b)
{
    return COMPARE((*(const struct event_set_event *const *)a)->rank,
                   (*(const struct event_set_event *const *)b)->rank);
}

/* The higher the better; 0 is not to be shown. */
static int preference(const struct event_set *event_set, const struct profile_event *event)
{
    if (event_set->wanted && streq(event->name, event_set->wanted))
        return 3;
    if (event_set->wanted && !event_is_called(event->name, event_set->wanted))
        return 0;
    return event->samples > 0 ? 2 : 1;
}

static int refuse_event(const struct event_set *event_set, const struct profile *profile)
{
    _cleanup_(buffer_done) struct buffer names = {0};

    array_for_each (event, &profile->events)
        buffer_printf(&names, "%s%s", names.size ? ", " : "", event->name);
    return fail(-ENOENT, "there is no event '%s' in the recording; name one of: %s",
                event_set->wanted, buffer_text(&names));
}

int event_set_choose(const struct event_set *event_set, struct profile *profile)
{
    _cleanup_(array_done) ARRAY(const struct event_set_event *) sorted = {0};
    const struct event_set_event *chosen = NULL;
    int best = 0;

    array_for_each (known, &event_set->events)
        array_push(&sorted, known);
    array_sort(&sorted, compare_ranks);
    array_reserve(&profile->events, sorted.count + 1);
    array_for_each (known, &sorted) {
        struct profile_event event = (*known)->event;
        const char *name =
            intern_data(&event_set->names, (uint32_t)(*known - event_set->events.items));

        event.name =
            intern_data(&profile->event_names, intern_add_text(&profile->event_names, name));
        array_push(&profile->events, event);
        if (preference(event_set, &event) > best) {
            best = preference(event_set, &event);
            chosen = *known;
            profile->event = array_last(&profile->events);
        }
    }
    if (sorted.count == 0) {
        /* No file lies in the window. */
        array_push(&profile->events,
                   (struct profile_event){.name = "", .has_waits = event_set->time != TIME_CPU});
        profile->event = profile->events.items;
        return 0;
    }
    if (!chosen)
        return refuse_event(event_set, profile);
    if (event_set->wanted && chosen->is_group_member && chosen->event.samples == 0)
        return fail(-EOPNOTSUPP,
                    "%s was only counted in the samples of its group's leader (:S), which is "
                    "not supported; use `perf report`",
                    profile->event->name);
    return (int)(chosen - event_set->events.items);
}
