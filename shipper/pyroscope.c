/*
 * A part is a request with one series. Protocol buffers add up when they are joined, so a batch is
 * its parts one after another. The server stores each series by itself, and names in its error
 * those that it did not store.
 */
#include "pyroscope.h"

#include "base/json.h"
#include "base/text.h"
#include "export/pprof.h"
#include "export/service.h"
#include "push.pb-c.h"

#include <ctype.h>
#include <inttypes.h>
#include <xxhash.h>

/* A stock server takes 30, and adds some of its own. */
#define PYROSCOPE_LABELS_MAX 25

#define PUSH_PATH "push.v1.PusherService/Push"
#define LABEL_NAME_MAX 1023
#define LABEL_VALUE_MAX 2048
#define UUID_SIZE 37

/* In the server's errors. */
#define FAILED_SERIES "push series with index "
#define SERIES_LIMIT "series limit"

/* Encoding. */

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

/* A UUID of version 8, made from the contents. The server does not use it to drop repeats. */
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
    /* With no spare room, which would add up over hundreds of small parts. */
    out->capacity = push__request__get_packed_size(&request);
    out->data = xmalloc(out->capacity);
    out->size = push__request__pack(&request, out->data);
}

static const char *profile_name(const struct profile_event *event)
{
    if (event->has_waits)
        return "off_cpu";
    return event->has_cpu_time ? "process_cpu" : "perf_event";
}

/* What tells series apart comes first, so that it is never what a full series leaves out. */
static void label_series(const struct profile *profile, const struct profile_context *context,
                         const char *session, struct labels *series)
{
    static const char *const identity[] = {"host", "machine_id", "boot_id", "kernel"};
    _cleanup_free_ char *name = service_name(context);

    labels_set(series, "__name__", profile_name(profile->event));
    pyroscope_add_label(series, "service_name", name);
    pyroscope_add_label(series, "unit", context->unit);
    pyroscope_add_label(series, "container", context->container);
    pyroscope_add_label(series, "pod", context->pod);
    pyroscope_add_label(series, "session", session);
    pyroscope_add_label(series, "event", profile->event->name);
    if (!context->host)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(identity); i++) {
        const char *value = labels_get(&context->host->labels, identity[i]);

        pyroscope_add_label(series, identity[i], value ? value : "");
    }
    array_for_each (label, &context->host->labels.list)
        pyroscope_add_label(series, label->name, label->value);
}

struct collector {
    struct parts *parts;
    struct labels series;
    uint64_t next_id;
};

static int collect(void *argument, const struct buffer *pprof, size_t uncompressed_size)
{
    struct collector *collector = argument;
    struct part part = {.id = collector->next_id++,
                        .service = xstrdup(labels_get(&collector->series, "service_name")),
                        .uncompressed_size = uncompressed_size};

    pack_request(&collector->series, pprof, &part.body);
    array_push(&collector->parts->list, part);
    return 0;
}

static int encode(const struct pusher *pyroscope, const struct profile *profile,
                  const char *session, struct slice slice, struct parts *ret)
{
    _cleanup_(service_instances_done) struct service_instances instances = {0};

    service_instances_find(profile, &instances);
    array_for_each (instance, &instances.list) {
        struct collector collector = {.parts = ret, .next_id = instance->id};
        const struct pprof_options options = {
            .rows = instance->rows.items,
            .row_count = instance->rows.count,
            .time_ns = slice.start_ns,
            .duration_ns = (uint64_t)(slice.end_ns - slice.start_ns),
            .max_bytes = pyroscope->max_bytes,
            .max_samples = PROFILE_SAMPLES_MAX,
            .max_depth = PROFILE_DEPTH_MAX,
            .without_labels = true,
        };
        int r;

        label_series(profile, instance->context, session, &collector.series);
        r = pprof_encode(profile, &options, collect, &collector);
        labels_done(&collector.series);
        if (r < 0)
            return r;
    }
    return 0;
}

/* Sending. */

