#include "sampling/selector.h"

#include "base/text.h"
#include "symbols/cgroup.h"

static bool ends_component(const char *rest)
{
    return rest && (*rest == 0 || *rest == '/');
}

bool selector_wants_path(const struct settings *settings, const char *path)
{
    if (settings->cgroup[0])
        return streq(settings->cgroup, "/") ||
               ends_component(text_after_prefix(path, settings->cgroup));
    return cgroup_is_in_unit(path, settings->unit);
}

bool selector_wants_cgroup(struct selector *selector, const struct cgroups *cgroups, uint64_t id)
{
    size_t at = hash_u64(id) % SELECTOR_CACHE_SIZE;
    const char *path;

    if (selector->cache[at].cgroup == id)
        return selector->cache[at].wanted;
    path = cgroups_path(cgroups, id);
    if (!path)
        return false;
    selector->cache[at].cgroup = id;
    selector->cache[at].wanted = selector_wants_path(selector->settings, path);
    return selector->cache[at].wanted;
}
