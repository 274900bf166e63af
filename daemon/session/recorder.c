#include "session/recorder_private.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/units.h"
#include "kernel/memory_limit.h"

#include <malloc.h>

/* Each arena keeps its own free memory, and there is a thread for every CPU. */
#define MALLOC_ARENAS 2

/* Fixed, so that freeing one large table does not make malloc keep the next for good. */
#define MALLOC_MMAP_THRESHOLD (128 * 1024)

/* Sessions leave a quarter of the memory to the process table, binaries and the loaders. */
#define SESSIONS_MEMORY_PERCENT 75

int recorder_new(struct disk_manager *disk_manager, struct recorder **ret)
{
    _cleanup_(recorder_freep) struct recorder *recorder = xnew(struct recorder);
    int r;

    (void)mallopt(M_ARENA_MAX, MALLOC_ARENAS);
    (void)mallopt(M_MMAP_THRESHOLD, MALLOC_MMAP_THRESHOLD);
    recorder->disk_manager = disk_manager;
    recorder->in_pid_namespace = procfs_in_pid_namespace();
    pthread_mutex_init(&recorder->blame.lock, NULL);
    r = doorbell_open(&recorder->doorbell);
    if (r < 0)
        return r;
    r = names_new(disk_manager, &recorder->names);
    if (r < 0)
        return r;
    *ret = take_ptr(&recorder);
    return 0;
}

void recorder_free(struct recorder *recorder)
{
    names_freep(&recorder->names);
    close_fd(&recorder->doorbell);
    free(recorder);
}

int recorder_doorbell(const struct recorder *recorder)
{
    return recorder->doorbell;
}

static void list_warnings(const struct recorder *recorder, struct recorder_status *status)
{
    const struct {
        bool applies;
        const char *text;
    } warnings[RECORDER_WARNINGS_MAX] = {
        {recorder->in_pid_namespace, "processes outside the daemon's pid namespace have no names "
                                     "or stacks; run perfcompd in the host's pid namespace"},
        {!recorder->kernel.core.end,
         "the kernel hides its addresses, so its functions have no names and interrupts on idle "
         "CPUs are left out; grant CAP_SYSLOG, and keep kernel.kptr_restrict below 2"},
        {!procfs_may_read_others(), "other users' programs have no names or stacks; grant "
                                    "CAP_SYS_PTRACE"},
        {binaries_loader_fails(tracker_binaries(recorder->tracker)),
         "perfcomp-loader does not start, so stacks are cut and programs have no names; the log "
         "says why"},
        {!UNWIND_REGISTER_MASK,
         "this architecture has no unwinder yet, so --stacks unwind uses frame pointers"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(warnings); i++)
        if (warnings[i].applies)
            status->warnings[status->warning_count++] = warnings[i].text;
}

void recorder_get_status(struct recorder *recorder, struct recorder_status *ret)
{
    struct tracker_status tracker;
    struct binary_cache *cache;

    *ret = (struct recorder_status){.names = names_stats(recorder->names)};
    ret->blamed_count = blame_list(&recorder->blame, ret->blamed, ARRAY_SIZE(ret->blamed));
    if (!recorder->tracker)
        return;
    tracker = tracker_status(recorder->tracker);
    cache = binaries_cache(tracker_binaries(recorder->tracker));
    ret->processes = tracker.processes;
    ret->mappings = tracker.mappings;
    ret->binaries = binary_cache_count(cache);
    ret->table_bytes = cache->table_bytes;
    ret->ring_bytes = tracker.ring_bytes;
    ret->side_band_lost = tracker.lost;
    ret->rescans = tracker.scans - MIN(tracker.scans, 1);
    list_warnings(recorder, ret);
}

bool recorder_is_healthy(struct recorder *recorder, uint64_t patience_ns)
{
    return !recorder->tracker ||
           monotonic_ns() < tracker_status(recorder->tracker).due_ns + patience_ns;
}

static int start_tracker(struct recorder *recorder)
{
    struct recorder_status status = {0};
    int r = tracker_start(recorder->disk_manager, recorder->names, &recorder->tracker);

    if (r < 0 || recorder->kernel.core.end)
        return r;
    recorder->kernel = kernel_text_read();
    list_warnings(recorder, &status);
    for (size_t i = 0; i < status.warning_count; i++)
        log_warning("%s", status.warnings[i]);
    return 0;
}

static int check_memory(const struct recorder *recorder, uint64_t memory_bytes)
{
    uint64_t limit = memory_limit(), room = limit / 100 * SESSIONS_MEMORY_PERCENT;

    if (recorder->session_bytes + memory_bytes <= room)
        return 0;
    return fail(-ENOBUFS,
                "this session may take %s of memory and those that run %s, but sessions get only "
                "%s of the daemon's %s; stop one, choose fewer cpus or a smaller ring-size, or "
                "raise MemoryMax",
                format_size(memory_bytes).text, format_size(recorder->session_bytes).text,
                format_size(room).text, format_size(limit).text);
}

int recorder_add_session(struct recorder *recorder, uint64_t memory_bytes)
{
    int r = recorder->sessions ? check_memory(recorder, memory_bytes) : start_tracker(recorder);

    if (r < 0)
        return r;
    recorder->sessions++;
    recorder->session_bytes += memory_bytes;
    return 0;
}

void recorder_remove_session(struct recorder *recorder, uint64_t memory_bytes)
{
    recorder->session_bytes -= memory_bytes;
    if (!--recorder->sessions)
        tracker_free(take_ptr(&recorder->tracker));
    (void)malloc_trim(0);
}
