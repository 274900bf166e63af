#include "config/settings.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

#define CLOCK_PERIOD_MIN_NS 10000     /* the kernel's timer goes no faster */
#define SAMPLE_OVERHEAD_MAX (2 * KiB) /* all of a sample but its copy of the stack */
#define PID_LIMIT 4194304
#define TEN_YEARS (3650 * NS_PER_DAY)
#define CGROUP_SIZE sizeof(((struct settings *)NULL)->cgroup)
#define UNIT_SIZE sizeof(((struct settings *)NULL)->unit)

struct setting;

/* A kind of value that a setting can have. */
struct setting_type {
    int (*parse)(const struct setting *setting, const char *text, void *field);
    /* Text that parses to the same value, for the caller to free; NULL if it is unset. */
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
    _cleanup_free_ char *copy = xstrdup(text);
    const char *below;

    (void)setting;
    if (!is_printable(text))
        return fail(-EUSAGE, "'%s' is not plain text; name a cgroup above it", text);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (streq(part, ".."))
            return fail(-EUSAGE, "'%s' has '..' in it; give the path from the cgroup root", text);
        if (part[0] && !streq(part, "."))
            buffer_printf(&path, "/%s", part);
    }
    below = skip_cgroup_mount(path.size > 0 ? buffer_text(&path) : "");
    /* Once saved and read again, it would name another cgroup. */
    if (skip_cgroup_mount(below) != below)
        return fail(-EUSAGE, "'%s' has the mount point twice; give it once", text);
    if (strlen(below) >= CGROUP_SIZE)
        return fail(-EUSAGE, "the path has over %zu bytes; name a cgroup above it",
                    CGROUP_SIZE - 1);
    text_copy(field, CGROUP_SIZE, *below ? below : "/");
    return 0;
}

bool has_unit_suffix(const char *name)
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

static int parse_archive_after(const struct setting *setting, const char *text, void *field)
{
    uint64_t *after_ns = field;
    uint64_t amount;
    bool is_on;
    int r;

    if (strcasecmp(text, "auto") == 0) {
        *after_ns = ARCHIVE_AUTO;
    } else if (strcasecmp(text, "never") == 0 ||
               (!isdigit((unsigned char)*text) && flag_switch(&is_on, text) >= 0 && !is_on)) {
        *after_ns = ARCHIVE_NEVER;
    } else if (streq(text, "0") || (parse_duration(text, &amount) >= 0 && amount == 0)) {
        *after_ns = 0;
    } else if ((r = parse_amount(setting, text, field)) < 0) {
        return isdigit((unsigned char)*text)
                   ? r
                   : fail(-EUSAGE, "'%s' is not an age; give one such as 1h, or auto or never",
                          text);
    }
    return 0;
}

static char *format_archive_after(const struct setting *setting, const void *field)
{
    uint64_t after_ns = *(const uint64_t *)field;

    if (after_ns >= ARCHIVE_AUTO)
        return xstrdup(after_ns == ARCHIVE_AUTO ? "auto" : "never");
    return format_amount(setting, field);
}

static const struct setting_type setting_number = {parse_plain_number, format_amount, json_type_int,
                                                   .format_amount = format_plain_number};
static const struct setting_type setting_frequency = {
    parse_amount, format_amount, json_type_int, parse_frequency, format_plain_number, NULL};
static const struct setting_type setting_size = {parse_amount, format_amount,     json_type_int,
                                                 parse_size,   format_size_exact, NULL};
static const struct setting_type setting_size_limit = {
    parse_amount, format_amount, json_type_int, parse_size_limit, format_size_limit, "B"};
static const struct setting_type setting_duration = {
    parse_amount, format_amount, json_type_int, parse_duration, format_duration_exact, "us"};
static const struct setting_type setting_duration_limit = {
    parse_amount, format_amount, json_type_int, parse_duration_limit, format_duration_exact, "us"};
static const struct setting_type setting_archive_after = {
    parse_archive_after,  format_archive_after,  json_type_string,
    parse_duration_limit, format_duration_exact, NULL};
