#include "manager/configuration.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
#include <grp.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define LABELS_MAX 64
#define LABEL_NAME_MAX 64
#define LABEL_VALUE_MAX 1024
#define STORE_SIZE_MIN (64 * KiB)
#define GROUP_ENTRY_MAX MiB

gid_t group_named(const char *name)
{
    _cleanup_free_ char *memory = xmalloc(GROUP_ENTRY_MAX);
    struct group group, *found = NULL;

    (void)getgrnam_r(name, &group, memory, GROUP_ENTRY_MAX, &found);
    return found ? found->gr_gid : NO_GROUP;
}

static int set_group(void *field, const char *value)
{
    gid_t group = group_named(value);
    uint64_t number;

    if (group == NO_GROUP && parse_number(value, 0, NO_GROUP - 1, &number) >= 0)
        group = (gid_t)number;
    if (group == NO_GROUP)
        return fail(-EUSAGE, "there is no group '%.80s'; make it with groupadd, or name another",
                    value);
    *(gid_t *)field = group;
    return 0;
}

static int set_keep_free(void *field, const char *value)
{
    struct disk_manager_limits *limits = field;
    _cleanup_free_ char *number = xstrndup(value, strcspn(value, " %"));
    const char *rest = value + strlen(number);

    limits->keep_free_percent = 0;
    if (!strchr(rest, '%'))
        return parse_size_limit(value, &limits->keep_free);
    if (!streq(rest + strspn(rest, " "), "%") ||
        parse_number(number, 1, 99, &limits->keep_free_percent) < 0)
        return fail(-EUSAGE, "'%.80s' is not a whole percentage from 1 to 99; write it as 15%%",
                    value);
    return 0;
}

static int set_keep_time(void *field, const char *value)
{
    return parse_duration_limit(value, field);
}

static int set_frequency(void *field, const char *value)
{
    return parse_frequency(value, field);
}

static int set_store_size(void *field, const char *value)
{
    int r = parse_size_limit(value, field);

    if (r >= 0 && *(uint64_t *)field < STORE_SIZE_MIN)
        return fail(-EUSAGE, "%s holds nothing; give at least %s, with a unit such as M or G",
                    value, format_size_exact(STORE_SIZE_MIN).text);
    return r;
}

#define KEY(key, setter, field)                                                         \
    {                                                                                   \
        .name = (key), .set = (setter), .offset = offsetof(struct configuration, field) \
    }

static const struct flag daemon_keys[] = {
    KEY("max-size", set_store_size, limits.max_size),
    KEY("keep-free", set_keep_free, limits),
    KEY("max-frequency", set_frequency, max_frequency),
    KEY("admin-group", set_group, admin_group),
    KEY("incident-keep-time", set_keep_time, incidents.keep_ns),
    KEY("incident-keep-size", set_store_size, incidents.keep_bytes),
    {0},
};

static int add_daemon(struct configuration *configuration, const struct conf_section *section)
{
    return conf_section_apply(section,
                              &(struct flag_group){.flags = daemon_keys, .target = configuration});
}

/* Names are spelled as keys are, in a form that every system downstream accepts. */
static int add_label(struct labels *labels, const struct conf_entry *entry)
{
    _cleanup_free_ char *name = xstrdup(entry->key);
    bool valid = isalpha((unsigned char)name[0]) && strlen(name) <= LABEL_NAME_MAX;

    for (char *at = name; *at; at++) {
        *at = (char)(*at == '-' ? '_' : tolower((unsigned char)*at));
        valid = valid && (isalnum((unsigned char)*at) || *at == '_' || *at == '.');
    }
    if (!valid)
        return fail(-EUSAGE,
                    "'%.80s' is not a label's name; use up to %d letters, digits, '_', '-' and "
                    "'.', beginning with a letter",
                    entry->key, LABEL_NAME_MAX);
    if (strlen(entry->value) > LABEL_VALUE_MAX)
        return fail(-EUSAGE, "the label %s has over %d bytes; shorten it", name, LABEL_VALUE_MAX);
    labels_set(labels, name, entry->value);
    if (labels->list.count > LABELS_MAX)
        return fail(-EUSAGE, "there are over %d labels; remove some", LABELS_MAX);
    return 0;
}

static int add_labels(struct configuration *configuration, const struct conf_section *section)
{
    array_for_each (entry, &section->entries) {
        int r = add_label(&configuration->labels, entry);

        if (r < 0)
            return conf_fail_at(entry->place, r);
    }
    return 0;
}

static int check_session(const struct configuration *configuration, const char *name,
                         const struct settings *settings)
{
    int r = session_name_check(name);

    if (r < 0)
        return r;
    if (configuration_session(configuration, name))
        return fail(-EUSAGE, "[session] is [session %s] again; write both the same way", name);
    if (configuration->sessions.count == SESSIONS_RUNNING_MAX)
        return fail(-EUSAGE, "at most %d sessions run at once; remove one", SESSIONS_RUNNING_MAX);
    r = settings_check(settings);
    if (r >= 0)
        r = configuration_allows(configuration, settings);
    return r < 0 ? fail_context(r, "[session %s]", name) : 0;
}

