/* What perfcompd.conf and its drop-ins say. It owns its memory. One thread at a time. */
#pragma once

#include "base/labels.h"
#include "config/settings.h"
#include "disk/disk_manager.h"
#include "triggers/trigger.h"

#include <sys/types.h>

#define DEFAULT_CONFIGURATION "/etc/perfcomp/perfcompd.conf"
#define NO_GROUP ((gid_t)-1)

struct configured_session {
    char name[SESSION_NAME_MAX + 1];
    struct settings settings;
    char place[256]; /* FILE:LINE of its section */
};

struct configuration {
    struct disk_manager_limits limits;
    struct incident_quota incidents;
    uint64_t max_frequency; /* 0: only the kernel's limit */
    gid_t admin_group;      /* or NO_GROUP */
    struct labels labels;
    ARRAY(struct configured_session) sessions;
    struct trigger_rules triggers;
};

void configuration_done(struct configuration *configuration);

/* Blocks. A NULL PATH is the default file, which may be missing. Errors are -EUSAGE. */
int configuration_load(const char *path, struct configuration *ret);

/* Either way, and after a failure too, RET needs configuration_done(). */
int configuration_from_conf(const struct conf *conf, struct configuration *ret);

/* Checks SETTINGS against max-frequency. */
int configuration_allows(const struct configuration *configuration,
                         const struct settings *settings);

/* NULL if there is no such section. */
const struct settings *configuration_session(const struct configuration *configuration,
                                             const char *name);

/* Prints what was understood, in the form of a configuration file. */
void configuration_print(const struct configuration *configuration);

/* Blocks, as the group database may be remote. NO_GROUP if there is none of that name. */
gid_t group_named(const char *name);
