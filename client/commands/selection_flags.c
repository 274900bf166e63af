#include "commands/selection_flags.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "config/moment.h"

int flag_path_list(void *field, const char *value)
{
    struct selection_paths *paths = field;
    const char *path;
    int r = flag_text(&path, value);

    if (r >= 0)
        array_push(&paths->list, path);
    return r;
}

/* Refuses a bad time with the other flags. What it means is settled later. */
static int flag_moment(void *field, const char *value)
{
    struct moment moment;
    int r = moment_parse(value, wall_ns(), &moment);

    return r < 0 ? r : flag_text(field, value);
}

#define DEFINE_FILTER_FLAG(name, kind)              \
    static int name(void *field, const char *value) \
    {                                               \
        return filter_add(field, kind, value);      \
    }
DEFINE_FILTER_FLAG(flag_pid, FILTER_PID)
DEFINE_FILTER_FLAG(flag_tid, FILTER_TID)
DEFINE_FILTER_FLAG(flag_comm, FILTER_COMM)
DEFINE_FILTER_FLAG(flag_cpus, FILTER_CPUS)
DEFINE_FILTER_FLAG(flag_unit, FILTER_UNIT)
DEFINE_FILTER_FLAG(flag_cgroup, FILTER_CGROUP)
DEFINE_FILTER_FLAG(flag_container, FILTER_CONTAINER)
DEFINE_FILTER_FLAG(flag_pod, FILTER_POD)

static int flag_frames(void *field, const char *value)
{
    static const char *const names[] = {
        [FRAMES_ALL] = "all", [FRAMES_RUNTIME] = "runtime", [FRAMES_NATIVE] = "native"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (streq(value, names[i])) {
            *(enum shown_frames *)field = (enum shown_frames)i;
            return 0;
        }
    }
    return fail(-EUSAGE, "'%s' is no choice of frames; use all, runtime or native", value);
}

const struct flag source_flags[] = {
    {"input", 'i', "PATH", "a perf.data, bundle or folder, or - (may be repeated)", flag_path_list,
     offsetof(struct selection, inputs)},
    {"host", 0, "GLOB", "only these hosts, if there are several (may be repeated)", flag_path_list,
     offsetof(struct selection, hosts)},
    {"event", 0, "NAME", "which event, if there are several", flag_text,
     offsetof(struct selection, event)},
    {"symbol-dir", 0, "DIR", "more symbols, binaries or debug files (may be repeated)",
     flag_path_list, offsetof(struct selection, symbol_dirs)},
    {"lines", 0, NULL, "add source lines from debug files", flag_switch,
     offsetof(struct selection, lines)},
    {"no-inline", 0, NULL, "leave inlined functions out", flag_switch,
     offsetof(struct selection, no_inline)},
    {"frames", 0, "all|runtime|native", "which to show of a stack with a language's frames (all)",
     flag_frames, offsetof(struct selection, frames)},
    {"jobs", 'j', "N", "threads to read with (default: one for each CPU)", flag_count,
     offsetof(struct selection, jobs)},
    {0},
};

static int flag_waits(void *field, const char *value)
{
    struct wait_choice *choice = field;

    (void)value;
    if (choice->time == TIME_CPU)
        choice->time = TIME_WAITS;
    return 0;
}

static int flag_wall(void *field, const char *value)
{
    (void)value;
    ((struct wait_choice *)field)->time = TIME_WALL;
    return 0;
}

static int flag_wait_kind(void *field, const char *value)
{
    return wait_choice_add_kinds(field, value);
}

const struct flag wait_flags[] = {
    {"waits", 0, NULL, "time spent waiting in place of CPU time, but for idle waits", flag_waits,
     0},
    {"wall", 0, NULL, "CPU time and waits together", flag_wall, 0},
    {"wait-kind", 0, "KIND", "only these waits, idle or not, such as lock,disk or all",
     flag_wait_kind, 0},
    {0},
};

const struct flag window_flags[] = {
    {"since", 'S', "TIME", "from this time on", flag_moment,
     offsetof(struct window_options, since)},
    {"until", 'U', "TIME", "up to, but without, this time", flag_moment,
     offsetof(struct window_options, until)},
    {"last", 0, "DURATION", "up to now, or with -i up to the end of the input", flag_duration,
     offsetof(struct window_options, last_ns)},
    {"around", 0, "TIME", "before and after this time", flag_moment,
     offsetof(struct window_options, around)},
    {"span", 0, "DURATION", "the length, with --around, --since or --until (default: 5m)",
     flag_duration, offsetof(struct window_options, span_ns)},
    {"all", 0, NULL, "all that is recorded", flag_switch, offsetof(struct window_options, all)},
    {0},
};

