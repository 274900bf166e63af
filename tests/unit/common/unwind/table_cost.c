/* unwind-table-cost FILE: builds the file's table, and prints its size and CPU time as JSON. */
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "unwind/build.h"

#include <err.h>
#include <fcntl.h>

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: unwind-table-cost FILE");

    _cleanup_close_ int fd = open(argv[1], O_RDONLY | O_CLOEXEC);
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    _cleanup_(buffer_done) struct buffer table = {0};
    uint64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    int r = elf_file_open(fd, &file);

    if (r >= 0)
        r = unwind_table_build(file, &table);
    if (r < 0)
        errx(1, "%s: %s", argv[1], error_text(r));
    printf("{\"bytes\": %zu, \"cpu_ms\": %.1f}\n", table.size,
           (double)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - began) / NS_PER_MS);
    return 0;
}
