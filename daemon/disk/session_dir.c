#include "disk/session_dir.h"

#include "base/file.h"
#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "config/settings.h"
#include "store/catalog.h"
#include "store/repair.h"
#include "symbols/runtime_symbols.h"

#include <sys/stat.h>
#include <unistd.h>

#define REFUSALS_LOGGED_MAX 5

/* The present rate is that of this much recording. */
#define RECENT_NS NS_PER_HOUR

struct session_dir *session_dir_new(const char *store, const char *session, enum stream_kind stream)
{
    struct session_dir *dir = xnew(struct session_dir);

    dir->session = xstrdup(session);
    dir->folder = stream_folder(store, session, stream);
    dir->stream = stream;
    dir->next_sequence = 1;
    dir->archive_after_ns = ARCHIVE_AUTO;
    return dir;
}

void session_dir_free(struct session_dir *dir)
{
    array_free(&dir->segments.list);
    free(dir->session);
    free(dir->folder);
    free(dir);
}

static bool same_file(const struct segment_name *a, const struct segment_name *b)
{
    return a->sequence == b->sequence && a->start_sec == b->start_sec && a->is_open == b->is_open &&
           a->is_packed == b->is_packed;
}

/* A file is ours if it has our footer or our signature, however damaged the rest. */
static int list_new(const struct session_dir *dir, const struct segment_name *name,
                    struct session_dir_listing *listing)
{
    _cleanup_free_ char *path = segment_name_path(dir->folder, name);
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
    if (r >= 0 && !streq(outline.summary.session, dir->session))
        return fail(-EXDEV, "%s: it belongs to another session", path);
    if (r >= 0 && outline.summary.stream != dir->stream)
        return fail(-EXDEV, "%s: it belongs to another stream", path);
    if (r >= 0 && outline.is_live)
        return fail(-EXDEV, "%s: another daemon is writing it", path);
    if (r < 0 && r != -EBADMSG)
        return r;
    if (r >= 0) {
        segment.span = outline.summary.span;
        segment.samples = outline.summary.samples;
        segment.unpacked_bytes = outline.unpacked_size;
        listing->retention = outline.summary.retention;
        listing->has_retention = true;
    }
    segment.bytes = (uint64_t)status.st_size;
    array_push(&listing->segments.list, segment);
    return 0;
}

static uint64_t read_archive_after(const struct session_dir *dir, const struct segment_name *name)
{
    _cleanup_free_ char *path = segment_name_path(dir->folder, name);
    _cleanup_(segment_freep) struct segment *segment = NULL;

    return settings_archive_after(segment_open(path, &segment) >= 0 ? segment->description.settings
                                                                    : NULL);
}

int session_dir_list(const struct session_dir *dir, struct session_dir_listing *ret)
{
    _cleanup_(segment_names_done) struct segment_names names = {0};
    const struct kept_segment *known = dir->segments.list.items;
    size_t at = 0, n_known = dir->segments.list.count, refused = 0;
    int r = segment_names_list(dir->folder, &names);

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
        } else if (!dir->has_open || !same_file(&dir->open.name, name)) {
            r = list_new(dir, name, ret);
            if (r < 0 && !dir->is_listed && refused++ < REFUSALS_LOGGED_MAX)
                log_warning("leaving alone %s", error_text(r));
        }
        if (r != -ENOTSEGMENT)
            ret->last_sequence = name->sequence;
    }
    if (ret->has_retention)
        ret->archive_after_ns = read_archive_after(dir, &array_last(&ret->segments.list)->name);
    return 0;
}

static void recount(struct session_dir *dir)
{
    dir->bytes = dir->footprint = 0;
    dir->end_wall_ns = 0;
    array_for_each (segment, &dir->segments.list) {
        dir->bytes += segment->bytes;
        dir->footprint += retention_footprint(segment->bytes);
        dir->end_wall_ns = MAX(dir->end_wall_ns, span_wall_end(&segment->span));
    }
}

void session_dir_adopt(struct session_dir *dir, struct session_dir_listing *listing)
{
    array_free(&dir->segments.list);
    dir->segments = listing->segments;
    listing->segments = (struct kept_segments){0};
    dir->next_sequence = MAX(dir->next_sequence, listing->last_sequence + 1);
    if (listing->has_retention && !dir->has_sink) {
        dir->retention = listing->retention;
        dir->archive_after_ns = listing->archive_after_ns;
    }
    dir->is_listed = true;
    recount(dir);
}

void session_dir_note_segment(struct session_dir *dir, enum segment_step step,
                              const struct kept_segment *segment)
{
    switch (step) {
    case SEGMENT_STEP_BEGUN:
        dir->open = dir->first_round = *segment;
        dir->has_open = true;
        dir->next_sequence = segment->name.sequence + 1;
        dir->in_use_since_wall_ns = MIN(wall_ns(), span_wall_start(&segment->span));
        return;
    case SEGMENT_STEP_SYNCED:
        if (!dir->has_rounds)
            dir->first_round = *segment;
        dir->has_rounds = true;
        /* Not the name, which others read without this lock. */
        dir->open.bytes = segment->bytes;
        dir->open.samples = segment->samples;
        dir->open.span = segment->span;
        return;
    case SEGMENT_STEP_CLOSED:
        array_push(&dir->segments.list, *segment);
        recount(dir);
        break;
    case SEGMENT_STEP_DISCARDED:
        dir->next_sequence = segment->name.sequence;
        break;
    }
    dir->has_open = dir->has_rounds = false;
    dir->open_footprint = 0;
}

