#include "rewrite/rewrite_private.h"

#include "base/file.h"
#include "store/join.h"

#include <sys/mman.h>
#include <sys/stat.h>

int rewrite_open_writer(const struct rewrite *rewrite, struct description *description,
                        struct segment_writer **ret)
{
    description->level = rewrite->options->uncompressed ? 0 : rewrite->options->level;
    description->sequence = 0;
    return segment_writer_open(rewrite->output_fd, description, rewrite->options->uncompressed,
                               ret);
}

int rewrite_finish(const struct rewrite *rewrite, struct segment_writer *writer)
{
    int r = segment_writer_finish(writer, SEGMENT_EXPORTED);

    rewrite->result->samples = segment_writer_summary(writer).samples;
    rewrite->result->bytes = segment_writer_size(writer);
    return r;
}

/*
 * Leaving a damaged context chunk out would give later samples the names of earlier programs. A
 * join mends that, so its result stands in for the source.
 */
static int mend(struct source **source, const struct source_environment *environment)
{
    const struct segment *segment = (*source)->segment;
    _cleanup_close_ int fd = memfd_create("mended", MFD_CLOEXEC);
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_(join_done) struct join join = {0};
    struct window all = window_all();
    struct source *mended;
    int r = fd < 0 ? fail_errno("cannot make a temporary file")
                   : segment_writer_open(fd, &segment->description, false, &writer);

    join.writer = writer;
    if (r >= 0)
        r = join_segment(&join, segment, &all);
    if (r >= 0)
        r = segment_writer_finish(writer, SEGMENT_EXPORTED);
    if (r >= 0)
        r = source_open(fd, (*source)->name, environment, &mended);
    if (r < 0)
        return r;
    source_free(*source);
    *source = mended;
    return 0;
}

/* Without a wall clock, the modification time is all that says when it was recorded. */
static void keep_time(const struct recording *recording, int fd)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     timespec_from_ns((uint64_t)recording->modified_ns)};

    (void)futimens(fd, times);
}

static int write_anew(const struct rewrite *rewrite)
{
    const struct source *source = rewrite->source;
    const struct problems *problems = rewrite->environment->problems;
    const struct filter *filter = rewrite->options->filter;
    int r;

    if (source->recording && filter && !filter_is_empty(filter))
        return fail(-EOPNOTSUPP, "cannot filter %s: perfcomp did not record it", source->name);
    progress_done(rewrite->environment->progress);
    progress_start(rewrite->environment->progress, &rewrite->options->observer, "writing",
                   source->size);
    r = source->recording ? rewrite_convert(rewrite) : rewrite_filter_segment(rewrite);
    if (r < 0)
        return r;
    if (source->clock_estimated)
        keep_time(source->recording, rewrite->output_fd);
    rewrite->result->damaged = problems->damaged;
    return rewrite->result->samples_read == 0 && problems->damaged > 0 ? problems_fail(problems)
                                                                       : 0;
}

static int read_and_write(int input_fd, const char *name, struct rewrite rewrite)
{
    const struct source_environment *environment = rewrite.environment;
    _cleanup_(progress_done) struct progress progress = {0};
    struct source_environment shown = {environment->pool, environment->problems, &progress};
    _cleanup_(source_freep) struct source *source = NULL;
    struct stat status;
    int r;

    progress_start(&progress, &rewrite.options->observer, "reading processes",
                   fstat(input_fd, &status) == 0 ? (uint64_t)status.st_size : 0);
    r = source_open(input_fd, name, &shown, &source);
    if (r >= 0 && !source->recording && environment->problems->damaged > 0)
        r = mend(&source, environment);
    if (r < 0)
        return r;
    rewrite.source = source;
    rewrite.environment = &shown;
    return write_anew(&rewrite);
}

int rewrite_recording(int input_fd, const char *name, int output_fd,
                      const struct rewrite_options *options, struct rewrite_result *ret)
{
    SCOPED_LOG_REDIRECT(&options->observer.warnings);
    _cleanup_(pool_done) struct pool pool;
    _cleanup_(problems_done) struct problems problems;
    const struct source_environment environment = {&pool, &problems, NULL};
    int r;

    pool_init(&pool);
    problems_init(&problems);
    *ret = (struct rewrite_result){0};
    r = read_and_write(input_fd, name,
                       (struct rewrite){.options = options,
                                        .environment = &environment,
                                        .output_fd = output_fd,
                                        .result = ret});
    if (r >= 0)
        problems_warn(&problems);
    return r;
}
