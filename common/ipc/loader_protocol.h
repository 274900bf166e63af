/*
 * What the daemon and perfcomp-loader say over their stream socket: one request, then one reply.
 * The daemon trusts nothing in a reply, since a binary may have taken over the child.
 */
#pragma once

#include "base/build_id.h"
#include "symbols/save_inlines.h"
#include "unwind/table.h"

#include <limits.h>

#define LOADER_PROGRAM "perfcomp-loader"
#define LOADER_SOCKET_FD 3
/* An upgrade can put a newer child under a running daemon. Change this with the table's layout. */
#define LOADER_PROTOCOL 6

/*
 * Started with one of these flags, it packs a segment instead: see store/pack.h. It gets the
 * descriptors of enum pack_fd from PACK_FD_FIRST on, and writes one reply.
 */
#define LOADER_PACK_FLAG "--pack"         /* at idle priority */
#define LOADER_PACK_NOW_FLAG "--pack-now" /* at the daemon's */
#define PACK_FD_FIRST 3

enum pack_fd {
    PACK_FD_SEGMENT,
    PACK_FD_ARCHIVE,
    PACK_FD_REPLY,
    PACK_FD_COUNT,
};

struct pack_reply {
    int32_t error; /* 0, or a negative errno */
    char why[508];
};

enum loader_job {
    LOADER_IDENTIFY,
    LOADER_BUILD_TABLE,
    LOADER_SAVE_SYMBOLS,
    LOADER_SAVE_INLINES,
};

/* The descriptors that may come with a request, in this order. Without a binary, it is the vdso. */
enum loader_fd {
    LOADER_FD_BINARY,
    LOADER_FD_STORE,
    LOADER_FD_ROOT,
    LOADER_FD_COUNT,
};

struct loader_request {
    uint32_t protocol;
    uint32_t job;
    uint32_t fds_sent;  /* a bit for each enum loader_fd */
    uint32_t timeout_s; /* after this the child ends itself, in case the daemon is gone */
    uint64_t symbol_room;
    struct build_id id;
    struct unwind_pages pages; /* of a table; none means all */
    bool has_offsets;          /* of symbols; without them, all are saved */
    struct sampled_offsets offsets;
    struct inline_regions regions;
    char path[PATH_MAX];
};

/* It is followed by the payload: a table, or the text of an error. */
struct loader_reply {
    int32_t error; /* 0, or a negative errno */
    uint32_t payload_size;
    uint64_t symbol_bytes;
    uint8_t symbols_were_parsed, symbols_are_partial, is_stripped, lacks_dwarf;
    uint8_t id_size, id_is_content_key;
    uint8_t id_bytes[BUILD_ID_MAX];
};
