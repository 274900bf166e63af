#include "triggers/incident_file.h"

#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "store/snapshot.h"

#include <unistd.h>

#define TOO_LARGE 1
#define BEFORE_MIN_NS (100 * NS_PER_MS)

struct session_dir {
    ARRAY(struct shelved {
        const struct catalog_entry *entry;
        uint64_t age_ns;
    })
    list;
    uint64_t bytes;
};

static int compare_oldest_first(const void *left, const void *right)
{
    const struct shelved *a = left, *b = right;

    if (a->age_ns != b->age_ns)
        return COMPARE(b->age_ns, a->age_ns);
    return COMPARE(span_wall_end(&a->entry->summary.span), span_wall_end(&b->entry->summary.span));
}

static uint64_t age_of(struct disk_manager *disk_manager, const struct catalog_entry *entry,
                       const struct instant *now)
{
    struct instant end = segment_summary_end(&entry->summary);

    return disk_manager_age(disk_manager, &end, now);
}

static void fill_session_dir(struct session_dir *session_dir, struct disk_manager *disk_manager,
                             const struct catalog *catalog, const char *folder)
{
    struct instant now = instant_now();

    array_for_each (entry, &catalog->entries) {
        const char *name = text_after_prefix(entry->path, folder);

        if (!name || !incident_name_is_ours(name + strspn(name, "/")))
            continue;
        array_push(&session_dir->list, (struct shelved){entry, age_of(disk_manager, entry, &now)});
        session_dir->bytes += entry->bytes;
    }
    /* Again, since a later incident may have shown the disk manager that a boot lasted longer. */
    array_for_each (incident, &session_dir->list)
        incident->age_ns = age_of(disk_manager, incident->entry, &now);
    array_sort(&session_dir->list, compare_oldest_first);
}

void archive_prune(struct disk_manager *disk_manager, struct incident_quota quota,
                   uint64_t extra_bytes)
{
    _cleanup_free_ char *folder =
        xasprintf("%s/" STORE_INCIDENTS, disk_manager_store(disk_manager));
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(array_done) struct session_dir session_dir = {0};

    if (catalog_add_folder(&catalog, folder) < 0)
        return;
    fill_session_dir(&session_dir, disk_manager, &catalog, folder);
    array_for_each (old, &session_dir.list) {
        if (old->age_ns <= quota.keep_ns && session_dir.bytes + extra_bytes <= quota.keep_bytes)
            break;
        if (unlink(old->entry->path) < 0 && errno != ENOENT) {
            log_warning("cannot delete the incident %s: %m", old->entry->path);
            continue;
        }
        session_dir.bytes -= old->entry->bytes;
        disk_manager_incident_went(disk_manager, old->entry, old->age_ns <= quota.keep_ns);
    }
}

/* Takes each segment's bytes to be spread evenly over its time. */
static uint64_t estimate_bytes(const struct snapshot_plan *plan, size_t part)
{
    const struct snapshot_part *run = &plan->parts.items[part];
    double bytes = 0;

    for (size_t i = run->first; i < run->first + run->count; i++) {
        const struct catalog_entry *entry = &plan->catalog->entries.items[i];
        const struct span *whole = &entry->summary.span;
        struct span inside;

        if (window_clip(&plan->window, whole, &inside) && whole->end_ns > whole->start_ns)
            bytes += (double)entry->bytes * (double)(inside.end_ns - inside.start_ns) /
                     (double)(whole->end_ns - whole->start_ns);
    }
    return (uint64_t)bytes;
}

static int save_part(struct disk_manager *disk_manager, const struct incident *incident,
                     const struct snapshot_plan *plan, size_t part, struct incident_quota quota)
{
    _cleanup_free_ char *path = incident_path(incident, disk_manager_store(disk_manager), part);
    const struct snapshot_options options = {.reason = incident->reason};
    _cleanup_(output_done) struct output output = {0};
    uint64_t estimate = estimate_bytes(plan, part);
    struct snapshot_result result;
    int r;

    if (estimate / 2 > quota.keep_bytes)
        return TOO_LARGE;
    r = disk_manager_make_room(disk_manager, MIN(estimate, quota.keep_bytes));
    if (r >= 0)
        r = output_open(&output, AT_FDCWD, path, STORE_FILE_MODE);
    if (r >= 0)
        r = snapshot_write(plan, part, &options, output.fd, &result, NULL);
    if (r < 0 || result.bytes > quota.keep_bytes)
        return r < 0 ? r : TOO_LARGE;
    archive_prune(disk_manager, quota, result.bytes);
    r = output_commit(&output);
    if (r < 0)
        return r;
    disk_manager_wake(disk_manager);
    log_notice("saved the incident %s (%s)", path, format_size(result.bytes).text);
    return 0;
}

static int save_window(struct disk_manager *disk_manager, const struct incident *incident,
                       const struct catalog *catalog, struct incident_quota quota)
{
    _cleanup_(snapshot_plan_done) struct snapshot_plan plan = {0};
    struct window window = incident_window(incident);
    int r = snapshot_plan_make(catalog, &window, &plan);

    if (r < 0)
        return r;
    r = 0;
    for (size_t part = 0; part < plan.parts.count && r == 0; part++)
        r = save_part(disk_manager, incident, &plan, part, quota);
    return r;
}

int archive_save(struct disk_manager *disk_manager, const struct incident *incident,
                 struct incident_quota quota)
{
    _cleanup_free_ char *folder =
        xasprintf("%s/" STORE_INCIDENTS, disk_manager_store(disk_manager));
    _cleanup_(catalog_done) struct catalog catalog = {0};
    struct incident fitted = *incident;
    int r = make_directories_at(AT_FDCWD, folder, STORE_DIRECTORY_MODE);

    if (r >= 0)
        r = catalog_load_session(&catalog, disk_manager_store(disk_manager), incident->session);
    if (r < 0)
        return r;
    while ((r = save_window(disk_manager, &fitted, &catalog, quota)) == TOO_LARGE) {
        if (fitted.before_ns < BEFORE_MIN_NS)
            return fail(-EFBIG, "it is larger than %s; raise incident-keep-size",
                        format_size(quota.keep_bytes).text);
        fitted.before_ns = fitted.before_ns / 3 * 2;
        fitted.after_ns = MIN(fitted.after_ns, fitted.before_ns);
    }
    if (r >= 0 && fitted.before_ns < incident->before_ns)
        log_warning("incident %s holds only %s before the event; raise incident-keep-size",
                    incident->stem, format_duration(fitted.before_ns).text);
    return r;
}
