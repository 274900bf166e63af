#include "symbols/unpack.h"

#include "base/error.h"
#include "base/file.h"

#include <lzma.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

#define STEP_BYTES (16 * KiB)

/* Enough for `xz -9`. Only as much of a dictionary as the output fills is ever touched. */
#define XZ_MEMORY_MAX (68 * MiB)

DEFINE_CLEANUP(ZSTD_DCtx *, ZSTD_freeDCtx)

int unpack_xz(const void *data, size_t size, int *ret_fd)
{
    _cleanup_(lzma_end) lzma_stream stream = {.next_in = data, .avail_in = size};
    _cleanup_close_ int fd = memfd_create("symbols", MFD_CLOEXEC);
    lzma_ret state = lzma_stream_decoder(&stream, XZ_MEMORY_MAX, 0);
    uint8_t out[STEP_BYTES];

    if (fd < 0)
        return fail_errno("cannot unpack symbols");
    while (state == LZMA_OK && stream.total_out <= UNPACK_XZ_MAX_BYTES) {
        int r;

        stream.next_out = out;
        stream.avail_out = sizeof(out);
        state = lzma_code(&stream, LZMA_FINISH);
        r = write_all(fd, out, sizeof(out) - stream.avail_out);
        if (r < 0)
            return r;
    }
    if (state != LZMA_STREAM_END)
        return fail(-EBADMSG, "packed symbols are damaged or too large");
    *ret_fd = take_fd(&fd);
    return 0;
}

int unpack_zstd(int packed_fd, int *ret_fd)
{
    _cleanup_(ZSTD_freeDCtxp) ZSTD_DCtx *context = ZSTD_createDCtx();
    _cleanup_close_ int fd = memfd_create("symbols", MFD_CLOEXEC);
    uint8_t in[STEP_BYTES], out[STEP_BYTES];
    ZSTD_inBuffer input = {.src = in};
    size_t expected = 1, total = 0;

    if (fd < 0 || !context)
        return fail_errno("cannot unpack symbols");
    while (expected) {
        ZSTD_outBuffer output = {.dst = out, .size = sizeof(out)};
        int r;

        if (input.pos == input.size) {
            ssize_t got = read(packed_fd, in, sizeof(in));

            input = (ZSTD_inBuffer){.src = in, .size = got > 0 ? (size_t)got : 0};
        }
        expected = ZSTD_decompressStream(context, &output, &input);
        total += output.pos;
        if (ZSTD_isError(expected) || (expected && !input.size && !output.pos) ||
            total > UNPACK_ZSTD_MAX_BYTES)
            return fail(-EBADMSG, "packed symbols are damaged or too large");
        r = write_all(fd, out, output.pos);
        if (r < 0)
            return r;
    }
    *ret_fd = take_fd(&fd);
    return 0;
}
