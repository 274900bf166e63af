/* A bundle. The seed is not compressed, so that mutations reach the names of its members. */
#include "input/bundle.h"
#include "base/file.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(bundle_done) struct bundle bundle = {0};
    _cleanup_close_ int fd = memfd_create("input", 0);

    if (pwrite_all(fd, data, size, 0) < 0)
        abort();
    if (bundle_unpack(fd, &bundle) >= 0 && !bundle.data_paths.count)
        abort();
    return 0;
}
