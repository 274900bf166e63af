/*
 * Times the waits of every thread, and reports a few of them with their stacks.
 *
 * The scheduler's hooks keep times in task storage. When a thread is about to run again, its wait's
 * length is known and its stacks are still as they were, so that is when a wait is chosen. But the
 * hook runs in the address space of the thread before. So it raises an interrupt on its own CPU,
 * which comes as soon as the switch is complete, and the user stack is copied there.
 *
 * Waits that go on are found by a scan of all threads. Whoever changes a thread's `from_ns`, the
 * scan or the hook, reports the time up to then, so none counts twice.
 *
 * Nothing here allocates under the scheduler's locks, where waking kswapd would deadlock.
 */
#include "kernel/wait_probe.bpf.h"

#include "kernel/chain_capture.bpf.h"
#include "kernel/kernel_types.bpf.h"

BPF_LICENSE;

#define NS_PER_US 1000ULL
#define NS_PER_MS 1000000ULL

/* A place's waits are sampled once in each quantum, which is a share of its recent waiting. */
#define QUANTUM_UNIT_LOG 20 /* round periods compress well */
#define QUANTUM_MIN 4
#define QUANTUM_MAX (1 << 20)
#define QUANTUM_SHARE_LOG 4
#define THINNING_SPARES_SHARE 5 /* so many steps raise only the least quantum */
#define RECENT_HALF_LIFE_LOG 32 /* of nanoseconds */
#define RECENT_UNIT_LOG 10
#define PENDING_MAX_NS NS_PER_MS

#define PLACES_LOG 3
#define LOOP_ACCOUNT (1 << PLACES_LOG)
#define QUEUED_ACCOUNT (LOOP_ACCOUNT + 1)
#define THROTTLED_ACCOUNT (QUEUED_ACCOUNT + 1)
#define HASH_FACTOR 0x9e3779b97f4a7c15ULL

/* See note_depth(). */
#define LOOP_WAIT_MIN_NS NS_PER_MS
#define LOOP_VISITS_MIN 3
#define LOOP_MISSES_MAX 64
#define LOOP_DEPTH_MIN 512
#define LOOP_DEPTH_MAX (256 * 1024) /* further away is another stack */

/* See scheduler_ns(). */
#define CLOCK_REUSE_NS (200 * NS_PER_US)

/* See weight_of(). A CPU is busy from 10,000 switches a second on. */
#define BUSY_WINDOW_NS (4 * NS_PER_MS)
#define BUSY_SWITCHES 40
#define BRIEF_NS (250 * NS_PER_US)
#define TIMED_RUNS 8192 /* a thread with no more than these would have too few drawn */
#define BRIEF_WEIGHT_LOG 3

#define RUNS 8
#define RUN_MIN_NS (100 * NS_PER_US)
#define WAKE_UP_MAX_NS (20 * NS_PER_MS)
#define PID_LEVELS_MAX 32
#define CROWD_MIN 16
#define SITES_MAX 4096
#define IGNORED_CGROUPS_MAX 1024

#define FUTEX_COMMAND_MASK 0x7f
#define FUTEX_LOCK_PI 6
#define FUTEX_LOCK_PI2 13
#define FUTEX_WAITERS 0x80000000
#define NET_RX_SOFTIRQ 3
#define IPPROTO_TCP 6
#define SOCK_STREAM 1
#define PROC_MAGIC 0x9fa0
#define TRACEFS_MAGIC 0x74726163

struct account {
    uint64_t due_ns;     /* so much more waiting leads to a sample */
    uint32_t pending_ns; /* waiting that is not in the other fields yet */
    uint32_t quantum;
    uint32_t recent;
    uint16_t epoch;
    bool is_idle; /* the last wait that was looked at */
};

struct thread {
    uint64_t from_ns; /* the wait is unreported since then; 0 once it has been looked at */
    uint64_t began_ns, ready_ns;
    uint64_t switches; /* if the task's count differs, a hook was missed */
    uint64_t sp;
    uint64_t run_delay_ns; /* the task's, when the wait began */
    uint32_t state;        /* 0 if it was runnable from the start */
    uint8_t flags, loop_visits, loop_misses;
    bool is_ready_early;   /* `ready_ns` is only a lower bound */
    uint8_t wake_weight;   /* for how many waits the last wake-up that was looked at counts */
    bool shows_as_blocked; /* with PROBE_HAS_SHOWN: it has pieces of its own, which have no waker */
    uint32_t woken_run;    /* the number of the task's runs then */
    uint32_t pid;          /* in the daemon's namespace, once it has been looked up */
    struct probe_process waker;
    uint64_t queue, throttled_ns; /* the cgroup's run queue, and how long that had been throttled */
    uint64_t loop_sp;
    struct {
        uint64_t sp, began_ns, blockings;
    } interrupted;     /* see note_interruption() */
    uint64_t reply_sp; /* see note_polled() */
    struct account accounts[THROTTLED_ACCOUNT + 1];
};

struct cpu {
    uint64_t switched_ns;
    uint64_t read_ns, read_clock; /* the last time read, and the run queue's clock then, or 0 */
    uint64_t switched_clock, switched_jiffies;
    uint64_t window_clock;
    uint32_t window_switches;
    bool is_busy;
    bool has_sent;     /* the running task's packet to this host is being delivered */
    uint32_t awaited;  /* the task whose record lacks only the user stack, or 0 */
    uint32_t last_run; /* of those that lasted RUN_MIN_NS */
    struct {
        uint64_t start_ns, end_ns;
        struct probe_process process;
    } runs[RUNS];
};

const volatile struct probe_constants constants;
struct probe_state state;

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread);
} threads SEC(".maps");

/* What the scan gives a thread to begin with, which is too large for its stack. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct thread);
} adopted SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct cpu);
} cpus SEC(".maps");

/* A record and its stack for each CPU, and one for the scan. The daemon sets the sizes. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(uint32_t));
} drafts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} records SEC(".maps");

/* The daemon sleeps on this one. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} doorbell SEC(".maps");

/*
 * See raise_interrupt(). An array of maps could have one for each CPU, but filling it takes a grace
 * period for each.
 */
struct interrupt_ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} interrupts_0 SEC(".maps"), interrupts_1 SEC(".maps"), interrupts_2 SEC(".maps"),
    interrupts_3 SEC(".maps"), interrupts_4 SEC(".maps"), interrupts_5 SEC(".maps"),
    interrupts_6 SEC(".maps"), interrupts_7 SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, SITES_MAX);
    __type(key, uint64_t);
    __type(value, struct probe_site);
} crowds SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, IGNORED_CGROUPS_MAX);
    __type(key, uint64_t);
    __type(value, uint8_t);
} ignored_cgroups SEC(".maps");

/* Tasks */

static __always_inline struct pt_regs *user_registers(struct task_struct *task)
{
    return (struct pt_regs *)bpf_task_pt_regs(task);
}

