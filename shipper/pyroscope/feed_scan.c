#include "pyroscope/feed_scan.h"

#include "base/log.h"
#include "base/text.h"
#include "failure.h"

#include <inttypes.h>

/* SESSION/STEM: the wall time up to which the segment has been cut, or FINISHED. */
#define KEY_CUT "cut/"
#define FINISHED INT64_MAX

/* Of one segment at one look. Only a file whose times are nonsense has more. */
#define SLICES_MAX 50000

static int64_t next_minute(int64_t wall)
{
    return (wall / (int64_t)NS_PER_MIN + 1) * (int64_t)NS_PER_MIN;
}

static int64_t oldest_accepted_ns(const struct shipment *shipment)
{
    return MAX(wall_ns() - (int64_t)shipment->options->pyroscope.max_age_ns, 0);
}

bool feed_slice_of(const struct shipment *shipment, const char *key, struct slice *ret)
{
    char *end;

    ret->start_ns = strtoll(strrchr(key, '/') + 1, &end, 10);
    ret->end_ns = *end == '-' ? strtoll(end + 1, NULL, 10) : 0;
    return ret->end_ns > ret->start_ns && ret->start_ns >= oldest_accepted_ns(shipment);
}

/* Passes over the minutes that are too old. Those from before the first start are not a loss. */
static int64_t skip_old(const struct shipment *shipment, struct upload_log *upload_log,
                        struct slice rest)
{
    int64_t oldest_ns = oldest_accepted_ns(shipment), start_ns;

    if (rest.start_ns >= oldest_ns || rest.start_ns >= rest.end_ns)
        return rest.start_ns;
    start_ns = MIN(next_minute(oldest_ns), rest.end_ns);
    if (!upload_log->is_new)
        upload_log_add(upload_log, TOTAL_EXPIRED,
                       ((uint64_t)(start_ns - rest.start_ns) + NS_PER_MIN - 1) / NS_PER_MIN);
    return start_ns;
}

/* Returns how far it came. */
static int64_t cut(const struct shipment *shipment, struct upload_log *upload_log, const char *name,
                   const struct segment *segment, int64_t position_ns)
{
    const struct span *span = &segment->summary.span;
    int64_t end_ns = span_wall_end(span);

    position_ns = MAX(position_ns, span_wall_start(span));
    position_ns = skip_old(shipment, upload_log, (struct slice){position_ns, end_ns});
    for (int count = 0; position_ns < end_ns && count < SLICES_MAX; count++) {
        struct slice slice = {position_ns, MIN(next_minute(position_ns), end_ns)};
        _cleanup_free_ char *key = NULL;

        if (next_minute(position_ns) > end_ns && segment->is_live && !shipment->once)
            break;
        slice = query_context_fit(segment, slice);
        key = xasprintf(KEY_SLICE "%s/%" PRId64 "-%" PRId64, name, slice.start_ns, slice.end_ns);
        upload_log_set(upload_log, key, ENTRY_WAITING, slice.end_ns);
        position_ns = slice.end_ns;
    }
    return MAX(position_ns, 0);
}

static int cut_segment(const struct shipment *shipment, struct upload_log *upload_log,
                       const struct stored_segment *stored)
{
    _cleanup_free_ char *key = inventory_key(KEY_CUT, stored);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    const char *name = key + strlen(KEY_CUT);
    int64_t position_ns = upload_log_value(upload_log, key);
    int r = position_ns == FINISHED ? 0 : inventory_open(shipment->store, name, &segment);

    if (r > 0)
        position_ns = cut(shipment, upload_log, name, segment, position_ns);
    /* An open file may be unreadable only because it has just been made. */
    r = stored->name.is_open ? 0 : inventory_judge_reading(r);
    if (r == -EOBJECT_REFUSED) {
        log_error("pyroscope: segment %s is set aside: %s", name, error_text(r));
        upload_log_add(upload_log, TOTAL_REFUSED, 1);
        r = 0;
    }
    if (r >= 0 && !stored->name.is_open)
        position_ns = FINISHED;
    upload_log_set(upload_log, key, ENTRY_NOTE, position_ns)->seen = true;
    return r;
}

static bool is_slice_wanted(const struct shipment *shipment, const struct entry *entry)
{
    struct slice slice;

    return entry && entry->state == ENTRY_WAITING && feed_slice_of(shipment, entry->key, &slice);
}

static void sweep_slices(const struct shipment *shipment, struct upload_log *upload_log)
{
    map_for_each (slot, &upload_log->entries) {
        struct entry *entry = slot->value;
        const char *part = text_after_prefix(entry->key, KEY_PART);
        _cleanup_free_ char *slice_key = NULL;

        if (text_after_prefix(entry->key, KEY_SLICE))
            entry->seen = is_slice_wanted(shipment, entry);
        if (!part || !strchr(part, '/'))
            continue;
        slice_key = xstrndup(part, (size_t)(strrchr(part, '/') - part));
        entry->seen = is_slice_wanted(shipment, upload_log_find(upload_log, slice_key));
    }
    upload_log_add(upload_log, TOTAL_EXPIRED, upload_log_sweep(upload_log, KEY_SLICE));
    upload_log_sweep(upload_log, KEY_PART);
}

int feed_scan(struct inventory *inventory, const struct shipment *shipment,
              struct upload_log *upload_log)
{
    int relisted = inventory_refresh(inventory, shipment->store), result = 0;

    if (relisted < 0)
        return relisted;
    array_for_each (segment, &inventory->segments) {
        int r = relisted || segment->name.is_open ? cut_segment(shipment, upload_log, segment) : 0;

        if (r < 0) {
            result = r;
            inventory->stamp = 0;
        }
    }
    if (relisted) {
        upload_log_add(upload_log, TOTAL_EXPIRED, inventory_count_missed(inventory, upload_log));
        upload_log_sweep(upload_log, KEY_CUT);
    }
    if (relisted || upload_log->waiting)
        sweep_slices(shipment, upload_log);
    return result;
}
