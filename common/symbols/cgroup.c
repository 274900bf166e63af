/*
 * Container runtimes name a cgroup in one of two ways, by which of them manages the tree:
 *
 *     systemd   /kubepods.slice/kubepods-burstable-podUID.slice/cri-containerd-ID.scope
 *               docker-ID.scope, crio-ID.scope, libpod-ID.scope, nerdctl-ID.scope
 *     cgroupfs  /kubepods/burstable/podUID/ID, /docker/ID, crio-ID, libpod-ID
 *
 * containerd also writes "kubepods-podUID.slice:cri-containerd:ID" when it is told to use systemd's
 * names without systemd. In a slice's name the dashes of UID are underscores.
 *
 * Other containers have a name, and most of them a systemd with units of its own:
 *
 *     LXC       /lxc.payload.NAME, /lxc.payload/NAME, /lxc/NAME
 *     nspawn    systemd-nspawn@NAME.service/payload, machine-NAME.scope/payload
 *     libvirt   machine-lxc\x2dPID\x2dNAME.scope
 *     Quadlet   NAME.service/libpod-payload-ID, where only NAME outlasts a restart
 */
#include "symbols/cgroup.h"

#include "base/text.h"

#include <fnmatch.h>
#include <limits.h>

#define HEX_DIGITS "0123456789abcdef"
#define CONTAINER_ID_LENGTH 64
#define SHORT_ID_LENGTH 12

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

/* Goes down a path, and keeps track of the containers that it enters. */
struct walk {
    const char *rest;
    struct component parent, component;
    const char *unit;                  /* the component's, or NULL */
    char qualified[CGROUP_UNIT_SIZE];  /* that unit, after the containers around it */
    bool enters;                       /* the component begins a container */
    char container[CGROUP_NAME_SIZE];  /* the innermost so far: its id, or else its name */
    char containers[CGROUP_UNIT_SIZE]; /* the short names of all so far, with slashes between */
};

