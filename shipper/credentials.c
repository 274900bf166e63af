#include "credentials.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <ctype.h>

#define HEADER_NAME_CHARACTERS \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A header's value that is shorter, such as a tenant's number, is no secret. */
#define HEADER_SECRET_MIN 4

void credentials_done(struct credentials *credentials)
{
    free(take_ptr(&credentials->user));
    free(take_ptr(&credentials->secret));
    free(take_ptr(&credentials->token));
    string_list_done(&credentials->headers);
}

int credential_set(char **key, const char *text, size_t size, const char *source)
{
    while (size && isspace((uint8_t)text[size - 1]))
        size--;
    for (; size && isspace((uint8_t)*text); size--)
        text++;
    for (size_t i = 0; i < size; i++)
        if (iscntrl((uint8_t)text[i]))
            return fail(-EUSAGE, "%s holds a control character; give the key alone, on one line",
                        source);
    free(*key);
    *key = size ? xstrndup(text, size) : NULL;
    return 0;
}

/* From FOLDER, or from the environment if that is NULL. What is not there is empty. */
static int read_credential(const char *folder, const struct credential_name *name,
                           struct buffer *out)
{
    _cleanup_free_ char *path = NULL;
    int r;

    if (!name->file)
        return 0;
    if (!folder) {
        buffer_append_text(out, getenv(name->variable) ?: "");
        return 0;
    }
    path = xasprintf("%s/%s", folder, name->file);
    r = read_file_at(AT_FDCWD, path, CREDENTIAL_MAX_BYTES, out);
    if (r >= 0 && text_after_prefix(buffer_text(out), BYTE_ORDER_MARK))
        memset(out->data, ' ', strlen(BYTE_ORDER_MARK));
    return r == -ENOENT ? 0 : r;
}

static int load_key(const char *folder, const struct credential_name *name, char **ret)
{
    _cleanup_(buffer_done) struct buffer value = {0};
    int r = read_credential(folder, name, &value);

    return r < 0 ? r
                 : credential_set(ret, buffer_text(&value), value.size,
                                  folder ? name->file : name->variable);
}

static int add_header(struct string_list *headers, const char *pair, const char *source)
{
    const char *name = pair + strspn(pair, " \t");
    size_t length = strspn(name, HEADER_NAME_CHARACTERS);
    const char *at = name + length + strspn(name + length, " \t");
    _cleanup_(buffer_done) struct buffer decoded = {0};
    _cleanup_free_ char *value = NULL;
    int r;

    if (!*name)
        return 0;
    if (!length || *at++ != '=')
        return fail(-EUSAGE, "%s is no list of headers; write NAME=VALUE,NAME=VALUE", source);
    for (uint8_t byte; *at; at++) {
        if (*at == '%' && at[1] && text_hex_byte(at + 1, &byte))
            at += 2;
        else
            byte = (uint8_t)*at;
        buffer_u8(&decoded, byte);
    }
    r = credential_set(&value, buffer_text(&decoded), decoded.size, source);
    if (r >= 0 && value)
        array_push(headers, xasprintf("%.*s: %s", (int)length, name, value));
    return r;
}

static int load_headers(const char *folder, const struct credential_name *name,
                        struct string_list *headers)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    int r = read_credential(folder, name, &text);

    for (char *rest = buffer_text(&text); rest && r >= 0;)
        r = add_header(headers, strsep(&rest, ",\r\n"), folder ? name->file : name->variable);
    return r;
}

/* A set comes from one place, so that a stale token is never paired with another key. */
static int load_set(struct credentials *credentials, const char *folder,
                    const struct credential_names *names)
{
    int r;

    credentials_done(credentials);
    r = load_key(folder, &names->user, &credentials->user);
    if (r >= 0)
        r = load_key(folder, &names->secret, &credentials->secret);
    if (r >= 0)
        r = load_key(folder, &names->token, &credentials->token);
    return r < 0 ? r : load_headers(folder, &names->headers, &credentials->headers);
}

int credentials_load(struct credentials *credentials, const struct credential_names *names,
                     bool needed)
{
    const char *folder = getenv("CREDENTIALS_DIRECTORY");
    int r = load_set(credentials, folder, names);

    if (r >= 0 && folder && !credentials->user && !credentials->secret &&
        !credentials->headers.count)
        r = load_set(credentials, NULL, names);
    if (r < 0 || (credentials->user && credentials->secret))
        return r;
    if (!needed && !credentials->user && !credentials->secret)
        return 0;
    return fail(-EUSAGE,
                "a key is missing; give the systemd credentials %s and %s, or set %s and %s",
                names->user.file, names->secret.file, names->user.variable, names->secret.variable);
}

static void redact(const char *key, char *text)
{
    size_t length = key ? strlen(key) : 0;

    for (char *at = text; length && (at = strstr(at, key)); at += length)
        memset(at, '*', length);
}

void credentials_redact(const struct credentials *credentials, char *text)
{
    redact(credentials->token, text);
    redact(credentials->secret, text);
    redact(credentials->user, text);
    array_for_each (header, &credentials->headers) {
        /* The last word, so that a token is found without its "Bearer". */
        const char *word = strrchr(*header, ' ') + 1;

        if (strlen(word) >= HEADER_SECRET_MIN)
            redact(word, text);
    }
}