void session_dir_drop_expiring(struct session_dir *dir)
{
    struct kept_segment *segments = dir->segments.list.items;

    if (!dir->n_expiring)
        return;
    dir->segments.list.count -= dir->n_expiring;
    memmove(segments, segments + dir->n_expiring, dir->segments.list.count * sizeof(*segments));
    dir->n_expiring = 0;
    recount(dir);
}

struct kept_segment *session_dir_find(const struct session_dir *dir,
                                      const struct segment_name *name)
{
    array_for_each (segment, &dir->segments.list)
        if (same_file(&segment->name, name))
            return segment;
    return NULL;
}

void session_dir_note_packed(struct session_dir *dir, struct kept_segment *segment, uint64_t bytes)
{
    segment->name.is_packed = true;
    segment->unpacked_bytes = segment->bytes;
    segment->bytes = bytes;
    recount(dir);
}

uint64_t unpacked_footprint(const struct kept_segment *segment)
{
    return retention_footprint(segment->name.is_packed ? segment->unpacked_bytes : segment->bytes);
}

int session_dir_unlink_expiring(const struct session_dir *dir)
{
    int r = 0;

    for (size_t i = 0; i < dir->n_expiring; i++) {
        _cleanup_free_ char *path =
            segment_name_path(dir->folder, &dir->segments.list.items[i].name);

        if (unlink(path) < 0 && errno != ENOENT)
            r = fail_errno("cannot delete %s", path);
    }
    return r;
}

/* Its writer would have done so as it sealed. Only stock perf needs the file. */
static void save_runtime_symbols(const char *path, const char *store)
{
    _cleanup_(runtime_symbols_done) struct runtime_symbols symbols = {0};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_SYMBOLS, store);
    _cleanup_close_ int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    uint64_t growth;

    if (fd < 0 || segment_open(path, &segment) < 0)
        return;
    runtime_symbols_add_segment(&symbols, segment);
    (void)runtime_symbols_save(&symbols, fd, false, UINT64_MAX, &growth);
}

int session_dir_repair(const struct session_dir *dir, const char *store)
{
    int repaired = 0, failure = 0;

    array_for_each (segment, &dir->segments.list) {
        _cleanup_free_ char *path = NULL;
        int r;

        /* Without its head a file cannot be repaired; it only expires. */
        if (!segment->name.is_open || !segment->span.end_ns)
            continue;
        path = segment_name_path(dir->folder, &segment->name);
        save_runtime_symbols(path, store);
        r = segment_repair(path);
        if (r >= 0)
            log_info("repaired %s, with %s samples", path, format_count(segment->samples).text);
        else if (r != -ENOENT)
            failure = r;
        repaired += r >= 0;
    }
    return failure < 0 ? failure : repaired;
}

/*
 * What a crash can leave: a file on its way to its name, the original of a repaired copy, and an
 * archive beside its segment, which is then packed again.
 */
static bool is_leftover(int dir_fd, const char *name)
{
    _cleanup_(segment_freep) struct segment *copy = NULL;
    _cleanup_close_ int fd = -1;
    struct short_text sealed;
    struct segment_name parsed;

    if (name[0] == '.')
        return streq(name + 1 + strspn(name + 1, "0123456789abcdef-"), OUTPUT_TEMPORARY_SUFFIX) &&
               strchr(name, '-');
    if (!segment_name_parse(name, &parsed) || (!parsed.is_open && !parsed.is_packed))
        return false;
    sealed = segment_name_format(
        &(struct segment_name){parsed.start_sec, parsed.sequence, false, false});
    fd = openat(dir_fd, sealed.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || segment_open_fd(fd, sealed.text, &copy) < 0 || !copy->has_footer)
        return false;
    return copy->summary.sequence == parsed.sequence;
}

void session_dir_remove_leftovers(const struct session_dir *dir)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, dir->folder);

    for (struct dirent *entry; directory && (entry = directory_next(directory));)
        if (is_leftover(dirfd(directory), entry->d_name))
            (void)unlinkat(dirfd(directory), entry->d_name, 0);
}

/* A segment's first round is mostly context, so it tells little. 0 until there is a second. */
static double open_bytes_per_ns(const struct session_dir *dir)
{
    if (!dir->has_open || dir->open.span.end_ns <= dir->first_round.span.end_ns)
        return 0;
    return (double)MAX(dir->open.bytes - dir->first_round.bytes, 1) /
           (double)(dir->open.span.end_ns - dir->first_round.span.end_ns);
}

/*
 * The higher of the present rate and the average, so that neither a quiet past nor a quiet night
 * promises too much. Earlier runs do not count, since their settings may have been others.
 */
double session_dir_bytes_per_ns(const struct session_dir *dir)
{
    double bytes = 0, ns = 0, recent = 0;

    if (!dir->has_sink)
        return 0;
    for (size_t i = dir->segments.list.count; i-- > 0;) {
        const struct kept_segment *segment = &dir->segments.list.items[i];
        bool is_recent = ns < (double)RECENT_NS;

        if (segment->name.sequence < dir->sink_sequence)
            break;
        bytes += (double)unpacked_footprint(segment);
        ns += (double)(segment->span.end_ns - segment->span.start_ns);
        if (is_recent && ns > 0)
            recent = bytes / ns;
    }
    return ns > 0 ? MAX(recent, bytes / ns) : open_bytes_per_ns(dir);
}
