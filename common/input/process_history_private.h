/* Shared by history.c, which answers, and process_history_build.c, which replays the records. */
#pragma once

#include "input/process_history.h"

struct image {
    uint32_t number;
    const struct image *parent; /* whose maps it inherited, or NULL */
    uint64_t fork_time;         /* as of which it did */
    struct address_map maps, jit_symbols;
};

struct version {
    uint64_t time;
    int32_t pid;
    union {
        struct image *image; /* owned */
        const char *name;
    };
};

/* In order of time. */
struct versions {
    ARRAY(struct version) list;
};

enum change_kind {
    CHANGE_FORK,
    CHANGE_FORK_WITHOUT_MAPS,
    CHANGE_NAME,
    CHANGE_MAP,
    CHANGE_JIT_SYMBOL,
    CHANGE_KERNEL_MAP,
};

/* A record that waits for those before it in time. */
struct change {
    enum change_kind kind;
    int32_t pid, tid;
    int32_t parent_pid, parent_tid;
    const char *name;
    size_t order;       /* in the file */
    struct layer layer; /* has the time of every kind */
};

struct process_history {
    struct pool *pool;
    const struct recording *recording;
    bool is_from_this_host;
    uint64_t bytes_left;
    struct map ids_by_path; /* pooled path -> struct build_id */
    ARRAY(struct change) changes;

    struct map images, names; /* pid, or tid -> struct versions */
    uint32_t image_count;
    struct map cgroups, pods; /* cgroup id -> pooled text */
    struct map deferred;      /* deferred_key() -> a count and that many words, in `chains` */
    struct intern chains;
    struct layer kernel;
    struct address_map kernel_extras; /* modules and BPF programs */
    uint64_t loss_first, loss_last;
    const struct code *unknown_user, *unknown_kernel;
};

static inline uint64_t deferred_key(int32_t tid, uint64_t cookie)
{
    return hash_pair(cookie, (uint32_t)tid);
}
