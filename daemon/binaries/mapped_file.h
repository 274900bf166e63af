/*
 * A file as it was when some processes mapped it. An inode may be rewritten in place between two
 * runs, so each new mapping gets a new mapped_file (those that arrive together share one), and the
 * tracker soon settles which binary it is. Reference counted; any thread.
 */
#pragma once

#include "base/array.h"
#include "base/map.h"
#include "binaries/file_finder.h"

#include <stdatomic.h>

struct binary;

struct mapped_file {
    atomic_uint references;
    atomic_bool settled;
    uint8_t moves;         /* how often anonymous memory has taken its place: see moved_text.h */
    struct binary *binary; /* once settled; NULL if the file was out of reach */
    atomic_uint plain_for; /* the last image `user` in whose processes it held no runtime */
    struct file_key key;
    uint64_t path_hash;
    char path[];
};

/* The name of a mapping, less the " (deleted)" that the kernel adds. */
struct mapped_file *mapped_file_new(const struct file_key *key, const char *name);
struct mapped_file *mapped_file_ref(struct mapped_file *file);
void mapped_file_unref(struct mapped_file *file);

/* Takes over one reference to BINARY, which may be NULL. Called once. */
void mapped_file_settle(struct mapped_file *file, struct binary *binary);

/* Whether the mapping's name is that of memory, not of a file or the vdso. */
bool mapping_name_is_anonymous(const char *name);

/* More files than this at one time go unidentified. */
#define NEW_MAPPINGS_MAX 8192

struct new_mapping {
    struct mapped_file *file;
    struct file_site site; /* the latest, whose process is likeliest to live */
    uint64_t first_ns;
    uint64_t offset; /* only of one that may have been moved */
};

/* Files that wait to be settled. All zeros is empty. One thread at a time. */
struct new_mappings {
    ARRAY(struct new_mapping *) list;
    struct map by_file;
    struct new_mapping *recent[32]; /* by inode */
};

void new_mappings_done(struct new_mappings *new_mappings);

/* A quick look for a file that was added lately. It is borrowed, and may be NULL even so. */
struct mapped_file *new_mappings_repeat(struct new_mappings *new_mappings,
                                        const struct file_key *key, const char *name,
                                        const struct file_site *site);

/* Returns a reference to the file, new or seen already. */
struct mapped_file *new_mappings_add(struct new_mappings *new_mappings, const struct file_key *key,
                                     const char *name, const struct file_site *site,
                                     uint64_t time_ns);

/* Returns a new file, for anonymous memory at SITE that may hold ORIGINAL from OFFSET on; or NULL.
 */
struct mapped_file *new_mappings_add_moved(struct new_mappings *new_mappings,
                                           const struct mapped_file *original, uint64_t offset,
                                           const struct file_site *site);
