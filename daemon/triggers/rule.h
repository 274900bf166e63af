/* [trigger NAME]: when to save an incident. No side effects. Any thread. */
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
