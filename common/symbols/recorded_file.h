/* What a recording says of a binary. */
#pragma once

#include "base/build_id.h"

/* An MMAP or MMAP2 record, less the address range. */
struct recorded_file {
    const char *path;   /* "/usr/bin/x", "[vdso]", "[kernel.kallsyms]_text", "[ext4]", "//anon" */
    struct build_id id; /* from the record, or else from BUILD_ID; size 0 if neither has one */
    bool is_kernel;     /* the kernel or a module */
    /* With no id, the file at PATH is believed only if recorded on this host, with this inode. */
    bool is_from_this_host;
    uint64_t inode; /* 0: not recorded */
};
