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
};

struct aged_incidents {
    ARRAY(struct aged_incident) list;
};

bool incident_name_is_ours(const char *name)
{
    return fnmatch(INCIDENT_STEM_PATTERN SEALED_SUFFIX, name, FNM_PATHNAME) == 0;
}

uint64_t incident_dir_footprint(const char *store)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, store);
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

static int compare_oldest_first(const void *left, const void *right)
{
    const struct aged_incident *a = left, *b = right;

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

        if (!name || !incident_name_is_ours(name + strspn(name, "/")))
            continue;
        array_push(&incidents.list, (struct aged_incident){entry, end, age(context, &end, &now)});
        bytes += entry->bytes;
    }
    /* Again, since a later incident may have shown that a boot lasted longer. */
    array_for_each (incident, &incidents.list)
        incident->age_ns = age(context, &incident->end, &now);
    array_sort(&incidents.list, compare_oldest_first);
    array_for_each (old, &incidents.list) {
        if (old->age_ns <= quota.keep_ns && bytes <= quota.keep_bytes)
            break;
        if (unlink(old->entry->path) < 0 && errno != ENOENT) {
            log_warning("cannot delete the incident %s: %m", old->entry->path);
            continue;
        }
        bytes -= old->entry->bytes;
        has_deleted = true;
        note_deletion(trims, old, old->age_ns <= quota.keep_ns);
    }
    return has_deleted;
}
