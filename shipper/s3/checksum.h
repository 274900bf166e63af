/* The checksums that S3 asks for. Any thread. */
#pragma once

#include "base/macros.h"

struct checksums {
    uint64_t size;
    char sha256_hex[65];
    char md5_base64[25]; /* "" where policy (FIPS) forbids MD5 */
};

/* Of the whole file, whatever its position. */
int checksums_of_file(int fd, struct checksums *ret);
