/*
 * A segment gets its name only once its head is on disk, so every open file can be repaired. After
 * a failed write or sync nothing is tried again: the kernel may have dropped the pages, and would
 * report success the second time.
 */
#include "disk/segment_sink.h"

#include "base/output.h"
#include "disk/state.h"
#include "segment/segment_writer.h"
#include "store/repair.h"

#include <sys/stat.h>
#include <unistd.h>

/* A limit holds at least this many segments, so that expiry takes history in small steps. */
#define SEGMENTS_PER_LIMIT 4

/* For a head and a tail, beside the preamble. */
#define EMPTY_SEGMENT_BOUND (8 * KiB)

struct segment_sink {
    struct disk_manager *disk_manager;
    struct session_dir *session_dir;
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

int segment_sink_open(struct disk_manager *disk_manager, const char *session,
                      const struct retention *retention, struct segment_sink **ret)
{
    SCOPED_LOCK(&disk_manager->state);
    struct session_dir *session_dir = disk_manager_get_session_dir(disk_manager, session);

    if (session_dir->has_segment_sink)
        return fail(-EBUSY, "session %s is recording already", session);
    session_dir->has_segment_sink = true;
    session_dir->segment_sink_sequence = UINT64_MAX;
    session_dir->in_use_since_wall_ns = wall_ns();
    *ret = xnew(struct segment_sink);
    **ret = (struct segment_sink){.disk_manager = disk_manager,
                                  .session_dir = session_dir,
                                  .retention = *retention,
                                  .fd = -1};
    return 0;
}

static void close_file(struct segment_sink *segment_sink)
{
    segment_writer_free(take_ptr(&segment_sink->writer));
    close_fd(&segment_sink->fd);
    free(take_ptr(&segment_sink->path));
}

/* Hands the file, as `synced` describes it, over to the disk manager. `disk` is held. */
static void hand_over(struct segment_sink *segment_sink)
{
    close_file(segment_sink);
    SCOPED_LOCK(&segment_sink->disk_manager->state);
    segment_sink->session_dir->open = segment_sink->synced;
    session_dir_close_open(segment_sink->session_dir);
    disk_manager_ring(segment_sink->disk_manager);
}

static bool is_lack_of_room(int error)
{
    return error == -ENOSPC || error == -EDQUOT || error == -EFBIG;
}

/* One code for every kind of full disk. */
static int as_segment_sink_error(int error)
{
    return fail(is_lack_of_room(error) ? -ENOSPC : error, "%s", error_text(error));
}

/* `disk` is held. */
static int give_up_locked(struct segment_sink *segment_sink, int error, enum segment_end end)
{
    _cleanup_free_ char *message = xstrdup(error_text(error));

    /* If this fails too, repair still keeps only whole, sound rounds. */
    (void)segment_cut_back(segment_sink->fd, segment_sink->synced.bytes,
                           segment_sink->synced.span.end_ns, end);
    hand_over(segment_sink);
    return as_segment_sink_error(fail(error, "%s", message));
}

/* Or else a disk with room for a head but not for a round would fill with empty segments. */
static void discard_empty(struct segment_sink *segment_sink)
{
    (void)unlink(segment_sink->path);
    close_file(segment_sink);
    SCOPED_LOCK(&segment_sink->disk_manager->state);
    segment_sink->session_dir->has_open = false;
    segment_sink->session_dir->open_footprint = 0;
    segment_sink->session_dir->next_sequence = segment_sink->synced.name.sequence;
}

static int give_up(struct segment_sink *segment_sink, int error)
{
    SCOPED_LOCK(&segment_sink->disk_manager->disk);

    if (!segment_sink->has_rounds) {
        discard_empty(segment_sink);
        return as_segment_sink_error(error);
    }
    return give_up_locked(segment_sink, error,
                          is_lack_of_room(error) ? SEGMENT_DISK_FULL : SEGMENT_IO_ERROR);
}

static void abandon(struct segment_sink *segment_sink)
{
    SCOPED_LOCK(&segment_sink->disk_manager->disk);
    hand_over(segment_sink);
}

void segment_sink_free(struct segment_sink *segment_sink)
{
    if (!segment_sink)
        return;
    if (segment_sink->writer)
        abandon(segment_sink);
    SCOPED_LOCK(&segment_sink->disk_manager->state);
    segment_sink->session_dir->has_segment_sink = false;
    disk_manager_ring(segment_sink->disk_manager);
    free(segment_sink);
}

bool segment_sink_has_segment(struct segment_sink *segment_sink)
{
    struct stat status;

    /* By name, so that a store that was moved away counts as deleted. */
    if (!segment_sink->writer || stat(segment_sink->path, &status) == 0 || errno != ENOENT)
        return segment_sink->writer != NULL;
    abandon(segment_sink);
    disk_manager_wake(segment_sink->disk_manager);
    return false;
}

/* Sets aside room for the open segment to be BYTES long; true if nothing must go for that. */
static bool set_aside(struct segment_sink *segment_sink, uint64_t bytes)
{
    SCOPED_LOCK(&segment_sink->disk_manager->state);
    segment_sink->session_dir->open_footprint = retention_footprint(bytes);
    return disk_manager_has_room(segment_sink->disk_manager, segment_sink->session_dir);
}

/* Room for sealing is always included, so a limit never leaves a segment unsealed. */
static int reserve(struct segment_sink *segment_sink, uint64_t extra)
{
    uint64_t sealed_size =
        segment_writer_size(segment_sink->writer) + segment_writer_tail_bound(segment_sink->writer);

    return set_aside(segment_sink, sealed_size + extra)
               ? 0
               : disk_manager_make_room(segment_sink->disk_manager, 0);
}

/* The folder's own name must be durable too, or a power cut could take all that is in it. */
static int make_folder(const struct segment_sink *segment_sink)
{
    _cleanup_free_ char *sessions =
        xasprintf("%s/" STORE_SESSIONS, segment_sink->disk_manager->store);
    const char *folders[] = {sessions, segment_sink->session_dir->folder};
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

/* Not when the segment sink is opened: a start that then fails must cost no history. */
static void impose_retention(struct segment_sink *segment_sink)
{
    SCOPED_LOCK(&segment_sink->disk_manager->state);

    segment_sink->session_dir->retention = segment_sink->retention;
    if (!segment_sink->has_begun)
        segment_sink->session_dir->segment_sink_sequence = segment_sink->session_dir->next_sequence;
    segment_sink->has_begun = true;
}

static int prepare_folder(struct segment_sink *segment_sink, uint64_t bytes)
{
    int r = disk_manager_claim_store(segment_sink->disk_manager);

    if (r >= 0 && !segment_sink->session_dir->is_listed)
        r = disk_manager_list_session_dir(segment_sink->disk_manager, segment_sink->session_dir);
    if (r < 0)
        return r;
    impose_retention(segment_sink);
    set_aside(segment_sink, bytes);
    r = disk_manager_enforce(segment_sink->disk_manager, 0, NULL);
    return r < 0 ? r : make_folder(segment_sink);
}

static int create_file(struct segment_sink *segment_sink, const struct description *description)
{
    _cleanup_(output_done) struct output output = {0};
    struct flock lock = {.l_type = F_WRLCK};
    int r = output_open(&output, AT_FDCWD, segment_sink->path, STORE_FILE_MODE);

    if (r < 0)
        return r;
    segment_sink->fd = fcntl(output.fd, F_DUPFD_CLOEXEC, 3);
    if (segment_sink->fd < 0)
        return fail_errno("cannot write %s", segment_sink->path);
    /* It only tells readers that we are alive, so a file system without locks will do. */
    (void)fcntl(segment_sink->fd, F_OFD_SETLK, &lock);
    r = segment_writer_open(segment_sink->fd, description, false, &segment_sink->writer);
    if (r < 0)
        return fail_context(r, "%s", segment_sink->path);
    r = output_commit(&output);
    if (r < 0)
        (void)unlink(segment_sink->path);
    return r;
}

static void announce(struct segment_sink *segment_sink)
{
    SCOPED_LOCK(&segment_sink->disk_manager->state);
    struct session_dir *session_dir = segment_sink->session_dir;

    segment_writer_follow(segment_sink->writer, session_dir->end_wall_ns);
    session_dir->open = session_dir->first_round = segment_sink->synced;
    session_dir->has_open = true;
    session_dir->next_sequence = session_dir->open.name.sequence + 1;
    session_dir->in_use_since_wall_ns = MIN(wall_ns(), span_wall_start(&session_dir->open.span));
}

static int begin_locked(struct segment_sink *segment_sink, const struct description *given)
{
    struct description description = *given; /* borrows all that it points to */
    struct span span = {given->boot, given->anchor, given->start_ns, given->start_ns};
    struct segment_name name = {span_wall_start(&span) / (int64_t)NS_PER_SEC, 0, true};
    int r = prepare_folder(segment_sink, given->preamble.size + EMPTY_SEGMENT_BOUND);

    if (r < 0)
        return r;
    name.start_sec = MAX(name.start_sec, 0);
    name.sequence = description.sequence = segment_sink->session_dir->next_sequence;
    description.session = segment_sink->session_dir->session;
    description.retention = segment_sink->retention;
    segment_sink->path = segment_name_path(segment_sink->session_dir->folder, &name);
    r = create_file(segment_sink, &description);
    if (r < 0)
        return r;
    segment_sink->synced =
        (struct kept_segment){name, span, segment_writer_size(segment_sink->writer), 0};
    segment_sink->has_rounds = false;
    segment_sink->samples = 0;
    segment_sink->raw_bytes = given->preamble.size;
    announce(segment_sink);
    return 0;
}

int segment_sink_begin(struct segment_sink *segment_sink, const struct description *description)
{
    SCOPED_LOCK(&segment_sink->disk_manager->disk);
    int r = begin_locked(segment_sink, description);

    if (r >= 0)
        return 0;
    close_file(segment_sink);
    set_aside(segment_sink, 0);
    return as_segment_sink_error(r);
}

static int write_failed(struct segment_sink *segment_sink, int error)
{
    return give_up(segment_sink, fail_context(error, "%s", segment_sink->path));
}

int segment_sink_append(struct segment_sink *segment_sink, const void *chunks, size_t size)
{
    struct cursor cursor = cursor_over(chunks, size);
    struct chunk chunk;
    int r = reserve(segment_sink, size);

    if (r < 0)
        return give_up(segment_sink, r);
    r = segment_writer_append(segment_sink->writer, chunks, size);
    if (r < 0)
        return write_failed(segment_sink, r);
    while (chunk_next(&cursor, &chunk)) {
        segment_sink->samples += chunk.info.samples;
        segment_sink->raw_bytes += chunk.info.raw_size;
    }
    return 0;
}

static void note_sync(struct segment_sink *segment_sink, uint64_t end_ns)
{
    segment_sink->synced.bytes = segment_writer_size(segment_sink->writer);
    segment_sink->synced.samples = segment_sink->samples;
    segment_sink->synced.span.end_ns = MAX(segment_sink->synced.span.end_ns, end_ns);

    SCOPED_LOCK(&segment_sink->disk_manager->state);
    segment_sink->session_dir->open.bytes = segment_sink->synced.bytes;
    segment_sink->session_dir->open.samples = segment_sink->synced.samples;
    segment_sink->session_dir->open.span = segment_sink->synced.span;
    if (!segment_sink->has_rounds)
        segment_sink->session_dir->first_round = segment_sink->synced;
    segment_sink->has_rounds = true;
}

int segment_sink_end_round(struct segment_sink *segment_sink, uint64_t end_ns)
{
    int r;

    disk_manager_measure_disk(segment_sink->disk_manager);
    r = reserve(segment_sink, 0);
    if (r < 0)
        return give_up(segment_sink, r);
    r = segment_writer_end_round(segment_sink->writer);
    if (r >= 0)
        r = segment_writer_mark_progress(segment_sink->writer, end_ns);
    if (r >= 0 && fdatasync(segment_sink->fd) < 0)
        r = fail_errno("cannot sync");
    if (r < 0)
        return write_failed(segment_sink, r);
    note_sync(segment_sink, end_ns);
    return 0;
}

int segment_sink_seal(struct segment_sink *segment_sink, enum segment_end end)
{
    if (!segment_sink_has_segment(segment_sink))
        return 0;
    SCOPED_LOCK(&segment_sink->disk_manager->disk);
    int r = segment_writer_finish(segment_sink->writer, end);

    r = r < 0 ? fail_context(r, "%s", segment_sink->path)
              : segment_publish(segment_sink->fd, segment_sink->path);
    /* Once it has the sealed name it is whole, and must not be cut, though the name may not last.
     */
    if (r < 0 && access(segment_sink->path, F_OK) == 0)
        return give_up_locked(segment_sink, r, end);
    segment_sink->synced.name.is_open = false;
    segment_sink->synced.bytes = segment_writer_size(segment_sink->writer);
    hand_over(segment_sink);
    return r == -ENOENT ? 0 : r;
}

static uint64_t size_limit(const struct segment_sink *segment_sink)
{
    SCOPED_LOCK(&segment_sink->disk_manager->state);
    struct segment_budgets budgets = disk_manager_budgets(segment_sink->disk_manager);
    uint64_t writers = 0;

    array_for_each (session_dir, &segment_sink->disk_manager->session_dirs)
        writers += (*session_dir)->has_segment_sink;
    return MIN(MIN(budgets.by_max_size, budgets.by_keep_free) / MAX(writers, 1),
               segment_sink->retention.keep_size ?: UINT64_MAX);
}

bool segment_sink_wants_rotation(const struct segment_sink *segment_sink)
{
    const struct span *span = &segment_sink->synced.span;
    uint64_t keep_time_ns = segment_sink->retention.keep_time_ns;

    if (!segment_sink->writer)
        return false;
    return (keep_time_ns && span->end_ns - span->start_ns >= keep_time_ns) ||
           segment_sink_size(segment_sink) + segment_writer_tail_bound(segment_sink->writer) >=
               size_limit(segment_sink) / SEGMENTS_PER_LIMIT;
}

uint64_t segment_sink_size(const struct segment_sink *segment_sink)
{
    return segment_sink->writer ? segment_writer_size(segment_sink->writer) : 0;
}

uint64_t segment_sink_raw_size(const struct segment_sink *segment_sink)
{
    return segment_sink->writer ? segment_sink->raw_bytes : 0;
}