static const struct setting_type setting_boolean = {parse_switch, format_switch,
                                                    .json = json_type_boolean};
static const struct setting_type setting_event = {parse_event, format_event,
                                                  .json = json_type_string};
static const struct setting_type setting_stacks = {parse_stacks, format_stacks,
                                                   .json = json_type_string};
static const struct setting_type setting_cpus = {parse_cpus, format_cpus, .json = json_type_string};
static const struct setting_type setting_cgroup = {parse_cgroup, format_text,
                                                   .json = json_type_string};
static const struct setting_type setting_unit = {parse_unit, format_text, .json = json_type_string};

#define FLAG(name, letter, value, field, help) \
    .flag = {name, letter, value, help, NULL, offsetof(struct settings, field)}

static const struct setting all_settings[] = {
    {FLAG("level", 'z', "N", level, "zstd level, 1 to 22; 0 stores uncompressed (3)"),
     &setting_number, .max = 22},
    {FLAG("frequency", 'F', "HZ", frequency, "samples a second on each CPU (99)"),
     &setting_frequency, .min = 1, .max = UINT32_MAX},
    {FLAG("period", 'c', "N", period, "events a sample, in place of a frequency"), &setting_number,
     .min = 1, .max = INT64_MAX},
    {FLAG("event", 'e', "NAME", event, "a software or hardware event, by perf's name (cpu-clock)"),
     .type = &setting_event},
    {FLAG("stacks", 0, "unwind|fp|none", stacks, "how callers are found (unwind)"),
     .type = &setting_stacks},
    {FLAG("stack-size", 0, "SIZE", stack_size,
          "user stack bytes to unwind from, up to 65528 (32K)"),
     &setting_size, .min = 8, .max = 65528},
    {FLAG("cpus", 'C', "LIST", cpus, "sample only these CPUs, such as 0,2-3 (all)"), &setting_cpus,
     .unset = "all"},
    {FLAG("cgroup", 0, "PATH", cgroup, "sample only this cgroup and those below it"),
     .type = &setting_cgroup},
    {FLAG("unit", 'u', "UNIT", unit, "sample only this systemd unit, across its restarts"),
     .type = &setting_unit},
    {FLAG("pid", 'p', "PID", pid, "sample only this process, and end with it"), &setting_number,
     .min = 1, .max = PID_LIMIT},
    {FLAG("idle", 0, FLAG_YES_OR_NO, idle, "keep samples of halted CPUs (no)"),
     .type = &setting_boolean},
    {FLAG("waits", 0, FLAG_YES_OR_NO, waits,
          "record the time that threads spend off the CPU (yes)"),
     .type = &setting_boolean},
    {FLAG("runtimes", 0, FLAG_YES_OR_NO, runtimes,
          "record the frames of Python, Java, JavaScript and PHP (yes)"),
     .type = &setting_boolean},
    {FLAG("duration", 0, "DURATION", duration_ns, "stop after this long (none)"), &setting_duration,
     NS_PER_MS, TEN_YEARS, "none"},
    {FLAG("ring-size", 0, "SIZE", ring_size, "ring buffer of each CPU (auto)"), &setting_size,
     4 * KiB, 1 * GiB, "auto"},
    {FLAG("flush-size", 0, "SIZE", flush_size, "bytes in a ring that wake its worker (auto)"),
     &setting_size, 1, 512 * MiB, "auto"},
    {FLAG("flush-interval", 0, "DURATION", flush_interval_ns,
          "the most that a crash can lose (10s)"),
     &setting_duration, .min = 10 * NS_PER_MS, .max = NS_PER_DAY},
    {FLAG("rotate-interval", 0, "DURATION", rotate_interval_ns,
          "seal a segment after this long (5m)"),
     &setting_duration, .min = 100 * NS_PER_MS, .max = 365 * NS_PER_DAY},
    {FLAG("rotate-size", 0, "SIZE", rotate_size, "or at this size (64M)"), &setting_size,
     .min = 4 * KiB, .max = 64 * GiB},
    {FLAG("keep-time", 0, "DURATION", keep_time_ns, "delete segments older than this (7d)"),
     &setting_duration_limit, .min = NS_PER_SEC, .max = TEN_YEARS},
    {FLAG("keep-size", 0, "SIZE", keep_size,
          "or the oldest beyond this size (auto: 512M a CPU, at least 2G)"),
     &setting_size_limit, 4 * KiB, GiB << 20, "auto"},
    {FLAG("archive-after", 0, "DURATION|auto|never", archive_after_ns,
          "pack older segments (auto: those that would go early)"),
     &setting_archive_after, .max = TEN_YEARS},
};

