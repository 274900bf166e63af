#include "disk/session_dir.h"

#include "base/log.h"
#include "base/text.h"
#include "store/repair.h"

#include <sys/stat.h>
#include <unistd.h>

#define REFUSALS_LOGGED_MAX 5

struct session_dir *session_dir_new(const char *store, const char *session)
{
    struct session_dir *session_dir = xnew(struct session_dir);

    session_dir->session = xstrdup(session);
    session_dir->folder = session_folder(store, session);
    session_dir->next_sequence = 1;
    return session_dir;
}

void session_dir_free(struct session_dir *session_dir)
{
    array_free(&session_dir->segments.list);
    free(session_dir->session);
    free(session_dir->folder);
    free(session_dir);
}

static bool same_file(const struct segment_name *a, const struct segment_name *b)
{
    return a->sequence == b->sequence && a->start_sec == b->start_sec && a->is_open == b->is_open;
}

/* A file is ours if it has our footer or our signature, however damaged the rest. */
static int list_new(const struct session_dir *session_dir, const struct segment_name *name,
                    struct session_dir_listing *listing)
{
    _cleanup_free_ char *path = segment_name_path(session_dir->folder, name);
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
    if (r >= 0 && !streq(outline.summary.session, session_dir->session))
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

int session_dir_list(const struct session_dir *session_dir, struct session_dir_listing *ret)
{
    _cleanup_(segment_names_done) struct segment_names names = {0};
    const struct kept_segment *known = session_dir->segments.list.items;
    size_t at = 0, n_known = session_dir->segments.list.count, refused = 0;
    int r = segment_names_list(session_dir->folder, &names);

    if (r < 0)
        return r;
    *ret = (struct session_dir_listing){0};
    array_for_each (name, &names.list) {
        r = 0;
        while (at < n_known && known[at].name.sequence < name->sequence)
            at++;
        if (at < n_known && same_file(&known[at].name, name)) {
            array_push(&ret->segments.list, known[at]);
            ret->has_retention = false; /* only the newest segment's counts */
        } else if (!session_dir->has_open || !same_file(&session_dir->open.name, name)) {
            r = list_new(session_dir, name, ret);
            if (r < 0 && !session_dir->is_listed && refused++ < REFUSALS_LOGGED_MAX)
                log_warning("leaving alone %s", error_text(r));
        }
        if (r != -ENOTSEGMENT)
            ret->last_sequence = name->sequence;
    }
    return 0;
}

static void recount(struct session_dir *session_dir)
{
    session_dir->bytes = session_dir->footprint = 0;
    session_dir->end_wall_ns = 0;
    array_for_each (segment, &session_dir->segments.list) {
        session_dir->bytes += segment->bytes;
        session_dir->footprint += retention_footprint(segment->bytes);
        session_dir->end_wall_ns = MAX(session_dir->end_wall_ns, span_wall_end(&segment->span));
    }
}

void session_dir_adopt(struct session_dir *session_dir, struct session_dir_listing *listing)
{
    array_free(&session_dir->segments.list);
    session_dir->segments = listing->segments;
    listing->segments = (struct kept_segments){0};
    session_dir->next_sequence = MAX(session_dir->next_sequence, listing->last_sequence + 1);
    if (listing->has_retention && !session_dir->has_segment_sink)
        session_dir->retention = listing->retention;
    session_dir->is_listed = true;
    recount(session_dir);
}

void session_dir_close_open(struct session_dir *session_dir)
{
    array_push(&session_dir->segments.list, session_dir->open);
    session_dir->has_open = false;
    session_dir->open_footprint = 0;
    recount(session_dir);
}

void session_dir_drop_expiring(struct session_dir *session_dir)
{
    struct kept_segment *segments = session_dir->segments.list.items;

    if (!session_dir->n_expiring)
        return;
    session_dir->segments.list.count -= session_dir->n_expiring;
    memmove(segments, segments + session_dir->n_expiring,
            session_dir->segments.list.count * sizeof(*segments));
    session_dir->n_expiring = 0;
    recount(session_dir);
}

int session_dir_unlink_expiring(const struct session_dir *session_dir)
{
    int r = 0;

    for (size_t i = 0; i < session_dir->n_expiring; i++) {
        _cleanup_free_ char *path =
            segment_name_path(session_dir->folder, &session_dir->segments.list.items[i].name);

        if (unlink(path) < 0 && errno != ENOENT)
            r = fail_errno("cannot delete %s", path);
    }
    return r;
}

int session_dir_repair(const struct session_dir *session_dir)
{
    int repaired = 0, failure = 0;

    array_for_each (segment, &session_dir->segments.list) {
        _cleanup_free_ char *path = NULL;
        int r;

        /* Without its head a file cannot be repaired; it only expires. */
        if (!segment->name.is_open || !segment->span.end_ns)
            continue;
        path = segment_name_path(session_dir->folder, &segment->name);
        r = segment_repair(path);
        if (r >= 0)
            log_info("repaired %s, with %s samples", path, format_count(segment->samples).text);
        else if (r != -ENOENT)
            failure = r;
        repaired += r >= 0;
    }
    return failure < 0 ? failure : repaired;
}
