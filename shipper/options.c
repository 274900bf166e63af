#include "options.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define NAME_MAX_BYTES 255
#define PROFILE_MIN_BYTES (4 * KiB)
#define PROFILE_MAX_BYTES (4 * MiB)

DEFINE_CLEANUP(CURLU *, curl_url_cleanup)
DEFINE_CLEANUP(char *, curl_free)

static bool url_has(CURLU *url, CURLUPart part)
{
    _cleanup_(curl_freep) char *text = NULL;

    return curl_url_get(url, part, &text, 0) == CURLUE_OK;
}

static int set_url(void *field, const char *value)
{
    _cleanup_(curl_url_cleanupp) CURLU *url = curl_url();

    if (!url)
        out_of_memory();
    if ((strncasecmp(value, "http://", 7) != 0 && strncasecmp(value, "https://", 8) != 0) ||
        curl_url_set(url, CURLUPART_URL, value, 0) != CURLUE_OK)
        return fail(-EUSAGE, "not a URL; write it as https://HOST[:PORT]");
    if (url_has(url, CURLUPART_USER) || url_has(url, CURLUPART_PASSWORD))
        return fail(-EUSAGE, "a URL must not hold a user or a password; give them as credentials");
    if (strpbrk(value, "?#"))
        return fail(-EUSAGE, "a URL must not have a query or a fragment; remove it");
    return flag_text(field, value);
}

/* For what goes into a URL or a header as it is. */
static int set_name(void *field, const char *value)
{
    size_t length = strlen(value);

    if (strspn(value, NAME_CHARACTERS) != length || strspn(value, ".") == length ||
        length > NAME_MAX_BYTES)
        return fail(-EUSAGE, "'%s' is not a name; use up to %d letters, digits, '.', '_' and '-'",
                    value, NAME_MAX_BYTES);
    return flag_text(field, value);
}

static int set_prefix(void *field, const char *value)
{
    _cleanup_free_ char *enclosed = xasprintf("/%s/", value);

    if (strstr(value, "//") || strstr(enclosed, "/./") || strstr(enclosed, "/../") ||
        strlen(value) > NAME_MAX_BYTES)
        return fail(-EUSAGE, "write up to %d bytes of folder names, without '//', '.' or '..'",
                    NAME_MAX_BYTES);
    *(const char **)field = value + (*value == '/');
    return 0;
}

static int set_tenant(void *field, const char *value)
{
    for (const char *at = value; *at; at++)
        if (*at <= ' ' || *at > '~')
            return fail(-EUSAGE, "a tenant is printable ASCII, without spaces");
    return flag_text(field, value);
}

static int set_readable_file(void *field, const char *value)
{
    if (access(value, R_OK) < 0)
        return fail(-EUSAGE, "cannot read %s: %m", value);
    return flag_text(field, value);
}

static int set_boolean(void *field, const char *value)
{
    return parse_boolean(value, field);
}

static int set_addressing(void *field, const char *value)
{
    if (strcasecmp(value, "path") != 0 && strcasecmp(value, "virtual") != 0)
        return fail(-EUSAGE, "'%s' is no kind of address; give path or virtual", value);
    *(bool *)field = strcasecmp(value, "virtual") == 0;
    return 0;
}

static int set_max_age(void *field, const char *value)
{
    return parse_duration_limit(value, field);
}

static int set_rate(void *field, const char *value)
{
    uint64_t *rate = field;
    int r = parse_size(value, rate);

    if (r >= 0 && *rate && *rate < KiB)
        return fail(-EUSAGE, "'%s' bytes a second is too little; give at least 1K, or 0", value);
    return r;
}

static int set_profile_size(void *field, const char *value)
{
    uint64_t *size = field;
    int r = parse_size(value, size);

    if (r >= 0 && (*size < PROFILE_MIN_BYTES || *size > PROFILE_MAX_BYTES))
        return fail(-EUSAGE, "'%s' is out of range; give 4K to 4M", value);
    return r;
}

#define FIELD(name) offsetof(struct ship_options, name)

