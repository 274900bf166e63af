/*
 * A segment gets its name only once its head is on disk, so every open file can be repaired. After
 * a failed write or sync nothing is tried again: the kernel may have dropped the pages, and would
 * report success the second time.
 */
#include "disk/segment_sink.h"

#include "base/output.h"
#include "base/thread.h"
#include "config/settings.h"
#include "segment/segment_writer.h"
#include "store/repair.h"

#include <sys/stat.h>
#include <unistd.h>

/* A limit holds at least this many segments, so that expiry takes history in small steps. */
#define SEGMENTS_PER_LIMIT 4

/* The newest waits stay even where CPU samples fill a limit, so their segments are smaller. */
#define WAIT_SEGMENTS_PER_LIMIT 32
#define WAIT_ROOM_MIN (512 * KiB)

/* For a head and a tail, beside the preamble. */
#define EMPTY_SEGMENT_BOUND (8 * KiB)

struct segment_sink {
    struct disk_manager *disk;
    struct session_dir *dir;
    struct retention retention;

    /* The open segment, if `writer` is set. */
    struct segment_writer *writer;
    int fd;
    char *path;
    struct kept_segment synced;
    bool has_rounds;
    uint64_t samples, raw_bytes; /* with the round that is being written */
};

int segment_sink_open(struct disk_manager *disk, const char *session, enum stream_kind stream,
                      const struct retention *retention, struct segment_sink **ret)
{
    struct session_dir *dir;
    int r = disk_manager_attach(disk, session, stream, &dir);

    if (r < 0)
        return r;
    *ret = xnew(struct segment_sink);
    **ret = (struct segment_sink){.disk = disk, .dir = dir, .retention = *retention, .fd = -1};
    return 0;
}

static void close_file(struct segment_sink *sink)
{
    segment_writer_free(take_ptr(&sink->writer));
    close_fd(&sink->fd);
    free(take_ptr(&sink->path));
}

/* Hands the file, as `synced` describes it, over to the disk manager. The files lock is held. */
static void hand_over(struct segment_sink *sink)
{
    close_file(sink);
    disk_manager_note_segment(sink->disk, sink->dir, SEGMENT_STEP_CLOSED, &sink->synced);
}

static bool is_lack_of_room(int error)
{
    return error == -ENOSPC || error == -EDQUOT || error == -EFBIG;
}

/* One code for every kind of full disk. */
static int as_sink_error(int error)
{
    return fail(is_lack_of_room(error) ? -ENOSPC : error, "%s", error_text(error));
}

/* The files lock is held. */
static int give_up_locked(struct segment_sink *sink, int error, enum segment_end end)
{
    _cleanup_free_ char *message = xstrdup(error_text(error));

    /* If this fails too, repair still keeps only whole, sound rounds. */
    (void)segment_cut_back(sink->fd, sink->synced.bytes, sink->synced.span.end_ns, end);
    hand_over(sink);
    return as_sink_error(fail(error, "%s", message));
}

/* Or else a disk with room for a head but not for a round would fill with empty segments. */
static void discard_empty(struct segment_sink *sink)
{
    (void)unlink(sink->path);
    close_file(sink);
    disk_manager_note_segment(sink->disk, sink->dir, SEGMENT_STEP_DISCARDED, &sink->synced);
}

static int give_up(struct segment_sink *sink, int error)
{
    SCOPED_LOCK(disk_manager_files_lock(sink->disk));

    if (!sink->has_rounds) {
        discard_empty(sink);
        return as_sink_error(error);
    }
    return give_up_locked(sink, error,
                          is_lack_of_room(error) ? SEGMENT_DISK_FULL : SEGMENT_IO_ERROR);
}

static void abandon(struct segment_sink *sink)
{
    SCOPED_LOCK(disk_manager_files_lock(sink->disk));
    hand_over(sink);
}

void segment_sink_free(struct segment_sink *sink)
{
    if (!sink)
        return;
    if (sink->writer)
        abandon(sink);
    disk_manager_detach(sink->disk, sink->dir);
    free(sink);
}

