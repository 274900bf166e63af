#include "kernel/wait_probe.h"

#include "base/alloc.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "kernel/bpf_image.h"
#include "kernel/chain_probe.h"
#include "kernel/timed_call.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HOST_PID_NAMESPACE 0xeffffffcU
#define SCAN_PATIENCE_NS (2 * NS_PER_SEC)

/* Each interrupt takes 16 bytes, so the ring of records is full first. */
#define INTERRUPT_RING_SIZE (16 * KiB)

/* Newer than our oldest headers, and the same on every architecture. */
#define SYSCALL_FUTEX_WAIT 455

extern const struct bpf_image wait_probe_image;

struct wait_probe {
    struct wait_probe_request request;
    struct bpf_object *object;
    ARRAY(struct bpf_link *) links;
    int scan_link, crowds, ignored_cgroups; /* descriptors, borrowed from those */
    int scan_fd;
    struct ring_buffer *records, *doorbell;
    volatile struct probe_state *state;
};

static const struct {
    uint16_t number;
    uint8_t cause;
} causes[] = {
#define CALL(name, cause)         \
    {                             \
        SYS_##name, CAUSE_##cause \
    }
    // clang-format off
    CALL(read, READ), CALL(readv, READ), CALL(pread64, READ), CALL(preadv, READ),
    CALL(preadv2, READ), CALL(splice, READ), CALL(tee, READ), CALL(recvfrom, READ),
    CALL(recvmsg, READ), CALL(recvmmsg, READ),
    CALL(write, WRITE), CALL(writev, WRITE), CALL(pwrite64, WRITE), CALL(pwritev, WRITE),
    CALL(pwritev2, WRITE), CALL(sendfile, WRITE), CALL(vmsplice, WRITE),
    CALL(sendto, SOCKET_SEND), CALL(sendmsg, SOCKET_SEND), CALL(sendmmsg, SOCKET_SEND),
    CALL(connect, SOCKET_SEND), CALL(accept, ACCEPT), CALL(accept4, ACCEPT),
    CALL(fsync, FILE), CALL(fdatasync, FILE), CALL(sync, FILE), CALL(syncfs, FILE),
    CALL(sync_file_range, FILE), CALL(msync, FILE), CALL(openat, FILE), CALL(openat2, FILE),
    CALL(newfstatat, FILE), CALL(fstat, FILE), CALL(statx, FILE), CALL(statfs, FILE),
    CALL(fstatfs, FILE), CALL(getdents64, FILE), CALL(faccessat, FILE), CALL(faccessat2, FILE),
    CALL(readlinkat, FILE), CALL(mkdirat, FILE), CALL(unlinkat, FILE), CALL(linkat, FILE),
    CALL(symlinkat, FILE), CALL(renameat, FILE), CALL(renameat2, FILE), CALL(chdir, FILE),
    CALL(truncate, FILE), CALL(ftruncate, FILE), CALL(fallocate, FILE), CALL(readahead, FILE),
    CALL(fadvise64, FILE), CALL(copy_file_range, FILE), CALL(io_submit, FILE),
    CALL(mmap, MEMORY), CALL(munmap, MEMORY), CALL(mremap, MEMORY), CALL(mprotect, MEMORY),
    CALL(madvise, MEMORY), CALL(brk, MEMORY), CALL(mlock, MEMORY), CALL(mlockall, MEMORY),
    CALL(futex, FUTEX), CALL(flock, LOCK), CALL(fcntl, LOCK), CALL(semop, SEMAPHORE),
    CALL(semtimedop, SEMAPHORE), CALL(futex_waitv, SEMAPHORE),
    {SYSCALL_FUTEX_WAIT, CAUSE_SEMAPHORE},
    CALL(epoll_pwait, EPOLL), CALL(epoll_pwait2, POLL), CALL(ppoll, POLL_ARRAY), CALL(pselect6, POLL),
    CALL(io_uring_enter, POLL), CALL(io_getevents, POLL), CALL(io_pgetevents, POLL),
    CALL(nanosleep, SLEEP), CALL(clock_nanosleep, SLEEP),
    CALL(wait4, CHILD), CALL(waitid, CHILD), CALL(clone, CHILD), CALL(clone3, CHILD),
#ifdef __x86_64__
    CALL(open, FILE), CALL(creat, FILE), CALL(stat, FILE), CALL(lstat, FILE), CALL(access, FILE),
    CALL(readlink, FILE), CALL(getdents, FILE), CALL(mkdir, FILE), CALL(rmdir, FILE),
    CALL(unlink, FILE), CALL(link, FILE), CALL(rename, FILE),
    CALL(epoll_wait, EPOLL), CALL(poll, POLL_ARRAY), CALL(select, POLL), CALL(vfork, CHILD),
#endif
// clang-format on
#undef CALL
};