static int add_session(struct configuration *configuration, const struct conf_section *section)
{
    const char *name = section->name ? section->name : SESSION_DEFAULT;
    struct configured_session session;
    struct flag_group keys = settings_flags(&session.settings);
    int r;

    settings_init(&session.settings);
    r = conf_section_apply(section, &keys);
    if (r < 0)
        return r;
    r = check_session(configuration, name, &session.settings);
    if (r < 0)
        return conf_fail_at(section->place, r);
    text_copy(session.name, sizeof(session.name), name);
    text_format(session.place, sizeof(session.place), "%s:%u", section->place.file,
                section->place.line);
    array_push(&configuration->sessions, session);
    return 0;
}

static int add_section(struct configuration *configuration, const struct conf_section *section)
{
    static const char *const kinds[] = {"daemon", "labels", "session", "trigger", NULL};

    if (streq(section->kind, "session"))
        return add_session(configuration, section);
    if (streq(section->kind, "trigger"))
        return trigger_rules_add(&configuration->triggers, section);
    if (!streq(section->kind, "daemon") && !streq(section->kind, "labels"))
        return conf_section_unknown(section, kinds);
    if (section->name)
        return conf_fail_at(section->place, fail(-EUSAGE, "[%s] takes no name; remove '%s'",
                                                 section->kind, section->name));
    return streq(section->kind, "daemon") ? add_daemon(configuration, section)
                                          : add_labels(configuration, section);
}

int configuration_from_conf(const struct conf *conf, struct configuration *ret)
{
    *ret = (struct configuration){
        .limits = {.max_size = DISK_MANAGER_LIMIT_DEFAULT, .keep_free = DISK_MANAGER_LIMIT_DEFAULT},
        .incidents = {INCIDENT_KEEP_TIME_DEFAULT_NS, INCIDENT_KEEP_SIZE_DEFAULT},
        .admin_group = NO_GROUP,
    };
    /* [daemon] first: it limits the sessions, wherever it stands. */
    for (int pass = 0; pass < 2; pass++) {
        array_for_each (section, &conf->sections) {
            int r = streq(section->kind, "daemon") == (pass == 0) ? add_section(ret, section) : 0;

            if (r < 0)
                return r;
        }
    }
    return 0;
}

int configuration_load(const char *path, struct configuration *ret)
{
    _cleanup_(conf_done) struct conf conf = {0};
    _cleanup_free_ char *usual = conf_default_path(DEFAULT_CONFIGURATION);
    int r = conf_read(&conf, path ? path : usual, !path);

    *ret = (struct configuration){0};
    return r < 0 ? r : configuration_from_conf(&conf, ret);
}

void configuration_done(struct configuration *configuration)
{
    labels_done(&configuration->labels);
    array_free(&configuration->sessions);
    array_free(&configuration->triggers.list);
}

int configuration_allows(const struct configuration *configuration, const struct settings *settings)
{
    uint64_t frequency = settings->frequency;

    if (settings->period && event_kind_is_clock(settings->event))
        frequency = NS_PER_SEC / settings->period;
    if (configuration->max_frequency == 0 || frequency <= configuration->max_frequency)
        return 0;
    return fail(-EUSAGE,
                "%" PRIu64 " samples a second is over max-frequency, %" PRIu64
                "; sample less often, or raise that under [daemon]",
                frequency, configuration->max_frequency);
}

const struct settings *configuration_session(const struct configuration *configuration,
                                             const char *name)
{
    array_for_each (session, &configuration->sessions)
        if (streq(session->name, name))
            return &session->settings;
    return NULL;
}

static void print_daemon(const struct configuration *configuration)
{
    const struct disk_manager_limits *limits = &configuration->limits;

    printf("[daemon]\n");
    if (limits->max_size != DISK_MANAGER_LIMIT_DEFAULT)
        printf("max-size = %s\n", format_size_limit(limits->max_size).text);
    if (limits->keep_free_percent)
        printf("keep-free = %" PRIu64 "%%\n", limits->keep_free_percent);
    else if (limits->keep_free != DISK_MANAGER_LIMIT_DEFAULT)
        printf("keep-free = %s\n", format_size_limit(limits->keep_free).text);
    if (configuration->max_frequency)
        printf("max-frequency = %" PRIu64 "\n", configuration->max_frequency);
    if (configuration->admin_group != NO_GROUP)
        printf("admin-group = %u\n", configuration->admin_group);
    printf("incident-keep-time = %s\nincident-keep-size = %s\n",
           format_duration_exact(configuration->incidents.keep_ns).text,
           format_size_limit(configuration->incidents.keep_bytes).text);
}

void configuration_print(const struct configuration *configuration)
{
    print_daemon(configuration);
    if (configuration->labels.list.count > 0)
        printf("\n[labels]\n");
    array_for_each (label, &configuration->labels.list) {
        _cleanup_free_ char *value = text_printable(label->value);
        char quote = strchr(value, '"') ? '\'' : '"';

        printf("%s = %c%s%c\n", label->name, quote, value, quote);
    }
    array_for_each (session, &configuration->sessions) {
        _cleanup_free_ char *keys = settings_format(&session->settings);

        printf("\n[session %s]\n%s", session->name, keys);
    }
    array_for_each (rule, &configuration->triggers.list)
        printf("\n# [trigger %s] saves session %s, on %s\n", rule->name, rule->session,
               trigger_source_name(rule->source));
}