#define SETTINGS_END (all_settings + ARRAY_SIZE(all_settings))

static const struct flag call_graph = {
    .name = "call-graph",
    .value = "MODE",
    .help = "perf's words for --stacks and --stack-size: dwarf[,SIZE] or fp",
};

int session_name_check(const char *name)
{
    bool valid = isalnum((unsigned char)name[0]) && strlen(name) <= SESSION_NAME_MAX;

    for (const char *at = name; *at; at++)
        valid = valid && (isalnum((unsigned char)*at) || strchr("_-.", *at));
    if (valid)
        return 0;
    return fail(-EUSAGE,
                "'%.80s' is not a valid session name; use up to %d letters, digits, '_', '-' and "
                "'.', beginning with a letter or digit",
                name, SESSION_NAME_MAX);
}

void settings_init(struct settings *settings)
{
    *settings = (struct settings){
        .level = 3,
        .frequency = 99,
        .event = event_kind_default(),
        .stacks = STACKS_UNWIND,
        .stack_size = 32 * KiB,
        .waits = true,
        .runtimes = true,
        .flush_interval_ns = 10 * NS_PER_SEC,
        .rotate_interval_ns = 5 * NS_PER_MIN,
        .rotate_size = 64 * MiB,
        .keep_time_ns = 7 * NS_PER_DAY,
        .archive_after_ns = ARCHIVE_AUTO,
    };
}

static const struct setting *setting_named(const char *name)
{
    for (const struct setting *setting = all_settings; setting < SETTINGS_END; setting++)
        if (streq(setting->flag.name, name))
            return setting;
    return NULL;
}

static uint32_t setting_bit(const struct setting *setting)
{
    return 1U << (setting - all_settings);
}

static bool is_duration(const struct setting *setting)
{
    return setting->type == &setting_duration || setting->type == &setting_duration_limit;
}

static uint64_t round_up_to_power_of_two(uint64_t size)
{
    return size > 1 ? 2ULL << (63 - __builtin_clzll(size - 1)) : size;
}

static int set_value(struct settings *settings, const struct setting *setting, const char *text)
{
    void *field = (char *)settings + setting->flag.offset;
    int r;

    if (text && !text[0])
        return fail(-EUSAGE, "the value is empty; give one, or leave the setting out");
    r = setting->type->parse(setting, text, field);
    if (r < 0)
        return r;

    /* JSON has microseconds, and settings must come back from it unchanged. */
    if (is_duration(setting))
        *(uint64_t *)field -= *(uint64_t *)field % NS_PER_US;
    settings->given |= setting_bit(setting);
    settings->stack_size = ALIGN_UP(settings->stack_size, 8);
    settings->ring_size = round_up_to_power_of_two(settings->ring_size);
    if (settings->period && !(settings->given & setting_bit(setting_named("frequency"))))
        settings->frequency = 0;
    return 0;
}

static int set_call_graph(struct settings *settings, const char *text)
{
    _cleanup_free_ char *mode = xstrndup(text, strcspn(text, ","));
    const char *size = strchr(text, ',');
    int r = set_value(settings, setting_named("stacks"), mode);

    if (r < 0 || !size)
        return r;
    if (settings->stacks != STACKS_UNWIND)
        return fail(-EUSAGE, "only dwarf takes a size; write '%s' alone", mode);
    return set_value(settings, setting_named("stack-size"), size + 1);
}

static int set_flag(void *settings, const struct flag *flag, const char *value)
{
    const struct setting *setting = setting_named(flag->name);

    return setting ? set_value(settings, setting, value) : set_call_graph(settings, value);
}

