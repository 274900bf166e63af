#include "triggers/incident_file.h"

#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "store/snapshot.h"

#define TOO_LARGE 1
#define BEFORE_MIN_NS (100 * NS_PER_MS)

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
    disk_manager_expire_incidents(disk_manager, result.bytes);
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

int incident_file_save(struct disk_manager *disk_manager, const struct incident *incident,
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
