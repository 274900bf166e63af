#include "query/wait_sites.h"

#include <fnmatch.h>

/* The innermost frame of the highest rank is the site. */
enum rank {
    RANK_UNKNOWN, /* not looked at yet */
    RANK_SCHEDULER,
    RANK_KERNEL,
    RANK_LIBRARY,
    RANK_PROGRAM,
};

static const char *const scheduler_functions[] = {
    "*schedule*",     "*cond_resched*", "finish_task_switch*",
    "context_switch", "perf_*",         "bpf_*",
    "__bpf_*",        "__traceiter_*",  NULL,
};

static const char *const library_binaries[] = {
    "libc.so*",   "libc-[0-9]*",   "libpthread*", "librt[.-]*", "ld-linux*",   "ld-musl*",
    "libc.musl*", "libstdc++.so*", "libc++.so*",  "[[]vdso]",   "[[]unknown]", NULL,
};

static const char *const waiting_functions[] = {
    /* The C library, linked statically; C++; Rust. */
    "__*",
    "pthread_*",
    "futex_*",
    "syscall",
    "std::*",
    "parking_lot*",
    /* What _FORTIFY_SOURCE inlines into the program. */
    "read",
    "pread",
    "pread64",
    "recv",
    "recvfrom",
    "poll",
    "ppoll",
    /* Go. */
    "runtime.*",
    "runtime/*",
    "internal/*",
    "syscall.*",
    /* CPython, HotSpot and libuv. */
    "PyThread_acquire_lock*",
    "Parker::park*",
    "*PlatformEvent::park*",
    "*PlatformMonitor::wait*",
    "Unsafe_Park*",
    "uv_cond_*",
    "uv_sem_*",
    "uv_mutex_*",
    /* PostgreSQL. */
    "WaitEventSetWait*",
    "WaitLatch*",
    "PGSemaphoreLock",
    "pg_usleep",
    NULL,
};

static bool matches_any(const char *const *globs, const char *text)
{
    for (; *globs; globs++)
        if (fnmatch(*globs, text, FNM_NOESCAPE) == 0)
            return true;
    return false;
}

static enum rank rank_of(const struct profile_function *function)
{
    if (function->kernel)
        return matches_any(scheduler_functions, function->name) ? RANK_SCHEDULER : RANK_KERNEL;
    return matches_any(library_binaries, function->binary) ||
                   matches_any(waiting_functions, function->name)
               ? RANK_LIBRARY
               : RANK_PROGRAM;
}

static uint32_t find_site(const struct profile *profile, const struct profile_stack *stack,
                          uint8_t *ranks)
{
    uint32_t site = 0;
    uint8_t best = RANK_UNKNOWN;

    for (uint32_t i = 0; i < stack->depth && best != RANK_PROGRAM; i++) {
        uint32_t function = profile->frames.items[stack->frames[i]].function;

        if (ranks[function] == RANK_UNKNOWN)
            ranks[function] = (uint8_t)rank_of(&profile->functions.items[function]);
        if (ranks[function] > best) {
            best = ranks[function];
            site = i;
        }
    }
    return site;
}

void wait_sites_find(struct wait_sites *sites, const struct profile *profile)
{
    _cleanup_free_ uint8_t *ranks = NULL;

    wait_sites_done(sites);
    sites->profile = profile;
    if (!profile->event->has_waits)
        return;
    ranks = xcalloc(profile->functions.count, sizeof(*ranks));
    sites->by_stack = xcalloc(profile->stacks.count, sizeof(*sites->by_stack));
    for (size_t i = 0; i < profile->stacks.count; i++)
        sites->by_stack[i] = find_site(profile, &profile->stacks.items[i], ranks);
}

void wait_sites_done(struct wait_sites *sites)
{
    free(take_ptr(&sites->by_stack));
}

uint32_t wait_sites_self(const struct wait_sites *sites, const struct profile_row *row)
{
    return sites->by_stack && sites->profile->contexts.items[row->context].is_wait
               ? sites->by_stack[row->stack]
               : 0;
}