static const struct flag ship_keys[] = {
    {"interval", 0, "DURATION", "how often to look at the store", flag_duration,
     FIELD(interval_ns)},
    {"timeout", 0, "DURATION", "how long a server may stay silent", flag_duration,
     FIELD(timeout_ns)},
    {"retry-delay", 0, "DURATION", "the first delay after a failure", flag_duration,
     FIELD(retry_delay_ns)},
    {"bandwidth-limit", 0, "SIZE", "bytes a second, for all destinations together", set_rate,
     FIELD(bytes_per_second)},
    {0},
};

static const struct flag s3_keys[] = {
    {"endpoint", 0, "URL", "the server", set_url, FIELD(s3.endpoint)},
    {"bucket", 0, "NAME", "the bucket, which must exist", set_name, FIELD(s3.bucket)},
    {"region", 0, "NAME", "the region to sign for", set_name, FIELD(s3.region)},
    {"prefix", 0, "PATH", "what all keys begin with", set_prefix, FIELD(s3.prefix)},
    {"tables", 0, "yes|no", "also send each segment as JSON Lines", set_boolean, FIELD(s3.tables)},
    {"ca-file", 0, "FILE", "the authorities to trust", set_readable_file, FIELD(s3.ca_file)},
    {"addressing", 0, "path|virtual", "where the bucket's name goes in a URL", set_addressing,
     FIELD(s3.is_virtual_hosted)},
    {"credentials-file", 0, "FILE", "keys in AWS's form, read for each request", flag_text,
     FIELD(s3.credentials_file)},
    {"profile", 0, "NAME", "the section of that file", flag_text, FIELD(s3.profile)},
    {"sts-endpoint", 0, "URL", "where to exchange a web-identity token for keys", set_url,
     FIELD(s3.sts_endpoint)},
    {"role-arn", 0, "ARN", "the role to ask for", flag_text, FIELD(s3.role_arn)},
    {"web-identity-token-file", 0, "FILE", "the token", flag_text, FIELD(s3.token_file)},
    {0},
};

static const struct flag pyroscope_keys[] = {
    {"url", 0, "URL", "the server", set_url, FIELD(pyroscope.url)},
    {"tenant", 0, "NAME", "sent as X-Scope-OrgID", set_tenant, FIELD(pyroscope.tenant)},
    {"max-profile-size", 0, "SIZE", "larger profiles are split", set_profile_size,
     FIELD(pyroscope.max_profile_bytes)},
    {"max-age", 0, "DURATION", "older profiles are not sent", set_max_age,
     FIELD(pyroscope.max_age_ns)},
    {"ca-file", 0, "FILE", "the authorities to trust", set_readable_file, FIELD(pyroscope.ca_file)},
    {0},
};

static const struct flag otlp_keys[] = {
    {"url", 0, "URL", "the receiver", set_url, FIELD(otlp.url)},
    {"max-age", 0, "DURATION", "older profiles are not sent", set_max_age, FIELD(otlp.max_age_ns)},
    {"ca-file", 0, "FILE", "the authorities to trust", set_readable_file, FIELD(otlp.ca_file)},
    {0},
};

