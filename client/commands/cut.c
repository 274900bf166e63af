#include "commands/cut.h"

#include "commands/command.h"
#include "rewrite/rewrite.h"
#include "views/progress_line.h"

static void cut_file_done(struct cut_file *file)
{
    segment_free(file->segment);
    close_fd(&file->fd);
    output_done(&file->output);
}

void cut_done(struct cut *cut)
{
    array_for_each (file, &cut->files)
        cut_file_done(file);
    array_free(&cut->files);
    gaps_done(&cut->gaps);
}

static int open_file(struct cut_file *file, const char *path)
{
    int r;

    if (!path)
        return scratch_file_open(&file->fd);
    r = command_open_output(&file->output, path);
    if (r < 0)
        return r;
    file->fd = fcntl(file->output.fd, F_DUPFD_CLOEXEC, 3);
    return file->fd < 0 ? fail_errno("cannot write %s", path) : 0;
}

/* The window is joined first, so that one piece of code knows edges, damage and gaps. */
static int write_filtered(int fd, const struct snapshot_plan *plan, size_t part,
                          const struct cut_request *request, struct gaps *gaps)
{
    struct rewrite_options options = {.filter = request->filter,
                                      .uncompressed = request->uncompressed,
                                      .observer = progress_line_observer(true)};
    _cleanup_(segment_freep) struct segment *whole = NULL;
    _cleanup_close_ int whole_fd = -1;
    struct snapshot_result joined;
    struct rewrite_result rewritten;
    int r = scratch_file_open(&whole_fd);

    if (r >= 0)
        r = snapshot_write(plan, part, &(struct snapshot_options){0}, whole_fd, &joined, gaps);
    if (r >= 0)
        r = segment_open_fd(whole_fd, "the window", &whole);
    if (r < 0)
        return r;
    options.level = whole->description.level;
    return rewrite_recording(whole_fd, "the window", fd, &options, &rewritten);
}

static int make_file(struct cut *cut, const struct snapshot_plan *plan, size_t part,
                     const struct cut_request *request)
{
    struct snapshot_options options = {.uncompressed = request->uncompressed};
    bool is_filtered = !filter_is_empty(request->filter);
    struct snapshot_result result;
    struct cut_file *file;
    int r;

    array_push(&cut->files, (struct cut_file){.fd = -1});
    file = array_last(&cut->files);
    r = open_file(file, request->path);
    if (r < 0)
        return r;
    r = is_filtered ? write_filtered(file->fd, plan, part, request, &cut->gaps)
                    : snapshot_write(plan, part, &options, file->fd, &result, &cut->gaps);
    if (r >= 0)
        r = segment_open_fd(file->fd, "the snapshot", &file->segment);
    if (r < 0)
        return fail_context(r, "cannot make %s", request->path ?: "the snapshot");
    if (is_filtered && !file->segment->summary.samples)
        cut_file_done(&cut->files.items[--cut->files.count]);
    return 0;
}

int cut_make(struct cut *cut, const struct snapshot_plan *plan, const struct cut_request *request)
{
    _cleanup_free_ char *filter = NULL;

    for (size_t part = 0; part < plan->parts.count; part++) {
        int r = make_file(cut, plan, part, request);

        if (r < 0)
            return r;
    }
    if (cut->files.count)
        return 0;
    filter = filter_describe(request->filter);
    return fail(-ESRCH,
                "no sample in the window matches %s: nothing like that ran; widen the window, or "
                "see what did with 'perfctl report --by %s'",
                filter, filter_key(request->filter));
}

int cut_commit(struct cut *cut, bool keep_old)
{
    _cleanup_free_ char *stem = xstrdup(cut->files.items[0].output.path);

    for (size_t i = 0; i < cut->files.count; i++) {
        struct output *output = &cut->files.items[i].output;
        int r;

        if (cut->files.count > 1) {
            free(output->path);
            output->path = xasprintf("%s.%zu", stem, i + 1);
        }
        output->keep_old = keep_old;
        r = output_commit(output);
        if (r < 0)
            return r;
    }
    /* Or else `perf report` would show the earlier snapshot as if it were this one. */
    return keep_old && cut->files.count > 1 ? output_retire(AT_FDCWD, stem) : 0;
}
