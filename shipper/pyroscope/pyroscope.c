#include "pyroscope/pyroscope.h"

#include "base/json.h"
#include "base/text.h"
#include "failure.h"
#include "pyroscope/push.pb-c.h"

#include <ctype.h>
#include <inttypes.h>
#include <xxhash.h>

#define PUSH_PATH "push.v1.PusherService/Push"
#define LABEL_NAME_MAX 1023
#define LABEL_VALUE_MAX 2048
#define MESSAGE_MAX 300
#define SKEW_MAX_NS (10 * NS_PER_MIN) /* the server takes nothing from further ahead */
#define UUID_SIZE 37

int pyroscope_init(struct pyroscope *server, const struct ship_options *options,
                   struct rate_limit *rate_limit)
{
    struct http_options http = {options->pyroscope.url, options->pyroscope.ca_file,
                                options->timeout_ns, rate_limit};

    *server = (struct pyroscope){.options = &options->pyroscope, .http = http_new(&http)};
    return credentials_load_pyroscope(&server->credentials);
}

void pyroscope_done(struct pyroscope *server)
{
    http_free(take_ptr(&server->http));
    credentials_done(&server->credentials);
}

void pyroscope_add_label(struct labels *series, const char *name, const char *value)
{
    _cleanup_free_ char *portable =
        xasprintf("%s%.*s", isdigit((uint8_t)*name) ? "_" : "", LABEL_NAME_MAX, name);
    _cleanup_(buffer_done) struct buffer text = {0};

    for (char *at = portable; *at; at++)
        if (!isalnum((uint8_t)*at))
            *at = '_';
    if (!*portable || !*value || text_after_prefix(portable, "__") ||
        labels_get(series, portable) || series->list.count >= PYROSCOPE_LABELS_MAX)
        return;
    text_append_utf8(&text, value);
    if (text.size > LABEL_VALUE_MAX) {
        text.size = LABEL_VALUE_MAX;
        while ((text.data[text.size] & 0xc0) == 0x80)
            text.size--;
    }
    labels_set(series, portable, buffer_text(&text));
}

/* A UUID of version 8, made from the contents, so that a repeat has the same one. */
static void make_id(const struct labels *series, const struct buffer *profile,
                    char id[static UUID_SIZE])
{
    uint64_t seed = 0;
    XXH128_hash_t hash;

    array_for_each (label, &series->list)
        seed = XXH3_64bits_withSeed(label->value, strlen(label->value), seed);
    hash = XXH3_128bits_withSeed(profile->data, profile->size, seed);
    text_format(id, UUID_SIZE,
                "%08" PRIx64 "-%04" PRIx64 "-8%03" PRIx64 "-8%03" PRIx64 "-%012" PRIx64,
                hash.high64 >> 32, hash.high64 >> 16 & 0xffff, hash.high64 & 0xfff,
                hash.low64 >> 52, hash.low64 & 0xffffffffffff);
}

static void pack_request(const struct labels *labels, const struct buffer *profile,
                         struct buffer *out)
{
    Push__Label pairs[PYROSCOPE_LABELS_MAX], *pair_list[PYROSCOPE_LABELS_MAX];
    Push__Sample sample = PUSH__SAMPLE__INIT, *sample_list = &sample;
    Push__Series series = PUSH__SERIES__INIT, *series_list = &series;
    Push__Request request = PUSH__REQUEST__INIT;
    char id[UUID_SIZE];

    series.n_labels = MIN(labels->list.count, PYROSCOPE_LABELS_MAX);
    for (size_t i = 0; i < series.n_labels; i++) {
        pairs[i] = (Push__Label)PUSH__LABEL__INIT;
        pairs[i].name = labels->list.items[i].name;
        pairs[i].value = labels->list.items[i].value;
        pair_list[i] = &pairs[i];
    }
    make_id(labels, profile, id);
    sample.id = id;
    sample.raw_profile = (ProtobufCBinaryData){profile->size, profile->data};
    series.labels = pair_list;
    series.n_samples = request.n_series = 1;
    series.samples = &sample_list;
    request.series = &series_list;
    out->size = push__request__pack(&request,
                                    buffer_reserve(out, push__request__get_packed_size(&request)));
}

static int failure_for(long status, const char **advice)
{
    *advice = "it will be tried again";
    if (status == 429)
        return -ERATE_LIMITED;
    if (status == 408 || status >= 500)
        return -EAGAIN;
    *advice = "check max-profile-size and max-age against the server's limits, and the clock";
    if (status == 400 || status == 413 || status == 422)
        return -EOBJECT_REFUSED;
    if (status == 401 || status == 403)
        *advice = "check the tenant, the user and the password";
    else if (status >= 300 && status < 400)
        *advice = "redirects are not followed; check the url";
    else
        *advice = "check that the url is a Pyroscope server's";
    return -ENEEDS_OPERATOR;
}

static int check_reply(const struct pyroscope *server, struct http_reply *reply)
{
    _cleanup_json_ json_object *error = NULL;
    _cleanup_free_ char *message = NULL;
    const char *advice, *text;
    int failure;

    if (reply->status == 200)
        return 0;
    if (reply->status == 400 && http_skew_ns(reply) >= SKEW_MAX_NS)
        return http_fail_skewed(server->http, reply);
    failure = failure_for(reply->status, &advice);
    (void)json_parse_object(buffer_text(&reply->body), reply->body.size, 8, &error);
    text = json_get_text(error, "message");
    message = xstrdup(text ? text : "");
    credentials_redact(&server->credentials, message);
    return fail(failure, "%s answered %ld%s%.*s%s; %s", server->options->url, reply->status,
                *message ? " (" : "", MESSAGE_MAX, message, *message ? ")" : "", advice);
}

int pyroscope_push(struct pyroscope *server, const struct labels *series,
                   const struct buffer *profile)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_(buffer_done) struct buffer body = {0};
    struct http_request request = {
        .method = HTTP_POST,
        .path = PUSH_PATH,
        .headers = {{"Content-Type", "application/proto"},
                    {"Connect-Protocol-Version", "1"},
                    {"X-Scope-OrgID", server->options->tenant}},
        .credentials = &server->credentials,
    };
    int r = credentials_load_pyroscope(&server->credentials);

    if (r < 0)
        return r;
    pack_request(series, profile, &body);
    request.data = body.data;
    request.size = body.size;
    r = http_perform(server->http, &request, &reply);
    server->retry_after_ns = reply.retry_after_ns;
    return r < 0 ? r : check_reply(server, &reply);
}