#ifdef __TARGET_ARCH_x86
#define REGISTER_IP(registers) ((registers)->ip)
#define REGISTER_SYSCALL(registers) ((registers)->orig_ax)
#define REGISTER_ARGUMENT_0(registers) ((registers)->di)
#define REGISTER_ARGUMENT_1(registers) ((registers)->si)
#define REGISTER_ARGUMENT_2(registers) ((registers)->dx)
#define REGISTER_ARGUMENT_3(registers) ((registers)->r10)
#else
#define REGISTER_IP(registers) ((registers)->pc)
#define REGISTER_SYSCALL(registers) ((uint64_t)(registers)->syscallno)
#define REGISTER_ARGUMENT_0(registers) ((registers)->orig_x0)
#define REGISTER_ARGUMENT_1(registers) ((registers)->regs[1])
#define REGISTER_ARGUMENT_2(registers) ((registers)->regs[2])
#define REGISTER_ARGUMENT_3(registers) ((registers)->regs[3])
#endif

static __always_inline bool has_user_mode(struct task_struct *task)
{
    return !(task->flags & (PF_KTHREAD | PF_IO_WORKER)) && task->mm &&
           user_registers(task)->sp != 0;
}

static __always_inline uint64_t switches_of(struct task_struct *task)
{
    return *(volatile unsigned long *)&task->nvcsw + *(volatile unsigned long *)&task->nivcsw;
}

static __always_inline bool is_on_cpu(struct task_struct *task)
{
    return BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu);
}

/* 0 if the task is outside the daemon's pid namespace. */
static __noinline uint32_t translate_pid(struct pid *pid)
{
    uint32_t level = BPF_CORE_READ(pid, level);
    struct upid *numbers = pid->numbers;

    for (uint32_t i = 0; i <= level && i < PID_LEVELS_MAX; i++) {
        struct upid *upid = (void *)numbers + i * bpf_core_type_size(struct upid);

        if (BPF_CORE_READ(upid, ns, ns.inum) == constants.pid_namespace)
            return BPF_CORE_READ(upid, nr);
    }
    return 0;
}

/* UINT32_MAX if it is outside. */
static __always_inline uint32_t process_id(struct task_struct *task)
{
    struct thread *thread;
    uint32_t pid;

    if (!constants.pid_namespace)
        return task->tgid;
    thread = bpf_task_storage_get(&threads, task, NULL, 0);
    if (thread && thread->pid)
        return thread->pid;
    pid = translate_pid(BPF_CORE_READ(task, group_leader, thread_pid)) ?: UINT32_MAX;
    if (thread)
        thread->pid = pid;
    return pid;
}

static __always_inline void name_process(struct task_struct *task, struct probe_process *ret)
{
    /* A memcpy() would become sixteen loads, each with a check of its address. */
    const uint64_t *comm = (const uint64_t *)task->group_leader->comm;
    uint32_t pid = process_id(task);
    uint64_t head = pid == UINT32_MAX ? 0 : comm[0], tail = pid == UINT32_MAX ? 0 : comm[1];

    *ret = (struct probe_process){pid, .comm_words = {head, head >> 32, tail, tail >> 32}};
}

static __always_inline uint64_t cgroup_of(struct task_struct *task)
{
    return bpf_core_field_exists(task->cgroups) ? BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id)
                                                : 0;
}

static __always_inline bool is_wanted(struct task_struct *task)
{
    uint64_t cgroup = cgroup_of(task);
    uint32_t pid = process_id(task);

    return pid && pid != UINT32_MAX && (!constants.pid || pid == constants.pid) &&
           !bpf_map_lookup_elem(&ignored_cgroups, &cgroup);
}

/* A kernel thread that sleeps has no work, and nobody waits for it. */
static __always_inline bool is_dormant(struct task_struct *task, uint32_t task_state)
{
    return task->flags & (PF_KTHREAD | PF_IO_WORKER) &&
           (task_state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) != TASK_UNINTERRUPTIBLE;
}

/* Throttling. Before Linux 6.18 a cgroup's run queue is throttled, and from then on each task. */

static __always_inline bool throttles_queues(struct task_struct *task)
{
    return !bpf_core_field_exists(task->throttled) &&
           bpf_core_field_exists(task->se.cfs_rq->throttle_count);
}

static __always_inline bool is_throttled(struct task_struct *task)
{
    if (bpf_core_field_exists(task->throttled))
        return task->throttled;
    return throttles_queues(task) && task->se.cfs_rq->throttle_count;
}

static __always_inline void note_queue(struct thread *thread, struct task_struct *task)
{
    if (throttles_queues(task)) {
        thread->queue = (uint64_t)task->se.cfs_rq;
        thread->throttled_ns = task->se.cfs_rq->throttled_clock_pelt_time;
    }
}

static __always_inline void note_queueing(struct thread *thread, struct task_struct *task)
{
    if (is_throttled(task))
        thread->flags |= PROBE_THROTTLED;
    note_queue(thread, task);
}

static __always_inline bool was_throttled(struct thread *thread, struct task_struct *task)
{
    return thread->flags & PROBE_THROTTLED ||
           (throttles_queues(task) && thread->queue == (uint64_t)task->se.cfs_rq &&
            thread->throttled_ns != task->se.cfs_rq->throttled_clock_pelt_time);
}

static __always_inline bool has_run_delay(struct task_struct *task)
{
    return bpf_core_field_exists(task->sched_info.run_delay) &&
           bpf_core_field_exists(task->se.cfs_rq->rq);
}

/* Of the task's CPU, or 0. The scheduler sets it for each switch, wake-up and tick. */
static __always_inline uint64_t queue_clock(struct task_struct *task)
{
    return has_run_delay(task) ? task->se.cfs_rq->rq->clock : 0;
}

/*
 * The time at which the scheduler set CLOCK, or 0 if our own was not read just before. Reading it
 * is the dearest part of a hook, and the two clocks cannot drift apart in so short a while.
 */
static __always_inline uint64_t scheduler_ns(struct cpu *cpu, uint64_t clock)
{
    uint64_t since_ns = clock - cpu->read_clock;

    return cpu->read_clock && since_ns < CLOCK_REUSE_NS ? cpu->read_ns + since_ns : 0;
}

/*
 * Of a woken thread that is about to run. The wake-up takes a while to reach an idle CPU, and the
 * scheduler's statistics count that as blocked. They leave out throttled time.
 */
static __always_inline uint64_t enqueued_ns(struct thread *thread, struct task_struct *task,
                                            uint64_t now_ns)
{
    uint64_t woken_ns = thread->ready_ns && thread->ready_ns < now_ns ? thread->ready_ns : now_ns;
    uint64_t delay_ns;

    if (!has_run_delay(task) || !task->sched_info.last_queued)
        return thread->is_ready_early ? now_ns : woken_ns;
    delay_ns = task->sched_info.run_delay - thread->run_delay_ns + queue_clock(task) -
               task->sched_info.last_queued;
    if (thread->is_ready_early)
        return delay_ns < now_ns - woken_ns ? now_ns - delay_ns : woken_ns;
    if (was_throttled(thread, task))
        return woken_ns;
    return delay_ns < now_ns - woken_ns && now_ns - woken_ns - delay_ns < WAKE_UP_MAX_NS
               ? now_ns - delay_ns
               : woken_ns;
}

/* What a thread waits for, and whether it is idle. docs/waits.md states the rules. */

/*
 * A thread waits for work at the top of its loop, and calls down from there to do it. So its loop
 * is the shallowest place at which it has waited several times of late.
 */
