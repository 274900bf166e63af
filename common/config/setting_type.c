#include "config/setting_type.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>

#define CGROUP_SIZE sizeof(((struct settings *)NULL)->cgroup)
#define UNIT_SIZE sizeof(((struct settings *)NULL)->unit)

static bool says_unset(const struct setting *setting, const char *text)
{
    return setting->unset && strcasecmp(text, setting->unset) == 0;
}

static int parse_amount(const struct setting *setting, const char *text, void *field)
{
    const struct setting_type *type = setting->type;
    uint64_t amount;
    int r;

    if (says_unset(setting, text)) {
        *(uint64_t *)field = 0;
        return 0;
    }
    r = type->parse_amount(text, &amount);
    if (r < 0)
        return r;
    if (amount < setting->min || amount > setting->max)
        return fail(-EUSAGE, "%s is out of range; give %s to %s", text,
                    type->format_amount(setting->min).text, type->format_amount(setting->max).text);
    *(uint64_t *)field = amount;
    return 0;
}

static char *format_amount(const struct setting *setting, const void *field)
{
    uint64_t amount = *(const uint64_t *)field;

    return amount < setting->min ? NULL : xstrdup(setting->type->format_amount(amount).text);
}

static int parse_plain_number(const struct setting *setting, const char *text, void *field)
{
    return parse_number(text, setting->min, setting->max, field);
}

static struct short_text format_plain_number(uint64_t number)
{
    struct short_text out;

    text_format(out.text, sizeof(out.text), "%" PRIu64, number);
    return out;
}

static int parse_switch(const struct setting *setting, const char *text, void *field)
{
    (void)setting;
    return flag_switch(field, text);
}

static char *format_switch(const struct setting *setting, const void *field)
{
    (void)setting;
    return xstrdup(*(const bool *)field ? "yes" : "no");
}

static int parse_event(const struct setting *setting, const char *text, void *field)
{
    (void)setting;
    return event_kind_find(text, field);
}

static char *format_event(const struct setting *setting, const void *field)
{
    (void)setting;
    return xstrdup((*(const struct event_kind *const *)field)->name);
}

const char *stacks_name(enum stacks stacks)
{
    static const char *const names[] = {"unwind", "fp", "none"};

    return names[stacks];
}

static int parse_stacks(const struct setting *setting, const char *text, void *field)
{
    const char *name = strcasecmp(text, "dwarf") == 0 ? stacks_name(STACKS_UNWIND) : text;

    (void)setting;
    for (enum stacks stacks = STACKS_UNWIND; stacks <= STACKS_NONE; stacks++) {
        if (strcasecmp(name, stacks_name(stacks)) == 0) {
            *(enum stacks *)field = stacks;
            return 0;
        }
    }
    return fail(-EUSAGE, "'%s' is no way to take stacks; use unwind, fp or none", text);
}

static char *format_stacks(const struct setting *setting, const void *field)
{
    (void)setting;
    return xstrdup(stacks_name(*(const enum stacks *)field));
}

static int parse_cpus(const struct setting *setting, const char *text, void *field)
{
    struct cpuset cpus = {0};

    if (!says_unset(setting, text)) {
        int r = cpuset_parse(text, &cpus);

        if (r < 0)
            return r;
        if (cpuset_count(&cpus) == 0)
            return fail(-EUSAGE, "the list of CPUs is empty; give one such as 0,2-3, or 'all'");
    }
    *(struct cpuset *)field = cpus;
    return 0;
}

static char *format_cpus(const struct setting *setting, const void *field)
{
    (void)setting;
    return cpuset_count(field) > 0 ? cpuset_format(field) : NULL;
}

/* People paste the path that they see in the file system. */
static const char *skip_cgroup_mount(const char *path)
{
    static const char *const mounts[] = {"/sys/fs/cgroup/unified", "/sys/fs/cgroup/perf_event",
                                         "/sys/fs/cgroup"};

    for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
        const char *rest = text_after_prefix(path, mounts[i]);

        if (rest && (*rest == '/' || !*rest))
            return rest;
    }
    return path;
}

static bool is_printable(const char *text)
{
    _cleanup_free_ char *printable = text_printable(text);

    return streq(printable, text);
}

static int parse_cgroup(const struct setting *setting, const char *text, void *field)
{
    _cleanup_(buffer_done) struct buffer path = {0};
    _cleanup_free_ char *copy = xstrdup(skip_cgroup_mount(text));

    (void)setting;
    if (!is_printable(text))
        return fail(-EUSAGE, "'%s' is not plain text; name a cgroup above it", text);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (streq(part, ".."))
            return fail(-EUSAGE, "'%s' has '..' in it; give the path from the cgroup root", text);
        if (part[0] && !streq(part, "."))
            buffer_printf(&path, "/%s", part);
    }
    if (path.size >= CGROUP_SIZE)
        return fail(-EUSAGE, "the path has over %zu bytes; name a cgroup above it",
                    CGROUP_SIZE - 1);
    text_copy(field, CGROUP_SIZE, path.size > 0 ? buffer_text(&path) : "/");
    return 0;
}

/* Only these kinds of unit have processes. */
static bool has_unit_suffix(const char *name)
{
    static const char *const suffixes[] = {".service", ".scope", ".slice",
                                           ".socket",  ".mount", ".swap"};

    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
        if (text_has_suffix(name, suffixes[i]))
            return true;
    return false;
}

static int parse_unit(const struct setting *setting, const char *text, void *field)
{
    _cleanup_free_ char *name = xasprintf("%s%s", text, has_unit_suffix(text) ? "" : ".service");
    bool valid = !strchr("./", name[0]) && !strstr(name, "/.") && !strstr(name, "//") &&
                 strlen(name) < UNIT_SIZE;

    (void)setting;
    for (const char *at = name; *at; at++)
        valid = valid && (isalnum((unsigned char)*at) || strchr(":-_.\\@/", *at));
    if (!valid)
        return fail(-EUSAGE, "'%s' is not the name of a unit; give one such as nginx.service",
                    text);
    text_copy(field, UNIT_SIZE, name);
    return 0;
}

static char *format_text(const struct setting *setting, const void *field)
{
    (void)setting;
    return *(const char *)field ? xstrdup(field) : NULL;
}

const struct setting_type setting_number = {parse_plain_number, format_amount, json_type_int,
                                            .format_amount = format_plain_number};
const struct setting_type setting_frequency = {parse_amount,    format_amount,       json_type_int,
                                               parse_frequency, format_plain_number, NULL};
const struct setting_type setting_size = {parse_amount, format_amount,     json_type_int,
                                          parse_size,   format_size_exact, NULL};
const struct setting_type setting_size_limit = {parse_amount,     format_amount,     json_type_int,
                                                parse_size_limit, format_size_limit, "B"};
const struct setting_type setting_duration = {parse_amount,   format_amount,         json_type_int,
                                              parse_duration, format_duration_exact, "us"};
const struct setting_type setting_duration_limit = {
    parse_amount, format_amount, json_type_int, parse_duration_limit, format_duration_exact, "us"};
const struct setting_type setting_boolean = {parse_switch, format_switch,
                                             .json = json_type_boolean};
const struct setting_type setting_event = {parse_event, format_event, .json = json_type_string};
const struct setting_type setting_stacks = {parse_stacks, format_stacks, .json = json_type_string};
const struct setting_type setting_cpus = {parse_cpus, format_cpus, .json = json_type_string};
const struct setting_type setting_cgroup = {parse_cgroup, format_text, .json = json_type_string};
const struct setting_type setting_unit = {parse_unit, format_text, .json = json_type_string};
