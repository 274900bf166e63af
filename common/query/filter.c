#include "query/filter.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "input/process_history.h"
#include "symbols/cgroup.h"

#include <fnmatch.h>

/* The kernel cuts a task's name to this. */
#define COMM_MAX 15
#define GLOB_SIGNS "*?["
#define CGROUP_ROOT "/sys/fs/cgroup"

void filter_done(struct filter *filter)
{
    array_free(&filter->pids.list);
    array_free(&filter->tids.list);
    string_list_done(&filter->comms);
    string_list_done(&filter->units);
    string_list_done(&filter->cgroups);
    string_list_done(&filter->containers);
    string_list_done(&filter->pods);
}

/* A list with commas, as perf takes it. */
static int add_ids(struct filter_ids *ids, const char *text)
{
    _cleanup_free_ char *copy = xstrdup(text);
    char *rest = copy;

    while (rest) {
        uint64_t id;
        int r = parse_number(strsep(&rest, ","), 0, INT32_MAX, &id);

        if (r < 0)
            return r;
        array_push(&ids->list, (int32_t)id);
    }
    return 0;
}

static char *unit_glob(const char *text)
{
    /* As in systemctl, a pattern that ends open may match any type. */
    return has_unit_suffix(text) || text_has_suffix(text, "*") ? xstrdup(text)
                                                               : xasprintf("%s.service", text);
}

/* With one slash before each part, and none after: the root is "". */
static char *cgroup_path(const char *text)
{
    static const char *const mounts[] = {CGROUP_ROOT "/unified", CGROUP_ROOT};
    struct buffer path = {0};

    for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
        const char *rest = text_after_prefix(text, mounts[i]);

        if (rest && (!*rest || *rest == '/')) {
            text = rest;
            break;
        }
    }
    for (text += strspn(text, "/"); *text; text += strspn(text, "/")) {
        size_t length = strcspn(text, "/");

        buffer_printf(&path, "/%.*s", (int)length, text);
        text += length;
    }
    return buffer_take_text(&path);
}

static int add_container(struct filter *filter, const char *text)
{
    const char *scheme_end = strstr(text, "://"); /* as kubectl prints ids */
    const char *name = scheme_end ? scheme_end + 3 : text;

    if (!*name || strchr(name, '/'))
        return fail(-EUSAGE,
                    "'%s' is neither a container's name nor the start of its id; "
                    "`report --by container` lists them",
                    text);
    array_push(&filter->containers, xstrdup(name));
    return 0;
}

static int add_pod(struct filter *filter, const char *text)
{
    const char *slash = strchr(text, '/');

    if (!slash || slash == text || !slash[1] || strchr(slash + 1, '/'))
        return fail(-EUSAGE, "'%s' is not NAMESPACE/POD; '*/NAME' looks in every namespace", text);
    array_push(&filter->pods, xstrdup(text));
    return 0;
}

int filter_add(struct filter *filter, enum filter_kind kind, const char *text)
{
    if (!*text)
        return fail(-EUSAGE, "the value is empty; give one, or leave the flag out");
    switch (kind) {
    case FILTER_PID:
        return add_ids(&filter->pids, text);
    case FILTER_TID:
        return add_ids(&filter->tids, text);
    case FILTER_COMM:
        array_push(&filter->comms,
                   strpbrk(text, GLOB_SIGNS) ? xstrdup(text) : xstrndup(text, COMM_MAX));
        return 0;
    case FILTER_CPUS:
        filter->by_cpu = true;
        return cpuset_parse(text, &filter->cpus);
    case FILTER_UNIT:
        array_push(&filter->units, unit_glob(text));
        return 0;
    case FILTER_CGROUP:
        array_push(&filter->cgroups, cgroup_path(text));
        return 0;
    case FILTER_CONTAINER:
        return add_container(filter, text);
    case FILTER_POD:
        return add_pod(filter, text);
    }
    return -EINVAL;
}

bool filter_needs_cgroups(const struct filter *filter)
{
    return filter->units.count || filter->cgroups.count || filter->containers.count ||
           filter->pods.count;
}