static __always_inline void note_depth(struct thread *thread)
{
    if (thread->sp == thread->loop_sp) {
        thread->loop_visits += thread->loop_visits < LOOP_VISITS_MIN;
        thread->loop_misses = 0;
    } else if (thread->sp > thread->loop_sp || ++thread->loop_misses > LOOP_MISSES_MAX) {
        thread->loop_sp = thread->sp;
        thread->loop_visits = 1;
        thread->loop_misses = 0;
    }
}

static __always_inline uint32_t idle_unless_deep(struct thread *thread)
{
    uint64_t depth = thread->loop_sp - thread->sp;
    bool is_deep =
        thread->loop_visits >= LOOP_VISITS_MIN && depth >= LOOP_DEPTH_MIN && depth < LOOP_DEPTH_MAX;

    return is_deep ? 0 : PROBE_IDLE;
}

static __always_inline struct file *file_at(struct task_struct *task, uint32_t fd)
{
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    struct file *file = NULL;

    if (fd < BPF_CORE_READ(table, max_fds))
        bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + fd);
    return file;
}

static __always_inline uint32_t type_of(struct file *file)
{
    return BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT;
}

/* The kernel marks a port that connect() chose. */
static __always_inline bool is_outgoing(struct file *file)
{
    struct socket *socket = BPF_CORE_READ(file, private_data);
    struct sock *sock = BPF_CORE_READ(socket, sk);

    return type_of(file) == S_IFSOCK && BPF_CORE_READ(sock, sk_type) == SOCK_STREAM &&
           BPF_CORE_READ(sock, sk_protocol) == IPPROTO_TCP &&
           BPF_CORE_READ((struct inet_connection_sock *)sock, icsk_bind_hash, fastreuse) == -1;
}

/* By the first eight bytes of its name, "[signalfd]". */
static __always_inline bool is_signalfd(struct file *file)
{
    uint64_t name = 0;

    bpf_probe_read_kernel(&name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
    return name == 0x666c616e6769735bULL;
}

/* A set of a signalfd and a pipe: how PostgreSQL waits for another process's word. */
static __noinline bool is_latch(struct file *epoll)
{
    struct eventpoll *set = BPF_CORE_READ(epoll, private_data);
    struct rb_node *root = BPF_CORE_READ(set, rbr.rb_root.rb_node);
    struct rb_node *left = BPF_CORE_READ(root, rb_left), *right = BPF_CORE_READ(root, rb_right);
    struct file *one = BPF_CORE_READ((struct epitem *)root, ffd.file);
    struct file *other = BPF_CORE_READ((struct epitem *)(left ?: right), ffd.file);

    barrier_var(left);
    if (left && right)
        return false;
    return (is_signalfd(one) && type_of(other) == S_IFIFO) ||
           (is_signalfd(other) && type_of(one) == S_IFIFO);
}

/* The mutexes and read-write locks of glibc, musl and Rust wait on these values. */
static __always_inline bool is_mutex(uint32_t operation, uint32_t value)
{
    operation &= FUTEX_COMMAND_MASK;
    return operation == FUTEX_LOCK_PI || operation == FUTEX_LOCK_PI2 || value == 2 || value == 3 ||
           (value & FUTEX_WAITERS && value != UINT32_MAX);
}

/* Returns whether the thread may be idle. */
static __noinline bool classify_transfer(struct probe_record *record, struct file *file)
{
    uint64_t magic = BPF_CORE_READ(file, f_inode, i_sb, s_magic);
    bool reads = record->cause == CAUSE_READ;

    switch (type_of(file)) {
    case S_IFSOCK:
        record->cause = reads ? CAUSE_SOCKET_RECEIVE : CAUSE_SOCKET_SEND;
        return reads && !is_outgoing(file);
    case S_IFIFO:
        record->cause = CAUSE_PIPE;
        return reads;
    case S_IFREG:
    case S_IFBLK:
    case S_IFDIR:
        record->cause = magic == PROC_MAGIC || magic == TRACEFS_MAGIC ? CAUSE_OTHER : CAUSE_FILE;
        return reads && record->cause == CAUSE_OTHER;
    default:
        record->cause = CAUSE_OTHER;
        return reads;
    }
}

/* Returns whether the thread may be idle. */
static __always_inline bool classify_call(struct probe_record *record, struct task_struct *task,
                                          struct thread *thread)
{
    struct pt_regs *registers = user_registers(task);
    uint64_t number = REGISTER_SYSCALL(registers);

    /* Outside a system call, only a page fault blocks. */
    if ((int64_t)number < 0)
        record->cause = CAUSE_MEMORY;
    barrier_var(number);
    if (number < PROBE_SYSCALLS && !PROBE_IS_32_BIT(record->registers))
        record->cause = constants.causes[number];
    switch (record->cause) {
    case CAUSE_READ:
    case CAUSE_WRITE:
        return classify_transfer(record, file_at(task, REGISTER_ARGUMENT_0(registers)));
    case CAUSE_FUTEX:
        record->cause = CAUSE_LOCK;
        return !is_mutex(REGISTER_ARGUMENT_1(registers), REGISTER_ARGUMENT_2(registers));
    case CAUSE_EPOLL:
        record->cause = CAUSE_POLL;
        if ((int)REGISTER_ARGUMENT_3(registers) < 0 &&
            is_latch(file_at(task, REGISTER_ARGUMENT_0(registers))))
            record->cause = CAUSE_LOCK;
        return record->cause == CAUSE_POLL;
    case CAUSE_POLL_ARRAY:
        record->cause = CAUSE_POLL;
        if ((uint32_t)REGISTER_ARGUMENT_1(registers) != 1)
            return true;
        record->flags |= PROBE_POLLS_ONE;
        if (thread->sp == thread->reply_sp)
            record->cause = CAUSE_SOCKET_RECEIVE;
        return record->cause == CAUSE_POLL;
    case CAUSE_FILE:
    case CAUSE_MEMORY:
    case CAUSE_LOCK:
    case CAUSE_SOCKET_SEND:
        return false;
    default:
        return true;
    }
}

static __noinline void classify(struct probe_record *record, struct task_struct *task,
                                struct thread *thread)
{
    bool may_be_idle = false;

    record->cause = CAUSE_OTHER;
    /* Otherwise it is stopped or frozen. */
    if (!(thread->state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE)))
        return;
    if (record->flags & PROBE_HAS_USER)
        may_be_idle = classify_call(record, task, thread);
    if (thread->state & TASK_INTERRUPTIBLE && may_be_idle)
        record->flags |= record->cause == CAUSE_ACCEPT ? PROBE_IDLE : idle_unless_deep(thread);
    else if (bpf_core_field_exists(task->in_memstall) &&
             BPF_CORE_READ_BITFIELD_PROBED(task, in_memstall) && record->cause != CAUSE_FILE)
        record->cause = CAUSE_MEMORY;
    else if (BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait) && record->cause != CAUSE_MEMORY)
        record->cause = CAUSE_FILE;
}

/*
 * Most clients wait for a reply in poll(), for the sake of its timeout. The descriptor is in user
 * memory, which the scheduler's hooks cannot read, so they go by the place's last verdict.
 */
