/*
 * Keys, from systemd's credentials folder or else from the environment, and from nowhere else.
 * No message holds one. One thread for each struct.
 */
#pragma once

#include "base/macros.h"

/* Each is NULL if it was not given. */
struct credentials {
    char *user, *secret, *token;
};

/* These replace the contents. They are cheap, and called for each request, as keys may expire. */
int credentials_load_s3(struct credentials *credentials);
int credentials_load_pyroscope(struct credentials *credentials);

void credentials_done(struct credentials *credentials);

/* Overwrites the keys in TEXT with '*'. Servers repeat them in their errors. */
void credentials_redact(const struct credentials *credentials, char *text);
