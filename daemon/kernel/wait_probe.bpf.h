/* What wait_probe.bpf.c and wait_probe.c share. */
#pragma once

#include <stdint.h>

#define PROBE_FRAMES_MAX 127
#define PROBE_SYSCALLS 512
#define PROBE_PAGE_BYTES 4096
#define PROBE_COMM_SIZE 16
#define PROBE_INTERRUPT_RINGS 8

/* The words of struct pt_regs that a record has. */
#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#define PROBE_REGISTERS 21
#define PROBE_IS_32_BIT(words) ((uint16_t)(words)[17] == 0x23) /* cs */
#else
#define PROBE_REGISTERS 36
#define PROBE_IS_32_BIT(words) (((words)[33] & 0x10) != 0) /* pstate */
#endif

/* A wait of this length is kept while the rate allows, and is found while it goes on. */
#define PROBE_LONG_WAIT_NS 100000000ULL

/* What a thread is blocked in. The first group is told by the system call alone. */
enum probe_cause {
    CAUSE_OTHER,
    CAUSE_FILE,
    CAUSE_MEMORY,
    CAUSE_LOCK,
    CAUSE_SEMAPHORE,
    CAUSE_ACCEPT,
    CAUSE_SOCKET_SEND,
    CAUSE_POLL,
    CAUSE_SLEEP,
    CAUSE_CHILD,

    /* These need a look at the arguments, and become one of the others. */
    CAUSE_READ,
    CAUSE_WRITE,
    CAUSE_FUTEX,
    CAUSE_EPOLL,
    CAUSE_POLL_ARRAY,

    CAUSE_SOCKET_RECEIVE,
    CAUSE_PIPE,
    CAUSE_COUNT,
};

enum probe_flag {
    PROBE_IDLE = 1,
    PROBE_THROTTLED = 2,
    PROBE_BEGAN_EARLIER = 4,
    PROBE_HAS_SHOWN = 8,          /* a scan has reported some of it */
    PROBE_SCANNED = 16,           /* so it goes on */
    PROBE_HAS_USER = 32,          /* the registers are those of user mode */
    PROBE_WOKEN_BY_PACKET = 64,   /* the waker had just sent one over loopback or veth */
    PROBE_STANDS_FOR_CROWD = 128, /* see struct probe_site */
    PROBE_POLLS_ONE = 256,        /* descriptor, so that the kind depends on user memory */
    PROBE_MAY_GO_ON = 512,        /* after the thread has run for a moment */
};

struct probe_process {
    uint32_t pid;
    union {
        char comm[PROBE_COMM_SIZE];
        uint32_t comm_words[PROBE_COMM_SIZE / sizeof(uint32_t)];
    };
};

/*
 * One time off the CPU: blocked from `from_ns` to `ready_ns`, then queued to `end_ns`. A part with
 * a period of 0 was not chosen. The copy of the user stack follows, and then, aligned, any
 * capture of an interpreter's frames.
 */
struct probe_record {
    uint64_t began_ns, queued_ns; /* when the two parts began, perhaps before `from_ns` */
    uint64_t from_ns, ready_ns, end_ns;
    uint64_t blocked_period_ns, queued_period_ns;
    uint64_t cgroup, site;
    uint64_t thread_pointer, switches; /* from a scan, which captures no frames */
    uint32_t pid, tid, cpu;
    uint32_t cause, flags;
    uint32_t kernel_count, chain_length, stack_size, capture_size;
    struct probe_process waker, runner;
    uint64_t registers[PROBE_REGISTERS];
    uint64_t kernel_frames[PROBE_FRAMES_MAX], chain[PROBE_FRAMES_MAX];
};

static inline uint64_t probe_capture_offset(uint64_t stack_size)
{
    return sizeof(struct probe_record) + ((stack_size + 7) & ~7ULL);
}

/*
 * The threads of one process that a scan finds parked at one place. The first few are reported one
 * by one. The others are a crowd, of which ever fewer are reported, each for those before it.
 */
struct probe_site {
    uint64_t threads, unreported_ns;
};

struct probe_constants {
    uint64_t sample_cost_ns; /* a second, divided by the rate */
    uint32_t ring_size, cpus;
    uint32_t stack_size, scanned_stack_size; /* to copy; 0 for no stacks */
    uint32_t pid;                            /* the only one wanted, or 0 */
    uint32_t pid_namespace;                  /* its inode number, or 0 for the host's */
    uint8_t causes[PROBE_SYSCALLS];
};

enum probe_scan {
    SCAN_ADOPT, /* only take note of every thread */
    SCAN_NEWS,  /* leave out idle waits that have shown */
    SCAN_ALL,
};

/* Each has a rate of its own, so that a host's timers cannot crowd out the waits that matter. */
enum probe_allowance {
    ALLOWANCE_LONG,
    ALLOWANCE_LONG_IDLE,
    ALLOWANCE_SHORT, /* and long ones beyond their rate */
    ALLOWANCE_SHORT_IDLE,
    ALLOWANCES,
};

static inline uint64_t probe_cost_ns(enum probe_allowance allowance, uint64_t sample_cost_ns)
{
    return allowance == ALLOWANCE_SHORT_IDLE ? 2 * sample_cost_ns : sample_cost_ns;
}

struct probe_state {
    uint64_t paid_ns[ALLOWANCES]; /* each sample puts one of these off by its cost */
    uint64_t lost, without_stack, long_sampled;

    /* The daemon sets these for a scan. */
    uint64_t scan_until_ns;
    uint32_t scan, scan_number;
};

/* Up to this many samples come at once before the rate applies. */
#define PROBE_BURST 1024

/* For each 2^this ns by which an allowance is paid ahead beyond that, half as many are chosen. */
#define PROBE_THINNING_STEP_LOG 31
#define PROBE_THINNING_MAX 18

static inline uint64_t probe_thinning(uint64_t paid_ns, uint64_t cost_ns, uint64_t now_ns)
{
    uint64_t free_ns = now_ns + PROBE_BURST * cost_ns;
    uint64_t steps = paid_ns > free_ns ? ((paid_ns - free_ns) >> PROBE_THINNING_STEP_LOG) + 1 : 0;

    return steps < PROBE_THINNING_MAX ? steps : PROBE_THINNING_MAX;
}
