#include "triggers/incident.h"

#include "base/build_id.h"
#include "base/log.h"
#include "base/map.h"
#include "base/output.h"
#include "base/text.h"
#include "config/settings.h"
#include "store/snapshot.h"

#include <fnmatch.h>

#define TOO_LARGE 1
#define BEFORE_MIN_NS (100 * NS_PER_MS)

struct incident incident_make(const struct trigger_rule *rule, const char *reason)
{
    struct incident incident = {.fired = instant_now(),
                                .before_ns = rule->before_ns,
                                .after_ns = rule->after_ns,
                                .is_pending = true};
    time_t seconds = incident.fired.wall_ns / (int64_t)NS_PER_SEC;
    char when[24] = "";
    struct tm parts;

    if (gmtime_r(&seconds, &parts))
        (void)strftime(when, sizeof(when), "%Y%m%dT%H%M%SZ", &parts);
    /* The last part keeps apart two of one second, also when the clock has been set back. */
    text_format(incident.stem, sizeof(incident.stem), "%s-%s-%06x", when, rule->name,
                (unsigned)(hash_u64((uint64_t)incident.fired.boot_ns) & 0xffffff));
    text_copy(incident.trigger, sizeof(incident.trigger), rule->name);
    text_copy(incident.session, sizeof(incident.session), rule->session);
    text_copy(incident.reason, sizeof(incident.reason), reason);
    return incident;
}

struct window incident_window(const struct incident *incident)
{
    return (struct window){instant_add(incident->fired, -(int64_t)incident->before_ns),
                           instant_add(incident->fired, (int64_t)incident->after_ns)};
}

char *incident_path(const struct incident *incident, const char *store, size_t part)
{
    if (part)
        return xasprintf("%s/" STORE_INCIDENTS "/%s.%zu" SEALED_SUFFIX, store, incident->stem,
                         part);
    return xasprintf("%s/" STORE_INCIDENTS "/%s" SEALED_SUFFIX, store, incident->stem);
}

json_object *incident_to_json(const struct incident *incident)
{
    struct build_id boot = build_id_from(incident->fired.boot.bytes, sizeof(incident->fired.boot));
    json_object *object = json_new_object();

    json_set_text(object, "name", incident->stem);
    json_set_text(object, "trigger", incident->trigger);
    json_set_text(object, "session", incident->session);
    json_set_text(object, "reason", incident->reason);
    json_set_text(object, "boot_id", build_id_hex(&boot).text);
    json_set_int(object, "boot_ns", incident->fired.boot_ns);
    json_set_int(object, "wall_ns", incident->fired.wall_ns);
    json_set_uint(object, "before_ns", incident->before_ns);
    json_set_uint(object, "after_ns", incident->after_ns);
    json_set_bool(object, "pending", incident->is_pending);
    json_set_bool(object, "failed", incident->has_failed);
    return object;
}

static bool copy_text(const json_object *object, const char *key, char *out, size_t size)
{
    const char *text = json_get_text(object, key);

    text_copy(out, size, text ? text : "");
    return text != NULL;
}

