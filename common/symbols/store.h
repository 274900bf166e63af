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
 *
 * The checksum of a symbol file is one line of text, "# perfcomp full XXH3\n", with "part" in place
 * of "full" if the file has only some of the binary's functions. It covers every other byte. perf
 * ignores it at the end of an ELF file and at the start of kallsyms, where it also shows that a
 * list was cut short. Files of the first release have none.
 *
 * `elf` is a 64-bit ELF file with the binary's build id, the addresses and file offsets of its
 * executable segments, and a .symtab in address order. The segments' contents are absent; perf
 * needs only their headers. The section .perfcomp.functions holds a 32-bit file offset and a 32-bit
 * size for each function that has no name. The checksum follows the section headers.
 */
#pragma once

#include "base/array.h"
#include "base/build_id.h"
#include "base/output.h"
#include "store/segment_name.h"
#include "symbols/symtab.h"

#define SYMBOL_STORE_BUILD_IDS ".build-id"
#define SYMBOL_STORE_CONTENT_KEYS ".content"
#define SYMBOL_STORE_KERNELS "[kernel.kallsyms]"

/* What an entry takes beyond the size of its file: two folders, `origin`, and rounding. */
#define SYMBOL_ENTRY_OVERHEAD_BYTES (16 * KiB)

#define SYMBOL_CHECKSUM_BYTES 33

enum symbol_file {
    SYMBOL_FILE_ELF,
    SYMBOL_FILE_VDSO,
    SYMBOL_FILE_KALLSYMS,
};
#define SYMBOL_FILE_KINDS 3

struct symbol_check {
    bool has_checksum, is_partial;
    uint64_t hash; /* of the contents, with or without a checksum; 0 for another program's ELF */
};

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

/* Reads the whole file. -EBADMSG if it is damaged; one without a checksum must only look whole. */
int symbol_checksum_verify(int fd, enum symbol_file kind, struct symbol_check *ret);

struct stored_target {
    int store_fd;
    struct build_id id;
    enum symbol_file kind;
    uint16_t machine;
    bool is_partial;
    uint64_t max_bytes; /* more is -EDQUOT */
};

/* Writes a finished TABLE into the store, whole or not at all. The table loses its names. */
int stored_write(struct symtab *table, const struct stored_target *target, uint64_t *ret_bytes);

/* The same file, in memory. The target needs no store. */
int stored_write_to_memory(struct symtab *table, const struct stored_target *target, int *ret_fd);

bool is_stored_symtab(const struct elf_file *file);

/* Fills and finishes an empty TABLE. */
void stored_read(struct symtab *table, const struct elf_file *file);