static __noinline void note_polled(struct probe_record *record, struct task_struct *task,
                                   struct thread *thread, uint32_t fd)
{
    if (is_outgoing(file_at(task, fd)))
        thread->reply_sp = thread->sp;
    else if (thread->reply_sp == thread->sp)
        thread->reply_sp = 0;
    record->flags &= ~PROBE_IDLE;
    classify(record, task, thread);
}

/* Records */

static __always_inline struct probe_record *draft_at(uint32_t index)
{
    return bpf_map_lookup_elem(&drafts, &index);
}

/*
 * A timer may interrupt the wait for a lock, as PostgreSQL's check for deadlocks does. If the
 * thread next blocks at the same place, it is the same wait, and its waker is that of both parts.
 */
static __always_inline void note_interruption(struct probe_record *record, struct task_struct *task,
                                              struct thread *thread)
{
    record->flags |= PROBE_MAY_GO_ON;
    thread->interrupted.began_ns = record->began_ns;
    thread->interrupted.sp = thread->sp;
    thread->interrupted.blockings = task->nvcsw;
}

static __always_inline bool resumes_wait(struct task_struct *task, struct thread *thread)
{
    return thread->state && thread->sp == thread->interrupted.sp &&
           task->nvcsw == thread->interrupted.blockings + 1 && thread->interrupted.began_ns;
}

/* All but the times, the periods and the stacks. */
static __noinline void describe(struct probe_record *record, struct task_struct *task,
                                struct thread *thread)
{
    record->began_ns = resumes_wait(task, thread) ? thread->interrupted.began_ns : thread->began_ns;
    record->cgroup = cgroup_of(task);
    record->pid = process_id(task);
    record->tid =
        constants.pid_namespace ? translate_pid(BPF_CORE_READ(task, thread_pid)) : task->pid;
    record->flags = thread->flags;
    record->kernel_count = record->chain_length = record->stack_size = record->capture_size = 0;
    record->thread_pointer = record->switches = 0;
    record->waker = thread->waker;
    record->runner = (struct probe_process){0};
    if (was_throttled(thread, task))
        record->flags |= PROBE_THROTTLED;
    if (has_user_mode(task)) {
        record->flags |= PROBE_HAS_USER;
        bpf_probe_read_kernel(record->registers, sizeof(record->registers), user_registers(task));
    }
    classify(record, task, thread);
}

static __always_inline void copy_kernel_stack(struct probe_record *record, struct task_struct *task)
{
    long size = bpf_get_task_stack(task, record->kernel_frames, sizeof(record->kernel_frames), 0);

    record->kernel_count = size > 0 ? (uint64_t)size / sizeof(uint64_t) : 0;
}

static __always_inline uint64_t ring_used(void)
{
    return bpf_ringbuf_query(&records, BPF_RB_AVAIL_DATA);
}

/* The last quarter of the ring is for records without a copy of the stack, which are small. */
static __noinline void submit(struct probe_record *record)
{
    uint64_t used = ring_used(), size = record->stack_size, capture_size;

    if (size && used > constants.ring_size / 4 * 3) {
        size = record->stack_size = record->capture_size = 0;
        __sync_fetch_and_add(&state.without_stack, 1);
    }
    barrier_var(size);
    capture_size = record->capture_size;
    barrier_var(capture_size);
    if (size > constants.scanned_stack_size || capture_size > sizeof(struct chain_capture) ||
        bpf_ringbuf_output(&records, record, probe_capture_offset(size) + capture_size,
                           BPF_RB_NO_WAKEUP) < 0)
        __sync_fetch_and_add(&state.lost, 1);
    if (used > constants.ring_size / 8)
        bpf_ringbuf_output(&doorbell, &used, sizeof(used), 0);
}

/* Choosing */

static __always_inline uint64_t *paid_until(uint64_t allowance)
{
    barrier_var(allowance);
    return &state.paid_ns[allowance % ALLOWANCES];
}

static __always_inline void pay(enum probe_allowance allowance, uint64_t now_ns)
{
    uint64_t *paid_ns = paid_until(allowance);

    *paid_ns = (*paid_ns > now_ns ? *paid_ns : now_ns) +
               probe_cost_ns(allowance, constants.sample_cost_ns);
}

static __always_inline uint64_t quantum_for(struct account *account, uint64_t now_ns)
{
    enum probe_allowance allowance = account->is_idle ? ALLOWANCE_SHORT_IDLE : ALLOWANCE_SHORT;
    uint64_t thinning = probe_thinning(*paid_until(allowance),
                                       probe_cost_ns(allowance, constants.sample_cost_ns), now_ns);
    uint64_t quantum = account->recent >> (QUANTUM_UNIT_LOG - RECENT_UNIT_LOG + QUANTUM_SHARE_LOG);
    uint64_t sixteenths = ring_used() / (constants.ring_size / 16);

    if (thinning > THINNING_SPARES_SHARE)
        quantum <<= thinning - THINNING_SPARES_SHARE;
    if (quantum < QUANTUM_MIN << thinning)
        quantum = QUANTUM_MIN << thinning;
    /* The daemon is behind. */
    if (sixteenths > 4)
        quantum <<= sixteenths - 4;
    return quantum < QUANTUM_MAX ? quantum : QUANTUM_MAX;
}

/* The next sample stays the same share of a quantum away, and at first a random one. */
static __always_inline void set_quantum(struct account *account, uint64_t quantum)
{
    if (account->quantum)
        account->due_ns = (account->due_ns - account->pending_ns) * quantum / account->quantum;
    else
        account->due_ns = quantum * (bpf_get_prandom_u32() >> (32 - QUANTUM_UNIT_LOG));
    account->quantum = quantum;
}

static __noinline uint64_t settle(struct account *account, uint64_t length_ns, uint64_t now_ns)
{
    uint16_t epoch = now_ns >> RECENT_HALF_LIFE_LOG, age = epoch - account->epoch;
    uint64_t added_ns = account->pending_ns + (length_ns < UINT32_MAX ? length_ns : UINT32_MAX);
    uint64_t quantum_ns;

    account->epoch = epoch;
    account->recent = age < 32 ? account->recent >> age : 0;
    set_quantum(account, quantum_for(account, now_ns));
    account->recent += added_ns >> RECENT_UNIT_LOG;
    account->pending_ns = 0;
    quantum_ns = (uint64_t)account->quantum << QUANTUM_UNIT_LOG;
    if (length_ns >= quantum_ns)
        return length_ns;
    if (length_ns < account->due_ns) {
        account->due_ns -= length_ns;
        return 0;
    }
    account->due_ns += quantum_ns - length_ns;
    return quantum_ns;
}

/*
 * The period of a wait, or 0 if it is not chosen. This is systematic sampling: an account adds up
 * the waits of one place in one thread, and one is chosen in each quantum. So a wait's chance is
 * its length over the quantum, which is its period. That is unbiased however short the thread's
 * life and however the quantum changes, and varies far less than a draw for each wait would.
 */
