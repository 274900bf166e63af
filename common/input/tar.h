/* What writing and reading a bundle have in common. */
#pragma once

#include "base/macros.h"

#include <archive.h>
#include <archive_entry.h>

#define BUNDLE_SUFFIX ".tar.zst"
#define BUNDLE_DATA_NAME "perf.data"
#define BUNDLE_BLOCK_BYTES (128 * KiB)

DEFINE_CLEANUP(struct archive *, archive_read_free)
DEFINE_CLEANUP(struct archive *, archive_write_free)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

static inline const char *archive_error_text(struct archive *archive)
{
    const char *text = archive_error_string(archive);

    return text ? text : "damaged archive";
}