bool segment_sink_has_segment(struct segment_sink *sink)
{
    struct stat status;

    /* By name, so that a store that was moved away counts as deleted. */
    if (!sink->writer || stat(sink->path, &status) == 0 || errno != ENOENT)
        return sink->writer != NULL;
    abandon(sink);
    disk_manager_wake(sink->disk);
    return false;
}

/* Room for sealing is always included, so a limit never leaves a segment unsealed. */
static int reserve(struct segment_sink *sink, uint64_t extra)
{
    uint64_t sealed_size =
        segment_writer_size(sink->writer) + segment_writer_tail_bound(sink->writer);

    return disk_manager_set_aside(sink->disk, sink->dir, sealed_size + extra)
               ? 0
               : disk_manager_make_room(sink->disk, 0);
}

/* The folder's own name must be durable too, or a power cut could take all that is in it. */
static int make_folder(const struct segment_sink *sink)
{
    _cleanup_free_ char *sessions = xasprintf("%s/" STORE_SESSIONS, disk_manager_store(sink->disk));
    _cleanup_free_ char *session =
        session_folder(disk_manager_store(sink->disk), sink->dir->session);
    const char *folders[] = {sessions, session, sink->dir->folder};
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

static int create_file(struct segment_sink *sink, const struct description *description)
{
    _cleanup_(output_done) struct output output = {0};
    struct flock lock = {.l_type = F_WRLCK};
    int r = output_open(&output, AT_FDCWD, sink->path, STORE_FILE_MODE);

    if (r < 0)
        return r;
    sink->fd = fcntl(output.fd, F_DUPFD_CLOEXEC, 3);
    if (sink->fd < 0)
        return fail_errno("cannot write %s", sink->path);
    /* It only tells readers that we are alive, so a file system without locks will do. */
    (void)fcntl(sink->fd, F_OFD_SETLK, &lock);
    r = segment_writer_open(sink->fd, description, false, &sink->writer);
    if (r < 0)
        return fail_context(r, "%s", sink->path);
    r = output_commit(&output);
    if (r < 0)
        (void)unlink(sink->path);
    return r;
}

static int begin_locked(struct segment_sink *sink, const struct description *given)
{
    struct description description = *given; /* borrows all that it points to */
    struct span span = {given->boot, given->anchor, given->start_ns, given->start_ns};
    struct segment_name name = {span_wall_start(&span) / (int64_t)NS_PER_SEC, 0, true, false};
    int r = disk_manager_prepare_segment(sink->disk, sink->dir, &sink->retention,
                                         settings_archive_after(given->settings),
                                         given->preamble.size + EMPTY_SEGMENT_BOUND);

    if (r >= 0)
        r = make_folder(sink);
    if (r < 0)
        return r;
    name.start_sec = MAX(name.start_sec, 0);
    name.sequence = description.sequence = sink->dir->next_sequence;
    description.session = sink->dir->session;
    description.retention = sink->retention;
    sink->path = segment_name_path(sink->dir->folder, &name);
    r = create_file(sink, &description);
    if (r < 0)
        return r;
    sink->synced = (struct kept_segment){
        .name = name, .span = span, .bytes = segment_writer_size(sink->writer)};
    sink->has_rounds = false;
    sink->samples = 0;
    sink->raw_bytes = given->preamble.size;
    segment_writer_follow(sink->writer, sink->dir->end_wall_ns);
    disk_manager_note_segment(sink->disk, sink->dir, SEGMENT_STEP_BEGUN, &sink->synced);
    return 0;
}

static uint64_t room_for(const struct segment_sink *sink)
{
    return MIN(disk_manager_sink_budget(sink->disk), sink->retention.keep_size ?: UINT64_MAX);
}

int segment_sink_begin(struct segment_sink *sink, const struct description *description)
{
    SCOPED_LOCK(disk_manager_files_lock(sink->disk));
    int r;

    if (sink->dir->stream == STREAM_WAITS && room_for(sink) < WAIT_ROOM_MIN)
        return fail(-ENOSPC,
                    "the session has room for less than %s, which goes to CPU samples; raise "
                    "keep-size or max-size, or free some space",
                    format_size(WAIT_ROOM_MIN).text);
    r = begin_locked(sink, description);
    if (r >= 0)
        return 0;
    close_file(sink);
    disk_manager_set_aside(sink->disk, sink->dir, 0);
    return as_sink_error(r);
}

static int write_failed(struct segment_sink *sink, int error)
{
    return give_up(sink, fail_context(error, "%s", sink->path));
}

int segment_sink_append(struct segment_sink *sink, const void *chunks, size_t size)
{
    struct cursor cursor = cursor_over(chunks, size);
    struct chunk chunk;
    int r = reserve(sink, size);

    if (r < 0)
        return give_up(sink, r);
    r = segment_writer_append(sink->writer, chunks, size);
    if (r < 0)
        return write_failed(sink, r);
    while (chunk_next(&cursor, &chunk)) {
        sink->samples += chunk.info.samples;
        sink->raw_bytes += chunk.info.raw_size;
    }
    return 0;
}

static void note_sync(struct segment_sink *sink, uint64_t end_ns)
{
    sink->synced.bytes = segment_writer_size(sink->writer);
    sink->synced.samples = sink->samples;
    sink->synced.span.end_ns = MAX(sink->synced.span.end_ns, end_ns);

    disk_manager_note_segment(sink->disk, sink->dir, SEGMENT_STEP_SYNCED, &sink->synced);
    sink->has_rounds = true;
}

int segment_sink_end_round(struct segment_sink *sink, uint64_t end_ns)
{
    int r;

    disk_manager_measure_disk(sink->disk);
    r = reserve(sink, 0);
    if (r < 0)
        return give_up(sink, r);
    r = segment_writer_end_round(sink->writer);
    if (r >= 0)
        r = segment_writer_mark_progress(sink->writer, end_ns);
    if (r >= 0 && fdatasync(sink->fd) < 0)
        r = fail_errno("cannot sync");
    if (r < 0)
        return write_failed(sink, r);
    note_sync(sink, end_ns);
    return 0;
}

int segment_sink_seal(struct segment_sink *sink, enum segment_end end)
{
    if (!segment_sink_has_segment(sink))
        return 0;
    SCOPED_LOCK(disk_manager_files_lock(sink->disk));
    int r = segment_writer_finish(sink->writer, end);

    r = r < 0 ? fail_context(r, "%s", sink->path) : segment_publish(sink->fd, sink->path);
    /* Once it has the sealed name it is whole, and must not be cut, though the name may not last.
     */
    if (r < 0 && access(sink->path, F_OK) == 0)
        return give_up_locked(sink, r, end);
    sink->synced.name.is_open = false;
    sink->synced.bytes = segment_writer_size(sink->writer);
    hand_over(sink);
    return r == -ENOENT ? 0 : r;
}

bool segment_sink_wants_rotation(const struct segment_sink *sink)
{
    const struct span *span = &sink->synced.span;
    uint64_t keep_time_ns = sink->retention.keep_time_ns;

    if (!sink->writer)
        return false;
    return (keep_time_ns && span->end_ns - span->start_ns >= keep_time_ns) ||
           segment_sink_size(sink) + segment_writer_tail_bound(sink->writer) >=
               room_for(sink) /
                   (sink->dir->stream == STREAM_CPU ? SEGMENTS_PER_LIMIT : WAIT_SEGMENTS_PER_LIMIT);
}

uint64_t segment_sink_size(const struct segment_sink *sink)
{
    return sink->writer ? segment_writer_size(sink->writer) : 0;
}

uint64_t segment_sink_raw_size(const struct segment_sink *sink)
{
    return sink->writer ? sink->raw_bytes : 0;
}
