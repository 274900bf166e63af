/*
 * What our BPF programs need of the kernel's declarations. A structure lists only the members that
 * are used: libbpf finds their offsets in the running kernel's BTF. A name with a "___suffix" is
 * another shape of the same structure.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint8_t __u8;
typedef uint16_t __u16, __be16;
typedef uint32_t __u32, __be32, __wsum;
typedef uint64_t __u64;
typedef int16_t __s16;
typedef int32_t __s32;
typedef int64_t __s64;

#include <bpf/bpf_helpers.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>

/* The kernel lets only programs that declare this read memory and stacks. */
#define BPF_LICENSE char bpf_license[] SEC("license") = "Dual BSD/GPL"

/* From linux/bpf.h, which needs the target's other headers. */
enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LRU_HASH = 9,
    BPF_MAP_TYPE_RINGBUF = 27,
    BPF_MAP_TYPE_TASK_STORAGE = 29,

    BPF_ANY = 0,
    BPF_F_NO_PREALLOC = 1,
    BPF_F_USER_STACK = 1 << 8,
    BPF_LOCAL_STORAGE_GET_F_CREATE = 1,
    BPF_RB_AVAIL_DATA = 0,
    BPF_RB_NO_WAKEUP = 1,
    BPF_RB_FORCE_WAKEUP = 2,
};

#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define TASK_NOLOAD 0x400
#define TASK_COMM_LEN 16
#define PF_IO_WORKER 0x10
#define PF_KTHREAD 0x200000

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define S_IFDIR 0040000
#define S_IFIFO 0010000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#ifdef __TARGET_ARCH_x86
struct pt_regs {
    unsigned long di, si, dx, r10, orig_ax, ip, sp;
};
#else
struct pt_regs {
    uint64_t regs[31], sp, pc, orig_x0;
    int32_t syscallno;
};
#endif

struct rq {
    uint64_t clock;
};

struct sched_info {
    unsigned long pcount;
    unsigned long long run_delay, last_arrival, last_queued;
};

struct cfs_rq {
    struct rq *rq;
    uint64_t throttled_clock_pelt_time;
    int throttle_count;
};

struct sched_entity {
    struct cfs_rq *cfs_rq;
};

struct ns_common {
    unsigned inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned level;
    struct upid numbers[1];
};

struct kernfs_node {
    uint64_t id;
};

struct cgroup {
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct super_block {
    unsigned long s_magic;
};

struct inode {
    unsigned short i_mode;
    struct super_block *i_sb;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct qstr d_name;
};

struct path {
    struct dentry *dentry;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};

struct fdtable {
    unsigned max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct vm_area_struct {
    unsigned long vm_end;
    struct file *vm_file;
};

struct thread_info {
    uint32_t cpu;
};

struct signal_struct {
    int nr_threads;
};

struct task_struct {
    struct thread_info thread_info;
    struct signal_struct *signal;
    unsigned __state, flags;
    void *stack;
    int on_cpu, exit_state;
    struct sched_entity se;
    struct sched_info sched_info;
    bool throttled; /* from Linux 6.18 on */
    unsigned in_iowait : 1, in_memstall : 1;
    struct mm_struct *mm;
    int pid, tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    unsigned long nvcsw, nivcsw;
    char comm[TASK_COMM_LEN];
    struct files_struct *files;
    struct css_set *cgroups;
};

struct rb_node {
    struct rb_node *rb_left, *rb_right;
};

struct rb_root {
    struct rb_node *rb_node;
};

struct rb_root_cached {
    struct rb_root rb_root;
};

struct eventpoll {
    struct rb_root_cached rbr;
};

/* It begins with its rb_node. */
struct epitem {
    struct {
        struct file *file;
    } ffd;
};

struct socket {
    struct sock *sk;
};

struct sock {
    uint16_t sk_type, sk_protocol;
};

struct inet_bind_bucket {
    signed char fastreuse;
};

struct inet_connection_sock {
    struct inet_bind_bucket *icsk_bind_hash;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop
