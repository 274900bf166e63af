/*
 * A scan divides the segments, the open ones too, into slices that end on the minute, and lists
 * those in the upload log. A slice's bounds are in its key, so a retry sends what the first try
 * would have. Slices follow segments, not the clock, so a clock step neither skips nor repeats any.
 *
 * A slice is sent in parts, one or more for each service. The server counts a repeated push twice,
 * so each part is logged as sent as soon as the server has it. A part that has failed is logged as
 * a note, whose value counts the tries that were rate limited.
 */
#include "pyroscope.h"

#include "base/json.h"
#include "base/log.h"
#include "base/log_limit.h"
#include "base/text.h"
#include "export/pprof.h"
#include "push.pb-c.h"
#include "symbols/cgroup.h"

#include <ctype.h>
#include <inttypes.h>
#include <xxhash.h>

/* The upload log's keys. */
#define KEY_SLICE "slice/" /* SESSION/STEM/START-END */
#define KEY_PART "part/"   /* the slice's key, "/" and a name; it goes when the slice does */

/* SESSION/STEM: the wall time up to which the segment has been sliced, or FINISHED. */
#define KEY_SLICED_UNTIL "cut/"
#define FINISHED INT64_MAX

/* Of one segment in one scan. Only a file whose times are nonsense has more. */
#define SLICES_MAX 50000

/* A profile above the server's burst limit gets 429 every time, while others pass. */
#define RATE_LIMITED_TRIES 6

/* A stock server's limits. It takes 30 labels, but adds those of the samples to the series. */
#define PYROSCOPE_SAMPLES_MAX 16000
#define PYROSCOPE_DEPTH_MAX 999
#define PYROSCOPE_LABELS_MAX 25

#define PUSH_PATH "push.v1.PusherService/Push"
#define LABEL_NAME_MAX 1023
#define LABEL_VALUE_MAX 2048
#define MESSAGE_MAX 300
#define SKEW_MAX_NS (10 * NS_PER_MIN) /* the server takes nothing from further ahead */
#define UUID_SIZE 37

#define NO_SERVICE "system"

struct pyroscope {
    struct destination destination;
    bool server_works; /* no part has failed for the first time since one was accepted */
    unsigned refusals; /* since a part was accepted */
    struct log_limit refusal_log;
    int64_t server_boot_ns; /* when this host booted, by the last answer's Date; or 0 */
};

/* The protocol. */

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

static int check_reply(const struct destination *pyroscope, struct http_reply *reply)
{
    _cleanup_json_ json_object *error = NULL;
    _cleanup_free_ char *message = NULL;
    const char *advice, *text;
    int failure;

    if (reply->status == 200)
        return 0;
    if (reply->status == 400 && http_skew_ns(reply) >= SKEW_MAX_NS)
        return http_fail_skewed(pyroscope->http, reply);
    failure = failure_for(reply->status, &advice);
    (void)json_parse_object(buffer_text(&reply->body), reply->body.size, 8, &error);
    text = json_get_text(error, "message");
    message = xstrdup(text ? text : "");
    credentials_redact(http_credentials(pyroscope->http), message);
    return fail(failure, "%s answered %ld%s%.*s%s; %s", pyroscope->shipper->options->pyroscope.url,
                reply->status, *message ? " (" : "", MESSAGE_MAX, message, *message ? ")" : "",
                advice);
}

int pyroscope_push(struct destination *pyroscope, const struct labels *series,
                   const struct buffer *profile)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_(buffer_done) struct buffer body = {0};
    struct http_request request = {
        .method = HTTP_POST,
        .path = PUSH_PATH,
        .headers = {{"Content-Type", "application/proto"},
                    {"Connect-Protocol-Version", "1"},
                    {"X-Scope-OrgID", pyroscope->shipper->options->pyroscope.tenant}},
    };
    int r;

    pack_request(series, profile, &body);
    request.data = body.data;
    request.size = body.size;
    r = http_perform(pyroscope->http, &request, &reply);
    if (r >= 0 && reply.clock_ahead_ns)
        ((struct pyroscope *)pyroscope)->server_boot_ns =
            wall_ns() - reply.clock_ahead_ns - (int64_t)clock_ns(CLOCK_BOOTTIME);
    return r < 0 ? r : check_reply(pyroscope, &reply);
}

/* Dividing a profile: apart for each unit or container, and within the limits of the server. */

