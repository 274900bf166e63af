#include "pyroscope/service.h"

#include "base/map.h"
#include "base/text.h"
#include "export/pprof.h"
#include "pyroscope/pyroscope.h"
#include "symbols/cgroup.h"

#include <xxhash.h>

#define NO_SERVICE "system"

struct service {
    const struct profile_context *context; /* the first of its own */
    uint64_t id;
    ARRAY(uint32_t) rows;
};

struct services {
    ARRAY(struct service) list;
};

struct collector {
    struct service_parts *parts;
    struct labels series;
    uint64_t next_id;
};

void service_parts_done(struct service_parts *parts)
{
    array_for_each (part, &parts->list) {
        labels_done(&part->series);
        buffer_done(&part->pprof);
    }
    array_free(&parts->list);
}

static void services_done(struct services *services)
{
    array_for_each (service, &services->list)
        array_free(&service->rows);
    array_free(&services->list);
}

static void group_rows(const struct profile *profile, struct services *services)
{
    _cleanup_free_ uint32_t *of_context = xcalloc(profile->contexts.count, sizeof(uint32_t));
    _cleanup_(intern_done) struct intern owners = {0};

    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct profile_context *context = &profile->contexts.items[i];
        _cleanup_free_ char *owner =
            xasprintf("%s\n%s\n%s", context->unit, context->container, context->pod);

        of_context[i] = intern_add_text(&owners, owner);
        if (of_context[i] == services->list.count)
            array_push(&services->list, (struct service){.context = context,
                                                         .id = XXH3_64bits(owner, strlen(owner))});
    }
    for (uint32_t i = 0; i < profile->rows.count && services->list.items; i++)
        array_push(&services->list.items[of_context[profile->rows.items[i].context]].rows, i);
}

/* Takes a dash and MIN to MAX of these CHARACTERS off the end of NAME, if it ends so. */
static bool cut_suffix(char *name, const char *characters, size_t min, size_t max)
{
    char *dash = strrchr(name, '-');
    size_t length = dash ? strspn(dash + 1, characters) : 0;

    if (!dash || dash[1 + length] || length < min || length > max)
        return false;
    *dash = '\0';
    return true;
}

/*
 * Kubernetes names a pod after its owner, with five random characters that spell no word. Before
 * them comes a Deployment's hash of its template, or the minute of a CronJob's run.
 */
static char *workload_of(const char *pod)
{
    char *name = xstrdup(pod);

    if (cut_suffix(name, "bcdfghjklmnpqrstvwxz2456789", 5, 5) &&
        !cut_suffix(name, "bcdf456789", 6, 10))
        cut_suffix(name, "0123456789", 8, 8);
    return name;
}

char *service_name(const struct profile_context *context)
{
    struct cgroup_owner owner;

    if (*context->pod)
        return workload_of(context->pod);
    cgroup_owner_parse(context->cgroup, &owner);
    return xstrdup(*owner.service ? owner.service : NO_SERVICE);
}

/* What tells series apart comes first, so that it is never what a full series leaves out. */
static void label_series(const struct profile *profile, const struct profile_context *context,
                         const char *session, struct labels *series)
{
    static const char *const identity[] = {"host", "machine_id", "boot_id", "kernel"};
    _cleanup_free_ char *name = service_name(context);

    labels_set(series, "__name__", profile->event->has_cpu_time ? "process_cpu" : "perf_event");
    pyroscope_add_label(series, "service_name", name);
    pyroscope_add_label(series, "unit", context->unit);
    pyroscope_add_label(series, "container", context->container);
    pyroscope_add_label(series, "pod", context->pod);
    pyroscope_add_label(series, "session", session);
    pyroscope_add_label(series, "event", profile->event->name);
    if (!context->host)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(identity); i++) {
        const char *value = labels_get(&context->host->labels, identity[i]);

        pyroscope_add_label(series, identity[i], value ? value : "");
    }
    array_for_each (label, &context->host->labels.list)
        pyroscope_add_label(series, label->name, label->value);
}

static int collect(void *argument, const struct buffer *pprof)
{
    struct collector *collector = argument;
    struct service_part part = {.id = collector->next_id++};

    labels_set_all(&part.series, &collector->series);
    /* A copy has no spare room, which would add up over hundreds of small parts. */
    buffer_append(&part.pprof, pprof->data, pprof->size);
    array_push(&collector->parts->list, part);
    return 0;
}

static int encode(const struct profile *profile, const struct service *service,
                  const struct service_request *request, struct service_parts *parts)
{
    struct collector collector = {.parts = parts, .next_id = service->id};
    const struct pprof_options options = {
        .rows = service->rows.items,
        .row_count = service->rows.count,
        .time_ns = request->slice.start_ns,
        .duration_ns = (uint64_t)(request->slice.end_ns - request->slice.start_ns),
        .max_bytes = request->max_bytes,
        .max_samples = PYROSCOPE_SAMPLES_MAX,
        .max_depth = PYROSCOPE_DEPTH_MAX,
        .omit_host_labels = true,
    };
    int r;

    label_series(profile, service->context, request->session, &collector.series);
    r = pprof_encode(profile, &options, collect, &collector);
    labels_done(&collector.series);
    return r;
}

int service_parts_make(const struct profile *profile, const struct service_request *request,
                       struct service_parts *ret)
{
    _cleanup_(services_done) struct services services = {0};

    group_rows(profile, &services);
    array_for_each (service, &services.list) {
        int r = service->rows.count ? encode(profile, service, request, ret) : 0;

        if (r < 0)
            return r;
    }
    return 0;
}
