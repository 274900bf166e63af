/* The kinds of value that a setting can have. Private to the settings table. */
#pragma once

#include "base/units.h"
#include "config/settings.h"

struct setting;

struct setting_type {
    int (*parse)(const struct setting *setting, const char *text, void *field);
    /* Text that parses to the same value, for the caller to free; NULL for a value that is unset.
     */
    char *(*format)(const struct setting *setting, const void *field);
    json_type json;
    /* For amounts, which are uint64_t. */
    int (*parse_amount)(const char *text, uint64_t *ret);
    struct short_text (*format_amount)(uint64_t amount);
    const char *json_unit; /* of a number in JSON, if text needs one */
};

struct setting {
    struct flag flag;
    const struct setting_type *type;
    uint64_t min, max; /* of an amount */
    const char *unset; /* the word for a value that is 0 or empty, if it may be so */
};

extern const struct setting_type setting_number, setting_frequency, setting_size,
    setting_size_limit, setting_duration, setting_duration_limit, setting_boolean, setting_event,
    setting_stacks, setting_cpus, setting_cgroup, setting_unit;
