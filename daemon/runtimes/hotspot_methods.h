/*
 * The names and lines of a JVM's methods. They are read some time after a sample, when the class
 * may have been unloaded and another put at its address, so each says since when it is known to
 * have been there. For one thread at a time.
 */
#pragma once

#include "base/array.h"
#include "base/cursor.h"
#include "base/map.h"
#include "runtimes/hotspot_layout.h"

/* One of the JVM's own counts of events after which memory may have been reused. */
struct hotspot_counter {
    uint64_t addresses[2]; /* their values are added; 0 if the JVM does not keep it */
    uint64_t value;
    uint64_t steady_since_ns;                          /* it has had the value from then on */
    uint64_t within_one_since_ns, within_two_since_ns; /* it has risen by no more from then on */
    bool was_read, has_changed;
};

struct hotspot_line {
    uint16_t bci, line;
};

struct hotspot_method {
    uint64_t function;              /* from runtime_function() */
    uint64_t constant, pool, cache; /* its ConstMethod, ConstantPool and ConstantPoolCache */
    uint64_t since_ns;              /* whatever ran at its address from then on was this method */
    uint64_t checked_ns;            /* it was still there then, though perhaps already freed */
    uint64_t ran_ns;                /* the latest sample that is known to have run it */
    uint16_t name_index, code_size, line_count;
    bool is_permanent; /* its loader is one of those that never unload */
    _Alignas(8) struct hotspot_line lines[];
};

struct hotspot_methods {
    struct runtime_process *process;
    const struct hotspot_layout *layout;
    struct hotspot_counter unloads, collections; /* of classes; of the kinds that free code */
    struct hotspot_counter safepoints;
    uint64_t permanent_loaders[3]; /* the boot loader, and the next two once known */
    struct map by_address;
    ARRAY(struct hotspot_method *) all; /* also those that were replaced */
    size_t bytes;
};

void hotspot_methods_init(struct hotspot_methods *methods, struct runtime_process *process,
                          const struct hotspot_layout *layout);
void hotspot_methods_done(struct hotspot_methods *methods);

void hotspot_counter_read(struct hotspot_counter *counter, struct runtime_process *process);

/* What was last found at ADDRESS, without reading; may be NULL. */
struct hotspot_method *hotspot_methods_known(const struct hotspot_methods *methods,
                                             uint64_t address);
/* The method that is at ADDRESS now, or NULL. It lasts as long as METHODS. */
struct hotspot_method *hotspot_methods_read(struct hotspot_methods *methods, uint64_t address);

/* Its frame, with the line of that bytecode. */
uint64_t hotspot_method_frame(const struct hotspot_method *method, unsigned bci);

/* A number in the JVM's compressed streams. */
uint32_t hotspot_read_number(struct cursor *cursor, unsigned version);
