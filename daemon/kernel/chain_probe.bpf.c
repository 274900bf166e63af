/*
 * Runs at each sample of a CPU's event, just before the kernel copies the stack and writes the
 * sample. It drops the sample if the session is known not to want it. Otherwise, if the task is in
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

/* A cgroup passes until a worker has judged it, so a unit that restarts loses no sample. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, CHAIN_DROPPED_CGROUPS_MAX);
    __type(key, struct chain_dropped_cgroup);
    __type(value, uint8_t);
} dropped_cgroups SEC(".maps");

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

/* The idle task has no stack to copy, and its samples tell a halted CPU from a throttled one. */
static __always_inline bool is_unwanted(union chain_cookie cookie, uint32_t pid)
{
    struct chain_dropped_cgroup cgroup = {.set = cookie.selection};

    if (!bpf_get_current_pid_tgid())
        return false;
    if (!cookie.drops_cgroups)
        return cookie.keeps_process && pid != cookie.selection;
    cgroup.id = bpf_get_current_cgroup_id();
    return bpf_map_lookup_elem(&dropped_cgroups, &cgroup);
}

/* Returning 0 drops the sample. */
SEC("perf_event")
int chain_sample(void *context)
{
    union chain_cookie cookie = {.bits = bpf_get_attach_cookie(context)};
    uint32_t pid = current_pid();
    struct chain_scratch *scratch;

    if (is_unwanted(cookie, pid))
        return 0;
    if (!cookie.reads_frames)
        return 1;
    scratch = chain_capture_current(pid);
    if (!scratch)
        return 1;
    scratch->mark = CHAIN_CAPTURE_MARK;
    bpf_perf_event_output(context, &outputs, cookie.slot, &scratch->mark,
                          sizeof(scratch->mark) + chain_capture_bytes(&scratch->capture));
    return 1;
}
