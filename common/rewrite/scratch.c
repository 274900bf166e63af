#include "rewrite/scratch.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/file.h"

#include <unistd.h>

#define BLOCK_BYTES (256 * KiB)

int scratch_copy_out(int fd, int to_fd)
{
    _cleanup_free_ uint8_t *block = xmalloc(BLOCK_BYTES);

    for (off_t offset = 0;;) {
        ssize_t size = pread(fd, block, BLOCK_BYTES, offset);
        int r;

        if (size <= 0)
            return size < 0 ? fail_errno("cannot read a scratch file") : 0;
        r = write_all(to_fd, block, (size_t)size);
        if (r < 0)
            return fail_context(r, "cannot write the output");
        offset += size;
    }
}
