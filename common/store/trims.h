/*
 * What size limits have deleted before its keep-time. The daemon keeps the list in the store, so
 * that a reader can tell a short history from a young one. One thread at a time.
 */
#pragma once

#include "base/array.h"
#include "base/json.h"
#include "segment/description.h"

/* The oldest is forgotten beyond this. */
#define TRIMS_MAX 256

enum size_limit {
    LIMIT_KEEP_SIZE,
    LIMIT_MAX_SIZE,
    LIMIT_KEEP_FREE,
    LIMIT_INCIDENT_KEEP_SIZE, /* deletes incidents; the others delete segments */
    N_SIZE_LIMITS
};

/* The sum of what one limit has cost one session. */
struct trim {
    char session[DESCRIPTION_SESSION_MAX + 1];
    enum size_limit limit;
    uint64_t files, bytes;
    int64_t end_wall_ns;     /* of the last file that went */
    int64_t deleted_wall_ns; /* when it went */
};

struct trims {
    ARRAY(struct trim) list;
};

void trims_add(struct trims *trims, const struct trim *trim);

/* Forgets the session's incidents, or else its segments. False if there was nothing. */
bool trims_forget(struct trims *trims, const char *session, bool of_incidents);

/* A store without the file has none. */
int trims_load(const char *store, struct trims *ret);
int trims_save(const char *store, const struct trims *trims);

json_object *trim_to_json(const struct trim *trim);

/* One line, with the remedy, for the caller to free. */
char *trim_describe(const struct trim *trim);