static int check_virtual_host(const struct s3_options *s3)
{
    _cleanup_(curl_url_cleanupp) CURLU *url = curl_url();
    _cleanup_(curl_freep) char *host = NULL;
    _cleanup_free_ char *label = xasprintf("%s.", s3->bucket);
    struct in_addr address;

    if (!url || curl_url_set(url, CURLUPART_URL, s3->endpoint, 0) != CURLUE_OK ||
        curl_url_get(url, CURLUPART_HOST, &host, 0) != CURLUE_OK)
        out_of_memory();
    if (*host == '[' || inet_pton(AF_INET, host, &address) == 1)
        return fail(-EUSAGE, "addressing = virtual needs a host name in the endpoint; give one, "
                             "or use addressing = path");
    if (text_after_prefix(host, label))
        return fail(-EUSAGE, "the endpoint begins with the bucket's name, which addressing = "
                             "virtual adds; take it out of the endpoint");
    if (strpbrk(s3->bucket, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"))
        return fail(-EUSAGE, "'%s' cannot be part of a host name; use addressing = path",
                    s3->bucket);
    return 0;
}

/* STS is asked only where the configuration names it. The variables are those that EKS sets. */
static int complete_s3(struct s3_options *s3)
{
    if (!s3->sts_endpoint && (s3->role_arn || s3->token_file))
        return fail(-EUSAGE, "[s3] has a role or a token, but no 'sts-endpoint'; add it");
    if (s3->sts_endpoint && s3->credentials_file)
        return fail(-EUSAGE, "[s3] has both 'sts-endpoint' and 'credentials-file'; remove one");
    if (s3->profile && !s3->credentials_file)
        return fail(-EUSAGE, "[s3] has a 'profile', but no 'credentials-file'; add it");
    s3->profile = s3->profile ?: "default";
    if (s3->sts_endpoint) {
        s3->role_arn = s3->role_arn ?: getenv("AWS_ROLE_ARN");
        s3->token_file = s3->token_file ?: getenv("AWS_WEB_IDENTITY_TOKEN_FILE");
        if (!s3->role_arn || !s3->token_file)
            return fail(-EUSAGE, "'sts-endpoint' needs 'role-arn' and 'web-identity-token-file'; "
                                 "add them, or set AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE");
    }
    return s3->is_virtual_hosted ? check_virtual_host(s3) : 0;
}

static const char *missing_key(const struct ship_options *options, const char *kind)
{
    if (streq(kind, "pyroscope"))
        return options->pyroscope.url ? NULL : "url";
    if (streq(kind, "otlp"))
        return options->otlp.url ? NULL : "url";
    if (streq(kind, "s3") && !options->s3.endpoint)
        return "endpoint";
    return streq(kind, "s3") && !options->s3.bucket ? "bucket" : NULL;
}

static int apply_section(struct ship_options *options, const struct conf_section *section)
{
    static const char *const kinds[] = {"ship", "s3", "pyroscope", "otlp", NULL};
    static const struct flag *const keys[] = {ship_keys, s3_keys, pyroscope_keys, otlp_keys};
    const char *missing;
    size_t i = 0;
    int r;

    while (kinds[i] && !streq(kinds[i], section->kind))
        i++;
    if (i >= ARRAY_SIZE(keys))
        return conf_section_unknown(section, kinds);
    if (section->name)
        return conf_fail_at(section->place,
                            fail(-EUSAGE, "[%s] takes no name; remove it", section->kind));
    r = conf_section_apply(section, &(struct flag_group){.flags = keys[i], .target = options});
    if (r < 0)
        return r;
    missing = missing_key(options, section->kind);
    if (missing)
        return conf_fail_at(section->place,
                            fail(-EUSAGE, "[%s] has no '%s'; add it", section->kind, missing));
    return 0;
}

int ship_options_read(struct ship_options *options, const char *named)
{
    _cleanup_free_ char *path = named ? xstrdup(named) : conf_default_path(DEFAULT_SHIP_CONFIG);
    int r;

    *options = (struct ship_options){
        .interval_ns = 10 * NS_PER_SEC,
        .timeout_ns = 30 * NS_PER_SEC,
        .retry_delay_ns = NS_PER_SEC,
        .s3 = {.region = "us-east-1", .prefix = "", .tables = true},
        /* A stock server takes bursts of 2 MiB, and profiles up to an hour old. */
        .pyroscope = {.max_profile_bytes = 960 * KiB, .max_age_ns = 58 * NS_PER_MIN},
        /* A collector may well pass them on to such a server. */
        .otlp = {.max_age_ns = 58 * NS_PER_MIN},
    };
    r = conf_read(&options->conf, path, !named);
    if (r < 0)
        return r;
    array_for_each (section, &options->conf.sections) {
        r = apply_section(options, section);
        if (r < 0)
            return r;
    }
    if (!options->s3.endpoint && !options->pyroscope.url && !options->otlp.url)
        return fail(-EUSAGE, "%s names no destination; add [s3], [pyroscope] or [otlp]", path);
    r = options->s3.endpoint ? complete_s3(&options->s3) : 0;
    return r < 0 ? fail_context(r, "%s", path) : 0;
}

void ship_options_done(struct ship_options *options)
{
    conf_done(&options->conf);
}
