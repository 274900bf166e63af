/*
 * All that a perf.data says apart from its records: a file, a pipe-mode stream kept in a file, or a
 * `--threads` folder, of any version and byte order. Once open it does not change, and any thread
 * may read it. stream.h gives the records.
 */
#pragma once

#include "base/buffer.h"
#include "base/build_id.h"
#include "perfdata/events.h"
#include "perfdata/format.h"

#define RECORDING_PARTS_MAX 4096
#define RECORDING_FEATURES_MAX_BYTES (128 * MiB)
#define RECORDING_BUILD_IDS_MAX (256 * 1024)

/* A run of records: the data section, or one file of a folder. */
struct recording_part {
    char *name; /* inside the folder, or NULL */
    uint64_t start, end;
};

struct recorded_build_id {
    const char *path;
    struct build_id id;
    bool kernel;
};

struct recording {
    int fd, folder_fd; /* the second is -1 for a file */
    uint64_t size;     /* of all its files */
    int64_t modified_ns;
    bool piped, swapped;
    /* The first thing found wrong that does not stop the reading, with its offset; or NULL. */
    char *damage;

    ARRAY(struct recording_part) parts;
    struct events events;
    struct buffer features[PERF_FEATURE_BITS]; /* in the file's byte order; empty if absent */
    size_t feature_bytes;

    /* From the features. The strings are never NULL. */
    const char *hostname, *kernel_release, *arch;
    ARRAY(struct recorded_build_id) build_ids;
    bool has_wall_clock;
    int64_t wall_offset_ns; /* wall time - sample time */
};

/* FD, a regular file or a folder, is borrowed for the call. Messages do not name it. */
int recording_open(int fd, struct recording **ret);
void recording_free(struct recording *recording);
DEFINE_CLEANUP(struct recording *, recording_free)

/* Whether the folder is one recording, as `perf record --threads` writes it. */
bool recording_is_folder(int folder_fd);