static uint32_t own_pid_namespace(void)
{
    struct stat status;

    if (stat("/proc/self/ns/pid", &status) < 0 || status.st_ino == HOST_PID_NAMESPACE)
        return 0;
    return (uint32_t)status.st_ino;
}

static struct bpf_map *map_named(const struct wait_probe *probe, const char *name)
{
    return bpf_object__find_map_by_name(probe->object, name);
}

static struct bpf_map *interrupt_ring(const struct wait_probe *probe, int index)
{
    char name[BPF_OBJ_NAME_LEN];

    return map_named(probe, text_format(name, sizeof(name), "interrupts_%d", index));
}

static int load(struct wait_probe *probe)
{
    const struct wait_probe_request *request = &probe->request;
    struct probe_constants constants = {
        .sample_cost_ns = NS_PER_SEC / request->rate,
        .ring_size = WAIT_PROBE_RING_SIZE,
        .cpus = (uint32_t)MAX(libbpf_num_possible_cpus(), 1),
        .stack_size = request->stack_size,
        .scanned_stack_size = request->scanned_stack_size,
        .pid = request->pid,
        .pid_namespace = own_pid_namespace(),
    };
    int r = bpf_image_open(&wait_probe_image, &probe->object);

    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
        constants.causes[causes[i].number] = causes[i].cause;
    /* A stack is copied in whole pages, and cut to size afterwards. */
    (void)bpf_map__set_value_size(
        map_named(probe, "drafts"),
        (uint32_t)(sizeof(struct probe_record) + sizeof(struct chain_capture)) +
            request->scanned_stack_size + 2 * PROBE_PAGE_BYTES);
    (void)bpf_map__set_max_entries(map_named(probe, "drafts"), constants.cpus + 1);
    (void)bpf_map__set_max_entries(map_named(probe, "records"), constants.ring_size);
    (void)bpf_map__set_max_entries(map_named(probe, "doorbell"), (uint32_t)getpagesize());
    for (int i = 0; i < PROBE_INTERRUPT_RINGS; i++)
        (void)bpf_map__set_max_entries(interrupt_ring(probe, i),
                                       MAX((uint32_t)INTERRUPT_RING_SIZE, (uint32_t)getpagesize()));
    /* If this fails, no process is ever entered, and status says why. */
    if (request->chains)
        (void)chain_probe_share(request->chains, probe->object);
    return bpf_image_load(probe->object, &constants, sizeof(constants));
}

static int take_record(void *context, void *record, size_t size)
{
    const struct wait_probe *probe = context;

    (void)size;
    probe->request.take(probe->request.context, record);
    return 0;
}

static int take_nothing(void *context, void *record, size_t size)
{
    (void)context, (void)record, (void)size;
    return 0;
}

static int map_memory(struct wait_probe *probe)
{
    void *state = mmap(NULL, sizeof(*probe->state), PROT_READ | PROT_WRITE, MAP_SHARED,
                       bpf_map__fd(map_named(probe, ".bss")), 0);

    if (state == MAP_FAILED)
        return fail_errno("cannot map a BPF program's variables");
    probe->state = state;
    probe->crowds = bpf_map__fd(map_named(probe, "crowds"));
    probe->ignored_cgroups = bpf_map__fd(map_named(probe, "ignored_cgroups"));
    probe->records =
        ring_buffer__new(bpf_map__fd(map_named(probe, "records")), take_record, probe, NULL);
    probe->doorbell =
        ring_buffer__new(bpf_map__fd(map_named(probe, "doorbell")), take_nothing, NULL, NULL);
    if (!probe->records || !probe->doorbell)
        return fail_errno("cannot map a BPF ring");
    /* They are emptied with the records, and wake nobody. */
    for (int i = 0; i < MIN(libbpf_num_possible_cpus(), PROBE_INTERRUPT_RINGS); i++)
        if (ring_buffer__add(probe->records, bpf_map__fd(interrupt_ring(probe, i)), take_nothing,
                             NULL) < 0)
            return fail_errno("cannot map a BPF ring");
    return 0;
}

