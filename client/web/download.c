#include "web/download.h"

#include "base/file.h"
#include "base/text.h"
#include "config/settings.h"
#include "export/folded.h"
#include "export/pprof.h"
#include "rewrite/rewrite.h"
#include "store/snapshot.h"
#include "web/flame.h"

#include <unistd.h>

static int write_part(void *out, const struct buffer *gzipped, size_t uncompressed_size)
{
    (void)uncompressed_size;
    fwrite(gzipped->data, 1, gzipped->size, out);
    return 0;
}

static int write_export(const struct selection *selection, bool is_pprof, FILE *out)
{
    _cleanup_(profile_freep) struct profile *profile = NULL;
    int r = run_query(selection, is_pprof ? PPROF_DIMENSIONS : FOLDED_DIMENSIONS, 0, &profile);

    if (r < 0)
        return r;
    if (is_pprof)
        return pprof_encode(profile, &(struct pprof_options){0}, write_part, out);
    folded_write(profile, out);
    return 0;
}

static int check_plan(const struct snapshot_plan *plan)
{
    const struct snapshot_part *part = plan->parts.items;
    uint64_t bytes = 0;

    if (plan->parts.count > 1)
        return fail(-EINVAL, "that time spans a reboot or a change of event, and needs several "
                             "files; use perfctl snapshot");
    /* The first and the last may be cut to next to nothing. */
    for (size_t i = 1; i + 1 < part->count; i++)
        bytes += plan->catalog->entries.items[part->first + i].bytes;
    return bytes > SERVER_REPLY_MAX
               ? fail(-EFBIG, "that is too much for a download; use perfctl snapshot")
               : 0;
}

static int join_window(const struct selection *selection, int fd)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};
    _cleanup_(snapshot_plan_done) struct snapshot_plan plan = {0};
    const struct window *window = &selection->window.bounds;
    struct snapshot_result result;
    int r = catalog_load_window(&catalog, selection->store, selection->session ?: SESSION_DEFAULT,
                                window);

    if (r >= 0)
        r = snapshot_plan_make(&catalog, window, &plan);
    if (r >= 0)
        r = check_plan(&plan);
    return r < 0 ? r : snapshot_write(&plan, 0, &(struct snapshot_options){0}, fd, &result, NULL);
}

static int filter_file(const struct selection *selection, int *fd)
{
    struct rewrite_options options = {
        .filter = &selection->filter, .level = 3, .observer = selection->observer};
    _cleanup_close_ int whole_fd = take_fd(fd);
    struct rewrite_result result;
    int r = scratch_file_open(fd);

    return r < 0 ? r : rewrite_recording(whole_fd, "the window", *fd, &options, &result);
}

static int write_snapshot(const struct selection *selection, FILE *out)
{
    _cleanup_close_ int fd = -1;
    char block[16 * KiB];
    off_t offset = 0;
    ssize_t size;
    int r;

    if (selection->inputs.list.count || selection->waits.time != TIME_CPU)
        return fail(-EUSAGE, "only a store's CPU samples can be downloaded as perf.data");
    r = scratch_file_open(&fd);
    if (r >= 0)
        r = join_window(selection, fd);
    if (r >= 0 && !filter_is_empty(&selection->filter))
        r = filter_file(selection, &fd);
    if (r < 0)
        return r;
    for (; (size = pread(fd, block, sizeof(block), offset)) > 0; offset += size)
        fwrite(block, 1, (size_t)size, out);
    return size < 0 ? fail_errno("cannot read the snapshot") : 0;
}

int download_write(const struct selection *selection, const char *format, FILE *out)
{
    if (streq(format, "perf"))
        return write_snapshot(selection, out);
    if (streq(format, "pprof") || streq(format, "folded"))
        return write_export(selection, streq(format, "pprof"), out);
    return fail(-EUSAGE, "the format is none of pprof, folded and perf");
}
