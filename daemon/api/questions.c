/* The methods that readers may call too. */
#include "api/methods.h"

#include "kernel/privileges.h"
#include "manager/status.h"

/* Each cut costs a sync and worse compression, so readers cannot force them any faster. */
#define READER_FLUSH_SPACING_NS (100 * NS_PER_MS)

int method_status(struct daemon *daemon, struct request *request, const char *name,
                  json_object *reply)
{
    struct managed_session *only = NULL;

    if (json_get_text(request->call.parameters, "name")) {
        int r = registry_get(&daemon->registry, name, &only);

        if (r < 0)
            return r;
    }
    status_of_daemon(&daemon->registry, only, daemon->started_ns, reply);
    json_set_bool(reply, "may_sample", daemon->may_sample);
    json_set(reply, "capabilities", privileges_list());
    return METHOD_DONE;
}

static struct instant instant_of(const json_object *parameters, const char *key, int64_t absent)
{
    const int64_t limit_us = INT64_MAX / (int64_t)NS_PER_US;
    int64_t us = json_get_int(parameters, key);

    if (!json_get(parameters, key, json_type_int))
        return instant_at_wall(absent);
    return instant_at_wall(CLAMP(us, -limit_us, limit_us) * (int64_t)NS_PER_US);
}

static void add_segments(json_object *reply, const struct catalog *covering)
{
    json_object *segments = json_set(reply, "segments", json_new_array());

    array_for_each (entry, &covering->entries) {
        json_object *segment = json_append(segments, json_new_object());
        const struct span *span = &entry->summary.span;

        json_set_text(segment, "path", entry->path);
        json_set_text(segment, "state", entry->is_open ? "open" : "sealed");
        json_set_uint(segment, "length", entry->bytes);
        json_set_int(segment, "start_us", span_wall_start(span) / (int64_t)NS_PER_US);
        json_set_int(segment, "end_us", span_wall_end(span) / (int64_t)NS_PER_US);
        json_set_uint(segment, "samples", entry->summary.samples);
    }
}

static void release_pin(void *pin)
{
    disk_manager_unpin(pin);
}

static void pin_window(struct request *request, const struct managed_session *managed_session,
                       const struct window *window, json_object *reply)
{
    _cleanup_(catalog_done) struct catalog covering = {0};
    bool is_brief = json_get_bool(request->call.parameters, "brief");
    struct disk_manager *disk_manager = managed_session->host->disk_manager;
    struct session_status status;

    request_attach(
        request,
        disk_manager_pin(disk_manager, managed_session->name, window, is_brief ? NULL : &covering),
        release_pin);
    json_set_text(reply, "store", disk_manager_store(disk_manager));
    managed_session_get_status(managed_session, &status);
    if (request->cut_wall_ns && status.state == SESSION_RUNNING)
        json_set_int(reply, "cut_us", request->cut_wall_ns / (int64_t)NS_PER_US);
    add_segments(reply, &covering);
}

/* False if it is too soon; the request is then served again when it is not. */
static bool begin_cut(const struct daemon *daemon, struct request *request,
                      struct managed_session *managed_session)
{
    uint64_t now_ns = monotonic_ns();

    if (access_role(&daemon->policy, request->peer) == ROLE_READER) {
        if (now_ns < managed_session->next_reader_flush_ns) {
            request_poke_after(request, managed_session->next_reader_flush_ns - now_ns + NS_PER_MS);
            return false;
        }
        managed_session->next_reader_flush_ns = now_ns + READER_FLUSH_SPACING_NS;
    }
    request->cut_wall_ns = wall_ns();
    request->run = managed_session->run;
    request->ticket = session_request(managed_session->session, SESSION_FLUSH);
    return true;
}

int method_snapshot(struct daemon *daemon, struct request *request, const char *name,
                    json_object *reply)
{
    const struct window window = {instant_of(request->call.parameters, "since_us", INT64_MIN),
                                  instant_of(request->call.parameters, "until_us", INT64_MAX)};
    struct managed_session *managed_session;
    int r = registry_get(&daemon->registry, name, &managed_session);

    if (r < 0)
        return r;
    if (window.since.wall_ns >= window.until.wall_ns)
        return fail(-EUSAGE, "the window is empty; since_us must be before until_us");
    if (managed_session->session && !request->run && !begin_cut(daemon, request, managed_session))
        return METHOD_WAITS;
    if (!registry_has_reached(&daemon->registry, name, request->run, request->ticket))
        return METHOD_WAITS;
    pin_window(request, managed_session, &window, reply);
    return METHOD_DONE;
}
