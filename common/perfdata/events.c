#include "perfdata/events.h"

#include "base/error.h"
#include "perfdata/event_names.h"

#include <inttypes.h>

static char *usual_name(const struct perf_event_attr *attr)
{
    uint64_t config = attr->config;
    const char *name = event_generic_name(attr->type, config);
    const char *levels = attr->exclude_kernel == attr->exclude_user ? ""
                         : attr->exclude_kernel                     ? ":u"
                                                                    : ":k";

    if (name)
        return xasprintf("%s%s", name, levels);
    if (attr->type == PERF_TYPE_RAW)
        return xasprintf("r%" PRIx64 "%s", config, levels);
    return xasprintf("type=%u/config=0x%" PRIx64 "/", attr->type, config);
}

void events_done(struct events *events)
{
    array_for_each (event, &events->list) {
        free((*event)->name);
        array_free(&(*event)->ids);
        free(*event);
    }
    array_free(&events->list);
    map_done(&events->by_id);
}

int events_add(struct events *events, const struct perf_event_attr *attr, struct event **ret)
{
    struct event *event;

    if (events->list.count >= EVENTS_MAX)
        return fail(-E2BIG, "more than %d events", EVENTS_MAX);
    event = xnew(struct event);
    event->attr = *attr;
    event->name = usual_name(attr);
    event->index = (uint32_t)events->list.count;
    array_push(&events->list, event);
    *ret = event;
    return 0;
}

int events_add_id(struct events *events, struct event *event, uint64_t id)
{
    if (map_get(&events->by_id, id))
        return 0;
    if (events->by_id.count >= EVENT_IDS_MAX)
        return fail(-E2BIG, "more than %d event ids", EVENT_IDS_MAX);
    map_put(&events->by_id, id, event);
    array_push(&event->ids, id);
    return 0;
}

void event_set_name(struct event *event, const char *name)
{
    if (!*name)
        return;
    free(event->name);
    event->name = xstrdup(name);
}

bool events_are_timed(const struct events *events)
{
    array_for_each (event, &events->list)
        if (!(*event)->attr.sample_id_all || !((*event)->attr.sample_type & PERF_SAMPLE_TIME))
            return false;
    return true;
}
