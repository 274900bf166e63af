#include "s3/spool.h"

#include "base/file.h"
#include "export/gzip.h"
#include "export/jsonl.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#define BLOCK_SIZE (128 * KiB)
#define SYMBOLS_LEVEL 5

DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

static int fail_to_write(int code)
{
    return fail(-EIO, "cannot write a temporary file: %s; make room, or set TMPDIR",
                strerror(-code));
}

/* Gzips what is written to a stream, into a file. */
struct gzip_file {
    int fd;
    struct gzip *gzip;
    struct buffer gzipped;
    int result; /* the first failure */
};

static void gzip_file_done(struct gzip_file *table)
{
    gzip_free(table->gzip);
    buffer_done(&table->gzipped);
}

static int drain(struct gzip_file *table)
{
    int r = write_all(table->fd, table->gzipped.data, table->gzipped.size);

    table->gzipped.size = 0;
    return r < 0 ? fail_to_write(r) : 0;
}

static ssize_t write_gzipped(void *argument, const char *data, size_t size)
{
    struct gzip_file *table = argument;

    if (table->result >= 0)
        table->result = gzip_add(table->gzip, data, size, &table->gzipped);
    if (table->result >= 0)
        table->result = drain(table);
    return table->result < 0 ? 0 : (ssize_t)size;
}

static int write_rows(const struct shipment *shipment, const struct segment *segment,
                      struct gzip_file *table)
{
    const struct query_request request = {
        .dimensions = JSONL_DIMENSIONS, .step_ns = JSONL_STEP_NS, .any_order = true};
    _cleanup_(fclosep) FILE *out =
        fopencookie(table, "w", (cookie_io_functions_t){.write = write_gzipped});
    int64_t end_ns = span_wall_end(&segment->summary.span);
    struct slice slice = {.end_ns = span_wall_start(&segment->summary.span)};

    if (!out)
        out_of_memory();
    (void)setvbuf(out, NULL, _IONBF, 0);
    while (slice.end_ns < end_ns && segment->summary.samples && table->result >= 0) {
        _cleanup_(profile_freep) struct profile *profile = NULL;
        int r;

        if (rate_limit_stopped(shipment->rate_limit))
            return -ECANCELED;
        slice = query_context_fit(segment, (struct slice){slice.end_ns, end_ns});
        r = query_context_run(shipment->query_context, segment, slice, &request, &profile);
        if (r < 0)
            return r;
        jsonl_write(profile, out);
    }
    return table->result;
}

int spool_table(const struct shipment *shipment, const struct segment *segment, int *ret_fd)
{
    _cleanup_(gzip_file_done) struct gzip_file table = {.gzip = gzip_new()};
    int r = scratch_file_open(ret_fd);

    if (r < 0)
        return r;
    table.fd = *ret_fd;
    r = write_rows(shipment, segment, &table);
    if (r >= 0)
        r = gzip_finish(table.gzip, &table.gzipped);
    return r < 0 ? r : drain(&table);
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
            return fail_to_write(r);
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
