#include "disk/session_dir.h"

#include "base/log.h"
#include "base/text.h"
#include "store/repair.h"

#include <sys/stat.h>
#include <unistd.h>

#define REFUSALS_LOGGED_MAX 5

struct shelf *shelf_new(const char *store, const char *session)
{
    struct shelf *shelf = xnew(struct shelf);

    shelf->session = xstrdup(session);
    shelf->folder = session_folder(store, session);
    shelf->next_sequence = 1;
    return shelf;
}

void shelf_free(struct shelf *shelf)
{
    array_free(&shelf->segments.list);
    free(shelf->session);
    free(shelf->folder);
    free(shelf);
}

static bool same_file(const struct segment_name *a, const struct segment_name *b)
{
    return a->sequence == b->sequence && a->start_sec == b->start_sec && a->is_open == b->is_open;
}

/* A file is ours if it has our footer or our signature, however damaged the rest. */
static int list_new(const struct shelf *shelf, const struct segment_name *name,
                    struct shelf_listing *listing)
{
    _cleanup_free_ char *path = segment_name_path(shelf->folder, name);
    struct kept_segment segment = {.name = *name};
    struct segment_outline outline;
    struct stat status;
    int r;

    if (lstat(path, &status) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return fail(-ENOTSEGMENT, "%s: it is not a regular file", path);
    r = segment_read_outline(path, &outline);
    if (r >= 0 && outline.summary.sequence != name->sequence)
        return fail(-ENOTSEGMENT, "%s: the daemon did not write it under this name", path);
    /* Through a link, or in a copy of a folder. Their sequence numbers are not used again. */
    if (r >= 0 && !streq(outline.summary.session, shelf->session))
        return fail(-EXDEV, "%s: it belongs to another session", path);
    if (r >= 0 && outline.is_live)
        return fail(-EXDEV, "%s: another daemon is writing it", path);
    if (r < 0 && r != -EBADMSG)
        return r;
    if (r >= 0) {
        segment.span = outline.summary.span;
        segment.samples = outline.summary.samples;
        listing->retention = outline.summary.retention;
        listing->has_retention = true;
    }
    segment.bytes = (uint64_t)status.st_size;
    array_push(&listing->segments.list, segment);
    return 0;
}

int shelf_list(const struct shelf *shelf, struct shelf_listing *ret)
{
    _cleanup_(segment_names_done) struct segment_names names = {0};
    const struct kept_segment *known = shelf->segments.list.items;
    size_t at = 0, n_known = shelf->segments.list.count, refused = 0;
    int r = segment_names_list(shelf->folder, &names);

    if (r < 0)
        return r;
    *ret = (struct shelf_listing){0};
    array_for_each (name, &names.list) {
        r = 0;
        while (at < n_known && known[at].name.sequence < name->sequence)
            at++;
        if (at < n_known && same_file(&known[at].name, name)) {
            array_push(&ret->segments.list, known[at]);
            ret->has_retention = false; /* only the newest segment's counts */
        } else if (!shelf->has_open || !same_file(&shelf->open.name, name)) {
            r = list_new(shelf, name, ret);
            if (r < 0 && !shelf->is_listed && refused++ < REFUSALS_LOGGED_MAX)
                log_warning("leaving alone %s", error_text(r));
        }
        if (r != -ENOTSEGMENT)
            ret->last_sequence = name->sequence;
    }
    return 0;
}

static void recount(struct shelf *shelf)
{
    shelf->bytes = shelf->footprint = 0;
    shelf->end_wall_ns = 0;
    array_for_each (segment, &shelf->segments.list) {
        shelf->bytes += segment->bytes;
        shelf->footprint += retention_footprint(segment->bytes);
        shelf->end_wall_ns = MAX(shelf->end_wall_ns, span_wall_end(&segment->span));
    }
}

void shelf_adopt(struct shelf *shelf, struct shelf_listing *listing)
{
    array_free(&shelf->segments.list);
    shelf->segments = listing->segments;
    listing->segments = (struct kept_segments){0};
    shelf->next_sequence = MAX(shelf->next_sequence, listing->last_sequence + 1);
    if (listing->has_retention && !shelf->has_series)
        shelf->retention = listing->retention;
    shelf->is_listed = true;
    recount(shelf);
}

void shelf_close_open(struct shelf *shelf)
{
    array_push(&shelf->segments.list, shelf->open);
    shelf->has_open = false;
    shelf->open_footprint = 0;
    recount(shelf);
}

void shelf_drop_doomed(struct shelf *shelf)
{
    struct kept_segment *segments = shelf->segments.list.items;

    if (!shelf->n_doomed)
        return;
    shelf->segments.list.count -= shelf->n_doomed;
    memmove(segments, segments + shelf->n_doomed, shelf->segments.list.count * sizeof(*segments));
    shelf->n_doomed = 0;
    recount(shelf);
}

int shelf_unlink_doomed(const struct shelf *shelf)
{
    int r = 0;

    for (size_t i = 0; i < shelf->n_doomed; i++) {
        _cleanup_free_ char *path =
            segment_name_path(shelf->folder, &shelf->segments.list.items[i].name);

        if (unlink(path) < 0 && errno != ENOENT)
            r = fail_errno("cannot delete %s", path);
    }
    return r;
}

int shelf_repair(const struct shelf *shelf)
{
    int repaired = 0, failure = 0;

    array_for_each (segment, &shelf->segments.list) {
        _cleanup_free_ char *path = NULL;
        int r;

        /* Without its head a file cannot be repaired; it only expires. */
        if (!segment->name.is_open || !segment->span.end_ns)
            continue;
        path = segment_name_path(shelf->folder, &segment->name);
        r = segment_repair(path);
        if (r >= 0)
            log_info("repaired %s, with %s samples", path, format_count(segment->samples).text);
        else if (r != -ENOENT)
            failure = r;
        repaired += r >= 0;
    }
    return failure < 0 ? failure : repaired;
}
