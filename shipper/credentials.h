/* The secrets that go with a request, and where they come from. No message holds one. */
#pragma once

#include "base/string_list.h"

#define CREDENTIAL_MAX_BYTES (16 * KiB)

/* A file in systemd's credentials folder, or else a variable. */
struct credential_name {
    const char *file, *variable;
};

struct credential_names {
    struct credential_name user, secret, token; /* the last is AWS's session token */
    struct credential_name headers;             /* NAME=VALUE,… as OpenTelemetry writes them */
};

/* All zeros is none. */
struct credentials {
    char *user, *secret, *token;
    struct string_list headers; /* "NAME: VALUE" */
};

void credentials_done(struct credentials *credentials);

/* -EUSAGE if one is malformed, or if a user or a secret is missing that the other, or NEEDED, asks
 * for. */
int credentials_load(struct credentials *credentials, const struct credential_names *names,
                     bool needed);

/* Replaces *KEY by a trimmed copy of TEXT, or by NULL if that is empty. SOURCE is for messages. */
int credential_set(char **key, const char *text, size_t size, const char *source);

/* Overwrites the keys in TEXT with '*'. Servers repeat them in their errors. */
void credentials_redact(const struct credentials *credentials, char *text);
