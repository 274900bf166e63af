/* What ship.conf says. It owns its strings, and does not change once it is read. */
#pragma once

#include "config/conf.h"

#define DEFAULT_SHIP_CONFIG "/etc/perfcomp/ship.conf"

struct s3_options {
    const char *endpoint; /* NULL if there is no [s3] */
    const char *bucket, *region, *prefix, *ca_file;
    bool tables, is_virtual_hosted;
    const char *credentials_file, *profile; /* the file is NULL if it is not to be used */
    const char *sts_endpoint;               /* likewise; or else the next two are set */
    const char *role_arn, *token_file;
};

struct pyroscope_options {
    const char *url; /* NULL if there is no [pyroscope] */
    const char *tenant, *ca_file;
    uint64_t max_profile_bytes, max_age_ns;
};

struct otlp_destination_options {
    const char *url; /* NULL if there is no [otlp] */
    const char *ca_file;
    uint64_t max_age_ns;
};

struct ship_options {
    struct conf conf;
    uint64_t interval_ns, timeout_ns, retry_delay_ns;
    uint64_t bytes_per_second; /* 0 is no limit */
    struct s3_options s3;
    struct pyroscope_options pyroscope;
    struct otlp_destination_options otlp;
};

/*
 * Reads the file NAMED, or the default if it is NULL, and its drop-ins. Errors are -EUSAGE, and
 * never repeat a URL, which may hold a key.
 */
int ship_options_read(struct ship_options *options, const char *named);
void ship_options_done(struct ship_options *options);