static __always_inline uint64_t choose(struct thread *thread, uint64_t place, uint64_t length_ns,
                                       uint64_t now_ns)
{
    struct account *account;
    uint64_t pending_ns;

    barrier_var(place);
    if (place > THROTTLED_ACCOUNT || !length_ns)
        return 0;
    account = &thread->accounts[place];
    pending_ns = account->pending_ns + length_ns;
    if (pending_ns >= PENDING_MAX_NS || pending_ns >= account->due_ns)
        return settle(account, length_ns, now_ns);
    account->pending_ns = pending_ns;
    return 0;
}

/* A wait that has shown is long, however little of it is left. */
static __always_inline bool is_long(struct thread *thread, uint64_t now_ns)
{
    return now_ns - thread->began_ns >= PROBE_LONG_WAIT_NS;
}

/* The end of a wait that has shown is worth having without a stack, for its waker. */
static __always_inline bool has_room_for_long(struct thread *thread)
{
    return ring_used() < constants.ring_size / 8 * (thread->flags & PROBE_HAS_SHOWN ? 7 : 5);
}

static __always_inline bool keeps_long(struct thread *thread, bool is_idle, uint64_t now_ns)
{
    enum probe_allowance allowance = is_idle ? ALLOWANCE_LONG_IDLE : ALLOWANCE_LONG;

    if (*paid_until(allowance) < now_ns + PROBE_BURST * constants.sample_cost_ns &&
        has_room_for_long(thread)) {
        pay(allowance, now_ns);
        return true;
    }
    if (!is_idle)
        __sync_fetch_and_add(&state.long_sampled, 1);
    return false;
}

/* The loop has an account to itself, so that its hours do not coarsen the sampling of the rest. */
static __always_inline uint64_t place_of(struct thread *thread)
{
    return thread->sp == thread->loop_sp && thread->loop_visits >= LOOP_VISITS_MIN
               ? LOOP_ACCOUNT
               : (thread->sp * HASH_FACTOR) >> (64 - PLACES_LOG);
}

/* Describes the wait, and returns whether it is idle. */
static __noinline bool examine(struct probe_record *record, struct task_struct *task,
                               struct thread *thread)
{
    uint64_t place = place_of(thread);
    bool is_idle;

    describe(record, task, thread);
    is_idle = record->flags & PROBE_IDLE;
    barrier_var(place);
    if (thread->state && place <= LOOP_ACCOUNT)
        thread->accounts[place].is_idle = is_idle;
    return is_idle;
}

/* One of those that ran here since SINCE_NS, with a chance that follows for how long. */
static __noinline void pick_runner(struct probe_record *record, struct cpu *cpu, uint64_t since_ns)
{
    uint64_t total_ns = 0;

    for (uint32_t i = 0; i < RUNS; i++) {
        uint64_t start_ns = cpu->runs[i].start_ns > since_ns ? cpu->runs[i].start_ns : since_ns;
        uint64_t length_ns = cpu->runs[i].end_ns - start_ns;

        if ((int64_t)length_ns <= 0)
            continue;
        total_ns += length_ns;
        if (((uint64_t)bpf_get_prandom_u32() << RECENT_UNIT_LOG) % total_ns < length_ns)
            record->runner = cpu->runs[i].process;
    }
}

/* The hooks */

static __always_inline struct cpu *this_cpu(void)
{
    return bpf_map_lookup_elem(&cpus, &(uint32_t){0});
}

static __always_inline void begin_wait(struct task_struct *task, bool is_preempted, uint64_t now_ns)
{
    struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);

    if (!thread)
        return;
    thread->state = is_preempted ? 0 : task->__state;
    thread->flags = 0;
    thread->switches = switches_of(task);
    thread->sp = user_registers(task)->sp;
    thread->began_ns = thread->from_ns = now_ns;
    if (has_run_delay(task))
        thread->run_delay_ns = task->sched_info.run_delay;
    if (thread->state)
        note_queue(thread, task);
    else
        note_queueing(thread, task);
}

/*
 * To wake a ring's reader, the kernel interrupts this CPU, whether there is one or not. But it does
 * nothing while that ring's wake-up is pending on another CPU, so neighbours use different rings.
 */
static __always_inline bool raise_interrupt(void)
{
    uint32_t cpu = bpf_get_smp_processor_id();
    void *ring;

    if (cpu & 4)
        ring = cpu & 2 ? (cpu & 1 ? &interrupts_7 : &interrupts_6)
                       : (cpu & 1 ? &interrupts_5 : &interrupts_4);
    else
        ring = cpu & 2 ? (cpu & 1 ? &interrupts_3 : &interrupts_2)
                       : (cpu & 1 ? &interrupts_1 : &interrupts_0);
    return bpf_ringbuf_output(ring, &(uint64_t){0}, sizeof(uint64_t), BPF_RB_FORCE_WAKEUP) == 0;
}

/* Leaves the record for the interrupt if it needs a user stack. */
static __noinline void report(struct probe_record *record, struct task_struct *task,
                              struct cpu *cpu)
{
    copy_kernel_stack(record, task);
    if (record->flags & PROBE_HAS_USER && constants.stack_size && raise_interrupt())
        cpu->awaited = task->pid;
}

/* NULL if the task is not wanted. */
static __always_inline struct probe_record *draft_for(struct task_struct *task)
{
    return is_wanted(task) ? draft_at(bpf_get_smp_processor_id()) : NULL;
}

static __always_inline void count_switch(struct cpu *cpu, uint64_t clock)
{
    uint64_t length_ns = clock - cpu->window_clock;

    if (length_ns >= BUSY_WINDOW_NS) {
        cpu->is_busy = cpu->window_switches >= BUSY_SWITCHES && length_ns < 2 * BUSY_WINDOW_NS;
        cpu->window_clock = clock;
        cpu->window_switches = 0;
    }
    cpu->window_switches++;
    cpu->switched_clock = clock;
    cpu->switched_jiffies = bpf_jiffies64();
}

/*
 * For how many waits the task's counts. On a busy CPU, where its last run and this wait have been
 * brief together, most count for none and cost nothing more. The hooks of the wake-up and the end
 * must draw alike, so they go by the number of its runs, which shares a cache line with the time.
 * Multiples of the golden ratio spread evenly, and cannot fall in step with a thread's loop.
 */
static __always_inline uint64_t weight_of(struct task_struct *task, struct cpu *cpu)
{
    if (!has_run_delay(task) || !cpu->is_busy || task->sched_info.pcount < TIMED_RUNS ||
        (int64_t)(cpu->switched_clock - task->sched_info.last_arrival) >= (int64_t)BRIEF_NS)
        return 1;
    return (task->sched_info.pcount + task->pid) * HASH_FACTOR >> (64 - BRIEF_WEIGHT_LOG)
               ? 0
               : 1 << BRIEF_WEIGHT_LOG;
}

/* For a thread that has been woken, or has not blocked. 0 if its wake-up was passed over. */
static __always_inline uint64_t wake_weight_of(struct task_struct *task, struct thread *thread)
{
    if (!has_run_delay(task) || !thread->state)
        return 1;
    return thread->woken_run == (uint32_t)task->sched_info.pcount ? thread->wake_weight : 0;
}

/* What is unreported of a wait that ends: it was blocked until `ready_ns`, and then queued. */
struct ending {
    uint64_t from_ns, queued_ns, ready_ns, now_ns;
    uint64_t blocked_ns, waiting_ns; /* their lengths at first, and once chosen their periods */
    uint64_t wake_weight;
    bool is_last_piece, is_idle, keeps_blocked, keeps_queued;
};

