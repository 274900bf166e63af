#include "disk/packer.h"

#include "base/log.h"
#include "base/output.h"
#include "base/thread.h"
#include "ipc/loader_protocol.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Packing may take this share of each CPU, and this much at once after a rest. */
#define CPU_PERCENT 1
#define CPU_BURST_NS (2 * NS_PER_SEC)

/* A busy host leaves next to no idle time. This often, the packer asks whether that matters. */
#define PATIENCE_NS (2 * NS_PER_SEC)

/* What a killed child is given to end in, when the daemon is stopping. */
#define EXIT_PATIENCE_NS NS_PER_SEC

#define RETRY_MIN_NS NS_PER_SEC
#define RETRY_MAX_NS (10 * NS_PER_MIN)

struct packer {
    struct disk_manager *disk;
    char *program;
    pthread_t thread;
    int stop_fd;

    /* The thread's alone. */
    uint64_t paid_ns; /* the monotonic time by which the budget covers the CPU time used */
    uint64_t retry_ns;
    bool is_behind; /* idle time was not enough, and there has been work ever since */
    int result;
};

enum wakening {
    WOKEN_BY_TIME,
    WOKEN_BY_FD,
    WOKEN_TO_STOP
};

/* A negative FD is never readable. */
static enum wakening wait_for(int stop_fd, int fd, uint64_t timeout_ns)
{
    struct pollfd watched[] = {{stop_fd, POLLIN, 0}, {fd, POLLIN, 0}};
    struct timespec timeout = timespec_from_ns(MIN(timeout_ns, NS_PER_DAY));

    (void)ppoll(watched, ARRAY_SIZE(watched), &timeout, NULL);
    if (watched[0].revents)
        return WOKEN_TO_STOP;
    return watched[1].revents ? WOKEN_BY_FD : WOKEN_BY_TIME;
}

static void charge(struct packer *packer, const struct rusage *usage)
{
    uint64_t percent = (uint64_t)CLAMP(CPU_PERCENT * sysconf(_SC_NPROCESSORS_ONLN), 1, 100);
    uint64_t cpu_ns = (uint64_t)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * NS_PER_SEC +
                      (uint64_t)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * NS_PER_US;
    uint64_t now_ns = monotonic_ns(), saved_ns = MIN(CPU_BURST_NS * 100 / percent, now_ns);

    packer->paid_ns = MAX(packer->paid_ns, now_ns - saved_ns) + cpu_ns * 100 / percent;
}

static int spawn(const struct packer *packer, const int fds[PACK_FD_COUNT], const char *flag,
                 pid_t *ret)
{
    char *const arguments[] = {(char *)LOADER_PROGRAM, (char *)flag, NULL};
    _cleanup_(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    int above = PACK_FD_FIRST + PACK_FD_COUNT, error = 0;

    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < PACK_FD_COUNT; i++)
        above = MAX(above, fds[i] + 1);
    /* In two steps, since one may have the number that another is to get. */
    for (int i = 0; i < PACK_FD_COUNT; i++)
        error = error ?: posix_spawn_file_actions_adddup2(&actions, fds[i], above + i);
    for (int i = 0; i < PACK_FD_COUNT; i++)
        error = error ?: posix_spawn_file_actions_adddup2(&actions, above + i, PACK_FD_FIRST + i);
    error =
        error ?: posix_spawn_file_actions_addclosefrom_np(&actions, PACK_FD_FIRST + PACK_FD_COUNT);
    error = error ?: posix_spawn(ret, packer->program, &actions, NULL, arguments, environ);
    return error ? fail(-EAGAIN, "cannot start %s: %s", packer->program, strerror(error)) : 0;
}

static bool is_urgent(const struct packer *packer, const struct packing_job *job)
{
    return job->is_urgent || packer->is_behind;
}

/* True when the child has replied or ended; false if it is to be given up. */
static bool await_reply(struct packer *packer, const struct packing_job *job, pid_t pid,
                        int reply_fd)
{
    uint64_t began_ns = monotonic_ns();
    enum wakening why;

    while ((why = wait_for(packer->stop_fd, reply_fd, PATIENCE_NS)) == WOKEN_BY_TIME) {
        _cleanup_(packing_job_done) struct packing_job next = {0};

        if (is_urgent(packer, job))
            continue;
        packer->is_behind = monotonic_ns() - began_ns > job->length_ns ||
                            (disk_manager_next_to_pack(packer->disk, &next) && next.is_urgent);
        /* Without CAP_SYS_NICE there is no way back from idle priority but to begin again. */
        if (packer->is_behind && sched_setscheduler(pid, SCHED_OTHER, &(struct sched_param){0}) < 0)
            return false;
    }
    return why == WOKEN_BY_FD;
}

static void reap(struct packer *packer, pid_t pid)
{
    uint64_t deadline_ns = UINT64_MAX;
    struct rusage usage = {0};

    while (wait4(pid, NULL, WNOHANG, &usage) == 0 && monotonic_ns() < deadline_ns) {
        if (deadline_ns == UINT64_MAX && wait_for(packer->stop_fd, -1, 0) == WOKEN_TO_STOP)
            deadline_ns = monotonic_ns() + EXIT_PATIENCE_NS;
        wait_for(-1, -1, 5 * NS_PER_MS);
    }
    charge(packer, &usage);
}

