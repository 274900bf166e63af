/* Decompresses into a file in memory, which the caller closes. Any thread. */
#pragma once

#include "base/macros.h"

#define UNPACK_XZ_MAX_BYTES (64 * MiB)
#define UNPACK_ZSTD_MAX_BYTES (512 * MiB)

int unpack_xz(const void *data, size_t size, int *ret_fd);
int unpack_zstd(int packed_fd, int *ret_fd);