const struct flag filter_flags[] = {
    {"pid", 'p', "PID", "this process, or a list with commas", flag_pid, 0},
    {"tid", 0, "TID", "this thread, or a list with commas", flag_tid, 0},
    {"comm", 0, "GLOB", "processes of this name, with all their threads", flag_comm, 0},
    {"cpus", 'C', "LIST", "these CPUs, such as 0,2-3", flag_cpus, 0},
    {"unit", 'u', "GLOB", "these systemd units (.service is implied)", flag_unit, 0},
    {"cgroup", 0, "PATH", "this cgroup, or a glob, and those beneath it", flag_cgroup, 0},
    {"container", 0, "NAME", "this container, or the one whose id begins so", flag_container, 0},
    {"pod", 0, "NAMESPACE/GLOB", "these Kubernetes pods", flag_pod, 0},
    {0},
};

struct instant window_now(int64_t wall_ns)
{
    struct instant now = instant_now();

    return wall_ns ? instant_add(now, wall_ns - now.wall_ns) : now;
}

static int check_combination(const struct window_options *options)
{
    int ways = (options->since || options->until) + (options->last_ns > 0) +
               (options->around != NULL) + options->all;

    if (ways > 1)
        return fail(-EUSAGE, "the window is given in more than one way; use --since and --until, "
                             "or --last, or --around, or --all");
    if (options->span_ns && options->since && options->until)
        return fail(-EUSAGE, "--since, --until and --span are one too many; leave one out");
    if (options->span_ns && !options->around && !options->since && !options->until)
        return fail(-EUSAGE, "--span needs --around, --since or --until; add one, or use --last");
    return ways;
}

/* Leaves RET alone if TEXT is NULL. */
static int resolve_moment(const char *text, struct instant now, struct instant *ret)
{
    struct moment moment;
    int r;

    if (!text)
        return 0;
    r = moment_parse(text, now.wall_ns, &moment);
    if (r < 0)
        return r;
    *ret = moment.relative ? instant_add(now, moment.wall_ns - now.wall_ns)
                           : instant_at_wall(moment.wall_ns);
    return 0;
}

static int resolve_bounds(const struct window_options *options, struct instant now,
                          struct window *ret)
{
    struct instant until = now;
    int r = resolve_moment(options->until, now, &until);

    if (r < 0)
        return r;
    *ret = window_ending(until, options->span_ns ?: WINDOW_DEFAULT_NS);
    r = resolve_moment(options->since, now, &ret->since);
    if (r < 0)
        return r;
    if (options->since && options->span_ns)
        ret->until = instant_add(ret->since, (int64_t)MIN(options->span_ns, INT64_MAX));
    if (options->until && instant_distance(&ret->since, &ret->until) <= 0)
        return fail(-EUSAGE,
                    "the window is empty: --since is %s and --until is %s; put the earlier "
                    "time first",
                    format_time(ret->since.wall_ns).text, format_time(until.wall_ns).text);
    return 1;
}

int window_options_resolve(const struct window_options *options, struct instant now,
                           struct window *ret)
{
    uint64_t span_ns = options->span_ns ? options->span_ns : WINDOW_DEFAULT_NS;
    int r = check_combination(options);
    struct instant middle = now;

    if (r <= 0)
        return r;
    if (options->all) {
        *ret = window_all();
    } else if (options->last_ns) {
        *ret = window_ending(now, options->last_ns);
    } else if (options->around) {
        r = resolve_moment(options->around, now, &middle);
        *ret = window_ending(instant_add(middle, (int64_t)(span_ns / 2)), span_ns);
    } else {
        r = resolve_bounds(options, now, ret);
    }
    return r < 0 ? r : 1;
}

int window_options_select(const struct window_options *options, int64_t now_ns,
                          struct selection_window *ret)
{
    int r = window_options_resolve(options, window_now(now_ns), &ret->bounds);

    ret->is_given = r > 0;
    ret->last_ns = options->last_ns;
    return MIN(r, 0);
}
