/*
 * A segment gets its name only once its head is on disk, so every open file can be repaired. After
 * a failed write or sync nothing is tried again: the kernel may have dropped the pages, and would
 * report success the second time.
 */
#include "disk/segment_sink.h"

#include "base/output.h"
#include "disk/state.h"
#include "store/repair.h"
#include "segment/segment_writer.h"

#include <sys/stat.h>
#include <unistd.h>

/* A limit holds at least this many segments, so that expiry takes history in small steps. */
#define SEGMENTS_PER_LIMIT 4

/* For a head and a tail, beside the preamble. */
#define EMPTY_SEGMENT_BOUND (8 * KiB)

struct series {
    struct keeper *keeper;
    struct shelf *shelf;
    struct retention retention;
    bool has_begun;

    /* The open segment, if `writer` is set. */
    struct segment_writer *writer;
    int fd;
    char *path;
    struct kept_segment synced;
    bool has_rounds;
    uint64_t samples, raw_bytes; /* with the round that is being written */
};

int series_open(struct keeper *keeper, const char *session, const struct retention *retention,
                struct series **ret)
{
    SCOPED_LOCK(&keeper->state);
    struct shelf *shelf = keeper_get_shelf(keeper, session);

    if (shelf->has_series)
        return fail(-EBUSY, "session %s is recording already", session);
    shelf->has_series = true;
    shelf->series_sequence = UINT64_MAX;
    shelf->in_use_since_wall_ns = wall_ns();
    *ret = xnew(struct series);
    **ret = (struct series){.keeper = keeper, .shelf = shelf, .retention = *retention, .fd = -1};
    return 0;
}

static void close_file(struct series *series)
{
    segment_writer_free(take_ptr(&series->writer));
    close_fd(&series->fd);
    free(take_ptr(&series->path));
}

/* Hands the file, as `synced` describes it, over to the keeper. `disk` is held. */
static void hand_over(struct series *series)
{
    close_file(series);
    SCOPED_LOCK(&series->keeper->state);
    series->shelf->open = series->synced;
    shelf_close_open(series->shelf);
    keeper_ring(series->keeper);
}

static bool is_lack_of_room(int error)
{
    return error == -ENOSPC || error == -EDQUOT || error == -EFBIG;
}

/* One code for every kind of full disk. */
static int as_series_error(int error)
{
    return fail(is_lack_of_room(error) ? -ENOSPC : error, "%s", error_text(error));
}

/* `disk` is held. */
static int give_up_locked(struct series *series, int error, enum segment_end end)
{
    _cleanup_free_ char *message = xstrdup(error_text(error));

    /* If this fails too, repair still keeps only whole, sound rounds. */
    (void)segment_cut_back(series->fd, series->synced.bytes, series->synced.span.end_ns, end);
    hand_over(series);
    return as_series_error(fail(error, "%s", message));
}

/* Or else a disk with room for a head but not for a round would fill with empty segments. */
static void discard_empty(struct series *series)
{
    (void)unlink(series->path);
    close_file(series);
    SCOPED_LOCK(&series->keeper->state);
    series->shelf->has_open = false;
    series->shelf->open_footprint = 0;
    series->shelf->next_sequence = series->synced.name.sequence;
}

static int give_up(struct series *series, int error)
{
    SCOPED_LOCK(&series->keeper->disk);

    if (!series->has_rounds) {
        discard_empty(series);
        return as_series_error(error);
    }
    return give_up_locked(series, error,
                          is_lack_of_room(error) ? SEGMENT_DISK_FULL : SEGMENT_IO_ERROR);
}

static void abandon(struct series *series)
{
    SCOPED_LOCK(&series->keeper->disk);
    hand_over(series);
}

void series_free(struct series *series)
{
    if (!series)
        return;
    if (series->writer)
        abandon(series);
    SCOPED_LOCK(&series->keeper->state);
    series->shelf->has_series = false;
    keeper_ring(series->keeper);
    free(series);
}

bool series_has_segment(struct series *series)
{
    struct stat status;

    /* By name, so that a store that was moved away counts as deleted. */
    if (!series->writer || stat(series->path, &status) == 0 || errno != ENOENT)
        return series->writer != NULL;
    abandon(series);
    keeper_wake(series->keeper);
    return false;
}

