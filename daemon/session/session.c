/*
 * A session's samples are stored in rounds. Its thread, "writer", sleeps until a round is due or is
 * asked for, sets the time at which the round ends (the cut), waits until every worker has handed
 * in its samples from before that time, and stores them. Then it rotates the segment if that is
 * due, and answers the tickets that the round has fulfilled.
 */
#include "session/session.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/log_limit.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "kernel/privileges.h"
#include "sampling/sample_encoder.h"
#include "sampling/workers.h"
#include "segment/gap.h"

#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each arena keeps its own free memory, and there is a thread for every CPU. */
#define MALLOC_ARENAS 2

/* Fixed, so that freeing one large table does not make malloc keep the next for good. */
#define MALLOC_MMAP_THRESHOLD (128 * 1024)

/* Sessions leave a quarter of the memory to the process table, binaries and the loaders. */
#define SESSIONS_MEMORY_PERCENT 75

/* Whoever asks for a round will read it next, and wants names. */
#define SYMBOLS_WAIT_NS (10 * NS_PER_SEC)

/*
 * A round must be stored one flush interval after its start, so it is cut this much earlier, or by
 * half the interval. Its last samples then still have time to get their binaries.
 */
#define RESERVE_MAX_NS NS_PER_SEC

/* Losses are logged as a sum, at most this often. */
#define LOSS_LOG_INTERVAL_NS (10 * NS_PER_MIN)

struct recorder {
    struct disk_manager *disk_manager;
    int doorbell;
    struct names *names;
    struct truncations truncations;
    bool in_pid_namespace;
    bool runtimes_need_filter; /* sessions of the whole host record none */

    size_t sessions;
    uint64_t session_bytes;    /* the most memory that they may take */
    struct tracker *tracker;   /* while there are sessions */
    struct runtimes *runtimes; /* likewise */
    struct kernel_text kernel; /* from the first session on */
};

struct session {
    struct recorder *recorder;
    char *name;
    struct capture_plan plan;
    uint64_t started_ns, deadline_ns;
    int process_fd;               /* readable once the chosen process has ended; or -1 */
    struct tracker_reader reader; /* its doorbell wakes the writer, for any reason */
    struct queue *queue;
    struct writer *writer;
    struct workers workers;
    struct runtimes_watcher watcher;
    struct wait_stream *waits; /* or NULL */
    char *why_no_waits;        /* if they were asked for */
    pthread_t thread;
    bool started;
    _Atomic uint64_t due_ns; /* since when the writer has had work that it has not finished */

    pthread_mutex_t lock;
    uint64_t last_ticket, reached_ticket;
    enum session_request request; /* the strongest among the open tickets */
    uint64_t stopped_ns;          /* 0 until then */
    const char *stop_reason;      /* if it stopped by itself */
};

/* The recorder */

