#include "otlp.h"

#include "base/text.h"
#include "export/gzip.h"
#include "export/otlp.h"
#include "export/otlp.pb-c.h"
#include "export/service.h"

#include <inttypes.h>

#define DEFAULT_PATH "v1development/profiles"
#define CONTENT_TYPE "application/x-protobuf"

struct request_encoder {
    const struct profile *profile;
    struct otlp_options options;
    struct parts *parts;
    ARRAY(struct otlp_resource) resources; /* of the next request */
};

/* Makes a request of the resources that have been gathered. FIRST is the first one's owner. */
static int finish_request(struct request_encoder *encoder, const struct service_instance *first,
                          size_t number)
{
    _cleanup_(buffer_done) struct buffer packed = {0};
    _cleanup_(gzip_freep) struct gzip *gzip = gzip_new();
    _cleanup_free_ char *name = service_name(first->context);
    struct otlp_options options = encoder->options;
    struct part *part;
    int r;

    /* A server may drop a profile that has the attributes and the time of another. */
    options.time_ns += (int64_t)(number * NS_PER_MS);
    otlp_encode(encoder->profile, &options, encoder->resources.items, encoder->resources.count,
                &packed);
    array_push(&encoder->parts->list,
               (struct part){.id = first->id + number,
                             .service = xasprintf(
                                 "%s%s", name, encoder->resources.count > 1 ? " and others" : ""),
                             .uncompressed_size = packed.size});
    encoder->resources.count = 0;
    part = array_last(&encoder->parts->list);
    r = gzip_add(gzip, packed.data, packed.size, &part->body);
    return r < 0 ? r : gzip_finish(gzip, &part->body);
}

static int encode_alone(struct request_encoder *encoder, const struct service_instance *instance)
{
    int r = 0;

    for (size_t at = 0; at < instance->rows.count && r >= 0; at += PROFILE_SAMPLES_MAX) {
        array_push(&encoder->resources,
                   (struct otlp_resource){instance->rows.items + at,
                                          MIN(instance->rows.count - at, PROFILE_SAMPLES_MAX)});
        r = finish_request(encoder, instance, at / PROFILE_SAMPLES_MAX);
    }
    return r;
}

/*
 * Requests are filled by samples and not by rows, because symbols that arrive before a retry change
 * the rows, and a service must not move to a request that has been sent.
 */
static int encode(__attribute__((unused)) const struct pusher *pusher,
                  const struct profile *profile, const char *session, struct slice slice,
                  struct parts *ret)
{
    _cleanup_(service_instances_done) struct service_instances instances = {0};
    struct request_encoder encoder = {.profile = profile,
                                      .options = {slice.start_ns,
                                                  (uint64_t)(slice.end_ns - slice.start_ns),
                                                  session, PROFILE_DEPTH_MAX},
                                      .parts = ret};
    int r = 0;

    service_instances_find(profile, &instances);
    for (size_t i = 0; i < instances.list.count && r >= 0;) {
        const struct service_instance *list = instances.list.items, *first = &list[i];

        for (uint64_t samples = 0;
             i < instances.list.count && (samples += list[i].samples) <= PROFILE_SAMPLES_MAX; i++)
            array_push(&encoder.resources,
                       (struct otlp_resource){list[i].rows.items, list[i].rows.count});
        r = encoder.resources.count ? finish_request(&encoder, first, 0)
                                    : encode_alone(&encoder, &list[i++]);
    }
    array_free(&encoder.resources);
    return r;
}

/* The protocol names the four answers that are worth a retry. */
static int failure_for(long status, const char **advice)
{
    *advice = "it will be tried again";
    if (status == 429 || status == 502 || status == 503 || status == 504)
        return -EAGAIN;
    /* These judge the sender, not the data, which waits until the set-up is mended. */
    if (status == 401 || status == 403 || status == 407) {
        *advice = "check the headers in otlp-headers or OTEL_EXPORTER_OTLP_HEADERS";
        return -ENEEDS_OPERATOR;
    }
    if (status < 400 || status == 404 || status == 405 || status == 415) {
        *advice = status >= 300 && status < 400
                      ? "redirects are not followed; check the url"
                      : "check the url, and that the receiver takes profiles over HTTP";
        return -ENEEDS_OPERATOR;
    }
    *advice = "OTLP allows no retry; see the receiver's log";
    return -EOBJECT_REFUSED;
}

static int check_success(const struct pusher *otlp, const struct http_reply *reply)
{
    Otlp__Response *response = otlp__response__unpack(NULL, reply->body.size, reply->body.data);
    const Otlp__PartialSuccess *partial = response ? response->partial_success : NULL;
    char advice[80];
    int r = 0;

    if (partial && partial->rejected_profiles > 0)
        r = pusher_fail(otlp, -EPARTLY_STORED, reply->status, partial->message,
                        text_format(advice, sizeof(advice),
                                    "it rejected %" PRId64 " profile(s), and has the rest",
                                    partial->rejected_profiles));
    else if (partial && *partial->message)
        r = pusher_fail(otlp, -ESTORED_WITH_WARNING, reply->status, partial->message,
                        "all was stored");
    if (response)
        otlp__response__free_unpacked(response, NULL);
    return r;
}

static int check_reply(const struct pusher *otlp, struct http_reply *reply)
{
    const char *advice, *message = "";
    Otlp__Status *status = NULL;
    int r;

    if (reply->status >= 200 && reply->status < 300)
        return check_success(otlp, reply);
    if (pusher_is_skewed(reply))
        return http_fail_skewed(otlp->destination.http, reply);
    if (text_after_prefix(reply->content_type, "text/plain"))
        message = buffer_text(&reply->body);
    else
        status = otlp__status__unpack(NULL, reply->body.size, reply->body.data);
    r = failure_for(reply->status, &advice);
    r = pusher_fail(otlp, r, reply->status, status ? status->message : message, advice);
    if (status)
        otlp__status__free_unpacked(status, NULL);
    return r;
}

/* A URL that has a path is the whole address. */
static const char *path_after(const char *url)
{
    const char *host = strstr(url, "://");
    const char *path = host ? strchr(host + strlen("://"), '/') : NULL;

    return path && path[1] ? "" : DEFAULT_PATH;
}

static int push(struct pusher *otlp, struct batch *batch)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    const struct http_request request = {
        .method = HTTP_POST,
        .path = path_after(otlp->destination.shipper->options->otlp.url),
        .headers = {{"Content-Type", CONTENT_TYPE}, {"Content-Encoding", "gzip"}},
        .data = batch->parts[0]->body.data,
        .size = batch->parts[0]->body.size,
    };
    int r = pusher_perform(otlp, &request, &reply);

    return r < 0 ? r : check_reply(otlp, &reply);
}

struct destination *otlp_new(const struct shipper *shipper)
{
    static const struct push_protocol protocol = {
        .parts_max = 1, .never_repeats = true, .encode = encode, .push = push};
    const struct otlp_destination_options *options = &shipper->options->otlp;

    if (!options->url)
        return NULL;
    return pusher_new(&(struct pusher){
        .destination =
            {
                .shipper = shipper,
                .name = "otlp",
                .address = xstrdup(options->url),
                .http = http_new(&(struct http_options){
                    .base_url = options->url,
                    .ca_file = options->ca_file,
                    .timeout_ns = shipper->options->timeout_ns,
                    .rate_limit = shipper->rate_limit,
                    .credential_names.headers = {"otlp-headers", "OTEL_EXPORTER_OTLP_HEADERS"},
                }),
            },
        .protocol = &protocol,
        .max_age_ns = options->max_age_ns,
    });
}
