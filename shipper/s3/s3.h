/* The part of the S3 protocol that the shipper speaks. Failures are those of failure.h. */
#pragma once

#include "http.h"
#include "options.h"

/* One thread. */
struct s3 {
    const struct s3_options *options;
    struct http *http;
    struct credentials credentials;
    uint64_t retry_after_ns; /* what the last answer asked for, or 0 */
};

struct checksums {
    uint64_t size;
    char sha256_hex[65];
    char md5_base64[25]; /* "" where policy (FIPS) forbids MD5 */
};

/* Of the whole file, whatever its position. */
int checksums_of_file(int fd, struct checksums *ret);

struct s3_object {
    const char *key; /* below the prefix */
    const char *content_type;
    int fd;
    struct checksums checksums;
    bool keep_existing; /* an object that is already there counts as success, and stays */
};

/* The options and the rate limit must outlive it. Fails with -EUSAGE if there are no keys. */
int s3_init(struct s3 *s3, const struct ship_options *options, struct rate_limit *rate_limit);
void s3_done(struct s3 *s3);

int s3_put(struct s3 *s3, const struct s3_object *object);

/* 1 if there is an object of that type; 0 if there is none, or if the server will not tell. */
int s3_exists(struct s3 *s3, const char *key, const char *content_type);
