#include "export/service.h"

#include "base/text.h"
#include "symbols/cgroup.h"

#include <fnmatch.h>
#include <xxhash.h>

#define NO_SERVICE "system"
#define DIGITS "0123456789"

/* Kubernetes makes names from characters that spell no word. */
#define RANDOM_CHARACTERS "bcdfghjklmnpqrstvwxz2456789"
#define RANDOM_LENGTH 5
#define HASH_CHARACTERS "bcdf456789"
#define GENERATED_NAME_MAX 63
#define STATIC_POD_UID_LENGTH 32

/* Takes a dash and MIN to MAX of these CHARACTERS off the end of NAME, if it ends so. */
static bool cut_suffix(char *name, const char *characters, size_t min, size_t max)
{
    char *dash = strrchr(name, '-');
    size_t length = dash ? strspn(dash + 1, characters) : 0;

    if (!dash || dash == name || dash[1 + length] || length < min || length > max)
        return false;
    *dash = '\0';
    return true;
}

/*
 * A pod is named after its owner, with random characters at the end. Before them comes a
 * Deployment's hash of its template, or the minute of a CronJob's run. A name that would be too
 * long loses the end of those, and the dash.
 */
static void cut_to_workload(char *name)
{
    size_t length = strlen(name);

    if (cut_suffix(name, RANDOM_CHARACTERS, RANDOM_LENGTH, RANDOM_LENGTH)) {
        if (!cut_suffix(name, HASH_CHARACTERS, 6, 10))
            cut_suffix(name, DIGITS, 8, 8);
    } else if (length == GENERATED_NAME_MAX &&
               strspn(name + length - RANDOM_LENGTH, RANDOM_CHARACTERS) == RANDOM_LENGTH) {
        name[length - RANDOM_LENGTH] = '\0';
        if (!cut_suffix(name, HASH_CHARACTERS, 1, 10))
            cut_suffix(name, DIGITS, 1, 8);
    }
}

/* The kubelet names a static pod after its node. */
static void cut_node(char *name, const struct profile_host *host)
{
    _cleanup_free_ char *suffix = xasprintf("-%s", host ? host->name : "");

    if (text_has_suffix(name, suffix))
        name[strlen(name) - strlen(suffix)] = '\0';
}

/* systemd numbers the units of logins, of systemd-run, and of each connection to a socket. */
static void cut_to_template(char *name)
{
    if (fnmatch("*@+([0-9])-[0-9:]*-*", name, FNM_EXTMATCH) == 0) {
        *strchrnul(name, '@') = '\0';
    } else if (fnmatch("session-?(c)+([0-9]).scope", name, FNM_EXTMATCH) == 0 ||
               fnmatch("run-[rup]+([0-9a-f])?(-i+([0-9]))?(.scope)", name, FNM_EXTMATCH) == 0) {
        *strchrnul(name, '-') = '\0';
    }
}

char *service_name(const struct profile_context *context)
{
    struct cgroup_owner owner;
    char *name, *last;

    cgroup_owner_parse(context->cgroup, &owner);
    name = xstrdup(*context->pod ? context->pod : *owner.service ? owner.service : NO_SERVICE);
    last = strrchr(name, '/');
    last = last ? last + 1 : name;
    if (!*context->pod)
        cut_to_template(last);
    else if (strlen(owner.pod_uid) == STATIC_POD_UID_LENGTH)
        cut_node(last, context->host);
    else
        cut_to_workload(last);
    return name;
}

static uint64_t instance_id(const struct profile_context *context)
{
    const char *texts[] = {context->unit, context->container, context->pod, context->session};
    uint64_t id = 0;

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        id = XXH3_64bits_withSeed(texts[i], strlen(texts[i]), id);
    if (!context->host)
        return id;
    id = XXH3_64bits_withSeed(context->host->name, strlen(context->host->name), id);
    array_for_each (label, &context->host->labels.list)
        id = XXH3_64bits_withSeed(label->value, strlen(label->value), id);
    return id;
}

static int compare_instances(const void *left, const void *right)
{
    const struct service_instance *a = left, *b = right;

    return COMPARE(a->id, b->id);
}

void service_instances_find(const struct profile *profile, struct service_instances *ret)
{
    /* The instance's number and 1, or 0. */
    _cleanup_free_ uint32_t *of_context = xcalloc(profile->contexts.count, sizeof(uint32_t));
    _cleanup_(intern_done) struct intern ids = {0};

    for (uint32_t i = 0; i < profile->rows.count; i++) {
        const struct profile_row *row = &profile->rows.items[i];
        const struct profile_context *context = &profile->contexts.items[row->context];
        struct service_instance *instance;

        if (!of_context[row->context]) {
            uint64_t id = instance_id(context);

            of_context[row->context] = intern_add(&ids, &id, sizeof(id)) + 1;
            if (of_context[row->context] > ret->list.count)
                array_push(&ret->list, (struct service_instance){.context = context, .id = id});
        }
        instance = &ret->list.items[of_context[row->context] - 1];
        instance->samples += row->samples;
        array_push(&instance->rows, i);
    }
    array_sort(&ret->list, compare_instances);
}

void service_instances_done(struct service_instances *instances)
{
    array_for_each (instance, &instances->list)
        array_free(&instance->rows);
    array_free(&instances->list);
}
