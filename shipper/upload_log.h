/*
 * One destination's durable progress: for each thing in the store, whether it has been sent. The
 * file is a journal of changes, rewritten when most of it is out of date. What a crash cuts off is
 * sent again. Entries go when the store drops what they stand for, which bounds them. One thread.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "base/map.h"

/* The values are stored. */
enum entry_state {
    ENTRY_WAITING = 'w',
    ENTRY_SENT = 's',
    ENTRY_REFUSED = 'r',
    ENTRY_NOTE = 'n', /* only a value to remember */
};

struct entry {
    enum entry_state state;
    int64_t value; /* unless it is a note: the wall time at which it was ready to be sent */

    /* Not stored. */
    bool seen; /* set by a scan, cleared by the sweep that follows */
    unsigned failures;
    uint64_t retry_ns; /* monotonic */

    char key[]; /* KIND/NAME, printable ASCII without spaces */
};

struct upload_log {
    int dir_fd; /* borrowed */
    char *name;
    int fd;
    bool is_new;             /* there was no file */
    struct map entries;      /* by a hash of the key */
    size_t waiting, refused; /* how many entries are */
    struct buffer unwritten;
    size_t lines;
};

int upload_log_open(struct upload_log *upload_log, int dir_fd, const char *name);
void upload_log_done(struct upload_log *upload_log);

bool upload_log_key_is_valid(const char *key);

struct entry *upload_log_find(const struct upload_log *upload_log, const char *key);

/* Adds or changes an entry. Entries do not move. */
struct entry *upload_log_set(struct upload_log *upload_log, const char *key, enum entry_state state,
                             int64_t value);

/* The value of a note, or 0. */
int64_t upload_log_value(const struct upload_log *upload_log, const char *key);

/* Adds to the value of a note. */
void upload_log_add(struct upload_log *upload_log, const char *key, uint64_t count);

void upload_log_drop(struct upload_log *upload_log, struct entry *entry);

/* Drops the entries under PREFIX that were not seen. Returns how many of them were never sent. */
uint64_t upload_log_sweep(struct upload_log *upload_log, const char *prefix);

/* Makes the changes durable. After a failure they are kept, and the next call tries again. */
int upload_log_sync(struct upload_log *upload_log);
