/*
 * Container runtimes name a cgroup in one of two ways, by which of them manages the tree:
 *
 *     systemd   /kubepods.slice/kubepods-burstable-podUID.slice/cri-containerd-ID.scope
 *               docker-ID.scope, crio-ID.scope, libpod-ID.scope, nerdctl-ID.scope
 *     cgroupfs  /kubepods/burstable/podUID/ID, /docker/ID, crio-ID, libpod-ID
 *
 * containerd also writes "kubepods-podUID.slice:cri-containerd:ID" when it is told to use systemd's
 * names without systemd. In a slice's name the dashes of UID are underscores.
 */
#include "symbols/cgroup.h"

#include "base/text.h"

#include <fnmatch.h>
#include <limits.h>

#define HEX_DIGITS "0123456789abcdef"
#define CONTAINER_ID_LENGTH 64

struct component {
    char name[NAME_MAX + 1];
};

static bool next_component(const char **path, struct component *ret)
{
    size_t length;

    *path += strspn(*path, "/");
    length = strcspn(*path, "/");
    text_copy(ret->name, MIN(length + 1, sizeof(ret->name)), *path);
    *path += length;
    return length > 0;
}

/* systemd puts an underscore before a name that could be taken for one of the kernel's files. */
static const char *unit_name(const struct component *component)
{
    static const char *const kinds[] = {".service", ".scope", ".slice",
                                        ".socket",  ".mount", ".swap"};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (text_has_suffix(component->name, kinds[i]))
            return component->name + (component->name[0] == '_');
    return NULL;
}

/* The id is not terminated. A container's monitor, conmon, runs beside it and not in it. */
static const char *container_id(const struct component *component)
{
    const char *name = component->name, *id;
    size_t length = strlen(name) - (text_has_suffix(name, ".scope") ? strlen(".scope") : 0);

    if (length < CONTAINER_ID_LENGTH || strstr(name, "conmon-"))
        return NULL;
    id = name + length - CONTAINER_ID_LENGTH;
    if (id > name && id[-1] != '-' && id[-1] != ':')
        return NULL;
    return strspn(id, HEX_DIGITS) == CONTAINER_ID_LENGTH ? id : NULL;
}

static void find_pod_uid(const struct component *component, struct cgroup_owner *owner)
{
    for (const char *at = component->name; (at = strstr(at, "pod")); at++) {
        const char *uid = at + strlen("pod");
        size_t length = strspn(uid, HEX_DIGITS "-_");

        if ((at > component->name && at[-1] != '-') || (length != 32 && length != 36) ||
            (uid[length] && uid[length] != '.'))
            continue;
        text_copy(owner->pod_uid, length + 1, uid);
        for (char *dash = owner->pod_uid; (dash = strchr(dash, '_'));)
            *dash = '-';
    }
}

void cgroup_owner_parse(const char *path, struct cgroup_owner *ret)
{
    struct component component;

    *ret = (struct cgroup_owner){0};
    while (next_component(&path, &component)) {
        const char *unit = unit_name(&component), *container = container_id(&component);

        if (unit && !text_has_suffix(unit, ".slice"))
            text_copy(ret->unit, sizeof(ret->unit), unit);
        if (container)
            text_copy(ret->container, sizeof(ret->container), container);
        find_pod_uid(&component, ret);
    }
}

bool cgroup_is_in_unit(const char *path, const char *unit_glob)
{
    struct component component;

    while (next_component(&path, &component)) {
        const char *unit = unit_name(&component);

        /* Unit names hold backslashes: "systemd-fsck@dev-disk-by\x2duuid.service". */
        if (unit && fnmatch(unit_glob, unit, FNM_NOESCAPE) == 0)
            return true;
    }
    return false;
}

bool cgroup_is_in_container(const char *path, const char *id_prefix)
{
    struct component component;

    while (strlen(id_prefix) <= CONTAINER_ID_LENGTH && next_component(&path, &component)) {
        const char *id = container_id(&component);

        if (id && text_after_prefix(id, id_prefix))
            return true;
    }
    return false;
}
