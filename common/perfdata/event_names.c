#include "perfdata/event_names.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <linux/perf_event.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name
#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define CACHE_READ(cache, result)                                                        \
    PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_READ << 8 | \
                            PERF_COUNT_HW_CACHE_RESULT_##result << 16

static const struct event_kind events[] = {
    {"cpu-clock", NULL, SOFTWARE(CPU_CLOCK)},
    {"task-clock", NULL, SOFTWARE(TASK_CLOCK)},
    {"page-faults", "faults", SOFTWARE(PAGE_FAULTS)},
    {"minor-faults", NULL, SOFTWARE(PAGE_FAULTS_MIN)},
    {"major-faults", NULL, SOFTWARE(PAGE_FAULTS_MAJ)},
    {"context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES)},
    {"cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS)},
    {"alignment-faults", NULL, SOFTWARE(ALIGNMENT_FAULTS)},
    {"emulation-faults", NULL, SOFTWARE(EMULATION_FAULTS)},
    {"cycles", "cpu-cycles", HARDWARE(CPU_CYCLES)},
    {"instructions", NULL, HARDWARE(INSTRUCTIONS)},
    {"cache-references", NULL, HARDWARE(CACHE_REFERENCES)},
    {"cache-misses", NULL, HARDWARE(CACHE_MISSES)},
    {"branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS)},
    {"branch-misses", NULL, HARDWARE(BRANCH_MISSES)},
    {"bus-cycles", NULL, HARDWARE(BUS_CYCLES)},
    {"ref-cycles", NULL, HARDWARE(REF_CPU_CYCLES)},
    {"stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND)},
    {"stalled-cycles-backend", "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND)},
    {"L1-dcache-loads", NULL, CACHE_READ(L1D, ACCESS)},
    {"L1-dcache-load-misses", NULL, CACHE_READ(L1D, MISS)},
    {"L1-icache-load-misses", NULL, CACHE_READ(L1I, MISS)},
    {"LLC-loads", NULL, CACHE_READ(LL, ACCESS)},
    {"LLC-load-misses", NULL, CACHE_READ(LL, MISS)},
    {"dTLB-load-misses", NULL, CACHE_READ(DTLB, MISS)},
    {"iTLB-load-misses", NULL, CACHE_READ(ITLB, MISS)},
};

int event_kind_find(const char *name, const struct event_kind **ret)
{
    struct suggestion suggestion = {.typed = name};

    for (const struct event_kind *event = events; event < events + ARRAY_SIZE(events); event++) {
        if (strcasecmp(name, event->name) == 0 ||
            (event->alias && strcasecmp(name, event->alias) == 0)) {
            *ret = event;
            return 0;
        }
        suggestion_offer(&suggestion, event->name);
    }
    if (strchr(name, ','))
        return fail(-EUSAGE, "'%s' is several events; start one session for each", name);
    if (suggestion.nearest)
        return fail(-EUSAGE, "unknown event '%s'; did you mean %s?", name, suggestion.nearest);
    return fail(-EUSAGE,
                "unknown event '%s'; use a software or hardware event without modifiers, such as "
                "cpu-clock, page-faults or cycles",
                name);
}

const struct event_kind *event_kind_default(void)
{
    return &events[0];
}

const char *event_generic_name(uint32_t type, uint64_t config)
{
    /* Recordings may have these, but no session can sample them. */
    static const char *const others[] = {"dummy", "bpf-output", "cgroup-switches"};

    if (type == PERF_TYPE_SOFTWARE && config - PERF_COUNT_SW_DUMMY < ARRAY_SIZE(others))
        return others[config - PERF_COUNT_SW_DUMMY];
    for (size_t i = 0; type != PERF_TYPE_HW_CACHE && i < ARRAY_SIZE(events); i++)
        if (events[i].type == type && events[i].config == config)
            return events[i].name;
    return NULL;
}

bool event_kind_is_clock(const struct event_kind *event)
{
    return event->type == PERF_TYPE_SOFTWARE &&
           (event->config == PERF_COUNT_SW_CPU_CLOCK || event->config == PERF_COUNT_SW_TASK_CLOCK);
}

int event_kind_probe(const struct event_kind *event)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = event->type,
        .config = event->config,
        .sample_period = 1000000000,
        .disabled = 1,
    };
    _cleanup_close_ int fd =
        (int)syscall(SYS_perf_event_open, &attr, -1, sched_getcpu(), -1, PERF_FLAG_FD_CLOEXEC);

    return fd < 0 ? -errno : 0;
}
