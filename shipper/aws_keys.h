/*
 * S3 keys that renew: from a credentials file, or from STS in exchange for a web-identity token.
 * Neither is used unless [s3] names it. One thread.
 */
#pragma once

#include "destination.h"

struct aws_keys;

/* NULL if [s3] names neither. */
struct aws_keys *aws_keys_new(const struct shipper *shipper);
void aws_keys_free(struct aws_keys *keys);

/* A `renew_credentials` for struct http_options. ARGUMENT is the struct aws_keys. */
int aws_keys_renew(void *argument, struct credentials *credentials);

/* The server has turned the present keys down, so the next request asks for others. */
void aws_keys_forget(struct aws_keys *keys);

/* The text after the tag OPENING, up to MAX bytes of it, or "". The caller frees it. */
char *aws_element_text(const char *xml, const char *opening, size_t max);

/* Reads one profile of a credentials file. It changes TEXT. PATH is for messages. */
int aws_keys_parse_file(char *text, const char *path, const char *profile, struct credentials *ret);