/* One push. */
struct service_part {
    struct labels series;
    struct buffer pprof; /* gzipped */
    uint64_t id;         /* the same when the slice is encoded again */
};

/* All zeros is empty. It owns all that it points to. */
struct service_parts {
    ARRAY(struct service_part) list;
};

struct service_request {
    const char *session;
    struct slice slice;
    size_t max_bytes; /* of a part, before compression */
};

struct service {
    const struct profile_context *context; /* the first of its own */
    uint64_t id;
    ARRAY(uint32_t) rows;
};

struct services {
    ARRAY(struct service) list;
};

struct collector {
    struct service_parts *parts;
    struct labels series;
    uint64_t next_id;
};

static void service_parts_done(struct service_parts *parts)
{
    array_for_each (part, &parts->list) {
        labels_done(&part->series);
        buffer_done(&part->pprof);
    }
    array_free(&parts->list);
}

static void services_done(struct services *services)
{
    array_for_each (service, &services->list)
        array_free(&service->rows);
    array_free(&services->list);
}

static void group_rows(const struct profile *profile, struct services *services)
{
    _cleanup_free_ uint32_t *of_context = xcalloc(profile->contexts.count, sizeof(uint32_t));
    _cleanup_(intern_done) struct intern owners = {0};

    for (size_t i = 0; i < profile->contexts.count; i++) {
        const struct profile_context *context = &profile->contexts.items[i];
        _cleanup_free_ char *owner =
            xasprintf("%s\n%s\n%s", context->unit, context->container, context->pod);

        of_context[i] = intern_add_text(&owners, owner);
        if (of_context[i] == services->list.count)
            array_push(&services->list, (struct service){.context = context,
                                                         .id = XXH3_64bits(owner, strlen(owner))});
    }
    for (uint32_t i = 0; i < profile->rows.count && services->list.items; i++)
        array_push(&services->list.items[of_context[profile->rows.items[i].context]].rows, i);
}

/* Takes a dash and MIN to MAX of these CHARACTERS off the end of NAME, if it ends so. */
static bool cut_suffix(char *name, const char *characters, size_t min, size_t max)
{
    char *dash = strrchr(name, '-');
    size_t length = dash ? strspn(dash + 1, characters) : 0;

    if (!dash || dash[1 + length] || length < min || length > max)
        return false;
    *dash = '\0';
    return true;
}

/*
 * Kubernetes names a pod after its owner, with five random characters that spell no word. Before
 * them comes a Deployment's hash of its template, or the minute of a CronJob's run.
 */
static char *workload_of(const char *pod)
{
    char *name = xstrdup(pod);

    if (cut_suffix(name, "bcdfghjklmnpqrstvwxz2456789", 5, 5) &&
        !cut_suffix(name, "bcdf456789", 6, 10))
        cut_suffix(name, "0123456789", 8, 8);
    return name;
}

char *pyroscope_service_name(const struct profile_context *context)
{
    struct cgroup_owner owner;

    if (*context->pod)
        return workload_of(context->pod);
    cgroup_owner_parse(context->cgroup, &owner);
    return xstrdup(*owner.service ? owner.service : NO_SERVICE);
}