/* Sets aside room for the open segment to be BYTES long; true if nothing must go for that. */
static bool set_aside(struct series *series, uint64_t bytes)
{
    SCOPED_LOCK(&series->keeper->state);
    series->shelf->open_footprint = retention_footprint(bytes);
    return keeper_has_room(series->keeper, series->shelf);
}

/* Room for sealing is always included, so a limit never leaves a segment unsealed. */
static int reserve(struct series *series, uint64_t extra)
{
    uint64_t sealed_size =
        segment_writer_size(series->writer) + segment_writer_tail_bound(series->writer);

    return set_aside(series, sealed_size + extra) ? 0 : keeper_make_room(series->keeper, 0);
}

/* The folder's own name must be durable too, or a power cut could take all that is in it. */
static int make_folder(const struct series *series)
{
    _cleanup_free_ char *sessions = xasprintf("%s/" STORE_SESSIONS, series->keeper->store);
    const char *folders[] = {sessions, series->shelf->folder};
    int r = 0;

    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(folders); i++) {
        if (mkdir(folders[i], STORE_DIRECTORY_MODE) < 0) {
            r = errno == EEXIST ? 0 : fail_errno("cannot create %s", folders[i]);
        } else {
            (void)chmod(folders[i], STORE_DIRECTORY_MODE); /* whatever the umask */
            r = sync_parent_at(AT_FDCWD, folders[i]);
        }
    }
    return r;
}

/* Not when the series is opened: a start that then fails must cost no history. */
static void impose_retention(struct series *series)
{
    SCOPED_LOCK(&series->keeper->state);

    series->shelf->retention = series->retention;
    if (!series->has_begun)
        series->shelf->series_sequence = series->shelf->next_sequence;
    series->has_begun = true;
}

static int prepare_folder(struct series *series, uint64_t bytes)
{
    int r = keeper_claim_store(series->keeper);

    if (r >= 0 && !series->shelf->is_listed)
        r = keeper_list_shelf(series->keeper, series->shelf);
    if (r < 0)
        return r;
    impose_retention(series);
    set_aside(series, bytes);
    r = keeper_enforce(series->keeper, 0, NULL);
    return r < 0 ? r : make_folder(series);
}

static int create_file(struct series *series, const struct description *description)
{
    _cleanup_(output_done) struct output output = {0};
    struct flock lock = {.l_type = F_WRLCK};
    int r = output_open(&output, AT_FDCWD, series->path, STORE_FILE_MODE);

    if (r < 0)
        return r;
    series->fd = fcntl(output.fd, F_DUPFD_CLOEXEC, 3);
    if (series->fd < 0)
        return fail_errno("cannot write %s", series->path);
    /* It only tells readers that we are alive, so a file system without locks will do. */
    (void)fcntl(series->fd, F_OFD_SETLK, &lock);
    r = segment_writer_open(series->fd, description, false, &series->writer);
    if (r < 0)
        return fail_context(r, "%s", series->path);
    r = output_commit(&output);
    if (r < 0)
        (void)unlink(series->path);
    return r;
}

static void announce(struct series *series)
{
    SCOPED_LOCK(&series->keeper->state);
    struct shelf *shelf = series->shelf;

    segment_writer_follow(series->writer, shelf->end_wall_ns);
    shelf->open = shelf->first_round = series->synced;
    shelf->has_open = true;
    shelf->next_sequence = shelf->open.name.sequence + 1;
    shelf->in_use_since_wall_ns = MIN(wall_ns(), span_wall_start(&shelf->open.span));
}

static int begin_locked(struct series *series, const struct description *given)
{
    struct description description = *given; /* borrows all that it points to */
    struct span span = {given->boot, given->anchor, given->start_ns, given->start_ns};
    struct segment_name name = {span_wall_start(&span) / (int64_t)NS_PER_SEC, 0, true};
    int r = prepare_folder(series, given->preamble.size + EMPTY_SEGMENT_BOUND);

    if (r < 0)
        return r;
    name.start_sec = MAX(name.start_sec, 0);
    name.sequence = description.sequence = series->shelf->next_sequence;
    description.session = series->shelf->session;
    description.retention = series->retention;
    series->path = segment_name_path(series->shelf->folder, &name);
    r = create_file(series, &description);
    if (r < 0)
        return r;
    series->synced = (struct kept_segment){name, span, segment_writer_size(series->writer), 0};
    series->has_rounds = false;
    series->samples = 0;
    series->raw_bytes = given->preamble.size;
    announce(series);
    return 0;
}

