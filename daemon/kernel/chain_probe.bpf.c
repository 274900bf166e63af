/*
 * Runs at each sample of a CPU's event, just before the kernel writes the sample. If the task is in
 * an interpreter that the daemon has entered, it writes that thread's frames into the same ring.
 */
#include "kernel/chain_capture.bpf.h"

BPF_LICENSE;

#define PID_LEVELS_MAX 32

/* The inode number of the daemon's, or 0 for the host's. */
const volatile uint32_t pid_namespace;

/* By the cookie of each attachment, an event that writes into the sampled event's ring. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(uint32_t));
} outputs SEC(".maps");

static __always_inline uint32_t current_pid(void)
{
    struct pid *pid;
    uint32_t level;

    if (!pid_namespace)
        return bpf_get_current_pid_tgid() >> 32;
    pid = BPF_CORE_READ(bpf_get_current_task_btf(), group_leader, thread_pid);
    level = BPF_CORE_READ(pid, level);
    for (uint32_t i = 0; i <= level && i < PID_LEVELS_MAX; i++) {
        struct upid *upid = (void *)pid->numbers + i * bpf_core_type_size(struct upid);

        if (BPF_CORE_READ(upid, ns, ns.inum) == pid_namespace)
            return BPF_CORE_READ(upid, nr);
    }
    return 0;
}

/* Returning 0 would drop the sample. */
SEC("perf_event")
int chain_sample(void *context)
{
    struct chain_scratch *scratch = chain_capture_current(current_pid());

    if (!scratch)
        return 1;
    scratch->mark = CHAIN_CAPTURE_MARK;
    bpf_perf_event_output(context, &outputs, (uint32_t)bpf_get_attach_cookie(context),
                          &scratch->mark,
                          sizeof(scratch->mark) + chain_capture_bytes(&scratch->capture));
    return 1;
}
