#include "triggers/rule.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"

#include <unistd.h>

#define FOR_MIN_NS (100 * NS_PER_MS)
#define SOURCE_LIST "cpu-use, cpu-pressure, memory-pressure, io-pressure or manual"

static const char *const source_names[] = {
    [TRIGGER_UNSET] = "",
    [TRIGGER_MANUAL] = "manual",
    [TRIGGER_CPU_USE] = "cpu-use",
    [TRIGGER_CPU_PRESSURE] = "cpu-pressure",
    [TRIGGER_MEMORY_PRESSURE] = "memory-pressure",
    [TRIGGER_IO_PRESSURE] = "io-pressure",
};

const char *trigger_source_name(enum trigger_source source)
{
    return source_names[source];
}

static int set_source(void *field, const char *value)
{
    _cleanup_free_ char *name = xstrdup(value);

    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    for (enum trigger_source i = TRIGGER_MANUAL; i < ARRAY_SIZE(source_names); i++)
        if (strcasecmp(name, source_names[i]) == 0) {
            *(enum trigger_source *)field = i;
            return 0;
        }
    return fail(-EUSAGE, "'%s' is nothing that a trigger can watch; give " SOURCE_LIST, value);
}

/* The sign is required, since 0.8 could mean either thing. */
static int set_percentage(void *field, const char *value)
{
    char *end;
    double percent = strtod(value, &end);

    if (!streq(end + strspn(end, " "), "%") || !(percent > 0 && percent < 100))
        return fail(-EUSAGE, "'%s' is not a percentage between 0 and 100; write it as 80%%", value);
    *(double *)field = percent / 100;
    return 0;
}

static int set_session(void *field, const char *value)
{
    int r = session_name_check(value);

    if (r >= 0)
        text_copy(field, TRIGGER_NAME_SIZE, value);
    return r;
}

static int set_duration_within(uint64_t *field, const char *value, uint64_t min, uint64_t max)
{
    int r = parse_duration(value, field);

    if (r >= 0 && (*field < min || *field > max))
        return fail(-EUSAGE, "'%s' is out of range; give %s to %s", value,
                    format_duration_exact(min).text, format_duration_exact(max).text);
    return r;
}

static int set_for(void *field, const char *value)
{
    return set_duration_within(field, value, FOR_MIN_NS, NS_PER_HOUR);
}

static int set_before(void *field, const char *value)
{
    return set_duration_within(field, value, TRIGGER_BEFORE_MIN_NS, TRIGGER_BEFORE_MAX_NS);
}

static int set_after(void *field, const char *value)
{
    return set_duration_within(field, value, 0, TRIGGER_AFTER_MAX_NS);
}

static int set_cool_down(void *field, const char *value)
{
    return set_duration_within(field, value, 0, TRIGGER_COOL_DOWN_MAX_NS);
}

#define FIELD(name) offsetof(struct trigger_rule, name)

static const struct flag trigger_keys[] = {
    {"on", 0, "SOURCE", SOURCE_LIST, set_source, FIELD(source)},
    {"above", 0, "PERCENT", "the threshold", set_percentage, FIELD(above)},
    {"for", 0, "DURATION", "how long it must stay exceeded", set_for, FIELD(for_ns)},
    {"session", 0, "NAME", "whose samples to save", set_session, FIELD(session)},
    {"before", 0, "DURATION", "how much to save before the event", set_before, FIELD(before_ns)},
    {"after", 0, "DURATION", "how much to save after it", set_after, FIELD(after_ns)},
    {"cool-down", 0, "DURATION", "the least time between two incidents", set_cool_down,
     FIELD(cool_down_ns)},
    {0},
};

struct trigger_rule trigger_rule_for_session(const char *session)
{
    struct trigger_rule rule = {
        .source = TRIGGER_MANUAL,
        .for_ns = 10 * NS_PER_SEC,
        .before_ns = 5 * NS_PER_MIN,
        .after_ns = 10 * NS_PER_SEC,
        .cool_down_ns = NS_PER_MIN,
    };

    text_copy(rule.name, sizeof(rule.name), session);
    text_copy(rule.session, sizeof(rule.session), session);
    return rule;
}

static int check_heading(const struct trigger_rules *rules, const struct conf_section *section)
{
    if (!section->name)
        return fail(-EUSAGE, "[trigger] has no name; write [trigger NAME]");
    if (rules->list.count >= TRIGGER_RULES_MAX)
        return fail(-EUSAGE, "there are more than %d triggers; remove some", TRIGGER_RULES_MAX);
    if (session_name_check(section->name) < 0)
        return fail_context(-EUSAGE, "triggers are named as sessions are");
    return 0;
}