static int attach(struct wait_probe *probe)
{
    struct bpf_program *program;

    bpf_object__for_each_program(program, probe->object)
    {
        struct bpf_link *link = bpf_program__attach(program);

        if (!link)
            return fail_errno("cannot attach a BPF program to %s",
                              bpf_program__section_name(program));
        array_push(&probe->links, link);
        if (bpf_program__expected_attach_type(program) == BPF_TRACE_ITER)
            probe->scan_link = bpf_link__fd(link);
    }
    return 0;
}

int wait_probe_open(const struct wait_probe_request *request, struct wait_probe **ret)
{
    _cleanup_(wait_probe_closep) struct wait_probe *probe = xnew(struct wait_probe);
    int r;

    probe->request = *request;
    probe->scan_fd = -1;
    r = load(probe);
    if (r >= 0)
        r = map_memory(probe);
    if (r >= 0)
        r = attach(probe);
    if (r >= 0)
        r = wait_probe_begin_scan(probe, SCAN_ADOPT, 0);
    if (r >= 0)
        r = wait_probe_continue_scan(probe);
    if (r < 0)
        return r;
    *ret = take_ptr(&probe);
    return 0;
}

void wait_probe_close(struct wait_probe *probe)
{
    close_fd(&probe->scan_fd);
    array_for_each (link, &probe->links)
        (void)bpf_link__destroy(*link);
    array_free(&probe->links);
    ring_buffer__free(probe->records);
    ring_buffer__free(probe->doorbell);
    if (probe->state)
        (void)munmap((void *)probe->state, sizeof(*probe->state));
    bpf_image_close(probe->object);
    free(probe);
}

int wait_probe_doorbell(const struct wait_probe *probe)
{
    return ring_buffer__epoll_fd(probe->doorbell);
}

void wait_probe_drain(struct wait_probe *probe)
{
    (void)ring_buffer__consume(probe->records);
    (void)ring_buffer__consume(probe->doorbell);
}

void wait_probe_ignore_cgroup(struct wait_probe *probe, uint64_t id)
{
    (void)bpf_map_update_elem(probe->ignored_cgroups, &id, &(uint8_t){1}, BPF_ANY);
}

int wait_probe_begin_scan(struct wait_probe *probe, enum probe_scan scan, uint64_t until_ns)
{
    close_fd(&probe->scan_fd);
    probe->state->scan = scan;
    probe->state->scan_until_ns = until_ns;
    probe->state->scan_number++;
    probe->scan_fd = bpf_iter_create(probe->scan_link);
    return probe->scan_fd < 0 ? fail_errno("cannot look for waiting threads") : 0;
}

struct scan_step {
    int fd, result;
};

static void run_step(void *data)
{
    struct scan_step *step = data;
    char byte;
    ssize_t size;

    /* The kernel pauses after a million threads. */
    while ((size = read(step->fd, &byte, 1)) < 0 && errno == EAGAIN)
        ;
    step->result = size < 0 ? -errno : (int)size;
}

static void free_step(void *data)
{
    struct scan_step *step = data;

    close_fd(&step->fd);
    free(step);
}

/* A stack that was swapped out is read back in, and its device may hang. */
int wait_probe_continue_scan(struct wait_probe *probe)
{
    struct scan_step *step = xnew(struct scan_step);
    int r;

    step->fd = take_fd(&probe->scan_fd);
    r = timed_call_run(
        &(struct timed_call){(uintptr_t)probe, SCAN_PATIENCE_NS, run_step, free_step, step});
    if (r < 0)
        return fail_context(r, "cannot look for waiting threads");
    r = step->result;
    if (r > 0)
        probe->scan_fd = take_fd(&step->fd);
    free_step(step);
    errno = -r;
    return r < 0 ? fail_errno("cannot look for waiting threads") : r;
}

bool wait_probe_next_crowd(struct wait_probe *probe, uint64_t *ret_site, uint64_t *ret_ns)
{
    struct probe_site site;

    if (bpf_map_get_next_key(probe->crowds, NULL, ret_site) < 0 ||
        bpf_map_lookup_and_delete_elem(probe->crowds, ret_site, &site) < 0)
        return false;
    *ret_ns = site.unreported_ns;
    return true;
}

struct wait_probe_counts wait_probe_counts(const struct wait_probe *probe)
{
    return (struct wait_probe_counts){
        .lost = probe->state->lost,
        .without_stack = probe->state->without_stack,
        .long_sampled = probe->state->long_sampled,
        .thinning = 1ULL << probe_thinning(probe->state->paid_ns[ALLOWANCE_SHORT],
                                           NS_PER_SEC / probe->request.rate, monotonic_ns()),
    };
}
