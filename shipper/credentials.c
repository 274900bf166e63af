#include "credentials.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <ctype.h>

#define CREDENTIAL_MAX_BYTES (16 * KiB)

struct credential_name {
    const char *file, *variable;
};

/* User, secret and token. */
static const struct credential_name s3_names[] = {
    {"aws-access-key-id", "AWS_ACCESS_KEY_ID"},
    {"aws-secret-access-key", "AWS_SECRET_ACCESS_KEY"},
    {"aws-session-token", "AWS_SESSION_TOKEN"},
};
static const struct credential_name pyroscope_names[] = {
    {"pyroscope-user", "PYROSCOPE_USER"},
    {"pyroscope-password", "PYROSCOPE_PASSWORD"},
    {NULL, NULL},
};

static int read_value(const char *folder, const struct credential_name *name, struct buffer *out)
{
    _cleanup_free_ char *path = NULL;
    int r;

    if (!folder) {
        const char *value = getenv(name->variable);

        buffer_append_text(out, value ? value : "");
        return 0;
    }
    path = xasprintf("%s/%s", folder, name->file);
    r = read_file_at(AT_FDCWD, path, CREDENTIAL_MAX_BYTES, out);
    return r == -ENOENT ? 0 : r;
}

static int load_one(const char *folder, const struct credential_name *name, char **ret)
{
    _cleanup_(buffer_done) struct buffer value = {0};
    int r = name->file ? read_value(folder, name, &value) : 0;

    if (r < 0)
        return r;
    while (value.size && isspace(value.data[value.size - 1]))
        value.size--;
    for (size_t i = 0; i < value.size; i++)
        if (iscntrl(value.data[i]))
            return fail(-EUSAGE, "%s holds a control character; give the key alone, on one line",
                        folder ? name->file : name->variable);
    *ret = value.size ? buffer_take_text(&value) : NULL;
    return 0;
}

/* A set comes from one place, so that a stale token is never paired with another key. */
static int load_set(struct credentials *credentials, const char *folder,
                    const struct credential_name *names)
{
    char **values[] = {&credentials->user, &credentials->secret, &credentials->token};
    int r = 0;

    credentials_done(credentials);
    for (size_t i = 0; i < ARRAY_SIZE(values) && r >= 0; i++)
        r = load_one(folder, &names[i], values[i]);
    return r;
}

static int load(struct credentials *credentials, const struct credential_name *names, bool needed)
{
    const char *folder = getenv("CREDENTIALS_DIRECTORY");
    int r = load_set(credentials, folder, names);

    if (r >= 0 && folder && !credentials->user && !credentials->secret)
        r = load_set(credentials, NULL, names);
    if (r < 0 || (credentials->user && credentials->secret))
        return r;
    if (!needed && !credentials->user && !credentials->secret)
        return 0;
    return fail(-EUSAGE,
                "a key is missing; give the systemd credentials %s and %s, or set %s and %s",
                names[0].file, names[1].file, names[0].variable, names[1].variable);
}

int credentials_load_s3(struct credentials *credentials)
{
    return load(credentials, s3_names, true);
}

int credentials_load_pyroscope(struct credentials *credentials)
{
    return load(credentials, pyroscope_names, false);
}

void credentials_done(struct credentials *credentials)
{
    free(take_ptr(&credentials->user));
    free(take_ptr(&credentials->secret));
    free(take_ptr(&credentials->token));
}

void credentials_redact(const struct credentials *credentials, char *text)
{
    const char *keys[] = {credentials->token, credentials->secret, credentials->user};

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        size_t length = keys[i] ? strlen(keys[i]) : 0;

        for (char *at = text; length && (at = strstr(at, keys[i])); at += length)
            memset(at, '*', length);
    }
}
