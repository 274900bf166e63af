/* The segments of all sessions, by name alone, listed again only when a folder has changed. */
#pragma once

#include "store/catalog.h"
#include "store/segment_name.h"
#include "upload_log.h"

struct stored_segment {
    const char *session;
    enum stream_kind stream;
    struct segment_name name;
    char stem[40]; /* the file's name, up to the first dot */
};

/* All zeros is empty. One thread. */
struct inventory {
    struct string_list sessions;
    ARRAY(struct stored_segment) segments;
    uint64_t stamp; /* of the folders when they were listed; 0 if it cannot be relied on */
};

void inventory_done(struct inventory *inventory);

/* The same for as long as the folder's list of names is; 0 if that cannot be told. */
uint64_t inventory_stamp(const char *folder);

/* 1 if the segments were listed again, 0 if they are as before. */
int inventory_refresh(struct inventory *inventory, const char *store);

/* How many CPU segments came and went unseen, going by the sequence numbers noted in the log. */
uint64_t inventory_count_missed(const struct inventory *inventory, struct upload_log *upload_log);

/*
 * PREFIX and then "SESSION/STEM" or "SESSION/waits/STEM", whatever form the file has now. The
 * caller frees it.
 */
char *inventory_key(const char *prefix, const struct stored_segment *segment);

/* Opens the segment whose key, without the prefix, NAME begins with: 1, or 0 if it has left the
 * store. */
int inventory_open(const char *store, const char *name, struct segment **ret);