/* Has the child write the archive, sync it and read it back. -ECANCELED if it was given up. */
static int run_child(struct packer *packer, const struct packing_job *job, int segment_fd,
                     int archive_fd)
{
    struct pack_reply reply = {0};
    bool has_ended;
    int ends[2], r;
    pid_t pid = 0;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail(-EAGAIN, "cannot make a pipe: %m");

    _cleanup_close_ int ours = ends[0];
    _cleanup_close_ int theirs = ends[1];
    r = spawn(packer, (int[]){segment_fd, archive_fd, theirs},
              is_urgent(packer, job) ? LOADER_PACK_NOW_FLAG : LOADER_PACK_FLAG, &pid);
    if (r < 0)
        return r;
    close_fd(&theirs);
    has_ended = await_reply(packer, job, pid, ours);
    if (!has_ended)
        kill(pid, SIGKILL);
    /* Even to end, it needs a CPU. */
    (void)sched_setscheduler(pid, SCHED_OTHER, &(struct sched_param){0});
    reap(packer, pid);
    if (!has_ended)
        return -ECANCELED;
    if (read(ours, &reply, sizeof(reply)) != sizeof(reply) || reply.error > 0)
        return fail(-ECHILD, "%s died", LOADER_PROGRAM);
    return reply.error ? fail(reply.error, "%.*s", (int)sizeof(reply.why), reply.why) : 0;
}

static int pack(struct packer *packer, const struct packing_job *job)
{
    _cleanup_close_ int fd = open(job->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    _cleanup_free_ char *path = next_path_of(job->path);
    _cleanup_(output_done) struct output archive = {0};
    struct stat status;
    int r;

    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno("cannot open it");
    r = output_open(&archive, AT_FDCWD, path, STORE_FILE_MODE);
    if (r >= 0 && archive.direct)
        r = fail(-EBADMSG, "%s is in the way", path);
    if (r >= 0)
        r = run_child(packer, job, fd, archive.fd);
    if (r < 0)
        return r;
    /* The shipper goes by it. */
    (void)futimens(archive.fd, (struct timespec[]){status.st_atim, status.st_mtim});
    return disk_manager_replace(packer->disk, job, fd, &archive);
}

/* Any other segment would fail in the same way, so there is nothing to do but wait. */
static bool is_hosts_fault(int r)
{
    return r == -ENOSPC || r == -EDQUOT || r == -EROFS || r == -ENOMEM || r == -EMFILE ||
           r == -ENFILE || r == -EAGAIN;
}

/* Returns how long to rest. */
static uint64_t run_job(struct packer *packer, const struct packing_job *job)
{
    int r = pack(packer, job);
    bool is_for_good = r == -EBADMSG || r == -EPERM;

    if (r == -ECANCELED)
        return 0;
    /* Somebody has deleted it, or its folder. */
    if (r == -ENOENT) {
        disk_manager_wake(packer->disk);
        return RETRY_MIN_NS;
    }
    if (r < 0)
        r = fail_context(r, "%s stays unpacked%s", job->path, is_for_good ? "" : " for now");
    log_new_failure(&packer->result, r);
    if (r < 0 && !is_hosts_fault(r))
        disk_manager_note_unpacked(packer->disk, job, is_for_good);
    packer->retry_ns =
        r >= 0 || r == -EBADMSG ? 0 : CLAMP(packer->retry_ns * 2, RETRY_MIN_NS, RETRY_MAX_NS);
    return packer->retry_ns;
}

static void *run(void *argument)
{
    struct packer *packer = argument;
    int doorbell = disk_manager_packing_doorbell(packer->disk);

    for (enum wakening why = WOKEN_BY_TIME; why != WOKEN_TO_STOP;) {
        _cleanup_(packing_job_done) struct packing_job job = {0};
        uint64_t rest_ns, now_ns;

        doorbell_clear(doorbell);
        if (!disk_manager_next_to_pack(packer->disk, &job)) {
            packer->is_behind = false;
            why = wait_for(packer->stop_fd, doorbell, job.due_in_ns);
            continue;
        }
        rest_ns = run_job(packer, &job);
        now_ns = monotonic_ns();
        why = wait_for(packer->stop_fd, -1,
                       MAX(rest_ns, packer->paid_ns - MIN(packer->paid_ns, now_ns)));
    }
    return NULL;
}

static void release(struct packer *packer)
{
    close_fd(&packer->stop_fd);
    free(packer->program);
    free(packer);
}

int packer_start(struct disk_manager *disk, const char *program, struct packer **ret)
{
    struct packer *packer = xnew(struct packer);
    int r;

    *packer = (struct packer){.disk = disk, .program = xstrdup(program), .stop_fd = -1};
    r = doorbell_open(&packer->stop_fd);
    if (r >= 0)
        r = thread_start(&packer->thread, "packer", run, packer);
    if (r < 0) {
        release(packer);
        return r;
    }
    *ret = packer;
    return 0;
}

void packer_free(struct packer *packer)
{
    doorbell_ring(packer->stop_fd);
    pthread_join(packer->thread, NULL);
    release(packer);
}