/* Undoes systemd's \x2d. Other escapes stay, so that the name is as printable as the path. */
static void unescape_dashes(char *text)
{
    for (char *at = text; (at = strstr(at, "\\x2d")); at++) {
        *at = '-';
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
}

/* "web" for systemd-nspawn@web.service, machine-web.scope and web.service. */
static void name_after_unit(const char *unit, struct component *ret)
{
    const char *instance = strchr(unit, '@');
    const char *name = instance ? instance + 1 : text_after_prefix(unit, "machine-") ?: unit;

    text_copy(ret->name, (size_t)(strrchr(name, '.') - name) + 1, name);
    unescape_dashes(ret->name);
}

static bool is_nspawn_payload(const struct walk *walk, const char *parent_unit)
{
    if (!parent_unit || text_has_suffix(parent_unit, ".slice") ||
        !streq(walk->component.name, "payload"))
        return false;
    /* Any unit may run nspawn, or have a "payload" for reasons of its own. */
    return text_after_prefix(parent_unit, "systemd-nspawn@") ||
           text_has_suffix(parent_unit, ".scope") || strstr(walk->rest, ".slice") ||
           streq(walk->rest, "/init.scope");
}

/* The name of the container that begins at this component, if that is one without an id. */
static bool find_container_name(const struct walk *walk, struct component *ret)
{
    const char *name = walk->component.name, *parent_unit = unit_name(&walk->parent);
    const char *lxc = text_after_prefix(name, "lxc.payload.");
    const char *libvirt = text_after_prefix(name, "machine-lxc\\x2d");

    *ret = (struct component){0};
    if (lxc || streq(walk->parent.name, "lxc") || streq(walk->parent.name, "lxc.payload")) {
        text_copy(ret->name, sizeof(ret->name), lxc ?: name);
    } else if (libvirt && walk->unit) {
        libvirt = text_after_prefix(libvirt + strspn(libvirt, "0123456789"), "\\x2d") ?: libvirt;
        name_after_unit(libvirt, ret);
    } else if (is_nspawn_payload(walk, parent_unit)) {
        name_after_unit(parent_unit, ret);
    }
    return *ret->name;
}

static void shorten_id(const struct walk *walk, const char *id, struct component *ret)
{
    const char *unit = unit_name(&walk->parent);

    if (unit && text_has_suffix(unit, ".service") &&
        text_after_prefix(walk->component.name, "libpod-payload-"))
        text_copy(ret->name, strlen(unit) - strlen(".service") + 1, unit);
    else
        text_copy(ret->name, SHORT_ID_LENGTH + 1, id);
}

static void qualify(const struct walk *walk, const char *name, char ret[CGROUP_UNIT_SIZE])
{
    text_format(ret, CGROUP_UNIT_SIZE, "%s%s%s", walk->containers, *walk->containers ? "/" : "",
                name);
}

static bool walk_next(struct walk *walk)
{
    char containers[CGROUP_UNIT_SIZE];
    struct component name;
    const char *id;

    walk->parent = walk->component;
    if (!next_component(&walk->rest, &walk->component))
        return false;
    walk->unit = unit_name(&walk->component);
    if (walk->unit)
        qualify(walk, walk->unit, walk->qualified);
    id = container_id(&walk->component);
    walk->enters = id || find_container_name(walk, &name);
    if (!walk->enters)
        return true;
    if (id)
        shorten_id(walk, id, &name);
    text_copy(walk->container, id ? CONTAINER_ID_LENGTH + 1 : sizeof(walk->container),
              id ?: name.name);
    qualify(walk, name.name, containers);
    text_copy(walk->containers, sizeof(walk->containers), containers);
    return true;
}

void cgroup_owner_parse(const char *path, struct cgroup_owner *ret)
{
    struct walk walk = {.rest = path};

    *ret = (struct cgroup_owner){0};
    while (walk_next(&walk)) {
        if (walk.unit && !text_has_suffix(walk.unit, ".slice")) {
            text_copy(ret->unit, sizeof(ret->unit), walk.qualified);
            text_copy(ret->service, sizeof(ret->service), walk.qualified);
            if (text_has_suffix(ret->service, ".service"))
                *strrchr(ret->service, '.') = '\0';
        }
        if (walk.enters) {
            text_copy(ret->container, sizeof(ret->container), walk.container);
            text_copy(ret->service, sizeof(ret->service), walk.containers);
        }
        find_pod_uid(&walk.component, ret);
    }
}

/* Unit names hold backslashes: "systemd-fsck@dev-disk-by\x2duuid.service". */
static bool unit_matches(const char *unit, const char *glob)
{
    return fnmatch(glob, unit, FNM_NOESCAPE | FNM_PATHNAME) == 0;
}

bool cgroup_is_in_unit(const char *path, const char *unit_glob)
{
    for (struct walk walk = {.rest = path}; walk_next(&walk);)
        if (walk.unit && unit_matches(walk.qualified, unit_glob))
            return true;
    return false;
}

bool cgroup_is_in_unit_anywhere(const char *path, const char *unit_glob)
{
    for (struct walk walk = {.rest = path}; walk_next(&walk);)
        if (walk.unit &&
            (unit_matches(walk.unit, unit_glob) || unit_matches(walk.qualified, unit_glob)))
            return true;
    return false;
}

bool cgroup_is_in_container(const char *path, const char *wanted)
{
    for (struct walk walk = {.rest = path}; walk_next(&walk);) {
        const char *name = strrchr(walk.containers, '/');

        if (!walk.enters)
            continue;
        if (streq(name ? name + 1 : walk.containers, wanted) || streq(walk.container, wanted) ||
            (container_id(&walk.component) &&
             strncasecmp(walk.container, wanted, strlen(wanted)) == 0))
            return true;
    }
    return false;
}
