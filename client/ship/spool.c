#include "ship/spool.h"

#include "base/file.h"
#include "render/jsonl.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#define BLOCK_SIZE (128 * KiB)
#define SYMBOLS_LEVEL 5

DEFINE_CLEANUP(gzFile, gzclose)
DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

static int fail_to_write(void)
{
    return fail(-EIO, "cannot write a temporary file: %m; make room, or set TMPDIR");
}

static ssize_t write_gzipped(void *gzip, const char *data, size_t size)
{
    return (ssize_t)gzfwrite(data, 1, size, gzip);
}

static int write_rows(const struct shipment *shipment, const struct segment *segment, gzFile gzip)
{
    const struct query_request request = {.dimensions = JSONL_DIMENSIONS, .step_ns = JSONL_STEP_NS};
    _cleanup_(fclosep) FILE *out =
        fopencookie(gzip, "w", (cookie_io_functions_t){.write = write_gzipped});
    int64_t end_ns = span_wall_end(&segment->summary.span);
    struct slice slice = {.end_ns = span_wall_start(&segment->summary.span)};

    if (!out)
        out_of_memory();
    while (slice.end_ns < end_ns && segment->summary.samples) {
        _cleanup_(profile_freep) struct profile *profile = NULL;
        int r;

        if (pace_stopped(shipment->pace))
            return -ECANCELED;
        slice = extractor_fit(segment, (struct slice){slice.end_ns, end_ns});
        r = extractor_run(shipment->extractor, segment, slice, &request, &profile);
        if (r < 0)
            return r;
        jsonl_write(profile, out);
        if (fflush(out) != 0 || ferror(out))
            return fail_to_write();
    }
    return 0;
}

int spool_table(const struct shipment *shipment, const struct segment *segment, int *ret_fd)
{
    _cleanup_(gzclosep) gzFile gzip = NULL;
    _cleanup_close_ int copy_fd = -1;
    int r = scratch_file_open(ret_fd);

    if (r < 0)
        return r;
    copy_fd = fcntl(*ret_fd, F_DUPFD_CLOEXEC, 0);
    gzip = gzdopen(copy_fd, "w");
    if (!gzip)
        return fail_to_write();
    take_fd(&copy_fd);
    r = write_rows(shipment, segment, gzip);
    if (r < 0)
        return r;
    return gzclose(take_ptr(&gzip)) == Z_OK ? 0 : fail_to_write();
}

static int compress_block(ZSTD_CCtx *context, ZSTD_inBuffer in, ZSTD_EndDirective mode, int fd)
{
    _cleanup_free_ void *block = xmalloc(BLOCK_SIZE);
    size_t left;

    do {
        ZSTD_outBuffer out = {block, BLOCK_SIZE, 0};
        int r;

        left = ZSTD_compressStream2(context, &out, &in, mode);
        if (ZSTD_isError(left))
            return fail(-EIO, "cannot compress it: %s", ZSTD_getErrorName(left));
        r = write_all(fd, block, out.pos);
        if (r < 0)
            return r;
    } while (mode == ZSTD_e_end ? left > 0 : in.pos < in.size);
    return 0;
}

int spool_compressed(int source_fd, int *ret_fd)
{
    _cleanup_(ZSTD_freeCCtxp) ZSTD_CCtx *context = ZSTD_createCCtx();
    _cleanup_free_ void *block = xmalloc(BLOCK_SIZE);
    uint64_t offset = 0, size;
    struct stat status;
    int r = scratch_file_open(ret_fd);

    if (!context)
        out_of_memory();
    if (r < 0 || fstat(source_fd, &status) < 0)
        return r < 0 ? r : fail_errno("cannot read its size");
    size = (uint64_t)status.st_size;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, SYMBOLS_LEVEL);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    ZSTD_CCtx_setPledgedSrcSize(context, size);
    do {
        ZSTD_inBuffer in = {block, (size_t)MIN(BLOCK_SIZE, size - offset), 0};

        r = pread_all(source_fd, block, in.size, offset);
        offset += in.size;
        if (r >= 0)
            r = compress_block(context, in, offset < size ? ZSTD_e_continue : ZSTD_e_end, *ret_fd);
    } while (r >= 0 && offset < size);
    return r;
}
