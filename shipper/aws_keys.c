#include "aws_keys.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#include <ctype.h>

#define FILE_MAX_BYTES (256 * KiB)
#define ERROR_PART_MAX 200

/* The least that STS grants, for an answer that does not tell; and the most. */
#define LIFETIME_DEFAULT_SECONDS (15 * 60)
#define LIFETIME_MAX_SECONDS (12 * 60 * 60)

struct aws_keys {
    const struct s3_options *options;
    struct http *sts;              /* NULL with a credentials file */
    uint64_t renew_ns, expires_ns; /* since the boot, so that no step of the clock moves them */
};

struct aws_keys *aws_keys_new(const struct shipper *shipper)
{
    const struct s3_options *options = &shipper->options->s3;
    struct aws_keys *keys;

    if (!options->credentials_file && !options->sts_endpoint)
        return NULL;
    keys = xnew(struct aws_keys);
    keys->options = options;
    if (options->sts_endpoint)
        keys->sts = http_new(&(struct http_options){
            .base_url = options->sts_endpoint,
            .ca_file = options->ca_file,
            .timeout_ns = shipper->options->timeout_ns,
            .rate_limit = shipper->rate_limit,
        });
    return keys;
}

void aws_keys_free(struct aws_keys *keys)
{
    if (keys && keys->sts)
        http_free(keys->sts);
    free(keys);
}

void aws_keys_forget(struct aws_keys *keys)
{
    keys->renew_ns = keys->expires_ns = 0;
}

char *aws_element_text(const char *xml, const char *opening, size_t max)
{
    const char *text = strstr(xml, opening);

    text = text ? text + strlen(opening) : "";
    return xstrndup(text, MIN(strcspn(text, "<"), max));
}

/* A credentials file. */