bool filter_is_empty(const struct filter *filter)
{
    return !filter->pids.list.count && !filter->tids.list.count && !filter->comms.count &&
           !filter->by_cpu && !filter_needs_cgroups(filter);
}

const char *filter_key(const struct filter *filter)
{
    const struct {
        size_t count;
        const char *key;
    } kinds[] = {
        {filter->units.count, "unit"},    {filter->containers.count, "container"},
        {filter->pods.count, "pod"},      {filter->cgroups.count, "cgroup"},
        {filter->comms.count, "comm"},    {filter->tids.list.count, "thread"},
        {filter->pids.list.count, "pid"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (kinds[i].count)
            return kinds[i].key;
    return "cpu";
}

static void describe_texts(struct buffer *out, const char *flag, const struct string_list *texts)
{
    array_for_each (text, texts)
        buffer_printf(out, " --%s %s", flag, **text ? *text : "/");
}

char *filter_describe(const struct filter *filter)
{
    _cleanup_(buffer_done) struct buffer out = {0};

    array_for_each (pid, &filter->pids.list)
        buffer_printf(&out, " --pid %d", *pid);
    array_for_each (tid, &filter->tids.list)
        buffer_printf(&out, " --tid %d", *tid);
    describe_texts(&out, "comm", &filter->comms);
    if (filter->by_cpu) {
        _cleanup_free_ char *cpus = cpuset_format(&filter->cpus);

        buffer_printf(&out, " --cpus %s", cpus);
    }
    describe_texts(&out, "unit", &filter->units);
    describe_texts(&out, "cgroup", &filter->cgroups);
    describe_texts(&out, "container", &filter->containers);
    describe_texts(&out, "pod", &filter->pods);
    return xstrdup(out.size ? buffer_text(&out) + 1 : "");
}

static bool allows_id(const struct filter_ids *ids, int32_t id)
{
    array_for_each (wanted, &ids->list)
        if (*wanted == id)
            return true;
    return ids->list.count == 0;
}

static bool allows_text(const struct string_list *texts, const char *text,
                        bool (*matches)(const char *text, const char *wanted))
{
    array_for_each (wanted, texts)
        if (*text && matches(text, *wanted))
            return true;
    return texts->count == 0;
}

/* Any name matches itself, even one that as a glob would not. */
static bool is_named(const char *name, const char *wanted)
{
    return strncmp(name, wanted, COMM_MAX) == 0 || fnmatch(wanted, name, FNM_NOESCAPE) == 0;
}

static bool is_beneath(const char *path, const char *ancestor)
{
    const char *rest = text_after_prefix(path, ancestor);

    return (rest && (!*rest || *rest == '/')) ||
           fnmatch(ancestor, path, FNM_PATHNAME | FNM_LEADING_DIR | FNM_NOESCAPE) == 0;
}

static bool is_pod(const char *pod, const char *glob)
{
    return fnmatch(glob, pod, FNM_PATHNAME) == 0;
}

bool filter_allows_cpu(const struct filter *filter, uint32_t cpu)
{
    return !filter->by_cpu || cpuset_has(&filter->cpus, cpu);
}

bool filter_allows_task(const struct filter *filter, int32_t pid, int32_t tid, const char *process)
{
    return allows_id(&filter->pids, pid) && allows_id(&filter->tids, tid) &&
           allows_text(&filter->comms, process, is_named);
}

bool filter_allows_cgroup(const struct filter *filter, const char *path, const char *pod)
{
    return allows_text(&filter->cgroups, path, is_beneath) &&
           allows_text(&filter->units, path,
                       filter->containers.count ? cgroup_is_in_unit_anywhere : cgroup_is_in_unit) &&
           allows_text(&filter->containers, path, cgroup_is_in_container) &&
           allows_text(&filter->pods, pod, is_pod);
}

bool filter_allows_sample(const struct sample_task *task, const struct parsed_sample *sample,
                          const struct filter *filter)
{
    return filter_allows_task(filter, sample->pid, sample->tid, task->process) &&
           filter_allows_cgroup(filter, task->cgroup.path ? task->cgroup.path : "",
                                task->cgroup.pod ? task->cgroup.pod : "");
}
