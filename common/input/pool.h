/*
 * What the recordings of one query share: texts and pieces of code, each kept once, so that equal
 * pointers mean equal things in every thread. They last as long as the pool. Any thread.
 */
#pragma once

#include "base/build_id.h"
#include "base/intern.h"
#include "base/thread.h"

#define UNKNOWN_NAME "[unknown]"
#define JIT_NAME "[jit]"

enum code_kind {
    CODE_FILE,      /* a binary, the vdso, the kernel or a module */
    CODE_ANONYMOUS, /* made at run time, with no name */
    CODE_SYMBOL,    /* one JIT function or BPF program, named by a record */
    CODE_UNKNOWN,   /* outside any map */
    CODE_RUNTIME,   /* a function of a language; its path is that of its source, or "" */
};

/* Without padding, since it is hashed whole. */
struct code {
    const char *path;   /* pooled */
    const char *symbol; /* pooled; NULL unless CODE_SYMBOL, or a named CODE_RUNTIME */
    uint64_t inode;
    struct build_id id;
    uint8_t kind; /* enum code_kind */
    bool is_kernel : 1, is_from_this_host : 1;
    uint8_t language : 6; /* enum language */
};
_Static_assert(sizeof(struct code) == 48, "no padding");

/* Initialize `lock`, and leave the rest zero. */
struct pool {
    pthread_mutex_t lock;
    struct intern items;
};

void pool_done(struct pool *pool);

const void *pool_bytes(struct pool *pool, const void *data, size_t size);
const char *pool_text(struct pool *pool, const char *text);

/* The texts of CODE need not be pooled yet. */
const struct code *pool_code(struct pool *pool, struct code code);
