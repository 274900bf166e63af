/* The keys of --by, and the groups into which one of them sorts a profile. One thread. */
#pragma once

#include "base/buffer.h"
#include "query/query.h"
#include "query/wait_sites.h"

/* One row of a table. The name and the detail, with the mode, tell groups apart. */
struct group {
    const char *name, *detail;
    const char *binary; /* "" unless the key is about code */
    bool kernel;
};

struct group_key {
    const char *name;         /* as typed after --by */
    const char *title;        /* of the name's column */
    const char *detail_title; /* NULL if groups have no detail */
    const char *detail_field; /* for JSON; NULL if "binary" says it */
    unsigned dimensions;      /* that the query needs */
    bool needs_lines, needs_waits;

    /* At most one of these is set. They may format the name in TEXT. */
    struct group (*of_frame)(const struct profile *profile, const struct profile_frame *frame,
                             struct buffer *text);
    struct group (*of_context)(const struct profile_context *context, struct buffer *text);

    /* Without either, the name is this string of struct profile_context. */
    size_t text_offset;
    const char *if_empty;
};

extern const struct group_key group_by_function, group_by_comm, group_by_wait, group_by_waker,
    group_by_waker_pid;

/* Functions by name alone, for matching them across builds. The binary is the first one seen. */
extern const struct group_key group_by_function_name;

/* An unknown name is -EUSAGE. */
int group_key_find(const char *name, const struct group_key **ret);

/* All zeros is empty. It may take several profiles in turn, whose equal groups are then one. */
struct grouping {
    const struct group_key *key;
    ARRAY(struct group) groups;
    uint32_t *group_of;      /* by frame or by context of the latest profile */
    struct wait_sites sites; /* likewise */
    struct intern identities, strings;
};

void grouping_done(struct grouping *grouping);
void grouping_add_profile(struct grouping *grouping, const struct group_key *key,
                          const struct profile *profile);

/* The number of a group that no frame stands for, such as "[truncated]". */
uint32_t grouping_add_mark(struct grouping *grouping, const char *name);

/* The group in which a row of the latest profile was running, or waiting. */
uint32_t grouping_of_row(const struct grouping *grouping, const struct profile *profile,
                         const struct profile_row *row);

/* An order for groups whose figures are equal. */
int group_compare(const struct group *a, const struct group *b);