static char *trim(char *text)
{
    size_t length = strlen(text);

    while (length && isspace((uint8_t)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static char **key_named(struct credentials *credentials, const char *name)
{
    if (strcasecmp(name, "aws_access_key_id") == 0)
        return &credentials->user;
    if (strcasecmp(name, "aws_secret_access_key") == 0)
        return &credentials->secret;
    return strcasecmp(name, "aws_session_token") == 0 ? &credentials->token : NULL;
}

int aws_keys_parse_file(char *text, const char *path, const char *profile, struct credentials *ret)
{
    bool is_wanted = false;

    if (text_after_prefix(text, "\xef\xbb\xbf"))
        text += 3;
    while (text) {
        char *value = strsep(&text, "\n"), *name = trim(strsep(&value, "="));
        char **key = is_wanted && value ? key_named(ret, name) : NULL;
        int r = 0;

        if (*name == '[') {
            name[strcspn(name, "]")] = '\0';
            name = trim(name + 1);
            is_wanted = streq(text_after_prefix(name, "profile ") ?: name, profile);
        } else if (key) {
            /* No key has a space or a quote in it, so what follows one is a comment. */
            value += strspn(value, " \t\"'");
            r = credential_set(key, value, strcspn(value, " \t\"'"), path);
        }
        if (r < 0)
            return r;
    }
    if (!ret->user || !ret->secret)
        return fail(-EUSAGE,
                    "%s has no aws_access_key_id and aws_secret_access_key under [%s]; add them, "
                    "or name another profile",
                    path, profile);
    return 0;
}

static int read_keys_file(const struct s3_options *options, struct credentials *ret)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    int r = read_file_at(AT_FDCWD, options->credentials_file, FILE_MAX_BYTES, &text);

    return r < 0 ? r
                 : aws_keys_parse_file(buffer_text(&text), options->credentials_file,
                                       options->profile, ret);
}

/* STS. */

/* It is read each time, because the kubelet replaces it. */
static int read_token(const char *path, char **ret)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    int r = read_file_at(AT_FDCWD, path, FILE_MAX_BYTES, &text);

    if (r >= 0)
        r = credential_set(ret, buffer_text(&text), text.size, path);
    return r >= 0 && !*ret ? fail(-ENODATA, "%s holds no token", path) : r;
}

static int ask_sts(struct aws_keys *keys, const char *token, struct http_reply *reply)
{
    _cleanup_(buffer_done) struct buffer form = {0};

    buffer_append_text(&form, "Action=AssumeRoleWithWebIdentity&Version=2011-06-15"
                              "&RoleSessionName=perfcomp-ship&RoleArn=");
    http_append_encoded(&form, keys->options->role_arn, "");
    buffer_append_text(&form, "&WebIdentityToken=");
    http_append_encoded(&form, token, "");
    return http_perform(keys->sts,
                        &(struct http_request){
                            .method = HTTP_POST,
                            .path = "",
                            .headers = {{"Content-Type", "application/x-www-form-urlencoded"}},
                            .data = form.data,
                            .size = form.size,
                        },
                        reply);
}

static int fail_for_reply(const struct aws_keys *keys, struct http_reply *reply)
{
    const char *body = buffer_text(&reply->body);
    _cleanup_free_ char *code = aws_element_text(body, "<Code>", ERROR_PART_MAX);
    _cleanup_free_ char *message = aws_element_text(body, "<Message>", ERROR_PART_MAX);
    bool may_pass = reply->status >= 500 || reply->status == 429 || streq(code, "Throttling") ||
                    streq(code, "IDPCommunicationError");

    return fail(may_pass ? -EAGAIN : -ENEEDS_OPERATOR,
                "%s gave no keys: it answered %ld%s%s%s%s%s; %s", keys->options->sts_endpoint,
                reply->status, *code ? " " : "", code, *message ? " (" : "", message,
                *message ? ")" : "",
                may_pass ? "it will be tried again"
                         : "check sts-endpoint, the role, its trust policy and the token");
}

/* By the server's clock, where it tells the time. */
static uint64_t lifetime_ns(struct http_reply *reply)
{
    _cleanup_free_ char *text = aws_element_text(buffer_text(&reply->body), "<Expiration>", 64);
    int64_t seconds = LIFETIME_DEFAULT_SECONDS;
    struct tm parts = {0};

    if (strptime(text, "%Y-%m-%dT%H:%M:%S", &parts))
        seconds = timegm(&parts) - (wall_ns() - reply->clock_ahead_ns) / (int64_t)NS_PER_SEC;
    return (uint64_t)CLAMP(seconds, 1, LIFETIME_MAX_SECONDS) * NS_PER_SEC;
}

static int take_key(char **key, struct http_reply *reply, const char *opening)
{
    _cleanup_free_ char *text =
        aws_element_text(buffer_text(&reply->body), opening, CREDENTIAL_MAX_BYTES);

    return credential_set(key, text, strlen(text), "the answer of STS");
}

static int assume_role(struct aws_keys *keys, struct credentials *ret)
{
    _cleanup_(credentials_done) struct credentials identity = {0};
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    uint64_t asked_ns = clock_ns(CLOCK_BOOTTIME);
    int r = read_token(keys->options->token_file, &identity.token);

    if (r >= 0)
        r = ask_sts(keys, identity.token, &reply);
    if (r >= 0)
        r = take_key(&ret->user, &reply, "<AccessKeyId>");
    if (r >= 0)
        r = take_key(&ret->secret, &reply, "<SecretAccessKey>");
    if (r >= 0)
        r = take_key(&ret->token, &reply, "<SessionToken>");
    if (r < 0)
        return r;
    if (reply.status != 200 || !ret->user || !ret->secret) {
        credentials_redact(&identity, buffer_text(&reply.body));
        return fail_for_reply(keys, &reply);
    }
    keys->expires_ns = asked_ns + lifetime_ns(&reply);
    keys->renew_ns = asked_ns + (keys->expires_ns - asked_ns) / 2;
    return 0;
}

int aws_keys_renew(void *argument, struct credentials *credentials)
{
    struct aws_keys *keys = argument;
    _cleanup_(credentials_done) struct credentials fresh = {0};
    uint64_t now_ns;
    int r;

    if (clock_ns(CLOCK_BOOTTIME) < keys->renew_ns)
        return 0;
    r = keys->sts ? assume_role(keys, &fresh) : read_keys_file(keys->options, &fresh);
    if (r >= 0) {
        credentials_done(credentials);
        *credentials = fresh;
        fresh = (struct credentials){0};
        return 0;
    }
    now_ns = clock_ns(CLOCK_BOOTTIME);
    if (r == -ECANCELED || now_ns >= keys->expires_ns)
        return r;
    /* The old keys serve on, and half of their time is left for the next try. */
    log_warning("s3: the keys could not be renewed yet: %s", error_text(r));
    keys->renew_ns = now_ns + MAX((keys->expires_ns - now_ns) / 2, NS_PER_SEC);
    return 0;
}
