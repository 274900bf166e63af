/* The S3 destination: segments, their tables, incidents and symbols. */
#pragma once

#include "destination.h"

/* NULL if the configuration has no [s3]. */
struct destination *s3_new(const struct shipper *shipper);

struct checksums {
    uint64_t size;
    char sha256_hex[65];
    char md5_base64[25]; /* "" where policy (FIPS) forbids MD5 */
};

struct s3_object {
    const char *key; /* below the prefix */
    const char *content_type;
    int fd;
    struct checksums checksums;
    bool keep_existing; /* an object that is already there counts as success, and stays */
};

int s3_put(struct destination *s3, const struct s3_object *object);

/* 1 if there is an object of that type; 0 if there is none, or if the server will not tell. */
int s3_exists(struct destination *s3, const char *key, const char *content_type);