/* What tells series apart comes first, so that it is never what a full series leaves out. */
static void label_series(const struct profile *profile, const struct profile_context *context,
                         const char *session, struct labels *series)
{
    static const char *const identity[] = {"host", "machine_id", "boot_id", "kernel"};
    _cleanup_free_ char *name = pyroscope_service_name(context);

    labels_set(series, "__name__", profile->event->has_cpu_time ? "process_cpu" : "perf_event");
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

static int collect(void *argument, const struct buffer *pprof)
{
    struct collector *collector = argument;
    struct service_part part = {.id = collector->next_id++};

    labels_set_all(&part.series, &collector->series);
    /* A copy has no spare room, which would add up over hundreds of small parts. */
    buffer_append(&part.pprof, pprof->data, pprof->size);
    array_push(&collector->parts->list, part);
    return 0;
}

static int encode(const struct profile *profile, const struct service *service,
                  const struct service_request *request, struct service_parts *parts)
{
    struct collector collector = {.parts = parts, .next_id = service->id};
    const struct pprof_options options = {
        .rows = service->rows.items,
        .row_count = service->rows.count,
        .time_ns = request->slice.start_ns,
        .duration_ns = (uint64_t)(request->slice.end_ns - request->slice.start_ns),
        .max_bytes = request->max_bytes,
        .max_samples = PYROSCOPE_SAMPLES_MAX,
        .max_depth = PYROSCOPE_DEPTH_MAX,
        .omit_host_labels = true,
    };
    int r;

    label_series(profile, service->context, request->session, &collector.series);
    r = pprof_encode(profile, &options, collect, &collector);
    labels_done(&collector.series);
    return r;
}

/* The parts' samples add up to the profile's. */
static int service_parts_make(const struct profile *profile, const struct service_request *request,
                              struct service_parts *ret)
{
    _cleanup_(services_done) struct services services = {0};

    group_rows(profile, &services);
    array_for_each (service, &services.list) {
        int r = service->rows.count ? encode(profile, service, request, ret) : 0;

        if (r < 0)
            return r;
    }
    return 0;
}

/* Scanning the store. */

static int64_t next_minute(int64_t wall)
{
    return (wall / (int64_t)NS_PER_MIN + 1) * (int64_t)NS_PER_MIN;
}

/* Expiry is for good, so our clock does not decide it alone once the server has told its time. */
static int64_t oldest_accepted_ns(const struct pyroscope *pyroscope)
{
    uint64_t max_age_ns = pyroscope->destination.shipper->options->pyroscope.max_age_ns;
    int64_t now_ns = wall_ns();

    if (pyroscope->server_boot_ns)
        now_ns = MIN(now_ns, pyroscope->server_boot_ns + (int64_t)clock_ns(CLOCK_BOOTTIME));
    return MAX(now_ns - (int64_t)max_age_ns, 0);
}

/* False if KEY is not a slice's, or the server would no longer take the slice. */
static bool parse_slice_key(const struct pyroscope *pyroscope, const char *key, struct slice *ret)
{
    char *end;

    ret->start_ns = strtoll(strrchr(key, '/') + 1, &end, 10);
    ret->end_ns = *end == '-' ? strtoll(end + 1, NULL, 10) : 0;
    return ret->end_ns > ret->start_ns && ret->start_ns >= oldest_accepted_ns(pyroscope);
}

/* Passes over the minutes that are too old. Those from before the first start are not a loss. */
static int64_t skip_old(const struct pyroscope *pyroscope, struct upload_log *upload_log,
                        struct slice rest)
{
    int64_t oldest_ns = oldest_accepted_ns(pyroscope), start_ns;

    if (rest.start_ns >= oldest_ns || rest.start_ns >= rest.end_ns)
        return rest.start_ns;
    start_ns = MIN(next_minute(oldest_ns), rest.end_ns);
    if (!upload_log->is_new)
        upload_log_add(upload_log, TOTAL_EXPIRED,
                       ((uint64_t)(start_ns - rest.start_ns) + NS_PER_MIN - 1) / NS_PER_MIN);
    return start_ns;
}

/* Lists the slices from POSITION_NS on, and returns where the last one ends. */
static int64_t add_slices(const struct pyroscope *pyroscope, struct upload_log *upload_log,
                          const char *name, const struct segment *segment, int64_t position_ns)
{
    const struct span *span = &segment->summary.span;
    int64_t end_ns = span_wall_end(span);

    position_ns = MAX(position_ns, span_wall_start(span));
    position_ns = skip_old(pyroscope, upload_log, (struct slice){position_ns, end_ns});
    for (int count = 0; position_ns < end_ns && count < SLICES_MAX; count++) {
        struct slice slice = {position_ns, MIN(next_minute(position_ns), end_ns)};
        _cleanup_free_ char *key = NULL;

        if (next_minute(position_ns) > end_ns && segment->is_live &&
            !pyroscope->destination.shipper->once)
            break;
        slice = query_context_fit(segment, slice);
        key = xasprintf(KEY_SLICE "%s/%" PRId64 "-%" PRId64, name, slice.start_ns, slice.end_ns);
        upload_log_set(upload_log, key, ENTRY_WAITING, slice.end_ns);
        position_ns = slice.end_ns;
    }
    return MAX(position_ns, 0);
}

static int slice_segment(const struct pyroscope *pyroscope, struct upload_log *upload_log,
                         const struct stored_segment *stored)
{
    _cleanup_free_ char *key = inventory_key(KEY_SLICED_UNTIL, stored);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    const char *name = key + strlen(KEY_SLICED_UNTIL);
    int64_t position_ns = upload_log_value(upload_log, key);
    int r = position_ns == FINISHED
                ? 0
                : inventory_open(pyroscope->destination.shipper->store, name, &segment);

    if (r > 0)
        position_ns = add_slices(pyroscope, upload_log, name, segment, position_ns);
    /* An open file may be unreadable only because it has just been made. */
    r = stored->name.is_open ? 0 : send_result_of_read(r);
    if (r == -EOBJECT_REFUSED) {
        log_error("pyroscope: segment %s is set aside: %s", name, error_text(r));
        upload_log_add(upload_log, TOTAL_REFUSED, 1);
        r = 0;
    }
    if (r >= 0 && !stored->name.is_open)
        position_ns = FINISHED;
    upload_log_set(upload_log, key, ENTRY_NOTE, position_ns)->seen = true;
    return r;
}

static bool is_slice_wanted(const struct pyroscope *pyroscope, const struct entry *entry)
{
    struct slice slice;

    return entry && entry->state == ENTRY_WAITING && parse_slice_key(pyroscope, entry->key, &slice);
}

static void sweep_slices(const struct pyroscope *pyroscope, struct upload_log *upload_log)
{
    map_for_each (slot, &upload_log->entries) {
        struct entry *entry = slot->value;
        const char *part = text_after_prefix(entry->key, KEY_PART);
        _cleanup_free_ char *slice_key = NULL;

        if (text_after_prefix(entry->key, KEY_SLICE))
            entry->seen = is_slice_wanted(pyroscope, entry);
        if (!part || !strchr(part, '/'))
            continue;
        slice_key = xstrndup(part, (size_t)(strrchr(part, '/') - part));
        entry->seen = is_slice_wanted(pyroscope, upload_log_find(upload_log, slice_key));
    }
    upload_log_add(upload_log, TOTAL_EXPIRED, upload_log_sweep(upload_log, KEY_SLICE));
    upload_log_sweep(upload_log, KEY_PART);
}

static int scan_store(struct destination *destination, struct upload_log *upload_log)
{
    const struct pyroscope *pyroscope = (struct pyroscope *)destination;
    struct inventory *inventory = &destination->inventory;
    int relisted = inventory_refresh(inventory, destination->shipper->store), result = 0;

    if (relisted < 0)
        return relisted;
    array_for_each (segment, &inventory->segments) {
        int r =
            relisted || segment->name.is_open ? slice_segment(pyroscope, upload_log, segment) : 0;

        if (r < 0) {
            result = r;
            inventory->stamp = 0;
        }
    }
    if (relisted) {
        upload_log_add(upload_log, TOTAL_EXPIRED, inventory_count_missed(inventory, upload_log));
        upload_log_sweep(upload_log, KEY_SLICED_UNTIL);
    }
    if (relisted || upload_log->waiting)
        sweep_slices(pyroscope, upload_log);
    return result;
}

/* Sending. */

static int make_parts(const struct shipper *shipper, const char *name, struct slice slice,
                      struct service_parts *ret)
{
    const struct query_request query = {.dimensions = PROFILE_BY_PROCESS_NAME | PROFILE_BY_CGROUP |
                                                      PROFILE_BY_HOST,
                                        .any_order = true};
    _cleanup_free_ char *session = xstrndup(name, strcspn(name, "/"));
    const struct service_request request = {session, slice,
                                            shipper->options->pyroscope.max_profile_bytes};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(profile_freep) struct profile *profile = NULL;
    int r = inventory_open(shipper->store, name, &segment);

    if (r <= 0 || !segment->summary.samples)
        return r == 0 ? -ENOENT : MIN(r, 0);
    r = query_context_run(shipper->query_context, segment, slice, &query, &profile);
    return r < 0 ? r : service_parts_make(profile, &request, ret);
}

static void set_aside(struct pyroscope *pyroscope, struct upload_log *upload_log, const char *key,
                      const struct service_part *part, int failure)
{
    if (log_limit_allows(&pyroscope->refusal_log, monotonic_ns(), 10 * NS_PER_MIN))
        log_error("pyroscope: a profile of %s is set aside: %s",
                  labels_get(&part->series, "service_name"), error_text(failure));
    upload_log_add(upload_log, TOTAL_REFUSED, 1);
    upload_log_set(upload_log, key, ENTRY_SENT, 0);
}

/* Tries count against a part only while the server takes others. */
static bool should_give_up(struct pyroscope *pyroscope, struct upload_log *upload_log,
                           const char *key, int failure)
{
    if (!upload_log_find(upload_log, key))
        pyroscope->server_works = false;
    upload_log_add(upload_log, key, failure == -ERATE_LIMITED && pyroscope->server_works);
    return failure == -EOBJECT_REFUSED || upload_log_value(upload_log, key) >= RATE_LIMITED_TRIES;
}

static int push_part(struct pyroscope *pyroscope, struct upload_log *upload_log, const char *key,
                     const struct service_part *part)
{
    int r = pyroscope_push(&pyroscope->destination, &part->series, &part->pprof);

    if (r == -EOBJECT_REFUSED && ++pyroscope->refusals >= REFUSALS_IN_A_ROW_MAX)
        r = fail_all_refused();
    if (r >= 0) {
        pyroscope->refusals = 0;
        pyroscope->server_works = true;
        upload_log_add(upload_log, TOTAL_SENT, 1);
        upload_log_add(upload_log, TOTAL_BYTES, part->pprof.size);
        upload_log_set(upload_log, key, ENTRY_SENT, 0);
    } else if (r != -ECANCELED && should_give_up(pyroscope, upload_log, key, r)) {
        set_aside(pyroscope, upload_log, key, part, r);
    } else {
        return r;
    }
    /* If this fails, so does the uploader's next sync, which reports it. */
    (void)upload_log_sync(upload_log);
    return 0;
}

/* Pushes the parts that have failed before, or else those that were never tried. */
static int push_parts(struct pyroscope *pyroscope, struct upload_log *upload_log,
                      const struct entry *slice, const struct service_parts *parts,
                      bool failed_before)
{
    /* Each try begins one further on, so that a part that keeps failing hides no other. */
    for (size_t i = 0; i < parts->list.count; i++) {
        const struct service_part *part =
            &parts->list.items[(i + slice->failures) % parts->list.count];
        _cleanup_free_ char *key = xasprintf(KEY_PART "%s/%" PRIx64, slice->key, part->id);
        const struct entry *entry = upload_log_find(upload_log, key);
        bool is_due = entry ? failed_before && entry->state == ENTRY_NOTE : !failed_before;
        int r = is_due ? push_part(pyroscope, upload_log, key, part) : 0;

        if (r < 0)
            return r;
    }
    return 0;
}

static int send_slice(struct destination *destination, struct upload_log *upload_log,
                      const struct entry *entry)
{
    struct pyroscope *pyroscope = (struct pyroscope *)destination;
    _cleanup_(service_parts_done) struct service_parts parts = {0};
    const char *name = entry->key + strlen(KEY_SLICE);
    struct slice slice;
    int r;

    if (!parse_slice_key(pyroscope, entry->key, &slice))
        return SEND_EXPIRED;
    r = make_parts(destination->shipper, name, slice, &parts);
    /* It may only have been sealed meanwhile. */
    if (r == -ENOENT)
        r = make_parts(destination->shipper, name, slice, &parts);
    if (r < 0)
        return send_result_of_read(r);
    r = push_parts(pyroscope, upload_log, entry, &parts, false);
    return r < 0 ? r : push_parts(pyroscope, upload_log, entry, &parts, true);
}

struct destination *pyroscope_new(const struct shipper *shipper)
{
    const struct pyroscope_options *options = &shipper->options->pyroscope;
    struct pyroscope *pyroscope;

    if (!options->url)
        return NULL;
    pyroscope = xnew(struct pyroscope);
    pyroscope->destination = (struct destination){
        .shipper = shipper,
        .name = "pyroscope",
        .address = xasprintf("%s %s", options->url, options->tenant ?: ""),
        .kinds = {{KEY_SLICE, .counts_expiry = true}},
        .http = http_new(&(struct http_options){
            .base_url = options->url,
            .ca_file = options->ca_file,
            .timeout_ns = shipper->options->timeout_ns,
            .rate_limit = shipper->rate_limit,
            .credential_names = {{"pyroscope-user", "PYROSCOPE_USER"},
                                 {"pyroscope-password", "PYROSCOPE_PASSWORD"}},
        }),
        .scan = scan_store,
        .send = send_slice,
    };
    return &pyroscope->destination;
}
