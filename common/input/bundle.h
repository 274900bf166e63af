/*
 * A bundle is a .tar.zst that holds one folder:
 *
 *     NAME/perf.data        or perf.data.1, perf.data.2, …
 *     NAME/perf.waits.data  the waits, numbered likewise
 *     NAME/symbols/         a symbol store with only what those files refer to
 *
 * One thread.
 */
#pragma once

#include "base/build_id.h"
#include "base/string_list.h"

#include <sys/types.h>

#define BUNDLE_SUFFIX ".tar.zst"

struct bundle_data {
    int fd; /* a finished perf.data file, readable; borrowed */
    /* The ids of all its MMAP2 records: content keys, the vdso, modules and the kernel too. */
    const struct build_id *ids;
    size_t id_count;
    bool has_waits;
};

struct bundle_contents {
    const char *name; /* of the folder: see bundle_folder_name() */
    const struct bundle_data *files;
    size_t file_count;
    int symbols_fd; /* STORE/symbols, or -1 */
    /* Of the files, or NULL. The store's would also name what other processes ran. */
    const struct runtime_symbols *runtime_symbols;
};

/* "a/b.tar.zst" gives "b". The caller frees the result. */
char *bundle_folder_name(const char *bundle_path);

/* Writes the archive to FD, which may be a pipe. */
int bundle_write(int fd, const struct bundle_contents *contents);

/*
 * The shell commands, a line each, that open the files of its first stream with stock perf. The
 * caller frees the result.
 */
char *bundle_perf_commands(const char *bundle_path, const struct bundle_contents *contents);

/* Whether a file that begins with these bytes may be a bundle. Four are enough. */
bool bundle_has_magic(const void *start, size_t size);

/* A bundle, unpacked into a private temporary folder. All zeros is empty. */
struct bundle {
    char *folder;
    pid_t cleaner; /* removes the folder once `cleaner_fd` is closed */
    int cleaner_fd;
    char *symbols_path;            /* for resolver_add_directory() */
    struct string_list data_paths; /* in the archive's order */
};

/* Reads FD from where it stands. Members that are not part of the layout above are left out. */
int bundle_unpack(int fd, struct bundle *bundle);

/* Removes the folder. */
void bundle_done(struct bundle *bundle);
