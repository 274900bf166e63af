/* What the unit tests of the unwinder share. */
#pragma once

#include "base/error.h"
#include "base/file.h"
#include "unwind/build.h"
#include "unwind/table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "check.h"

#define OWN_PROGRAM "/proc/self/exe"

static inline void read_binary(const char *path, struct buffer *out)
{
    assert_int_equal(read_file_at(AT_FDCWD, path, 256 * MiB, out), 0);
}

static inline int file_holding(const void *bytes, size_t size)
{
    int fd = memfd_create("binary", MFD_CLOEXEC);

    assert_int_equal(write_all(fd, bytes, size), 0);
    return fd;
}

static inline struct elf_file *open_image(const struct buffer *image)
{
    struct elf_file *file = NULL;

    assert_int_equal(elf_file_from_memory(image->data, image->size, &file), 0);
    return file;
}

static inline struct unwind_table *table_of_image(const struct buffer *image)
{
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(image);
    struct unwind_table *table = NULL;

    assert_int_equal(unwind_table_load(file, &table), 0);
    return table;
}

static inline struct unwind_table *table_of_rows(struct rows *rows)
{
    struct buffer bytes = {0};
    struct unwind_table *table = NULL;

    assert_int_equal(rows_encode(rows, &bytes), 0);
    assert_int_equal(unwind_table_adopt(bytes.data, bytes.size, &table), 0);
    return table;
}