static int failure_for(long status, const char *message, const char **advice)
{
    *advice = "raise the tenant's limit on series";
    if (strstr(message, SERIES_LIMIT))
        return -EPARTLY_STORED;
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

/* The answer's status is that of only one of the series that failed. */
static long status_of_series(const char *reason, long status)
{
    if (strstr(reason, "invalid_argument"))
        return 400;
    if (strstr(reason, "resource_exhausted"))
        return 429;
    return strstr(reason, "unavailable") || strstr(reason, "deadline_exceeded") ? 503 : status;
}

/* Fills in the results, if MESSAGE names series. Returns the first one's reason, or NULL. */
static char *read_results(const char *message, long status, struct batch *batch)
{
    char *first = NULL;

    for (const char *at = strstr(message, FAILED_SERIES), *next; at; at = next) {
        const char *advice, *text = strstr(at, "failed: ");
        unsigned long index = strtoul(at + strlen(FAILED_SERIES), NULL, 10);
        _cleanup_free_ char *reason = NULL;

        next = strstr(at + 1, FAILED_SERIES);
        if (index >= batch->count || !text || (next && next < text))
            continue;
        /* The id before it differs each time, and would hide from the log that a cause repeats. */
        text += strlen("failed: ");
        reason = xstrndup(text, next ? (size_t)(next - text) : strlen(text));
        batch->results[index] = failure_for(status_of_series(reason, status), reason, &advice);
        batch->has_results = true;
        first = first ?: take_ptr(&reason);
    }
    return first;
}

static int check_reply(const struct pusher *pyroscope, struct http_reply *reply,
                       struct batch *batch)
{
    _cleanup_json_ json_object *error = NULL;
    _cleanup_free_ char *reason = NULL;
    const char *advice, *message;
    int failure;

    if (reply->status == 200)
        return 0;
    if (pusher_is_skewed(reply))
        return http_fail_skewed(pyroscope->destination.http, reply);
    (void)json_parse_object(buffer_text(&reply->body), reply->body.size, 8, &error);
    message = json_get_text(error, "message") ?: "";
    reason = read_results(message, reply->status, batch);
    failure = failure_for(reply->status, reason ?: message, &advice);
    return pusher_fail(pyroscope, failure, reply->status, reason ?: message, advice);
}

static int push(struct pusher *pyroscope, struct batch *batch)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_(buffer_done) struct buffer body = {0};
    struct http_request request = {
        .method = HTTP_POST,
        .path = PUSH_PATH,
        .headers = {{"Content-Type", "application/proto"},
                    {"Connect-Protocol-Version", "1"},
                    {"X-Scope-OrgID", pyroscope->destination.shipper->options->pyroscope.tenant}},
    };
    int r;

    for (size_t i = 0; i < batch->count; i++)
        buffer_append(&body, batch->parts[i]->body.data, batch->parts[i]->body.size);
    request.data = body.data;
    request.size = body.size;
    r = pusher_perform(pyroscope, &request, &reply);
    return r < 0 ? r : check_reply(pyroscope, &reply, batch);
}

struct destination *pyroscope_new(const struct shipper *shipper)
{
    static const struct push_protocol protocol = {
        .parts_max = PARTS_IN_A_REQUEST_MAX, .encode = encode, .push = push};
    const struct pyroscope_options *options = &shipper->options->pyroscope;

    if (!options->url)
        return NULL;
    return pusher_new(&(struct pusher){
        .destination =
            {
                .shipper = shipper,
                .name = "pyroscope",
                .address = xasprintf("%s %s", options->url, options->tenant ?: ""),
                .http = http_new(&(struct http_options){
                    .base_url = options->url,
                    .ca_file = options->ca_file,
                    .timeout_ns = shipper->options->timeout_ns,
                    .rate_limit = shipper->rate_limit,
                    .credential_names = {.user = {"pyroscope-user", "PYROSCOPE_USER"},
                                         .secret = {"pyroscope-password", "PYROSCOPE_PASSWORD"}},
                }),
            },
        .protocol = &protocol,
        .max_age_ns = options->max_age_ns,
        .max_bytes = options->max_profile_bytes,
    });
}