static __always_inline bool has_blocked_pieces(struct thread *thread)
{
    return thread->flags & PROBE_HAS_SHOWN && thread->shows_as_blocked;
}

/* Readers learn the waker of a wait's earlier pieces only from its last. */
static __always_inline bool needs_last_piece(struct task_struct *task, struct thread *thread)
{
    return has_blocked_pieces(thread) || (resumes_wait(task, thread) && thread->waker.pid);
}

/* False if there is nothing to report. */
static __always_inline bool time_ending(struct ending *ending, struct task_struct *task,
                                        struct thread *thread)
{
    uint64_t now_ns = ending->now_ns, from_ns, queued_ns, earliest_ns;

    ending->wake_weight = wake_weight_of(task, thread);
    if (!ending->wake_weight) {
        thread->ready_ns = thread->began_ns;
        thread->is_ready_early = !was_throttled(thread, task);
        thread->waker = (struct probe_process){0};
    }
    from_ns = thread->from_ns;
    queued_ns = thread->state ? enqueued_ns(thread, task, now_ns) : 0;
    /* Only a long wait can be a scan's too. */
    if (now_ns - thread->began_ns >= PROBE_LONG_WAIT_NS / 2)
        from_ns = __sync_lock_test_and_set(&thread->from_ns, 0);
    thread->from_ns = thread->ready_ns = 0;
    if (!from_ns || from_ns >= now_ns || thread->switches != switches_of(task))
        return false;
    ending->is_last_piece = needs_last_piece(task, thread);
    /* A thread may be woken on its way off the CPU, or just as a scan finds it blocked. */
    earliest_ns = ending->is_last_piece ? from_ns + 1 : thread->began_ns;
    queued_ns = queued_ns < earliest_ns ? earliest_ns : queued_ns;
    ending->from_ns = from_ns;
    ending->queued_ns = queued_ns;
    ending->ready_ns = queued_ns < from_ns ? from_ns : queued_ns < now_ns ? queued_ns : now_ns;
    ending->blocked_ns = is_dormant(task, thread->state) ? 0 : ending->ready_ns - from_ns;
    ending->waiting_ns = now_ns - ending->ready_ns;
    return ending->blocked_ns || ending->waiting_ns;
}

/* The rate does not bind last pieces, of which there are no more than of earlier ones. */
static __always_inline bool keeps_long_block(struct ending *ending, struct thread *thread)
{
    if (!ending->blocked_ns)
        return false;
    if (ending->is_last_piece && !ending->is_idle && has_room_for_long(thread))
        return true;
    /* Before a long time in the queue, a brief block is still one of the drawn. */
    return (ending->wake_weight == 1 || ending->blocked_ns >= PROBE_LONG_WAIT_NS / 2) &&
           keeps_long(thread, ending->is_idle, ending->now_ns);
}

static __always_inline void keep_long_parts(struct ending *ending, struct probe_record *record,
                                            struct task_struct *task, struct thread *thread)
{
    ending->is_idle = examine(record, task, thread);
    ending->keeps_blocked = keeps_long_block(ending, thread);
    if (ending->keeps_blocked && !ending->is_idle && record->cause == CAUSE_LOCK &&
        !record->waker.pid)
        note_interruption(record, task, thread);
    ending->keeps_queued = ending->now_ns - ending->queued_ns >= PROBE_LONG_WAIT_NS &&
                           keeps_long(thread, false, ending->now_ns);
}

/* False if neither part is kept or chosen. */
static __always_inline bool choose_other_parts(struct ending *ending, struct task_struct *task,
                                               struct thread *thread, uint64_t weight)
{
    if (!ending->keeps_blocked)
        ending->blocked_ns = choose(
            thread, place_of(thread),
            ending->blocked_ns * (weight == 1 ? ending->wake_weight : weight), ending->now_ns);
    if (!ending->keeps_queued)
        ending->waiting_ns = choose(thread, QUEUED_ACCOUNT + was_throttled(thread, task),
                                    ending->waiting_ns * weight, ending->now_ns);
    return ending->blocked_ns || ending->waiting_ns;
}

static __always_inline void record_ending(struct probe_record *record, struct ending *ending)
{
    if (ending->blocked_ns && !ending->keeps_blocked)
        pay(ending->is_idle ? ALLOWANCE_SHORT_IDLE : ALLOWANCE_SHORT, ending->now_ns);
    if (ending->waiting_ns && !ending->keeps_queued)
        pay(ALLOWANCE_SHORT, ending->now_ns);
    record->queued_ns = ending->queued_ns;
    record->from_ns = ending->from_ns;
    record->ready_ns = ending->ready_ns;
    record->end_ns = ending->now_ns;
    record->blocked_period_ns = ending->blocked_ns;
    record->queued_period_ns = ending->waiting_ns;
    record->cpu = bpf_get_smp_processor_id();
}

static __always_inline void end_wait(struct task_struct *task, struct task_struct *previous,
                                     struct cpu *cpu, uint64_t now_ns, uint64_t weight)
{
    struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    struct ending ending = {.now_ns = now_ns};
    struct probe_record *record = NULL;

    if (!thread || !time_ending(&ending, task, thread))
        return;
    if (ending.blocked_ns >= LOOP_WAIT_MIN_NS && thread->state & TASK_INTERRUPTIBLE)
        note_depth(thread);
    if (is_long(thread, now_ns) || ending.is_last_piece) {
        record = draft_for(task);
        if (!record)
            return;
        keep_long_parts(&ending, record, task, thread);
    }
    if (!choose_other_parts(&ending, task, thread, weight))
        return;
    if (!record) {
        record = draft_for(task);
        if (!record)
            return;
        ending.is_idle = examine(record, task, thread);
    }
    record_ending(record, &ending);
    report(record, task, cpu);
    if (previous->pid)
        name_process(previous, &record->runner);
    pick_runner(record, cpu, ending.ready_ns);
    if (!cpu->awaited)
        submit(record);
}

static __always_inline void note_run(struct task_struct *task, struct cpu *cpu, uint64_t now_ns)
{
    if (task->pid && cpu->switched_ns && now_ns >= cpu->switched_ns + RUN_MIN_NS) {
        __auto_type run = &cpu->runs[++cpu->last_run % RUNS];

        run->start_ns = cpu->switched_ns;
        run->end_ns = now_ns;
        name_process(task, &run->process);
    }
    cpu->switched_ns = now_ns;
    cpu->has_sent = false;
}

