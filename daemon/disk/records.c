/* What the disk manager writes down: the boots that the store has seen, and what went early. */
#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "disk/state.h"

#define BOOTS_NAME "boots.json"
#define BOOTS_FILE_MAX MiB
#define BOOTS_FILE_DEPTH 4

/* A crash makes old data last longer by up to this. */
#define BOOTS_SAVE_PERIOD_NS NS_PER_HOUR
#define TRIMS_LOG_PERIOD_NS (10 * NS_PER_MIN)

uint64_t disk_manager_age(struct disk_manager *disk_manager, const struct instant *then,
                          const struct instant *now)
{
    SCOPED_LOCK(&disk_manager->state);
    return boots_age(&disk_manager->boots, then, now);
}

void disk_manager_add_trim(struct disk_manager *disk_manager, const struct trim *trim)
{
    size_t known = disk_manager->trims.list.count;

    trims_add(&disk_manager->trims, trim);
    trims_add(&disk_manager->unlogged_trims, trim);
    /* The first loss of its kind does not wait for the next sum. */
    if (disk_manager->trims.list.count > known)
        disk_manager->log_trims_ns = 0;
    disk_manager->must_save_trims = true;
    disk_manager_ring(disk_manager);
}

void disk_manager_forget_trims(struct disk_manager *disk_manager, const char *session,
                               bool of_incidents)
{
    if (!trims_forget(&disk_manager->trims, session, of_incidents))
        return;
    disk_manager->must_save_trims = true;
    disk_manager_ring(disk_manager);
}

void disk_manager_incident_went(struct disk_manager *disk_manager,
                                const struct catalog_entry *incident, bool is_early)
{
    struct trim trim = {
        .limit = LIMIT_INCIDENT_KEEP_SIZE,
        .files = 1,
        .bytes = incident->bytes,
        .end_wall_ns = segment_summary_end(&incident->summary).wall_ns,
        .deleted_wall_ns = wall_ns(),
    };
    SCOPED_LOCK(&disk_manager->state);

    text_copy(trim.session, sizeof(trim.session), incident->summary.session);
    if (is_early)
        disk_manager_add_trim(disk_manager, &trim);
    else
        disk_manager_forget_trims(disk_manager, trim.session, true);
    disk_manager->must_list = true;
    disk_manager_ring(disk_manager);
}

static int load_boots(struct disk_manager *disk_manager)
{
    _cleanup_free_ char *path = xasprintf("%s/" BOOTS_NAME, disk_manager->store);
    _cleanup_(buffer_done) struct buffer text = {0};
    _cleanup_json_ json_object *saved = NULL;
    struct instant now = instant_now();
    int r = read_file_at(AT_FDCWD, path, BOOTS_FILE_MAX, &text);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    r = json_parse_object(buffer_text(&text), text.size, BOOTS_FILE_DEPTH, &saved);
    if (r < 0)
        return fail_context(r, "%s", path);
    boots_from_json(&disk_manager->boots, saved, &now);
    return 0;
}

void disk_manager_load_records(struct disk_manager *disk_manager)
{
    disk_manager_report(&disk_manager->boots_result, load_boots(disk_manager));
    disk_manager_report(&disk_manager->trims_result,
                        trims_load(disk_manager->store, &disk_manager->trims));
    disk_manager->has_unsaved_trims = disk_manager->trims_result == -EBADMSG;
    disk_manager->save_boots_ns = monotonic_ns() + BOOTS_SAVE_PERIOD_NS;
}

/* NULL if the store holds nothing that ages. */
static json_object *describe_boots(struct disk_manager *disk_manager)
{
    struct instant now = instant_now();
    SCOPED_LOCK(&disk_manager->state);

    return disk_manager_footprint(disk_manager) > disk_manager->symbol_bytes
               ? boots_to_json(&disk_manager->boots, &now)
               : NULL;
}

static int save_boots(struct disk_manager *disk_manager)
{
    _cleanup_free_ char *path = xasprintf("%s/" BOOTS_NAME, disk_manager->store);
    _cleanup_json_ json_object *boots = describe_boots(disk_manager);
    const char *text = boots ? json_format(boots) : NULL;

    disk_manager->save_boots_ns = monotonic_ns() + BOOTS_SAVE_PERIOD_NS;
    return text ? write_file_at(AT_FDCWD, path, STORE_FILE_MODE, text, strlen(text)) : 0;
}

/* False if the file is up to date. */
static bool copy_unsaved_trims(struct disk_manager *disk_manager, struct trims *ret)
{
    SCOPED_LOCK(&disk_manager->state);

    if (!disk_manager->must_save_trims && !disk_manager->has_unsaved_trims)
        return false;
    disk_manager->must_save_trims = false;
    array_for_each (trim, &disk_manager->trims.list)
        array_push(&ret->list, *trim);
    return true;
}

static void take_unlogged_trims(struct disk_manager *disk_manager, bool is_last, struct trims *ret)
{
    SCOPED_LOCK(&disk_manager->state);

    if (!disk_manager->unlogged_trims.list.count ||
        (!is_last && monotonic_ns() < disk_manager->log_trims_ns))
        return;
    *ret = disk_manager->unlogged_trims;
    disk_manager->unlogged_trims = (struct trims){0};
    disk_manager->log_trims_ns = monotonic_ns() + TRIMS_LOG_PERIOD_NS;
}

void disk_manager_save_records(struct disk_manager *disk_manager, bool is_last)
{
    _cleanup_(array_done) struct trims unsaved = {0};
    _cleanup_(array_done) struct trims unlogged = {0};

    if (copy_unsaved_trims(disk_manager, &unsaved)) {
        disk_manager_report(&disk_manager->trims_result, trims_save(disk_manager->store, &unsaved));
        disk_manager->has_unsaved_trims = disk_manager->trims_result < 0;
    }
    take_unlogged_trims(disk_manager, is_last, &unlogged);
    array_for_each (trim, &unlogged.list) {
        _cleanup_free_ char *line = trim_describe(trim);

        log_warning("%s", line);
    }
    if (is_last || monotonic_ns() >= disk_manager->save_boots_ns)
        disk_manager_report(&disk_manager->boots_result, save_boots(disk_manager));
}
