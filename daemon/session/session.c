#include "session/session_private.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "sampling/selector.h"
#include "segment/gap.h"

#include <inttypes.h>
#include <sys/syscall.h>
#include <unistd.h>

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

static int create_writer(struct session *session, const struct labels *labels)
{
    struct recorder *recorder = session->recorder;
    struct writer_setup setup = {
        .session = session->name,
        .plan = &session->plan,
        .disk_manager = recorder->disk_manager,
        .sources = {recorder->tracker, recorder->names, &recorder->blame},
    };
    int r = writer_new(&setup, &session->writer);

    if (r >= 0 && labels)
        writer_set_labels(session->writer, labels);
    return r;
}

static int start_workers(struct session *session)
{
    struct tracker *tracker = session->recorder->tracker;
    uint64_t ring_size;
    struct cpuset cpus;
    int r = capture_plan_cpus(&session->plan, &cpus);

    if (r >= 0)
        r = doorbell_open(&session->reader.doorbell);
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

static int join_recorder(struct session *session, struct recorder *recorder)
{
    int r = recorder_add_session(recorder, session->plan.memory_bytes);

    if (r < 0)
        return r;
    session->recorder = recorder;
    session->plan.kernel = recorder->kernel;
    session->plan.in_pid_namespace = recorder->in_pid_namespace;
    return 0;
}

/* The writer comes last, because it alone touches the store. */
static int start_writer(struct session *session, uint64_t run_ns)
{
    int r;

    session->due_ns = session->started_ns = monotonic_ns();
    session->deadline_ns = run_ns ? session->started_ns + run_ns : TIME_NEVER;
    r = thread_start(&session->thread, "writer", rounds_run, session);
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
        r = create_writer(session, plan->labels);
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
    workers_done(&session->workers);
    queue_free(session->queue);
    if (session->writer)
        writer_free(session->writer);
    if (session->recorder) {
        tracker_leave(session->recorder->tracker, &session->reader);
        recorder_remove_session(session->recorder, session->plan.memory_bytes);
    }
    close_fd(&session->reader.doorbell);
    close_fd(&session->process_fd);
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
    const struct world *world = tracker_lock(tracker);

    if (world->cgroups.by_id.count && !cgroups_any(&world->cgroups, is_selected, settings))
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
}

/* A round needs every worker, so a stuck one shows as a writer that is overdue. */
bool session_is_healthy(struct session *session, uint64_t patience_ns)
{
    uint64_t due_ns = session->due_ns, now_ns = monotonic_ns();

    return due_ns > now_ns || now_ns - due_ns < patience_ns;
}
