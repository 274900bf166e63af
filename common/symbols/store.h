/*
 * The symbol store: the folder STORE/symbols, laid out as `perf --buildid-dir` reads it.
 *
 *     .build-id/XX/REST/elf            the symbols of a binary or kernel module, and no code
 *     .build-id/XX/REST/vdso           the same for the vdso
 *     .content/XX/REST/elf             the same, by content key
 *     [kernel.kallsyms]/ID/kallsyms    the kernel's functions
 *
 * Each of those folders is an entry. Its file has a checksum, appears whole, and changes only by
 * being replaced: when it is damaged, or is partial and grows. Beside it stands `origin`, which
 * serves the daemon alone (see claim.h). A bucket has FILE.zst, and elf-CHECKSUM.zst for each
 * partial file of each host. STORE_FD is a descriptor of STORE/symbols and is borrowed. Any thread
 * or process.
 */
#pragma once

#include "base/array.h"
#include "base/build_id.h"
#include "symbols/checksum.h"

#define SYMBOL_STORE_FOLDER "symbols"
#define SYMBOL_STORE_BUILD_IDS ".build-id"
#define SYMBOL_STORE_CONTENT_KEYS ".content"
#define SYMBOL_STORE_KERNELS "[kernel.kallsyms]"
#define SYMBOL_STORE_DIRECTORY_MODE 0750
#define SYMBOL_STORE_FILE_MODE 0640

/* What an entry takes beyond the size of its file: two folders, `origin`, and rounding. */
#define SYMBOL_ENTRY_OVERHEAD_BYTES (16 * KiB)

/* Relative to the symbol store. */
struct symbol_path {
    char text[96];
};

struct symbol_path symbol_store_entry(const struct build_id *id, enum symbol_file kind);
struct symbol_path symbol_store_file(const struct build_id *id, enum symbol_file kind);

/* Opens STORE/symbols, and makes it if need be. */
int symbol_store_create(const char *store_path, int *ret_fd);

/* Marks an entry as in use now, which keeps it until the open segments list it. */
void symbol_store_mark_used(int store_fd, const struct build_id *id, enum symbol_file kind);

/*
 * The same, and reads the symbols through: false unless all of them are there and sound. They may
 * be collected or damaged at any time, so whoever remembers having saved them asks for each
 * segment.
 */
bool symbol_store_touch(int store_fd, const struct build_id *id);
bool symbol_store_touch_file(int store_fd, const struct build_id *id, enum symbol_file kind);

struct symbol_paths {
    ARRAY(struct symbol_path) list;
};

/* Adds the places where a binary's symbols may be, the full ones first. */
void symbol_store_list(int store_fd, const struct build_id *id, struct symbol_paths *paths);

/* What a bucket calls a partial `elf` adds this to the name. */
struct symbol_path symbol_store_partial_suffix(const struct symbol_check *check);

/*
 * Opens a file for reading: 1, 0 if there is none, or -EBADMSG if it is damaged. A FILE.zst is
 * unpacked into memory.
 */
int symbol_store_open(int store_fd, const struct build_id *id, enum symbol_file kind, int *ret_fd);
int symbol_store_open_path(int store_fd, const char *path, int *ret_fd,
                           struct symbol_check *ret_check);

/*
 * For a file that is to leave the host: if *FD, which was opened at PATH, is a list of the kernel's
 * real addresses, replaces it with a rebased copy. symbol_store_open() does this itself.
 */
int symbol_store_rebase(const char *path, int *fd);

/* Makes the entry, and opens its file, which is then written through the stream. */
int symbol_store_begin_file(int store_fd, const struct build_id *id, enum symbol_file kind,
                            struct output *output);
int symbol_store_commit_file(struct output *output, bool is_partial);
