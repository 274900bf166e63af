#include "web/site.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/resolver.h"

/* Later than this, in milliseconds, nanoseconds would overflow. */
#define LATEST_MS 9e12

void site_done(struct site *site)
{
    for (size_t i = 0; i < SERVER_LANES; i++)
        resolver_free(site->resolvers[i]);
}

void question_done(struct question *question)
{
    filter_done(&question->filter);
}

/* A double holds these times only to about a microsecond. */
static struct instant instant_at_ms(double ms)
{
    return instant_at_wall((int64_t)(ms * 1000 + 0.5) * (int64_t)NS_PER_US);
}

int window_parameter(const struct exchange *exchange, const char *name,
                     struct selection_window *ret)
{
    const char *text = labels_get(&exchange->parameters, name);
    double start, end;
    char *rest;

    if (!text)
        return 0;
    start = strtod(text, &rest);
    end = *rest == '_' ? strtod(rest + 1, &rest) : 0;
    if (*rest || !(0 <= start && start < end && end < LATEST_MS))
        return fail(-EUSAGE, "%s is not START_END, in milliseconds since 1970", name);
    *ret = (struct selection_window){true, {instant_at_ms(start), instant_at_ms(end)}, 0, false};
    return 1;
}

static int read_waits(const struct labels *parameters, struct wait_choice *choice)
{
    const char *time = labels_get(parameters, "measure") ?: "cpu";
    const char *kinds = labels_get(parameters, "wait");

    *choice = (struct wait_choice){0};
    if (streq(time, "cpu"))
        return 0;
    if (!streq(time, "waits") && !streq(time, "wall"))
        return fail(-EUSAGE, "the measure is none of cpu, waits and wall");
    choice->time = streq(time, "wall") ? TIME_WALL : TIME_WAITS;
    return kinds ? wait_choice_add_kinds(choice, kinds) : 0;
}

static int read_frames(const struct labels *parameters, enum shown_frames *frames)
{
    const char *text = labels_get(parameters, "frames") ?: "all";

    *frames = streq(text, "runtime")  ? FRAMES_RUNTIME
              : streq(text, "native") ? FRAMES_NATIVE
                                      : FRAMES_ALL;
    return *frames == FRAMES_ALL && !streq(text, "all")
               ? fail(-EUSAGE, "the frames are none of all, runtime and native")
               : 0;
}

/* Values of one kind add up, so a request may only use the kinds that the command line has not. */
static int read_filter(struct question *question, const struct site *site,
                       const struct labels *parameters)
{
    struct filter *to = &question->selection.filter;
    const struct filter *from = &question->filter;
    bool clashes = false;

    for (const struct flag *flag = site->filter_flags; flag->name; flag++) {
        const char *value = labels_get(parameters, flag->name);
        int r = value ? flag->set(&question->filter, value) : 0;

        if (r < 0)
            return fail_context(r, "%s", flag->name);
    }
#define NARROW(member, is_set)           \
    if (from->is_set) {                  \
        clashes = clashes || to->is_set; \
        to->member = from->member;       \
    }
    NARROW(pids, pids.list.count)
    NARROW(tids, tids.list.count)
    NARROW(comms, comms.count)
    NARROW(units, units.count)
    NARROW(cgroups, cgroups.count)
    NARROW(containers, containers.count)
    NARROW(pods, pods.count)
    NARROW(cpus, by_cpu)
    to->by_cpu |= from->by_cpu;
    return clashes ? fail(-EUSAGE, "perfctl serve was started with a filter of that kind; start it "
                                   "without, and choose here")
                   : 0;
}

int question_read(struct question *question, struct site *site, struct exchange *exchange)
{
    struct selection *selection = &question->selection;
    struct resolver **resolver = &site->resolvers[exchange->lane];
    int r;

    if (exchange->is_memory_short)
        resolver_free(take_ptr(resolver));
    *selection = *site->selection;
    selection->observer = exchange->observer;
    selection->host = selection->host ?: labels_get(&exchange->parameters, "host");
    selection->resolver = *resolver = *resolver ?: selection_new_resolver(selection);
    r = window_parameter(exchange, "time", &selection->window);
    if (r <= 0)
        return r < 0 ? r : fail(-EUSAGE, "the request has no time");
    question->times = (struct wall_range){selection->window.bounds.since.wall_ns,
                                          selection->window.bounds.until.wall_ns};
    r = read_waits(&exchange->parameters, &selection->waits);
    if (r >= 0)
        r = read_frames(&exchange->parameters, &selection->frames);
    return r < 0 ? r : read_filter(question, site, &exchange->parameters);
}

int run_query(const struct selection *selection, unsigned dimensions, uint64_t step_ns,
              struct profile **ret)
{
    _cleanup_(query_freep) struct query *query = NULL;
    int r = query_open(selection, &query);

    if (r >= 0)
        r = query_run(query, &(struct query_request){.dimensions = dimensions, .step_ns = step_ns},
                      ret);
    return MIN(r, 0);
}