/* The interrupt has not come, as on a real-time kernel, where a thread does its work. */
static __noinline void give_up_on_stack(struct cpu *cpu)
{
    struct probe_record *record = draft_at(bpf_get_smp_processor_id());

    cpu->awaited = 0;
    __sync_fetch_and_add(&state.without_stack, 1);
    if (record)
        submit(record);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(wait_switch, bool is_preempted, struct task_struct *previous, struct task_struct *next)
{
    struct cpu *cpu = this_cpu();
    uint64_t clock = next->pid ? queue_clock(next) : queue_clock(previous), now_ns, weight;

    if (!cpu)
        return 0;
    count_switch(cpu, clock);
    weight = next->pid ? weight_of(next, cpu) : 0;
    now_ns = scheduler_ns(cpu, clock);
    /* The clock of an idle CPU stands still, and lags as it wakes. */
    if (!previous->pid && (weight || !now_ns)) {
        now_ns = bpf_ktime_get_ns();
    } else if (!now_ns) {
        now_ns = cpu->read_ns = bpf_ktime_get_ns();
        cpu->read_clock = clock;
    }
    if (cpu->awaited)
        give_up_on_stack(cpu);
    note_run(previous, cpu, now_ns);
    if (previous->pid)
        begin_wait(previous, is_preempted, now_ns);
    if (weight)
        end_wait(next, previous, cpu, now_ns, weight);
    return 0;
}

/* Interrupts and softirqs have stacks of their own, but for x86's that come in user mode. */
static __always_inline bool is_own_doing(struct task_struct *task, void *context)
{
    struct pt_regs *registers = user_registers(task); /* at the top of the task's stack */

    if (!task->pid || context < task->stack || context > (void *)registers)
        return false;
    return task->flags & PF_KTHREAD || (int64_t)REGISTER_SYSCALL(registers) >= 0;
}

SEC("tp_btf/sched_waking")
int BPF_PROG(wait_waking, struct task_struct *task)
{
    struct cpu *cpu = this_cpu();
    struct task_struct *current;
    struct thread *thread;
    uint64_t weight = 1, early_ns = 0;

    if (!cpu)
        return 0;
    /* The last switch stands for now, so a wait that is passed over may be two ticks longer. */
    if (bpf_jiffies64() - cpu->switched_jiffies <= 1)
        weight = weight_of(task, cpu);
    if (!weight || !(thread = bpf_task_storage_get(&threads, task, NULL, 0)))
        return 0;
    current = bpf_get_current_task_btf();
    thread->wake_weight = weight;
    if (has_run_delay(task))
        thread->woken_run = task->sched_info.pcount;
    if (thread->state)
        note_queueing(thread, task);
    /* The scheduler's statistics will have the rest, unless it is throttled time. */
    if (current->pid && !(thread->flags & PROBE_THROTTLED))
        early_ns = scheduler_ns(cpu, queue_clock(current));
    thread->is_ready_early = early_ns;
    thread->ready_ns = early_ns ?: bpf_ktime_get_ns();
    if (is_own_doing(current, ctx)) {
        name_process(current, &thread->waker);
        return 0;
    }
    thread->waker = (struct probe_process){0};
    if (cpu->has_sent) {
        thread->flags |= PROBE_WOKEN_BY_PACKET;
        name_process(current, &thread->waker);
    }
    return 0;
}

/* A packet over loopback or veth is delivered in a softirq, right after this and on this CPU. */
SEC("tp_btf/netif_rx")
int wait_packet(void *context)
{
    struct cpu *cpu = this_cpu();

    if (cpu && is_own_doing(bpf_get_current_task_btf(), context))
        cpu->has_sent = true;
    return 0;
}

SEC("tp_btf/softirq_exit")
int BPF_PROG(wait_delivered, unsigned softirq)
{
    struct cpu *cpu = softirq == NET_RX_SOFTIRQ ? this_cpu() : NULL;

    if (cpu)
        cpu->has_sent = false;
    return 0;
}

SEC("tp_btf/task_newtask")
int BPF_PROG(wait_new_task, struct task_struct *task)
{
    struct thread *thread =
        bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);

    if (thread)
        thread->began_ns = thread->from_ns = bpf_ktime_get_ns();
    return 0;
}

static __always_inline void copy_own_stack(struct probe_record *record, uint64_t sp)
{
    uint64_t size = 0, piece = PROBE_PAGE_BYTES - sp % PROBE_PAGE_BYTES;

    barrier_var(piece);
    if (bpf_probe_read_user(record + 1, piece, (void *)sp) < 0)
        return;
    for (uint64_t page = 0; page < constants.stack_size; page += PROBE_PAGE_BYTES) {
        size = piece + page;
        if (size >= constants.stack_size ||
            bpf_probe_read_user((uint8_t *)(record + 1) + size, PROBE_PAGE_BYTES,
                                (void *)sp + size) < 0)
            break;
        size += PROBE_PAGE_BYTES;
    }
    record->stack_size = size < constants.stack_size ? size : constants.stack_size;
}

static __always_inline void capture_frames(struct probe_record *record)
{
    struct chain_scratch *scratch = chain_capture_current(record->pid);
    uint64_t stack_size = record->stack_size, size;

    barrier_var(stack_size);
    if (!scratch || stack_size > constants.scanned_stack_size)
        return;
    size = chain_capture_bytes(&scratch->capture);
    if (bpf_probe_read_kernel((void *)record + probe_capture_offset(stack_size), size,
                              &scratch->capture) == 0)
        record->capture_size = size;
}

static __always_inline void read_own_poll(struct probe_record *record, struct task_struct *task)
{
    struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    void *array = (void *)REGISTER_ARGUMENT_0(user_registers(task));
    uint32_t fd;

    if (thread && bpf_probe_read_user(&fd, sizeof(fd), array) == 0)
        note_polled(record, task, thread, fd);
}

#ifdef __TARGET_ARCH_x86
SEC("tp_btf/irq_work_entry")
#else
SEC("tp_btf/ipi_entry")
#endif
int wait_interrupt(void *context)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct cpu *cpu = this_cpu();
    struct probe_record *record;
    struct pt_regs *now, *then;
    long size;

    if (!cpu || !cpu->awaited || cpu->awaited != task->pid)
        return 0;
    record = draft_at(bpf_get_smp_processor_id());
    if (!record)
        return 0;
    now = user_registers(task);
    then = (struct pt_regs *)record->registers;
    /* If the interrupt is late, the thread may have run its own code again. */
    if (now->sp != then->sp || REGISTER_IP(now) != REGISTER_IP(then) ||
        REGISTER_SYSCALL(now) != REGISTER_SYSCALL(then)) {
        give_up_on_stack(cpu);
        return 0;
    }
    cpu->awaited = 0;
    if (record->flags & PROBE_POLLS_ONE)
        read_own_poll(record, task);
    size = bpf_get_stack(context, record->chain, sizeof(record->chain), BPF_F_USER_STACK);
    record->chain_length = size > 0 ? (uint64_t)size / sizeof(uint64_t) : 0;
    copy_own_stack(record, now->sp);
    capture_frames(record);
    submit(record);
    return 0;
}

/* The scan */