int recorder_new(struct disk_manager *disk_manager, struct recorder **ret)
{
    _cleanup_(recorder_freep) struct recorder *recorder = xnew(struct recorder);
    int r;

    (void)mallopt(M_ARENA_MAX, MALLOC_ARENAS);
    (void)mallopt(M_MMAP_THRESHOLD, MALLOC_MMAP_THRESHOLD);
    recorder->disk_manager = disk_manager;
    recorder->in_pid_namespace = procfs_in_pid_namespace();
    recorder->runtimes_need_filter = getenv("PERFCOMP_RUNTIMES_NEED_FILTER");
    pthread_mutex_init(&recorder->truncations.lock, NULL);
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
        {!privileges_may_read_others(), "other users' programs have no names or stacks; grant "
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
    ret->truncation_count =
        truncations_list(&recorder->truncations, ret->truncations, ARRAY_SIZE(ret->truncations));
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
    ret->runtime_bytes = runtimes_memory_bytes(recorder->runtimes);
    list_warnings(recorder, ret);
}

json_object *recorder_list_runtimes(struct recorder *recorder)
{
    return recorder->runtimes ? runtimes_list(recorder->runtimes) : json_new_array();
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

    if (r >= 0)
        recorder->runtimes = runtimes_new(recorder->tracker);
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
    uint64_t limit = memory_limit(), allowed = limit / 100 * SESSIONS_MEMORY_PERCENT;

    if (recorder->session_bytes + memory_bytes <= allowed)
        return 0;
    return fail(-ENOBUFS,
                "this session may take %s of memory and those that run %s, but sessions get only "
                "%s of the daemon's %s; stop one, choose fewer cpus or a smaller ring-size, or "
                "raise MemoryMax",
                format_size(memory_bytes).text, format_size(recorder->session_bytes).text,
                format_size(allowed).text, format_size(limit).text);
}

/* Starts the tracker for the first session. A further one is refused if the memory that it may take
 * could end the daemon, and so all the others. */
static int recorder_add_session(struct recorder *recorder, uint64_t memory_bytes)
{
    int r = recorder->sessions ? check_memory(recorder, memory_bytes) : start_tracker(recorder);

    if (r < 0)
        return r;
    recorder->sessions++;
    recorder->session_bytes += memory_bytes;
    return 0;
}

static void recorder_remove_session(struct recorder *recorder, uint64_t memory_bytes)
{
    recorder->session_bytes -= memory_bytes;
    if (!--recorder->sessions) {
        runtimes_free(take_ptr(&recorder->runtimes));
        tracker_free(take_ptr(&recorder->tracker));
    }
    (void)malloc_trim(0);
}

/* The writer thread */

/* Why a round ends, and what ends with it. */
struct round_ending {
    uint64_t ticket;      /* 0 if nobody asked */
    enum segment_end end; /* SEGMENT_UNFINISHED if the segment goes on */
    const char *stop_reason;
};

struct writer_loop {
    struct session *session;
    bool process_ended;
    /* The samples of this ticket are stored, but its names may not be. */
    uint64_t stored_ticket, ticket_deadline_ns;
    uint64_t unlogged_lost;
    struct log_limit loss_log;
};

static bool is_last(const struct round_ending *ending)
{
    return ending->end == SEGMENT_STOPPED || ending->end == SEGMENT_DAEMON_DOWN;
}

static void sleep_until(struct writer_loop *loop, uint64_t deadline_ns)
{
    struct session *session = loop->session;
    uint64_t now_ns = monotonic_ns();
    struct timespec timeout =
        timespec_from_ns(MIN(deadline_ns - MIN(now_ns, deadline_ns), NS_PER_DAY));
    struct pollfd sources[] = {
        {.fd = session->reader.doorbell, .events = POLLIN},
        {.fd = loop->process_ended ? -1 : session->process_fd, .events = POLLIN},
    };

    (void)ppoll(sources, ARRAY_SIZE(sources), &timeout, NULL);
    if (sources[0].revents)
        doorbell_clear(session->reader.doorbell);
    loop->process_ended |= sources[1].revents != 0;
}

static struct round_ending take_requests(const struct writer_loop *loop)
{
    struct session *session = loop->session;
    static const enum segment_end ends[] = {
        [SESSION_FLUSH] = SEGMENT_UNFINISHED,
        [SESSION_ROTATE] = SEGMENT_ROTATED,
        [SESSION_STOP] = SEGMENT_STOPPED,
        [SESSION_SHUTDOWN] = SEGMENT_DAEMON_DOWN,
    };
    SCOPED_LOCK(&session->lock);
    struct round_ending ending = {.end = ends[session->request]};

    if (session->last_ticket > loop->stored_ticket)
        ending.ticket = session->last_ticket;
    session->request = SESSION_FLUSH;
    return ending;
}

static struct round_ending decide_ending(const struct writer_loop *loop, uint64_t now_ns)
{
    struct session *session = loop->session;
    struct round_ending ending = take_requests(loop);
    enum segment_end clock_end = writer_check_clock(session->writer);

    if (loop->process_ended || now_ns >= session->deadline_ns) {
        ending.end = SEGMENT_STOPPED;
        ending.stop_reason = loop->process_ended ? "its process ended" : "its duration ended";
    }
    if (clock_end != SEGMENT_UNFINISHED && !is_last(&ending))
        ending.end = clock_end;
    if (ending.end == SEGMENT_UNFINISHED && now_ns >= writer_rotation_time(session->writer))
        ending.end = SEGMENT_ROTATED;
    return ending;
}

static uint64_t reserve_ns(const struct session *session)
{
    return MIN(session->plan.settings.flush_interval_ns / 2, RESERVE_MAX_NS);
}

/* The latest cut that gets the round's first sample stored in time. */
static uint64_t flush_time(const struct session *session)
{
    return queue_round_start(session->queue) + session->plan.settings.flush_interval_ns -
           reserve_ns(session);
}

static uint64_t next_cut(const struct session *session)
{
    return MIN(MIN(flush_time(session), session->deadline_ns),
               writer_rotation_time(session->writer));
}

static struct round_ending await_ending(struct writer_loop *loop)
{
    struct session *session = loop->session;
    uint64_t due_ns = next_cut(session);

    for (;;) {
        uint64_t now_ns = monotonic_ns();
        struct round_ending ending = decide_ending(loop, now_ns);

        workers_follow_cpus(&session->workers);
        session->due_ns = now_ns;
        if (ending.ticket || ending.end != SEGMENT_UNFINISHED || now_ns >= due_ns ||
            queue_round_is_large(session->queue) ||
            (session->waits && wait_stream_round_is_large(session->waits)))
            return ending;
        session->due_ns = due_ns;
        sleep_until(loop, due_ns);
    }
}

static struct round gather_round(struct writer_loop *loop, const struct round_ending *ending)
{
    struct session *session = loop->session;
    /* If the disk or the scheduler has made the cut late, hurrying would only truncate stacks. */
    uint64_t stored_ns = MAX(flush_time(session), monotonic_ns()) + reserve_ns(session);
    /* Of the reserve's last quarter, half is for names and half for the disk. */
    uint64_t samples_deadline_ns = stored_ns - reserve_ns(session) / 4;
    uint64_t names_deadline_ns = stored_ns - reserve_ns(session) / 8;
    struct round round;

    queue_cut(session->queue, is_last(ending), samples_deadline_ns);
    if (session->waits)
        wait_stream_cut(session->waits,
                        &(struct wait_round_ending){ending->end, is_last(ending),
                                                    ending->ticket || loop->ticket_deadline_ns,
                                                    samples_deadline_ns, names_deadline_ns});
    workers_wake(&session->workers);
    while (!queue_take_round(session->queue, &round))
        sleep_until(loop, TIME_NEVER);
    round.deadline_ns = names_deadline_ns;
    return round;
}

static void log_losses(struct writer_loop *loop, const struct round *round)
{
    enum gap_cause cause = GAP_NONE;

    array_for_each (gap, &round->gaps) {
        loop->unlogged_lost += gap->lost;
        cause = gap->lost ? gap->cause : cause;
    }
    if (cause == GAP_NONE ||
        !log_limit_allows(&loop->loss_log, round->end_ns, LOSS_LOG_INTERVAL_NS))
        return;
    log_warning("session %s lost %s samples (%s); `perfctl list %s` shows when",
                loop->session->name, format_count(loop->unlogged_lost).text, gap_cause_name(cause),
                loop->session->name);
    loop->unlogged_lost = 0;
}

/* Waiting for names must not delay the next cut. */
static uint64_t wait_deadline(const struct session *session, const struct round_ending *ending)
{
    return is_last(ending) ? TIME_NEVER : MIN(flush_time(session), session->deadline_ns);
}

static void store_waits(struct writer_loop *loop, const struct round_ending *ending)
{
    struct session *session = loop->session;

    while (session->waits && !wait_stream_store(session->waits, wait_deadline(session, ending)))
        sleep_until(loop, TIME_NEVER);
}

static void store_round(struct writer_loop *loop, struct round_ending *ending)
{
    struct session *session = loop->session;
    struct round round = gather_round(loop, ending);

    writer_store(session->writer, &round);
    log_losses(loop, &round);
    queue_release_round(session->queue, &round);
    if (ending->end == SEGMENT_UNFINISHED && !writer_segment_space(session->writer))
        ending->end = SEGMENT_ROTATED;
    if (ending->ticket || loop->ticket_deadline_ns || ending->end != SEGMENT_UNFINISHED)
        writer_store_late_names(session->writer, &round, wait_deadline(session, ending));
    if (ending->end != SEGMENT_UNFINISHED)
        writer_seal(session->writer, ending->end);
    else if (ending->ticket)
        writer_save_symbols(session->writer);
    if (!is_last(ending))
        writer_prepare(session->writer, round.end_ns);
    store_waits(loop, ending);
    loop->stored_ticket = MAX(loop->stored_ticket, ending->ticket);
    if (is_last(ending)) {
        binaries_finish_symbols(tracker_binaries(session->recorder->tracker));
        loop->ticket_deadline_ns = monotonic_ns();
    } else if (ending->ticket && !loop->ticket_deadline_ns) {
        loop->ticket_deadline_ns = monotonic_ns() + SYMBOLS_WAIT_NS;
    }
}

/* The ticket that can be answered, or 0. One that must wait longer is tried after the next round.
 */
static uint64_t await_names(struct writer_loop *loop, const struct round_ending *ending)
{
    struct session *session = loop->session;
    uint64_t deadline_ns = loop->ticket_deadline_ns;
    bool has_names;

    if (!deadline_ns)
        return 0;
    has_names = binaries_await_symbols(tracker_binaries(session->recorder->tracker),
                                       MIN(deadline_ns, wait_deadline(session, ending))) &&
                !writer_expects_names(session->writer) &&
                !(session->waits && wait_stream_expects_names(session->waits));
    if (!has_names && monotonic_ns() < deadline_ns)
        return 0;
    loop->ticket_deadline_ns = 0;
    return loop->stored_ticket;
}

static void announce(struct session *session, const struct round_ending *ending, uint64_t ticket)
{
    SCOPED_LOCK(&session->lock);

    session->reached_ticket = MAX(session->reached_ticket, ticket);
    if (is_last(ending)) {
        session->stopped_ns = monotonic_ns();
        session->stop_reason = ending->stop_reason;
    }
    doorbell_ring(session->recorder->doorbell);
}

static bool is_paused(struct session *session)
{
    struct writer_status status;

    writer_get_status(session->writer, &status);
    return status.paused;
}

static void *run_writer(void *argument)
{
    struct session *session = argument;
    struct writer_loop loop = {.session = session};
    bool was_paused = false;
    struct round_ending ending;

    writer_prepare(session->writer, queue_round_start(session->queue));
    if (session->waits)
        wait_stream_prepare(session->waits);
    do {
        uint64_t ticket;

        queue_set_disk_space(session->queue, writer_segment_space(session->writer));
        ending = await_ending(&loop);
        store_round(&loop, &ending);
        ticket = await_names(&loop, &ending);
        if (ticket || is_last(&ending) || is_paused(session) != was_paused)
            announce(session, &ending, ticket);
        was_paused = is_paused(session);
    } while (!is_last(&ending));
    session->due_ns = TIME_NEVER;
    return NULL;
}

/* Calls of the control thread */

_Static_assert(UNWIND_END_COUNT <= SESSION_COUNTS_MAX, "every reason must fit the status");

static int open_process(uint64_t pid, int *ret_fd)
{
    *ret_fd = pid ? (int)syscall(SYS_pidfd_open, (pid_t)pid, 0) : -1;
    if (!pid || *ret_fd >= 0)
        return 0;
    if (errno == ESRCH)
        return fail(-ESRCH, "there is no process %" PRIu64 "; give the pid of one that runs", pid);
    if (errno == EINVAL || errno == ENOENT)
        return fail(-ESRCH, "%" PRIu64 " is a thread; give the pid of its process", pid);
    return fail_errno("cannot watch process %" PRIu64, pid);
}

static int check_cgroup(const char *path)
{
    _cleanup_(cgroups_done) struct cgroups cgroups;

    cgroups_init(&cgroups, true);
    if (!path[0] || cgroups_may_exist(&cgroups, path))
        return 0;
    return fail(-ENOENT,
                "there is no cgroup %s; give its path from the cgroup root, as "
                "/proc/PID/cgroup shows it",
                path);
}

static int make_plan(const struct settings *settings, struct capture_plan *plan,
                     int *ret_process_fd)
{
    int r = capture_plan_make(settings, plan);

    if (settings->waits)
        plan->memory_bytes += wait_stream_memory_bytes();
    if (r >= 0)
        r = check_cgroup(settings->cgroup);
    return r < 0 ? r : open_process(settings->pid, ret_process_fd);
}

int session_check(const struct settings *settings)
{
    _cleanup_(cpu_event_close) struct cpu_event trial = {0};
    _cleanup_close_ int process_fd = -1;
    struct capture_plan plan;
    struct cpuset cpus;
    int r = make_plan(settings, &plan, &process_fd);

    if (r >= 0)
        r = capture_plan_cpus(&plan, &cpus);
    if (r < 0)
        return r;
    plan.event.ring_size = (uint64_t)sysconf(_SC_PAGESIZE);
    return cpu_event_open(&trial, &plan.event, cpuset_next(&cpus, 0));
}

/* CPU samples need nothing of this, so a session goes on without. */
static void start_waits(struct session *session, const struct writer_setup *setup)
{
    int r = wait_stream_start(setup, session->reader.doorbell, &session->waits);

    if (r >= 0)
        return;
    session->why_no_waits = xstrdup(error_text(r));
    log_warning("session %s records no waits: %s", session->name, session->why_no_waits);
}

static int create_streams(struct session *session, const struct labels *labels)
{
    struct recorder *recorder = session->recorder;
    struct writer_setup setup = {
        .session = session->name,
        .plan = &session->plan,
        .disk_manager = recorder->disk_manager,
        .sources = {recorder->tracker, recorder->names, &recorder->truncations},
    };
    int r = doorbell_open(&session->reader.doorbell);

    if (r >= 0)
        r = writer_new(&setup, &session->writer);
    if (r >= 0 && session->plan.settings.waits)
        start_waits(session, &setup);
    if (r >= 0 && labels)
        session_set_labels(session, labels);
    return r;
}

static int start_workers(struct session *session)
{
    struct tracker *tracker = session->recorder->tracker;
    uint64_t ring_size;
    struct cpuset cpus;
    int r = capture_plan_cpus(&session->plan, &cpus);

    if (r < 0)
        return r;
    tracker_join(tracker, &session->reader);
    session->queue = queue_new(cpuset_count(&cpus), session->reader.doorbell);
    r = workers_start(&session->workers,
                      &(struct worker_setup){&session->plan, tracker, session->queue});
    if (r < 0)
        return r;
    ring_size = workers_status(&session->workers).ring_size;
    if (ring_size < session->plan.event.ring_size)
        log_warning("session %s has rings of only %s, and may lose samples; grant CAP_IPC_LOCK, or "
                    "raise LimitMEMLOCK",
                    session->name, format_size(ring_size).text);
    return 0;
}

/* Without BPF the workers alone choose, and the kernel copies every process's stack for them. */
static void plan_kernel_filter(struct capture_plan *plan, struct chain_probe *probe)
{
    if (selector_wants_all(&plan->settings) || chain_probe_load(probe) < 0)
        return;
    plan->probe = probe;
    if (plan->settings.pid)
        plan->tap.pid = (uint32_t)plan->settings.pid;
    else
        plan->tap.cgroup_set = chain_probe_new_cgroup_set(probe);
}

static int join_recorder(struct session *session, struct recorder *recorder)
{
    int r = recorder_add_session(recorder, session->plan.memory_bytes);

    if (r < 0)
        return r;
    session->recorder = recorder;
    session->plan.kernel = recorder->kernel;
    session->plan.in_pid_namespace = recorder->in_pid_namespace;
    plan_kernel_filter(&session->plan, runtimes_probe(recorder->runtimes));
    if (!session->plan.settings.runtimes || session->plan.stacks == STACKS_NONE ||
        (recorder->runtimes_need_filter && selector_wants_all(&session->plan.settings)))
        return 0;
    session->plan.runtimes = recorder->runtimes;
    session->plan.probe = runtimes_probe(recorder->runtimes);
    session->plan.tap.reads_frames = true;
    session->watcher = (struct runtimes_watcher){selector_wants_process, &session->plan.settings};
    return runtimes_join(recorder->runtimes, &session->watcher);
}

/* The writer comes last, because it alone touches the store. */
static int start_writer(struct session *session, uint64_t run_ns)
{
    int r;

    session->due_ns = session->started_ns = monotonic_ns();
    session->deadline_ns = run_ns ? session->started_ns + run_ns : TIME_NEVER;
    r = thread_start(&session->thread, "writer", run_writer, session);
    session->started = r >= 0;
    return r;
}

int session_start(struct recorder *recorder, const struct session_plan *plan, struct session **ret)
{
    _cleanup_(session_freep) struct session *session = xnew(struct session);
    int r;

    session->name = xstrdup(plan->name);
    session->process_fd = session->reader.doorbell = -1;
    session->reader.passed_ns = TIME_NEVER;
    pthread_mutex_init(&session->lock, NULL);
    r = make_plan(plan->settings, &session->plan, &session->process_fd);
    if (r >= 0)
        r = join_recorder(session, recorder);
    if (r >= 0)
        r = create_streams(session, plan->labels);
    if (r >= 0)
        r = start_workers(session);
    if (r >= 0)
        r = start_writer(session, plan->run_ns);
    if (r < 0)
        return r;
    *ret = take_ptr(&session);
    return 0;
}

void session_free(struct session *session)
{
    if (!session)
        return;
    if (session->started) {
        session_request(session, SESSION_SHUTDOWN);
        pthread_join(session->thread, NULL);
    }
    wait_stream_freep(&session->waits);
    workers_done(&session->workers);
    queue_free(session->queue);
    if (session->writer)
        writer_free(session->writer);
    if (session->plan.runtimes)
        runtimes_leave(session->plan.runtimes, &session->watcher);
    if (session->recorder) {
        tracker_leave(session->recorder->tracker, &session->reader);
        recorder_remove_session(session->recorder, session->plan.memory_bytes);
    }
    close_fd(&session->reader.doorbell);
    close_fd(&session->process_fd);
    free(session->why_no_waits);
    free(session->name);
    free(session);
}

uint64_t session_request(struct session *session, enum session_request request)
{
    SCOPED_LOCK(&session->lock);

    /* A user's stop is not the daemon's downtime, even if the daemon ends at the same moment. */
    if (session->request != SESSION_STOP)
        session->request = MAX(session->request, request);
    doorbell_ring(session->reader.doorbell);
    return ++session->last_ticket;
}

bool session_has_reached(struct session *session, uint64_t ticket)
{
    SCOPED_LOCK(&session->lock);

    return session->stopped_ns || session->reached_ticket >= ticket;
}

void session_set_labels(struct session *session, const struct labels *labels)
{
    writer_set_labels(session->writer, labels);
    if (session->waits)
        wait_stream_set_labels(session->waits, labels);
}

static void report_losses(struct session *session, struct writer_status *writer,
                          struct session_status *status)
{
    static const enum gap_cause causes[] = {GAP_RING_OVERFLOW, GAP_QUEUE_FULL, GAP_THROTTLED,
                                            GAP_DISK_FULL,     GAP_IO_ERROR,   GAP_DISCARDED,
                                            GAP_MULTIPLEXED};
    struct named_counts *counts = &status->lost_by_cause;

    queue_count_lost(session->queue, writer->lost_by_cause);
    for (size_t i = 0; i < ARRAY_SIZE(causes); i++) {
        uint64_t lost = writer->lost_by_cause[causes[i]];

        counts->items[counts->count++] = (struct named_count){gap_cause_name(causes[i]), lost};
        status->lost += lost;
    }
}

static void report_stacks(const struct sample_counts *stored, struct session_status *status)
{
    struct named_counts *counts = &status->truncated_by_reason;

    status->stacks_whole = stored->stacks_by_end[UNWIND_END_ROOT];
    for (enum unwind_end end = UNWIND_END_ROOT + 1; end < UNWIND_END_COUNT; end++) {
        counts->items[counts->count++] =
            (struct named_count){unwind_end_name(end), stored->stacks_by_end[end]};
        status->stacks_truncated += stored->stacks_by_end[end];
    }
}

static void report_state(struct session *session, struct session_status *status)
{
    SCOPED_LOCK(&session->lock);

    status->state = session->stopped_ns ? SESSION_STOPPED : SESSION_RUNNING;
    status->running_ns =
        (session->stopped_ns ? session->stopped_ns : monotonic_ns()) - session->started_ns;
    text_copy(status->reason, sizeof(status->reason),
              session->stop_reason ? session->stop_reason : "");
}

static bool is_selected(const void *settings, const char *path)
{
    return selector_wants_path(settings, path);
}

/* A unit may be chosen before it starts, so a mistyped name is no error. */
static void explain_silence(struct session *session, struct session_status *status)
{
    const struct settings *settings = &session->plan.settings;
    struct tracker *tracker = session->recorder->tracker;
    const struct host_state *state = tracker_lock(tracker);

    if (state->cgroups.by_id.count && !cgroups_any(&state->cgroups, is_selected, settings))
        text_format(status->reason, sizeof(status->reason),
                    "no process of %s has run yet; check the name, or start it", settings->unit);
    tracker_unlock(tracker);
}

void session_get_status(struct session *session, struct session_status *ret)
{
    struct writer_status writer;
    struct workers_status workers;

    /* The state is read first, so that the counts of a stopped session are final. */
    *ret = (struct session_status){0};
    report_state(session, ret);
    workers = workers_status(&session->workers);
    writer_get_status(session->writer, &writer);
    if (writer.paused && ret->state == SESSION_RUNNING) {
        ret->state = SESSION_PAUSED;
        text_copy(ret->reason, sizeof(ret->reason), writer.reason);
    }
    if (ret->state == SESSION_RUNNING && session->plan.settings.unit[0] && !writer.stored.samples)
        explain_silence(session, ret);
    ret->last_sync_wall_ns = writer.last_sync_wall_ns;
    ret->cpus = workers.cpus;
    ret->ring_size = workers.ring_size;
    ret->flush_size = MIN(session->plan.event.flush_size, workers.ring_size / 2);
    ret->samples = writer.stored.samples;
    ret->idle_samples = workers.halted_samples;
    ret->throttles = workers.throttles;
    ret->segments = writer.segments;
    ret->bytes_transferred = workers.bytes_transferred;
    ret->bytes_compressed = writer.bytes_compressed;
    ret->bytes_uncompressed = writer.stored.raw_bytes;
    ret->compression_failures = writer.stored.compression_failures;
    report_losses(session, &writer, ret);
    report_stacks(&writer.stored, ret);
    ret->has_waits = session->waits;
    if (session->waits)
        wait_stream_get_status(session->waits, &ret->waits);
    else if (session->why_no_waits)
        text_copy(ret->waits.reason, sizeof(ret->waits.reason), session->why_no_waits);
}

/* A round needs every worker, so a stuck one shows as a writer that is overdue. */
bool session_is_healthy(struct session *session, uint64_t patience_ns)
{
    uint64_t due_ns = session->due_ns, now_ns = monotonic_ns();

    return due_ns > now_ns || now_ns - due_ns < patience_ns;
}