int series_begin(struct series *series, const struct description *description)
{
    SCOPED_LOCK(&series->keeper->disk);
    int r = begin_locked(series, description);

    if (r >= 0)
        return 0;
    close_file(series);
    set_aside(series, 0);
    return as_series_error(r);
}

static int write_failed(struct series *series, int error)
{
    return give_up(series, fail_context(error, "%s", series->path));
}

int series_append(struct series *series, const void *chunks, size_t size)
{
    struct cursor cursor = cursor_over(chunks, size);
    struct chunk chunk;
    int r = reserve(series, size);

    if (r < 0)
        return give_up(series, r);
    r = segment_writer_append(series->writer, chunks, size);
    if (r < 0)
        return write_failed(series, r);
    while (chunk_next(&cursor, &chunk)) {
        series->samples += chunk.info.samples;
        series->raw_bytes += chunk.info.raw_size;
    }
    return 0;
}

static void note_sync(struct series *series, uint64_t end_ns)
{
    series->synced.bytes = segment_writer_size(series->writer);
    series->synced.samples = series->samples;
    series->synced.span.end_ns = MAX(series->synced.span.end_ns, end_ns);

    SCOPED_LOCK(&series->keeper->state);
    series->shelf->open.bytes = series->synced.bytes;
    series->shelf->open.samples = series->synced.samples;
    series->shelf->open.span = series->synced.span;
    if (!series->has_rounds)
        series->shelf->first_round = series->synced;
    series->has_rounds = true;
}

int series_end_round(struct series *series, uint64_t end_ns)
{
    int r;

    keeper_measure_disk(series->keeper);
    r = reserve(series, 0);
    if (r < 0)
        return give_up(series, r);
    r = segment_writer_end_round(series->writer);
    if (r >= 0)
        r = segment_writer_mark_progress(series->writer, end_ns);
    if (r >= 0 && fdatasync(series->fd) < 0)
        r = fail_errno("cannot sync");
    if (r < 0)
        return write_failed(series, r);
    note_sync(series, end_ns);
    return 0;
}

int series_seal(struct series *series, enum segment_end end)
{
    if (!series_has_segment(series))
        return 0;
    SCOPED_LOCK(&series->keeper->disk);
    int r = segment_writer_finish(series->writer, end);

    r = r < 0 ? fail_context(r, "%s", series->path) : segment_publish(series->fd, series->path);
    /* Once it has the sealed name it is whole, and must not be cut, though the name may not last.
     */
    if (r < 0 && access(series->path, F_OK) == 0)
        return give_up_locked(series, r, end);
    series->synced.name.is_open = false;
    series->synced.bytes = segment_writer_size(series->writer);
    hand_over(series);
    return r == -ENOENT ? 0 : r;
}

static uint64_t size_limit(const struct series *series)
{
    SCOPED_LOCK(&series->keeper->state);
    struct segment_budgets budgets = keeper_budgets(series->keeper);
    uint64_t writers = 0;

    array_for_each (shelf, &series->keeper->shelves)
        writers += (*shelf)->has_series;
    return MIN(MIN(budgets.by_max_size, budgets.by_keep_free) / MAX(writers, 1),
               series->retention.keep_size ?: UINT64_MAX);
}

bool series_wants_rotation(const struct series *series)
{
    const struct span *span = &series->synced.span;
    uint64_t keep_time_ns = series->retention.keep_time_ns;

    if (!series->writer)
        return false;
    return (keep_time_ns && span->end_ns - span->start_ns >= keep_time_ns) ||
           series_size(series) + segment_writer_tail_bound(series->writer) >=
               size_limit(series) / SEGMENTS_PER_LIMIT;
}

uint64_t series_size(const struct series *series)
{
    return series->writer ? segment_writer_size(series->writer) : 0;
}

uint64_t series_raw_size(const struct series *series)
{
    return series->writer ? series->raw_bytes : 0;
}