/* A wait that no hook saw begin counts from now. If a hook comes between, `switches` tells. */
static __noinline void adopt(struct task_struct *task, struct thread *known)
{
    struct thread *thread = bpf_map_lookup_elem(&adopted, &(uint32_t){0});

    if (!thread)
        return;
    thread->flags = PROBE_BEGAN_EARLIER;
    thread->switches = switches_of(task);
    thread->state = task->__state;
    if (has_run_delay(task))
        thread->run_delay_ns = task->sched_info.run_delay;
    thread->sp = user_registers(task)->sp;
    thread->began_ns = thread->from_ns = is_on_cpu(task) ? 0 : bpf_ktime_get_ns();
    if (known)
        bpf_task_storage_delete(&threads, task);
    bpf_task_storage_get(&threads, task, thread, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static long note_stack_end(struct task_struct *task, struct vm_area_struct *area, uint64_t *ret_end)
{
    *ret_end = area->vm_file ? 0 : area->vm_end;
    return 0;
}

/* Reading must not wait for a mapped file, or for a memory lock that a stuck thread holds. */
static __always_inline void copy_parked_stack(struct probe_record *record, struct task_struct *task,
                                              uint64_t sp)
{
    uint64_t end = 0, size;

    bpf_find_vma(task, sp, note_stack_end, &end, 0);
    size = end > sp ? end - sp : 0;
    barrier_var(size);
    if (size > constants.scanned_stack_size)
        size = constants.scanned_stack_size;
    if (size && bpf_copy_from_user_task(record + 1, size, (void *)sp, task, 0) == 0)
        record->stack_size = size;
}

static __always_inline void read_parked_poll(struct probe_record *record, struct task_struct *task,
                                             struct thread *thread)
{
    uint64_t array = REGISTER_ARGUMENT_0(user_registers(task)), end = 0;
    uint32_t fd;

    bpf_find_vma(task, array, note_stack_end, &end, 0);
    if (end && bpf_copy_from_user_task(&fd, sizeof(fd), (void *)array, task, 0) == 0)
        note_polled(record, task, thread, fd);
}

static __always_inline void copy_parked_stacks(struct probe_record *record,
                                               struct task_struct *task, uint64_t sp)
{
    struct task_struct *scanner = bpf_get_current_task_btf();

    /* The helper has one buffer for each CPU, which whoever preempts us may use too. */
    for (int tries = 0; tries < 3 && !record->kernel_count; tries++) {
        uint64_t switches = switches_of(scanner);

        copy_kernel_stack(record, task);
        if (switches != switches_of(scanner))
            record->kernel_count = 0;
    }
    if (record->flags & PROBE_HAS_USER && constants.scanned_stack_size)
        copy_parked_stack(record, task, sp);
}

/* Only processes with many threads take room in the map. */
static __always_inline struct probe_site *find_site(struct probe_record *record,
                                                    struct task_struct *task, uint64_t sp)
{
    uint64_t key = record->pid;

    if (BPF_CORE_READ(task, signal, nr_threads) <= CROWD_MIN)
        return NULL;
    key = key * HASH_FACTOR + REGISTER_IP(user_registers(task));
    key = key * HASH_FACTOR + sp % PROBE_PAGE_BYTES;
    key = key * HASH_FACTOR + record->cgroup;
    key = key * HASH_FACTOR + (record->cause << 1 | (record->flags & PROBE_IDLE));
    record->site = key;
    return bpf_map_lookup_elem(&crowds, &key) ?: ({
        bpf_map_update_elem(&crowds, &key, &(struct probe_site){0}, BPF_ANY);
        bpf_map_lookup_elem(&crowds, &key);
    });
}

/* Eight for each doubling of the crowd; which ones differs from scan to scan. */
static __always_inline bool speaks_for_crowd(uint64_t threads)
{
    uint64_t stride = 2;

    for (int i = 0; i < 20 && stride * CROWD_MIN <= threads; i++)
        stride *= 2;
    return threads == CROWD_MIN || (threads + state.scan_number) % stride == 0;
}

static __always_inline void report_ongoing(struct task_struct *task, struct thread *thread)
{
    struct probe_record *record = draft_at(constants.cpus);
    uint64_t from_ns = *(volatile uint64_t *)&thread->from_ns, until_ns = state.scan_until_ns;
    uint64_t switches = thread->switches, queued_ns = until_ns, ready_ns;
    uint64_t now_ns = bpf_ktime_get_ns();
    struct probe_site *site = NULL;
    bool is_crowd, is_reported;

    if (!record || !from_ns || from_ns >= until_ns || !is_long(thread, now_ns) || is_on_cpu(task))
        return;
    if (!thread->state || (!task->__state && !wake_weight_of(task, thread)))
        queued_ns = 0;
    else if (!task->__state && thread->ready_ns)
        queued_ns = thread->is_ready_early ? enqueued_ns(thread, task, now_ns) : thread->ready_ns;
    queued_ns = queued_ns < thread->began_ns ? thread->began_ns : queued_ns;
    ready_ns = queued_ns < from_ns ? from_ns : queued_ns < until_ns ? queued_ns : until_ns;
    if ((ready_ns == until_ns && is_dormant(task, thread->state)) || !is_wanted(task))
        return;
    describe(record, task, thread);
    if (record->flags & PROBE_POLLS_ONE && !(thread->flags & PROBE_HAS_SHOWN))
        read_parked_poll(record, task, thread);
    if (ready_ns == until_ns) {
        if (state.scan == SCAN_NEWS && record->flags & PROBE_IDLE &&
            thread->flags & PROBE_HAS_SHOWN)
            return;
        site = find_site(record, task, thread->sp);
    }
    is_crowd = site && site->threads >= CROWD_MIN;
    is_reported = !is_crowd || speaks_for_crowd(site->threads);
    if (is_reported)
        copy_parked_stacks(record, task, thread->sp);
    /* If this succeeds, the thread has not run since, and so the copies are good. */
    if (is_on_cpu(task) || switches != switches_of(task) ||
        __sync_val_compare_and_swap(&thread->from_ns, from_ns, until_ns) != from_ns)
        return;
    thread->shows_as_blocked = ready_ns == until_ns && (is_reported || has_blocked_pieces(thread));
    thread->flags |= PROBE_HAS_SHOWN;
    record->blocked_period_ns = is_dormant(task, thread->state) ? 0 : ready_ns - from_ns;
    if (site) {
        site->threads++;
        record->blocked_period_ns += site->unreported_ns;
        site->unreported_ns = is_reported ? 0 : record->blocked_period_ns;
    }
    if (!is_reported)
        return;
    record->flags |= PROBE_SCANNED | (is_crowd ? PROBE_STANDS_FOR_CROWD : 0);
    if (is_throttled(task))
        record->flags |= PROBE_THROTTLED;
    record->queued_ns = queued_ns;
    record->from_ns = from_ns;
    record->ready_ns = ready_ns;
    record->end_ns = until_ns;
    record->queued_period_ns = until_ns - ready_ns;
    record->cpu = task->thread_info.cpu;
    record->thread_pointer = chain_thread_pointer(task);
    record->switches = switches;
    submit(record);
}

/* Writing a byte ends the daemon's read(), so that it can empty the ring. */
SEC("iter.s/task")
int wait_scan(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    struct thread *thread;
    uint8_t byte = 0;

    if (!task || task->exit_state)
        return 0;
    thread = bpf_task_storage_get(&threads, task, NULL, 0);
    if (!thread || (thread->switches != switches_of(task) && !is_on_cpu(task) &&
                    *(volatile uint64_t *)&thread->switches != switches_of(task)))
        adopt(task, thread);
    else if (state.scan != SCAN_ADOPT)
        report_ongoing(task, thread);
    if (state.scan != SCAN_ADOPT && ring_used() > constants.ring_size / 2)
        bpf_seq_write(context->meta->seq, &byte, sizeof(byte));
    return 0;
}
