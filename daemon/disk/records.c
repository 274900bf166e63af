/* What the keeper writes down: the boots that the store has seen, and what went early. */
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

uint64_t keeper_age(struct keeper *keeper, const struct instant *then, const struct instant *now)
{
    SCOPED_LOCK(&keeper->state);
    return boots_age(&keeper->boots, then, now);
}

void keeper_add_trim(struct keeper *keeper, const struct trim *trim)
{
    size_t known = keeper->trims.list.count;

    trims_add(&keeper->trims, trim);
    trims_add(&keeper->unlogged_trims, trim);
    /* The first loss of its kind does not wait for the next sum. */
    if (keeper->trims.list.count > known)
        keeper->log_trims_ns = 0;
    keeper->must_save_trims = true;
    keeper_ring(keeper);
}

void keeper_forget_trims(struct keeper *keeper, const char *session, bool of_incidents)
{
    if (!trims_forget(&keeper->trims, session, of_incidents))
        return;
    keeper->must_save_trims = true;
    keeper_ring(keeper);
}

void keeper_incident_went(struct keeper *keeper, const struct catalog_entry *incident,
                          bool is_early)
{
    struct trim trim = {
        .limit = LIMIT_INCIDENT_KEEP_SIZE,
        .files = 1,
        .bytes = incident->bytes,
        .end_wall_ns = segment_summary_end(&incident->summary).wall_ns,
        .deleted_wall_ns = wall_ns(),
    };
    SCOPED_LOCK(&keeper->state);

    text_copy(trim.session, sizeof(trim.session), incident->summary.session);
    if (is_early)
        keeper_add_trim(keeper, &trim);
    else
        keeper_forget_trims(keeper, trim.session, true);
    keeper->must_list = true;
    keeper_ring(keeper);
}

static int load_boots(struct keeper *keeper)
{
    _cleanup_free_ char *path = xasprintf("%s/" BOOTS_NAME, keeper->store);
    _cleanup_(buffer_done) struct buffer text = {0};
    _cleanup_json_ json_object *saved = NULL;
    struct instant now = instant_now();
    int r = read_file_at(AT_FDCWD, path, BOOTS_FILE_MAX, &text);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    r = json_parse_object(buffer_text(&text), text.size, BOOTS_FILE_DEPTH, &saved);
    if (r < 0)
        return fail_context(r, "%s", path);
    boots_from_json(&keeper->boots, saved, &now);
    return 0;
}

void keeper_load_records(struct keeper *keeper)
{
    keeper_report(&keeper->boots_result, load_boots(keeper));
    keeper_report(&keeper->trims_result, trims_load(keeper->store, &keeper->trims));
    keeper->has_unsaved_trims = keeper->trims_result == -EBADMSG;
    keeper->save_boots_ns = monotonic_ns() + BOOTS_SAVE_PERIOD_NS;
}

/* NULL if the store holds nothing that ages. */
static json_object *describe_boots(struct keeper *keeper)
{
    struct instant now = instant_now();
    SCOPED_LOCK(&keeper->state);

    return keeper_footprint(keeper) > keeper->symbol_bytes ? boots_to_json(&keeper->boots, &now)
                                                           : NULL;
}

static int save_boots(struct keeper *keeper)
{
    _cleanup_free_ char *path = xasprintf("%s/" BOOTS_NAME, keeper->store);
    _cleanup_json_ json_object *boots = describe_boots(keeper);
    const char *text = boots ? json_format(boots) : NULL;

    keeper->save_boots_ns = monotonic_ns() + BOOTS_SAVE_PERIOD_NS;
    return text ? write_file_at(AT_FDCWD, path, STORE_FILE_MODE, text, strlen(text)) : 0;
}

/* False if the file is up to date. */
static bool copy_unsaved_trims(struct keeper *keeper, struct trims *ret)
{
    SCOPED_LOCK(&keeper->state);

    if (!keeper->must_save_trims && !keeper->has_unsaved_trims)
        return false;
    keeper->must_save_trims = false;
    array_for_each (trim, &keeper->trims.list)
        array_push(&ret->list, *trim);
    return true;
}

static void take_unlogged_trims(struct keeper *keeper, bool is_last, struct trims *ret)
{
    SCOPED_LOCK(&keeper->state);

    if (!keeper->unlogged_trims.list.count || (!is_last && monotonic_ns() < keeper->log_trims_ns))
        return;
    *ret = keeper->unlogged_trims;
    keeper->unlogged_trims = (struct trims){0};
    keeper->log_trims_ns = monotonic_ns() + TRIMS_LOG_PERIOD_NS;
}

void keeper_save_records(struct keeper *keeper, bool is_last)
{
    _cleanup_(array_done) struct trims unsaved = {0};
    _cleanup_(array_done) struct trims unlogged = {0};

    if (copy_unsaved_trims(keeper, &unsaved)) {
        keeper_report(&keeper->trims_result, trims_save(keeper->store, &unsaved));
        keeper->has_unsaved_trims = keeper->trims_result < 0;
    }
    take_unlogged_trims(keeper, is_last, &unlogged);
    array_for_each (trim, &unlogged.list) {
        _cleanup_free_ char *line = trim_describe(trim);

        log_warning("%s", line);
    }
    if (is_last || monotonic_ns() >= keeper->save_boots_ns)
        keeper_report(&keeper->boots_result, save_boots(keeper));
}
