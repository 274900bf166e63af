/*
 * Parses other users' binaries in a child process, perfcomp-loader, which has no capabilities and
 * limits on memory and time. The child starts at the first call, and is replaced when it dies or
 * is stuck. Calls block, so a loader belongs to one thread that may wait; the exceptions are
 * marked.
 *
 * FD is a regular file, open for reading, and stays the caller's; or it is LOADER_VDSO. Errors:
 *   -ENOEXEC    not ELF, or (for a table) neither x86-64 nor aarch64
 *   -ETIMEDOUT  the child took too long, and was killed
 *   -ECHILD     the child died over this file
 *   -EAGAIN     no child could be started; the file is not at fault
 *   -ECANCELED  after loader_cancel
 */
#pragma once

#include "base/build_id.h"
#include "base/clock.h"
#include "symbols/save_inlines.h"
#include "unwind/table.h"

/* In place of a descriptor: the vdso of 64-bit processes. */
#define LOADER_VDSO (-2)

/* A member that is 0 or NULL has its default. The strings are copied. */
struct loader_options {
    const char *store;   /* the path of the store; without it no symbols are saved or consulted */
    const char *program; /* the one built with this program, else in PERFCOMP_LIBEXECDIR */
    uint64_t timeout_ns; /* for one call: 30 s */
    /* The CPU budget: calls wait once the child has used a burst beyond its share of one CPU. */
    uint64_t cpu_burst_ns; /* 10 s */
    unsigned cpu_percent;  /* 1 for each of the machine's CPUs, from 5 to 100 */
};

struct loader_usage {
    uint64_t cpu_ns;       /* of all children so far, as of the last call */
    uint64_t symbol_bytes; /* of disk, that saved symbols have taken */
    uint64_t failures;     /* children that died or were killed */
};

struct loader;

/* The path of perfcomp-loader, for the caller to free. */
char *loader_find_program(void);

struct loader *loader_new(const struct loader_options *options);
void loader_free(struct loader *loader);
DEFINE_CLEANUP(struct loader *, loader_free)

/*
 * The file's build id. It is the content key if the file has no build id, or claims one that the
 * symbol store holds for a different file. Tables and symbols are shared by this id.
 */
int loader_identify(struct loader *loader, int fd, struct build_id *ret);

/* What leads to a binary's debug file. */
struct loader_origin {
    int root_fd; /* the process's root folder, or -1 */
    const char *path;
    struct build_id id;
};

/*
 * For PAGES, or if they are NULL or none, for the whole file. Without ORIGIN no debug file is
 * sought. The caller owns the result.
 */
int loader_build_table(struct loader *loader, int fd, const struct loader_origin *origin,
                       const struct unwind_pages *pages, struct unwind_table **ret);

/*
 * Saves the symbols under the id from loader_identify, unless the store has them: those at OFFSETS,
 * or with NULL all. See symbols_save(). With an FD of -1, it is -EBADF unless all of them are
 * there.
 */
int loader_save_symbols(struct loader *loader, int fd, const struct loader_origin *origin,
                        const struct sampled_offsets *offsets, struct symbols_saved *ret);

/* See inlines_save(). */
int loader_save_inlines(struct loader *loader, int fd, const struct loader_origin *origin,
                        const struct inline_regions *wanted, struct inlines_saved *ret);

/* Whether the store has a sound table of them. It needs no child. */
bool loader_has_inlines(const struct loader *loader, const struct build_id *id);

/* Until when a call would wait for CPU time. */
uint64_t loader_budget_due_ns(const struct loader *loader);

/* Any thread. Calls do not wait for CPU time until each lifting has been taken back. */
void loader_lift_budget(struct loader *loader, bool is_lifted);

/* Any thread. Saving symbols that need more room than this is -EDQUOT. At first there is no limit.
 */
void loader_set_symbol_room(struct loader *loader, uint64_t bytes);

/* Ends the child, so that an idle loader holds no memory. The next call starts another. */
void loader_rest(struct loader *loader);

/* Any thread. Makes the call in progress, and all later ones, fail at once. */
void loader_cancel(struct loader *loader);

/* Any thread. */
struct loader_usage loader_usage(const struct loader *loader);