static struct flag flags[ARRAY_SIZE(all_settings) + 2];

static void collect_flags(void)
{
    for (const struct setting *setting = all_settings; setting < SETTINGS_END; setting++)
        flags[setting - all_settings] = setting->flag;
    flags[ARRAY_SIZE(all_settings)] = call_graph;
}

struct flag_group settings_flags(struct settings *settings)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, collect_flags);
    return (struct flag_group){"Settings", flags, settings, set_flag};
}

int settings_check(const struct settings *settings)
{
    uint64_t sample_size = SAMPLE_OVERHEAD_MAX;

    if (settings->stacks == STACKS_UNWIND)
        sample_size += settings->stack_size;
    if (settings->frequency && settings->period)
        return fail(-EUSAGE, "frequency and period are both set; keep one of them");
    if (!!settings->cgroup[0] + !!settings->unit[0] + !!settings->pid > 1)
        return fail(-EUSAGE,
                    "only one of cgroup, unit and pid can be set; start a session for each");
    if (settings->period && settings->period < CLOCK_PERIOD_MIN_NS &&
        event_kind_is_clock(settings->event))
        return fail(-EUSAGE,
                    "period %" PRIu64 " is too short: %s counts nanoseconds; give %d or more",
                    settings->period, settings->event->name, CLOCK_PERIOD_MIN_NS);
    if (settings->ring_size && settings->ring_size < sample_size)
        return fail(-EUSAGE,
                    "ring-size %s cannot hold one sample with stack-size %s; give %s or more, or "
                    "lower stack-size",
                    format_size_exact(settings->ring_size).text,
                    format_size_exact(settings->stack_size).text,
                    format_size_exact(round_up_to_power_of_two(sample_size)).text);
    if (settings->ring_size && settings->flush_size > settings->ring_size / 2)
        return fail(-EUSAGE, "flush-size %s is over half of ring-size %s; give %s or less",
                    format_size_exact(settings->flush_size).text,
                    format_size_exact(settings->ring_size).text,
                    format_size_exact(settings->ring_size / 2).text);
    return 0;
}

uint64_t settings_keep_size(const struct settings *settings)
{
    long cpus;

    if (settings->keep_size)
        return settings->keep_size;
    cpus = sysconf(_SC_NPROCESSORS_ONLN);
    return (uint64_t)MAX(cpus, 4) * 512 * MiB;
}

uint64_t settings_archive_after(const char *json)
{
    _cleanup_json_ json_object *object = json_tokener_parse(json ?: "{}");
    const char *text = json_get_text(object, "archive_after");
    uint64_t after_ns = ARCHIVE_AUTO;

    if (text && *text)
        (void)parse_archive_after(setting_named("archive-after"), text, &after_ns);
    return after_ns;
}

static const void *field_of(const struct settings *settings, const struct setting *setting)
{
    return (const char *)settings + setting->flag.offset;
}

static char *format_value(const struct settings *settings, const struct setting *setting)
{
    char *text = setting->type->format(setting, field_of(settings, setting));

    return text ? text : xstrdup(setting->unset ? setting->unset : "(unset)");
}

char *settings_format(const struct settings *settings)
{
    struct buffer out = {0};

    for (const struct setting *setting = all_settings; setting < SETTINGS_END; setting++) {
        _cleanup_free_ char *text = setting->type->format(setting, field_of(settings, setting));

        if (text)
            buffer_printf(&out, strpbrk(text, " #;") ? "%s = \"%s\"\n" : "%s = %s\n",
                          setting->flag.name, text);
    }
    return buffer_take_text(&out);
}

char *settings_difference(const struct settings *from, const struct settings *to)
{
    _cleanup_(buffer_done) struct buffer out = {0};

    for (const struct setting *setting = all_settings; setting < SETTINGS_END; setting++) {
        _cleanup_free_ char *old = format_value(from, setting);
        _cleanup_free_ char *new = format_value(to, setting);

        if (!streq(old, new))
            buffer_printf(&out, "%s%s %s -> %s", out.size ? ", " : "", setting->flag.name, old,
                          new);
    }
    return out.size ? buffer_take_text(&out) : NULL;
}