bool incident_from_json(const json_object *object, struct incident *ret)
{
    const char *boot_text = json_get_text(object, "boot_id");
    struct build_id boot;

    *ret = (struct incident){
        .fired = {.wall_ns = json_get_int(object, "wall_ns"),
                  .is_elapsed = true,
                  .boot_ns = json_get_int(object, "boot_ns")},
        .before_ns = MIN(json_get_uint(object, "before_ns"), (uint64_t)INT64_MAX),
        .after_ns = json_get_uint(object, "after_ns"),
        .is_pending = json_get_bool(object, "pending"),
        .has_failed = json_get_bool(object, "failed"),
    };
    if (!boot_text || !build_id_from_hex(boot_text, &boot))
        return false;
    memcpy(ret->fired.boot.bytes, boot.bytes, sizeof(ret->fired.boot));
    return copy_text(object, "name", ret->stem, sizeof(ret->stem)) &&
           copy_text(object, "trigger", ret->trigger, sizeof(ret->trigger)) &&
           copy_text(object, "session", ret->session, sizeof(ret->session)) &&
           copy_text(object, "reason", ret->reason, sizeof(ret->reason)) &&
           fnmatch(INCIDENT_STEM_PATTERN, ret->stem, FNM_PATHNAME) == 0 &&
           session_name_check(ret->session) >= 0 && ret->after_ns <= TRIGGER_AFTER_MAX_NS &&
           ret->fired.wall_ns >= 0 && ret->fired.boot_ns >= 0;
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

static int save_part(struct disk_manager *disk, const struct incident *incident,
                     const struct snapshot_plan *plan, size_t part, struct incident_quota quota)
{
    _cleanup_free_ char *path = incident_path(incident, disk_manager_store(disk), part);
    const struct snapshot_options options = {.reason = incident->reason};
    _cleanup_(output_done) struct output output = {0};
    uint64_t estimate = estimate_bytes(plan, part);
    struct snapshot_result result;
    int r;

    if (estimate / 2 > quota.keep_bytes)
        return TOO_LARGE;
    r = disk_manager_make_room(disk, MIN(estimate, quota.keep_bytes));
    if (r >= 0)
        r = output_open(&output, AT_FDCWD, path, STORE_FILE_MODE);
    if (r >= 0)
        r = snapshot_write(plan, part, &options, output.fd, &result, NULL);
    if (r < 0 || result.bytes > quota.keep_bytes)
        return r < 0 ? r : TOO_LARGE;
    disk_manager_expire_incidents(disk, result.bytes);
    r = output_commit(&output);
    if (r < 0)
        return r;
    disk_manager_wake(disk);
    log_notice("saved the incident %s (%s)", path, format_size(result.bytes).text);
    return 0;
}

static int save_window(struct disk_manager *disk, const struct incident *incident,
                       const struct catalog *catalog, struct incident_quota quota)
{
    _cleanup_(snapshot_plan_done) struct snapshot_plan plan = {0};
    struct window window = incident_window(incident);
    int r = snapshot_plan_make(catalog, &window, &plan);

    if (r < 0)
        return r;
    r = 0;
    for (size_t part = 0; part < plan.parts.count && r == 0; part++)
        r = save_part(disk, incident, &plan, part, quota);
    return r;
}

static int save_waits_part(struct disk_manager *disk, const struct incident *incident,
                           const struct snapshot_plan *plan, size_t part,
                           struct incident_quota quota)
{
    const char *store = disk_manager_store(disk);
    _cleanup_free_ char *cpu_path = incident_path(incident, store, part);
    _cleanup_free_ char *path = incident_waits_path(cpu_path);
    uint64_t room = incident_dir_room_for_waits(store, quota),
             estimate = estimate_bytes(plan, part);
    _cleanup_(output_done) struct output output = {0};
    struct snapshot_result result = {.bytes = UINT64_MAX};
    int r = 0;

    if (estimate / 2 <= room) {
        r = disk_manager_make_room(disk, MIN(estimate, room));
        if (r >= 0)
            r = output_open(&output, AT_FDCWD, path, STORE_FILE_MODE);
        if (r >= 0)
            r = snapshot_write(plan, part, &(struct snapshot_options){.reason = incident->reason},
                               output.fd, &result, NULL);
    }
    if (r < 0)
        return r;
    if (result.bytes > room)
        return fail(-EFBIG, "CPU samples leave too little of %s; raise incident-keep-size",
                    format_size(quota.keep_bytes).text);
    disk_manager_expire_incidents(disk, result.bytes);
    r = output_commit(&output);
    disk_manager_wake(disk);
    return r;
}

/* A window without waits is no failure. */
static int save_waits(struct disk_manager *disk, const struct incident *incident,
                      struct incident_quota quota)
{
    const char *store = disk_manager_store(disk);
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS "/" STORE_WAITS, store);
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(snapshot_plan_done) struct snapshot_plan plan = {0};
    struct window window = incident_window(incident);
    int r = catalog_load_waits(&catalog, store, incident->session, &window);

    if (r < 0 || snapshot_plan_make(&catalog, &window, &plan) < 0)
        return r;
    r = make_directories_at(AT_FDCWD, folder, STORE_DIRECTORY_MODE);
    for (size_t part = 0; part < plan.parts.count && r >= 0; part++)
        r = save_waits_part(disk, incident, &plan, part, quota);
    return r;
}

int incident_save(struct disk_manager *disk, const struct incident *incident,
                  struct incident_quota quota)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, disk_manager_store(disk));
    _cleanup_(catalog_done) struct catalog catalog = {0};
    struct incident fitted = *incident;
    int waits_result, r = make_directories_at(AT_FDCWD, folder, STORE_DIRECTORY_MODE);

    if (r >= 0)
        r = catalog_load_session(&catalog, disk_manager_store(disk), incident->session);
    if (r < 0)
        return r;
    while ((r = save_window(disk, &fitted, &catalog, quota)) == TOO_LARGE) {
        if (fitted.before_ns < BEFORE_MIN_NS)
            return fail(-EFBIG, "it is larger than %s; raise incident-keep-size",
                        format_size(quota.keep_bytes).text);
        fitted.before_ns = fitted.before_ns / 3 * 2;
        fitted.after_ns = MIN(fitted.after_ns, fitted.before_ns);
    }
    if (r >= 0 && fitted.before_ns < incident->before_ns)
        log_warning("incident %s holds only %s before the event; raise incident-keep-size",
                    incident->stem, format_duration(fitted.before_ns).text);
    if (r >= 0 && (waits_result = save_waits(disk, &fitted, quota)) < 0)
        log_warning("incident %s has no waits: %s", incident->stem, error_text(waits_result));
    return r;
}
