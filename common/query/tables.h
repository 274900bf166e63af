/*
 * The profile while it is built. Apart from the stacks and rows, every item is a run of 32-bit
 * words, some of which are numbers of items in an earlier table, so one piece of code can drop the
 * unused and sort the rest.
 */
#pragma once

#include "query/profile.h"
#include "query/row_table.h"
#include "query/stacks.h"

enum table {
    TABLE_NONE,
    TABLE_TEXTS,
    TABLE_HOSTS, /* the name, then a name and a value for each label */
    TABLE_BINARIES,
    TABLE_FUNCTIONS,
    TABLE_FRAMES,
    TABLE_CONTEXTS,
    TABLE_COUNT,
};

struct binary_item {
    uint32_t path, name;
    union {
        struct build_id id;
        uint32_t id_words[6];
    };
};

struct function_item {
    uint32_t name, binary, kernel, jit, named;
};

struct frame_item {
    uint32_t function, binary, file, line, address_high, address_low, inlined;
};

struct context_item {
    uint32_t host, process, thread, cgroup, unit, container, pod, session, pid, tid, cpu;
};

/* All zeros is empty. */
struct tables {
    struct intern items[TABLE_COUNT];
    struct stacks stacks;
    struct row_table rows;
    bool keeps_order; /* the items stay in order of arrival */
};

void tables_done(struct tables *tables);

/* Fills the profile with the rows of one event and what they use. Only tables_done() may follow. */
void tables_finish(struct tables *tables, uint32_t event, bool by_host, struct profile *profile);