bool settings_equal(const struct settings *a, const struct settings *b)
{
    _cleanup_free_ char *difference = settings_difference(a, b);

    return !difference;
}

static struct short_text json_key(const struct setting *setting)
{
    struct short_text key;

    text_format(key.text, sizeof(key.text), "%s%s", setting->flag.name,
                is_duration(setting) ? "_us" : "");
    for (char *dash; (dash = strchr(key.text, '-'));)
        *dash = '_';
    return key;
}

json_object *settings_to_json(const struct settings *settings)
{
    json_object *object = json_new_object();

    for (const struct setting *setting = all_settings; setting < SETTINGS_END; setting++) {
        const void *field = field_of(settings, setting);
        _cleanup_free_ char *text = setting->type->format(setting, field);
        struct short_text key = json_key(setting);

        if (!text)
            continue;
        if (is_duration(setting))
            json_set_uint(object, key.text, *(const uint64_t *)field / NS_PER_US);
        else if (setting->type->json == json_type_int)
            json_set_uint(object, key.text, *(const uint64_t *)field);
        else if (setting->type->json == json_type_boolean)
            json_set_bool(object, key.text, *(const bool *)field);
        else
            json_set_text(object, key.text, text);
    }
    return object;
}

static bool is_given(const struct settings *settings, const char *name)
{
    return settings->given & setting_bit(setting_named(name));
}

json_object *settings_to_request(const struct settings *settings)
{
    json_object *object = settings_to_json(settings);

    if (!is_given(settings, "keep-time"))
        json_object_object_del(object, "keep_time_us");
    if (is_given(settings, "keep-size") && !settings->keep_size)
        json_set_text(object, "keep-size", "auto");
    return object;
}

void settings_spare_history(struct settings *settings, const struct settings *earlier)
{
    if (!is_given(settings, "keep-time"))
        settings->keep_time_ns = MAX(settings->keep_time_ns, earlier->keep_time_ns);
    if (!is_given(settings, "keep-size") && earlier->keep_size > settings_keep_size(settings))
        settings->keep_size = earlier->keep_size;
}

static int set_from_json(struct settings *settings, const char *key, json_object *value)
{
    const struct flag *flag = flag_find(settings_flags(settings).flags, key);
    struct suggestion suggestion = {.typed = key};
    const char *text = json_object_get_string(value);

    if (json_object_is_type(value, json_type_string) &&
        strlen(text) != (size_t)json_object_get_string_len(value))
        return fail(-EUSAGE, "the value has a NUL character in it");
    if (flag && json_object_is_type(value, json_type_string))
        return set_flag(settings, flag, text);

    for (const struct setting *setting = all_settings; setting < SETTINGS_END; setting++) {
        _cleanup_free_ char *typed = NULL;

        suggestion_offer(&suggestion, setting->flag.name);
        if (!streq(json_key(setting).text, key))
            continue;
        if (!json_object_is_type(value, setting->type->json))
            return fail(-EUSAGE, "the value must be of type %s",
                        json_type_to_name(setting->type->json));
        typed = xasprintf("%s%s", text, setting->type->json_unit ?: "");
        return set_value(settings, setting, typed);
    }
    if (flag)
        return fail(-EUSAGE, "the value must be text, as for the flag --%s", flag->name);
    if (suggestion.nearest)
        return fail(-EUSAGE, "unknown setting; did you mean %s?", suggestion.nearest);
    return fail(-EUSAGE, "unknown setting; see 'perfctl start --help'");
}

int settings_from_json(json_object *object, struct settings *ret)
{
    settings_init(ret);
    if (!json_object_is_type(object, json_type_object))
        return fail(-EUSAGE, "the settings must be a JSON object");

    json_object_object_foreach (object, key, value) {
        int r = value ? set_from_json(ret, key, value) : 0;

        if (r < 0)
            return fail_context(r, "%.80s", key);
    }
    return settings_check(ret);
}