static int check_rule(const struct trigger_rule *rule)
{
    if (rule->source == TRIGGER_UNSET)
        return fail(-EUSAGE, "[trigger %s] has no 'on'; give " SOURCE_LIST, rule->name);
    if (rule->source != TRIGGER_MANUAL && rule->above <= 0)
        return fail(-EUSAGE, "[trigger %s] has no threshold; add 'above = 80%%'", rule->name);
    if (rule->source == TRIGGER_MANUAL && rule->above > 0)
        return fail(-EUSAGE, "[trigger %s] is manual; remove 'above'", rule->name);
    return 0;
}

int trigger_rules_add(struct trigger_rules *rules, const struct conf_section *section)
{
    struct trigger_rule rule = trigger_rule_for_session("default");
    int r = check_heading(rules, section);

    if (r < 0)
        return conf_fail_at(section->place, r);
    text_copy(rule.name, sizeof(rule.name), section->name);
    rule.source = TRIGGER_UNSET;
    rule.cool_down_ns = 10 * NS_PER_MIN;
    r = conf_section_apply(section, &(struct flag_group){.flags = trigger_keys, .target = &rule});
    if (r < 0)
        return r;
    r = check_rule(&rule);
    if (r < 0)
        return conf_fail_at(section->place, r);
    array_push(&rules->list, rule);
    return 0;
}

/*
 * Pressure is polled. The kernel's own pressure triggers cannot say "for a minute", and would run
 * a real-time thread for as long as one is set.
 */

#define STEPS 5
/* CPU time is counted in hundredths of a second, so a shorter step would be mostly rounding. */
#define STEP_MIN_NS (200 * NS_PER_MS)
#define STEP_MAX_NS (5 * NS_PER_SEC)

/* The first columns of /proc/stat. Those after them repeat part of the first two. */
enum {
    USER,
    NICE,
    SYSTEM,
    IDLE,
    IO_WAIT,
    IRQ,
    SOFT_IRQ,
    STOLEN,
    COLUMNS
};

static const char *const paths[] = {
    [TRIGGER_CPU_USE] = "/proc/stat",
    [TRIGGER_CPU_PRESSURE] = "/proc/pressure/cpu",
    [TRIGGER_MEMORY_PRESSURE] = "/proc/pressure/memory",
    [TRIGGER_IO_PRESSURE] = "/proc/pressure/io",
};

static bool take_number(const char **text, uint64_t *ret)
{
    const char *start = *text;
    char *end;

    *ret = strtoull(start, &end, 10);
    *text = end;
    return end != start;
}

static bool parse_cpu_use(const char *text, struct gauge_reading *ret)
{
    *ret = (struct gauge_reading){0};
    text = text_after_prefix(text, "cpu ");
    for (int column = 0; column < COLUMNS; column++) {
        uint64_t ticks;

        if (!text || !take_number(&text, &ticks))
            return false;
        ret->whole += ticks;
        if (column != IDLE && column != IO_WAIT && column != STOLEN)
            ret->part += ticks;
    }
    return true;
}

bool gauge_parse(enum trigger_source source, const char *text, uint64_t now_ns,
                 struct gauge_reading *ret)
{
    if (source == TRIGGER_CPU_USE)
        return parse_cpu_use(text, ret);
    text = text_after_prefix(text, "some ") ? strstr(text, "total=") : NULL;
    if (!text)
        return false;
    text += strlen("total=");
    ret->whole = now_ns / NS_PER_US;
    return take_number(&text, &ret->part);
}

int gauge_read(enum trigger_source source, struct gauge_reading *ret)
{
    _cleanup_close_ int fd = open(paths[source], O_RDONLY | O_CLOEXEC);
    char text[256] = "";

    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
        return fail(-EIO, "cannot read %s: %m%s", paths[source],
                    source == TRIGGER_CPU_USE ? "" : "; boot the kernel with psi=1");
    if (!gauge_parse(source, text, monotonic_ns(), ret))
        return fail(-EBADMSG, "%s has an unknown form", paths[source]);
    return 0;
}

uint64_t watch_step_ns(const struct trigger_rule *rule)
{
    return CLAMP(rule->for_ns / STEPS, STEP_MIN_NS, STEP_MAX_NS);
}

bool watch_update(struct watch *watch, const struct trigger_rule *rule,
                  struct gauge_reading reading, uint64_t now_ns)
{
    /* The sums can fall when a CPU goes offline. Such a step says nothing. */
    bool is_sound =
        watch->last_ns && reading.whole > watch->last.whole && reading.part >= watch->last.part;

    if (is_sound) {
        double share =
            (double)(reading.part - watch->last.part) / (double)(reading.whole - watch->last.whole);

        watch->share = MIN(share, 1);
        watch->above_ns = share > rule->above ? watch->above_ns + (now_ns - watch->last_ns) : 0;
        watch->is_answered &= watch->above_ns > 0;
    }
    watch->last = reading;
    watch->last_ns = now_ns;
    /* A timer that is a hair early must not cost a whole step. */
    return !watch->is_answered && watch->above_ns &&
           watch->above_ns + watch_step_ns(rule) / 10 >= rule->for_ns;
}
