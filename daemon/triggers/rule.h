/* [trigger NAME]: when to save an incident. Any thread. */
#pragma once

#include "base/array.h"
#include "base/clock.h"
#include "config/conf.h"

#define TRIGGER_RULES_MAX 32
#define TRIGGER_NAME_SIZE 72
#define TRIGGER_BEFORE_MIN_NS NS_PER_SEC
#define TRIGGER_BEFORE_MAX_NS NS_PER_DAY
#define TRIGGER_AFTER_MAX_NS NS_PER_HOUR
#define TRIGGER_COOL_DOWN_MAX_NS (7 * NS_PER_DAY)

enum trigger_source {
    TRIGGER_UNSET,
    TRIGGER_MANUAL,
    TRIGGER_CPU_USE,
    TRIGGER_CPU_PRESSURE,
    TRIGGER_MEMORY_PRESSURE,
    TRIGGER_IO_PRESSURE,
};

struct trigger_rule {
    char name[TRIGGER_NAME_SIZE], session[TRIGGER_NAME_SIZE];
    enum trigger_source source;
    double above; /* a share of the time, from 0 to 1 */
    uint64_t for_ns, before_ns, after_ns, cool_down_ns;
};

/* All zeros has no rules. Free `list` with array_free(). */
struct trigger_rules {
    ARRAY(struct trigger_rule) list;
};

/* Adds one [trigger NAME]. Errors are -EUSAGE, with the file and line. */
int trigger_rules_add(struct trigger_rules *rules, const struct conf_section *section);

/* What `perfctl trigger SESSION` follows when no section has that name. */
struct trigger_rule trigger_rule_for_session(const char *session);

/* As the key `on` spells it. */
const char *trigger_source_name(enum trigger_source source);

/*
 * Reading what a rule watches, and deciding when it has been above the threshold for long enough.
 * The files are the kernel's, so nothing blocks.
 */

/* Two counters of one unit that only grow: the time that was busy or stalled, and all time. */
struct gauge_reading {
    uint64_t part, whole;
};

int gauge_read(enum trigger_source source, struct gauge_reading *ret);

/* TEXT is the beginning of the source's file, read at NOW_NS. False if it makes no sense. */
bool gauge_parse(enum trigger_source source, const char *text, uint64_t now_ns,
                 struct gauge_reading *ret);

/* All zeros has had no reading. */
struct watch {
    struct gauge_reading last;
    uint64_t last_ns;
    uint64_t above_ns; /* how long every step has been above the threshold */
    double share;      /* in the last step */
    bool is_answered;  /* set by the caller: this stretch needs no further incident */
};

/* How often to take a reading. */
uint64_t watch_step_ns(const struct trigger_rule *rule);

/* True if an incident is due. It stays so until is_answered is set or the reading falls. */
bool watch_update(struct watch *watch, const struct trigger_rule *rule,
                  struct gauge_reading reading, uint64_t now_ns);
