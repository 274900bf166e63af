#include "sampling/wait_samples.h"

#include <string.h>

/* A return address in no mapping, which marks a stack as cut. */
#define CUT_CHAIN_FRAME 1

/* Words of struct pt_regs. */
#ifdef __x86_64__
enum {
    WORD_FP = 4,
    WORD_ARGUMENT = 14,
    WORD_IP = 16,
    WORD_SP = 19
};

static size_t word_of(size_t perf_register)
{
    static const uint8_t words[] = {
        10, 5, 11, 12, 13, 14, WORD_FP, WORD_SP, WORD_IP, [16] = 9, 8, 7, 6, 3, 2, 1, 0};

    return words[perf_register];
}
#else
enum {
    WORD_ARGUMENT = 0,
    WORD_FP = 29,
    WORD_SP = 31,
    WORD_IP = 32
};

static size_t word_of(size_t perf_register)
{
    return perf_register;
}
#endif

static const uint8_t kinds[CAUSE_COUNT] = {
    [CAUSE_FILE] = WAIT_DISK,
    [CAUSE_MEMORY] = WAIT_MEMORY,
    [CAUSE_LOCK] = WAIT_LOCK,
    [CAUSE_SEMAPHORE] = WAIT_LOCK,
    [CAUSE_ACCEPT] = WAIT_NETWORK,
    [CAUSE_SOCKET_SEND] = WAIT_NETWORK,
    [CAUSE_SOCKET_RECEIVE] = WAIT_NETWORK,
    [CAUSE_PIPE] = WAIT_PIPE,
    [CAUSE_POLL] = WAIT_POLL,
    [CAUSE_SLEEP] = WAIT_SLEEP,
    [CAUSE_CHILD] = WAIT_CHILD,
};

/* The kernel follows frame pointers only for the running thread. */
static size_t follow_frame_pointers(const struct probe_record *record, size_t stack_room,
                                    uint64_t chain[PROBE_FRAMES_MAX])
{
    uint64_t sp = record->registers[WORD_SP], fp = record->registers[WORD_FP], frame[2];
    size_t length = 0;

    chain[length++] = record->registers[WORD_IP];
    if (!record->stack_size || PROBE_IS_32_BIT(record->registers)) {
        chain[length++] = CUT_CHAIN_FRAME;
        return length;
    }
    while (length < PROBE_FRAMES_MAX && fp >= sp) {
        if (fp - sp >= record->stack_size || record->stack_size - (fp - sp) < sizeof(frame)) {
            if (record->stack_size == stack_room)
                chain[length++] = CUT_CHAIN_FRAME;
            break;
        }
        memcpy(frame, (const uint8_t *)(record + 1) + (fp - sp), sizeof(frame));
        chain[length++] = frame[1];
        if (frame[0] <= fp)
            break;
        fp = frame[0];
    }
    return length;
}

static void add_user_part(const struct probe_record *record, size_t stack_room,
                          struct wait_samples *samples)
{
    struct unwind_sample *user = &samples->sample.user;
    size_t count = 0;

    *user = (struct unwind_sample){
        .register_mask = UNWIND_REGISTER_MASK,
        .registers = samples->registers,
        .stack = record + 1,
        .stack_size = record->stack_size,
        .stack_room = stack_room,
        .chain = record->chain,
        .chain_length = record->chain_length,
    };
    for (uint64_t mask = UNWIND_REGISTER_MASK; mask; mask &= mask - 1)
        samples->registers[count++] = record->registers[word_of((size_t)__builtin_ctzll(mask))];
    if (count)
        user->abi =
            PROBE_IS_32_BIT(record->registers) ? PERF_SAMPLE_REGS_ABI_32 : PERF_SAMPLE_REGS_ABI_64;
    if (!user->chain_length) {
        user->chain = samples->chain;
        user->chain_length = follow_frame_pointers(record, stack_room, samples->chain);
    }
    if (!record->kernel_count) {
        samples->sample.mode = PERF_RECORD_MISC_USER;
        samples->sample.ip = record->registers[WORD_IP];
    }
}

static uint64_t stored_time(uint64_t time_ns)
{
    return time_ns / STORED_TIME_STEP_NS * STORED_TIME_STEP_NS;
}

/* WAIT has the probe's exact times. */
static void add_wait(const struct probe_record *record, struct wait wait,
                     const struct probe_process *waker, struct wait_samples *samples)
{
    bool is_weighted = wait.period_ns != wait.end_ns - wait.start_ns;

    if (!wait.period_ns)
        return;
    if (record->flags & PROBE_BEGAN_EARLIER && wait.began_ns == record->began_ns)
        wait.flags |= WAIT_BEGAN_EARLIER;
    if (record->flags & PROBE_SCANNED && wait.end_ns == record->end_ns)
        wait.flags |= WAIT_ONGOING;
    wait.began_ns = stored_time(wait.began_ns);
    wait.start_ns = stored_time(wait.start_ns);
    wait.end_ns = MAX(stored_time(wait.end_ns), wait.start_ns + STORED_TIME_STEP_NS);
    if (!is_weighted)
        wait.period_ns = wait.end_ns - wait.start_ns;
    /* What follows the end of a task's name is left over from an earlier one. */
    if (waker && !(wait.flags & WAIT_ONGOING)) {
        wait.waker.pid = waker->pid;
        memcpy(wait.waker.comm, waker->comm, strnlen(waker->comm, WAKER_COMM_SIZE - 1));
    }
    samples->waits[samples->count++] = (struct ring_wait){
        wait, record->cpu, wait.kind == WAIT_LOCK ? record->registers[WORD_ARGUMENT] : 0,
        record->thread_pointer, record->switches};
}

void wait_samples_make(const struct probe_record *record, size_t stack_room,
                       struct wait_samples *ret)
{
    enum wait_kind kind = record->cause < CAUSE_COUNT ? kinds[record->cause] : WAIT_OTHER;
    /* Otherwise it was a timer or a device that interrupted the sender. */
    bool has_waker =
        !(record->flags & PROBE_WOKEN_BY_PACKET) || kind == WAIT_NETWORK || kind == WAIT_POLL;

    ret->count = 0;
    ret->sample = (struct ring_sample){
        .ip = record->kernel_count ? record->kernel_frames[0] : 0,
        .cgroup = record->cgroup,
        .pid = record->pid,
        .tid = record->tid,
        .mode = PERF_RECORD_MISC_KERNEL,
        .kernel_frames = record->kernel_frames,
        .kernel_count = record->kernel_count,
    };
    if (record->capture_size)
        ret->sample.capture =
            (const void *)((const uint8_t *)record + probe_capture_offset(record->stack_size));
    if (record->flags & PROBE_HAS_USER && stack_room)
        add_user_part(record, stack_room, ret);
    add_wait(record,
             (struct wait){.start_ns = record->from_ns,
                           .end_ns = record->ready_ns,
                           .began_ns = record->began_ns,
                           .period_ns = record->blocked_period_ns,
                           .kind = kind,
                           .flags = (record->flags & PROBE_IDLE ? WAIT_IDLE : 0) |
                                    (record->flags & PROBE_MAY_GO_ON ? WAIT_ONGOING : 0)},
             has_waker ? &record->waker : NULL, ret);
    add_wait(record,
             (struct wait){.start_ns = record->ready_ns,
                           .end_ns = record->end_ns,
                           .began_ns = MIN(record->queued_ns, record->ready_ns),
                           .period_ns = record->queued_period_ns,
                           .kind = record->flags & PROBE_THROTTLED ? WAIT_THROTTLED : WAIT_CPU},
             &record->runner, ret);
}
