/*
 * The symbol store: the folder STORE/symbols, laid out as `perf --buildid-dir` reads it.
 *
 *     .build-id/XX/REST/elf            the symbols of a binary or kernel module, and no code
 *     .build-id/XX/REST/vdso           the same for the vdso
 *     .content/XX/REST/elf             the same, by content key
 *     [kernel.kallsyms]/ID/kallsyms    the kernel's functions
 *
 * Each of those folders is an entry. Its file appears whole and never changes. Beside it stands
 * `origin`, which serves the daemon alone (see claim.h). STORE_FD is a descriptor of STORE/symbols
 * and is borrowed. Any thread or process.
 */
#pragma once

#include "base/build_id.h"
#include "base/output.h"

#define SYMBOL_STORE_FOLDER "symbols"
#define SYMBOL_STORE_BUILD_IDS ".build-id"
#define SYMBOL_STORE_CONTENT_KEYS ".content"
#define SYMBOL_STORE_KERNELS "[kernel.kallsyms]"
#define SYMBOL_STORE_DIRECTORY_MODE 0750
#define SYMBOL_STORE_FILE_MODE 0640

/* What an entry takes beyond the size of its file: two folders, `origin`, and rounding. */
#define SYMBOL_ENTRY_OVERHEAD_BYTES (16 * KiB)

enum symbol_file {
    SYMBOL_FILE_ELF,
    SYMBOL_FILE_VDSO,
    SYMBOL_FILE_KALLSYMS,
};
#define SYMBOL_FILE_KINDS 3

/* Relative to the symbol store. */
struct symbol_path {
    char text[96];
};

struct symbol_path symbol_store_entry(const struct build_id *id, enum symbol_file kind);
struct symbol_path symbol_store_file(const struct build_id *id, enum symbol_file kind);

/* Opens STORE/symbols, and makes it if need be. */
int symbol_store_create(const char *store_path, int *ret_fd);

/*
 * Marks the symbols of a binary as in use now; false if there are none. The collector may have
 * taken them, so whoever remembers that they were saved asks again for each segment.
 */
bool symbol_store_touch(int store_fd, const struct build_id *id);
bool symbol_store_touch_file(int store_fd, const struct build_id *id, enum symbol_file kind);

/*
 * Opens a file for reading: 1, or 0 if there is none. A bucket holds it as FILE.zst, which is then
 * unpacked into memory.
 */
int symbol_store_open(int store_fd, const struct build_id *id, enum symbol_file kind, int *ret_fd);

/* Makes the entry, and opens its file for output_commit(). */
int symbol_store_begin_file(int store_fd, const struct build_id *id, enum symbol_file kind,
                            struct output *output);
