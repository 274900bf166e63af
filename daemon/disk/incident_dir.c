#include "disk/incident_dir.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "disk/retention.h"
#include "store/catalog.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

struct aged_incident {
    const struct catalog_entry *entry;
    struct instant end;
    uint64_t age_ns;
    bool is_too_old;
};

struct aged_incidents {
    ARRAY(struct aged_incident) list;
};

bool incident_name_is_ours(const char *name)
{
    return fnmatch(INCIDENT_STEM_PATTERN SEALED_SUFFIX, name, FNM_PATHNAME) == 0;
}

static uint64_t folder_footprint(const char *store, const char *name)
{
    _cleanup_free_ char *folder = xasprintf("%s/%s", store, name);
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);
    uint64_t footprint = 0;
    struct stat status;

    for (struct dirent *entry; directory && (entry = directory_next(directory));) {
        if (!text_has_suffix(entry->d_name, SEALED_SUFFIX) ||
            fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        footprint += retention_footprint((uint64_t)status.st_size);
    }
    return footprint;
}

uint64_t incident_dir_footprint(const char *store)
{
    return folder_footprint(store, STORE_INCIDENTS) +
           folder_footprint(store, STORE_INCIDENTS "/" STORE_WAITS);
}

uint64_t incident_dir_room_for_waits(const char *store, struct incident_quota quota)
{
    uint64_t used_bytes = folder_footprint(store, STORE_INCIDENTS);

    return quota.keep_bytes - MIN(quota.keep_bytes, used_bytes);
}

static bool has_waits(const struct aged_incident *incident)
{
    return incident->entry->summary.stream == STREAM_WAITS;
}

static int compare_first_to_go(const void *left, const void *right)
{
    const struct aged_incident *a = left, *b = right;

    if (a->is_too_old != b->is_too_old)
        return b->is_too_old - a->is_too_old;
    if (has_waits(a) != has_waits(b))
        return has_waits(b) - has_waits(a);
    if (a->age_ns != b->age_ns)
        return COMPARE(b->age_ns, a->age_ns);
    return COMPARE(span_wall_end(&a->entry->summary.span), span_wall_end(&b->entry->summary.span));
}

static void note_deletion(struct trim_log *trims, const struct aged_incident *incident,
                          bool is_early)
{
    struct trim trim = {
        .limit = LIMIT_INCIDENT_KEEP_SIZE,
        .files = 1,
        .bytes = incident->entry->bytes,
        .end_wall_ns = incident->end.wall_ns,
        .deleted_wall_ns = wall_ns(),
    };

    text_copy(trim.session, sizeof(trim.session), incident->entry->summary.session);
    if (is_early)
        trim_log_add(trims, &trim);
    else
        trim_log_forget(trims, trim.session, true);
}

bool incident_dir_expire(const char *store, struct incident_quota quota, uint64_t extra_bytes,
                         struct trim_log *trims, incident_age *age, void *context)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, store);
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(array_done) struct aged_incidents incidents = {0};
    struct instant now = instant_now();
    uint64_t bytes = extra_bytes;
    bool has_deleted = false;

    if (catalog_add_folder(&catalog, folder) < 0)
        return false;
    array_for_each (entry, &catalog.entries) {
        const char *name = text_after_prefix(entry->path, folder);
        struct instant end = segment_summary_end(&entry->summary);

        name = name ? name + strspn(name, "/") : "";
        if (!incident_name_is_ours(text_after_prefix(name, STORE_WAITS "/") ?: name))
            continue;
        array_push(&incidents.list,
                   (struct aged_incident){entry, end, age(context, &end, &now), false});
        bytes += entry->bytes;
    }
    /* Again, since a later incident may have shown that a boot lasted longer. */
    array_for_each (incident, &incidents.list) {
        incident->age_ns = age(context, &incident->end, &now);
        incident->is_too_old = incident->age_ns > quota.keep_ns;
    }
    array_sort(&incidents.list, compare_first_to_go);
    array_for_each (old, &incidents.list) {
        if (!old->is_too_old && bytes <= quota.keep_bytes)
            break;
        if (unlink(old->entry->path) < 0 && errno != ENOENT) {
            log_warning("cannot delete the incident %s: %m", old->entry->path);
            continue;
        }
        bytes -= old->entry->bytes;
        has_deleted = true;
        if (!has_waits(old))
            note_deletion(trims, old, !old->is_too_old);
    }
    return has_deleted;
}
