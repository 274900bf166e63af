/* The two ways of rewriting: recut.c for what the daemon recorded, transcode.c for all else. */
#pragma once

#include "input/source.h"
#include "rewrite/rewrite.h"
#include "segment/segment_writer.h"

/* All is borrowed. */
struct rewrite {
    const struct source *source;
    const struct rewrite_options *options;
    const struct source_environment *environment;
    int output_fd;
    struct rewrite_result *result;
};

int rewrite_filter_segment(const struct rewrite *rewrite);
int rewrite_convert(const struct rewrite *rewrite);

int rewrite_open_writer(const struct rewrite *rewrite, struct description *description,
                        struct segment_writer **ret);
int rewrite_finish(const struct rewrite *rewrite, struct segment_writer *writer);
