/*
 * Gets records out of COMPRESSED ones. perf writes one endless zstd frame and cuts it anywhere, so
 * a record may lie in several pieces. All zeros is empty. One thread at a time.
 */
#pragma once

#include "perfdata/parse.h"

#include <zstd.h>

/*
 * Against compression bombs: the output may reach the allowance plus this many times the input.
 * Unchanging 64 KiB stack copies, the most that real recordings repeat, come to about 2,000.
 */
#define INFLATE_RATIO_MAX 4096
#define INFLATE_ALLOWANCE_BYTES (64 * MiB)

struct inflater {
    ZSTD_DCtx *zstd;
    ZSTD_inBuffer input;
    uint8_t *output;
    size_t start, end; /* what is not handed out yet */
    bool pending;      /* zstd may have more to give */
    bool broken;       /* after an error, until a piece begins a frame */
    uint64_t total_in, total_out;
};

void inflater_done(struct inflater *inflater);

/* Begins another stream. False if the last one ended inside a record. */
bool inflater_reset(struct inflater *inflater);

/* PIECE must last until inflater_next() has returned 0 or less. */
void inflater_feed(struct inflater *inflater, const void *piece, size_t size);

/*
 * 1 and a record that lasts until the next call, or 0 when it needs another piece. -EBADMSG drops
 * all up to the next frame; -EFBIG is a bomb.
 */
int inflater_next(struct inflater *inflater, bool swapped, struct raw_record *ret);
