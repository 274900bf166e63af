/*
 * Turns what the BPF program saw of an interpreter's frames into stored frames, each in its place
 * among the native ones. It remembers the code objects of one process.
 */
#pragma once

#include "base/map.h"
#include "runtimes/walker.h"

#include <pthread.h>

/* Code objects that wait to be read. Further ones are unnamed. */
#define CHAIN_QUESTIONS_MAX 2048

/* A code object with more entries has no lines. */
#define CHAIN_LINES_MAX 65536

/* Initialize the lock, and leave the rest zero. Any thread. */
struct chain {
    pthread_mutex_t lock; /* never held across a read */
    enum language language;
    struct runtime_chain located;
    struct runtime_function *lock_function;
    struct map codes;
    ARRAY(struct chain_question) questions;
    size_t bytes;
};

void chain_locate(struct chain *chain, const struct runtime_walker *walker, void *state);

void chain_done(struct chain *chain);

/* Forgets all code objects. */
void chain_clear(struct chain *chain);
size_t chain_bytes(struct chain *chain);

/* Whether it is new, so that chain_answer() has work. */
bool chain_ask(struct chain *chain, uint64_t code, uint64_t fingerprint);

bool chain_has_questions(struct chain *chain);

/* For a reader thread: describes one code object that was asked for. False if there is none. */
bool chain_answer(struct chain *chain, const struct runtime_walker *walker, void *state,
                  struct runtime_process *process);

/* One sample. */
struct chain_merge {
    const struct chain_capture *capture; /* NULL if the program did not report */
    uint64_t time_ns;
    uint64_t lock;          /* the futex that the thread waits for, or 0 */
    const uint64_t *native; /* innermost first */
    size_t native_count;
    bool native_is_cut;
    uint64_t *frames; /* gets all the native frames, and as many others as fit */
    size_t capacity;

    size_t count;
    bool awaits_names;  /* some frames are unnamed for now */
    bool has_questions; /* for chain_answer() */
};

void chain_merge(struct chain *chain, struct chain_merge *merge);

/* What the BPF program does, but through PROCESS. The thread must not run meanwhile. */
void chain_follow(struct runtime_process *process, const struct chain_layout *layout,
                  uint64_t thread_pointer, struct chain_capture *ret);

/*
 * Fills RET with FUNCTION and the parts that the compiler or linker has split off from it. These
 * have no dynamic symbol, so they are found by its jumps.
 */
void chain_find_loop(struct runtime_process *process, const struct runtime_binary *binary,
                     struct runtime_symbol function,
                     struct runtime_symbol ret[static CHAIN_LOOP_PARTS]);
