#include "store/repair.h"

#include "base/output.h"
#include "store/join.h"
#include "store/segment_name.h"
#include "store/verify.h"

#include <unistd.h>

int segment_publish(int fd, const char *open_path)
{
    _cleanup_free_ char *sealed = sealed_path_of(open_path);
    int r;

    if (fdatasync(fd) < 0)
        return fail_errno("cannot sync %s", open_path);
    r = renameat2(AT_FDCWD, open_path, AT_FDCWD, sealed, RENAME_NOREPLACE);
    if (r < 0 && errno == EINVAL) /* the file system has no such flag */
        r = renameat(AT_FDCWD, open_path, AT_FDCWD, sealed);
    return r < 0 ? fail_errno("cannot rename %s", open_path) : sync_parent_at(AT_FDCWD, sealed);
}

static enum segment_end end_of(const struct segment *segment)
{
    return segment->summary.end == SEGMENT_UNFINISHED ? SEGMENT_CRASHED : segment->summary.end;
}

/* This needs room only for the tail, so it works on a nearly full disk. */
static int seal_in_place(int fd, const struct segment *segment)
{
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    int r = segment_writer_resume(fd, segment, &writer);

    if (r >= 0)
        r = segment_writer_finish(writer, end_of(segment));
    return r < 0 ? r : segment_publish(fd, segment->path);
}

static int copy_sound_chunks(int fd, const struct segment *segment)
{
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_(join_done) struct join join = {0};
    struct window all = window_all();
    int r = segment_writer_open(fd, &segment->description, false, &writer);

    if (r < 0)
        return r;
    join.writer = writer;
    r = join_segment(&join, segment, &all);
    return r < 0 ? r : segment_writer_finish(writer, end_of(segment));
}

/* perf stops at a damaged chunk, so the file is written anew without it. */
static int seal_copy(const struct segment *segment)
{
    _cleanup_free_ char *sealed = sealed_path_of(segment->path);
    _cleanup_(output_done) struct output output = {0};
    int r = output_open(&output, AT_FDCWD, sealed, STORE_FILE_MODE);

    if (r >= 0)
        r = copy_sound_chunks(output.fd, segment);
    if (r >= 0)
        r = output_commit(&output);
    if (r >= 0 && unlink(segment->path) < 0)
        return fail_errno("cannot remove %s", segment->path);
    return r;
}

int segment_repair(const char *open_path)
{
    _cleanup_close_ int fd = open(open_path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(verify_report_done) struct verify_report report = {0};
    int r;

    if (fd < 0)
        return fail_errno("cannot open %s", open_path);
    r = segment_open_fd(fd, open_path, &segment);
    if (r < 0)
        return r;
    if (segment->is_live)
        return fail(-EBUSY, "%s is still being written", open_path);
    verify_data(segment, &report);
    r = report.n_problems ? seal_copy(segment) : seal_in_place(fd, segment);
    return r < 0 ? fail_context(r, "%s", open_path) : 0;
}
