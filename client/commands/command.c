#include "commands/command.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "config/settings.h"
#include "store/catalog.h"

#include <string.h>
#include <unistd.h>

/* The daemon answers from memory, and a monitor should hear soon that it does not. */
#define STATUS_TIMEOUT_NS (10 * NS_PER_SEC)
#define SYNC_TIMEOUT_NS (30 * NS_PER_SEC)

#define SESSIONS_NAMED_MAX 8

/* A profile shows what every user ran. */
#define OUTPUT_MODE 0600

static const struct flag common_flags[] = {
    {"json", 0, NULL, "print one JSON object", flag_switch, offsetof(struct invocation, json)},
    {"socket", 0, "PATH", "the daemon's socket (" DEFAULT_SOCKET ")", flag_text,
     offsetof(struct invocation, socket)},
    {"store", 0, "DIR", "the store (the running daemon's, or " DEFAULT_STORE ")", flag_text,
     offsetof(struct invocation, store)},
    {0},
};

/* If NAME looks more like a file than a session, the flag that it may have been meant for. */
static const char *flag_for_file(const struct invocation *call, const char *name)
{
    if (!strpbrk(name, "./") && !streq(name, "-"))
        return NULL;
    if (call->has_input && (!call->has_output || access(name, F_OK) == 0))
        return "-i";
    return call->has_output ? "-o" : NULL;
}

int command_take_session(struct invocation *call)
{
    const char *flag;
    int r;

    call->session_named = call->arguments.count > 0;
    if (!call->session_named)
        return 0;
    call->session = call->arguments.items[0];
    r = session_name_check(call->session);
    flag = flag_for_file(call, call->session);
    if (r < 0 && flag)
        return fail(r, "'%s' is not a valid session name; if it is a file, write %s before it",
                    call->session, flag);
    return r;
}

int command_parse(struct invocation *call, const struct flag_group *groups)
{
    static const size_t max_arguments[] = {[COMMAND_TAKES_NOTHING] = 0,
                                           [COMMAND_TAKES_SESSION] = 1,
                                           [COMMAND_NEEDS_SESSION] = 1,
                                           [COMMAND_TAKES_ANY] = SIZE_MAX};
    const struct command *command = call->command;
    const struct usage usage = {"perfctl",        command->name,    command->synopsis,
                                command->summary, command->details, max_arguments[command->takes]};
    _cleanup_(array_done) ARRAY(struct flag_group) all = {0};
    int r;

    for (const struct flag_group *group = groups; group && group->flags; group++) {
        array_push(&all, *group);
        call->has_input |= flag_find(group->flags, "input") != NULL;
        call->has_output |= flag_find(group->flags, "output") != NULL;
    }
    array_push(&all, (struct flag_group){.flags = &common_flags[command->has_json ? 0 : 1],
                                         .target = call});
    array_push(&all, (struct flag_group){0});

    r = flags_parse(&usage, all.items, call->argc, call->argv, &call->arguments);
    if (r != FLAGS_PARSED)
        return r;
    call->socket = flags_socket(call->socket);
    call->store = flags_store(call->store);
    call->session = SESSION_DEFAULT;
    if (command->takes == COMMAND_NEEDS_SESSION && call->arguments.count == 0)
        return fail(-EUSAGE, "no session is named; write 'perfctl %s NAME'", command->name);
    r = command->takes == COMMAND_TAKES_ANY ? 0 : command_take_session(call);
    return r < 0 ? r : FLAGS_PARSED;
}

int command_get_status(const struct invocation *call, const char *name, json_object **ret)
{
    _cleanup_(client_freep) struct client *client = NULL;
    json_object *parameters;
    int r = client_connect(call->socket, &client);

    if (r < 0)
        return r;
    client_set_timeout(client, STATUS_TIMEOUT_NS);
    parameters = json_new_object();
    json_set_text(parameters, "name", name);
    return client_call(client, "Status", parameters, ret);
}

void store_access_done(struct store_access *access)
{
    free(access->path);
    client_free(access->pin);
    *access = (struct store_access){0};
}

/* Leaves the connection in `pin` if the store is live. */
static int find_store(const struct invocation *call, struct store_access *access)
{
    int r = client_find_store(call->socket, call->store, &access->path, &access->pin);

    access->live = access->pin != NULL;
    return r;
}

int command_check_store(const struct invocation *call)
{
    _cleanup_(client_freep) struct client *owner = NULL;
    _cleanup_free_ char *path = NULL;
    int r = call->store ? client_ask_for_store(call->socket, call->store, &path, &owner) : 0;

    if (r >= 0 && call->store && !owner)
        return fail(-EUSAGE,
                    "the daemon at %s does not own the store %s; leave out --store, or "
                    "give its own daemon's --socket",
                    call->socket, call->store);
    return r;
}

int command_find_store(const struct invocation *call, struct store_access *ret)
{
    int r = find_store(call, ret);

    client_free(take_ptr(&ret->pin));
    return r;
}

int fail_for_empty_session(const char *store, const char *session)
{
    _cleanup_(string_list_done) struct string_list names = {0};
    _cleanup_(buffer_done) struct buffer others = {0};

    (void)catalog_list_sessions(store, &names);
    for (size_t i = 0; i < MIN(names.count, SESSIONS_NAMED_MAX); i++)
        if (!streq(names.items[i], session))
            buffer_printf(&others, "%s%s", others.size ? ", " : "", names.items[i]);
    if (others.size)
        return fail(-ENOENT, "session %s has no data in %s; name one that has: %s", session, store,
                    buffer_text(&others));
    return fail(-ENOENT, "session %s has no data in %s; record some with 'perfctl start %s'",
                session, store, session);
}

int command_check_session(const struct invocation *call, const char *store)
{
    _cleanup_(string_list_done) struct string_list names = {0};
    const char *flag = flag_for_file(call, call->session);

    /* A store that cannot be read is for its reader to explain. */
    if (catalog_list_sessions(store, &names) < 0)
        return 0;
    array_for_each (name, &names)
        if (streq(*name, call->session))
            return 0;
    if (flag)
        return fail(-ENOENT, "session %s has no data in %s; if it is a file, write %s before it",
                    call->session, store, flag);
    return fail_for_empty_session(store, call->session);
}

static void end_round(const struct invocation *call, struct store_access *access)
{
    _cleanup_json_ json_object *reply = NULL;
    json_object *parameters = json_new_object();
    int r;

    json_set_text(parameters, "name", call->session);
    json_set_bool(parameters, "brief", true);
    client_set_timeout(access->pin, SYNC_TIMEOUT_NS);
    r = client_call(access->pin, "Snapshot", parameters, &reply);
    /* A session that the daemon does not know may still have data. */
    if (r < 0 && r != -ESRCH)
        client_warn_reading_alone(r);
    access->cut_wall_ns = json_get_int(reply, "cut_us") * (int64_t)NS_PER_US;
}

int command_sync_store(const struct invocation *call, struct store_access *ret)
{
    int r = find_store(call, ret);

    if (r < 0)
        return r;
    /* First, since a session that has just started may not have its folder yet. */
    if (ret->live)
        end_round(call, ret);
    return command_check_session(call, ret->path);
}

int command_check_waits(const struct invocation *call, const struct store_access *access,
                        bool quiet)
{
    _cleanup_(segment_names_done) struct segment_names names = {0};
    _cleanup_free_ char *folder = stream_folder(access->path, call->session, STREAM_WAITS);
    _cleanup_json_ json_object *reply = NULL;
    const json_object *sessions, *waits;
    const char *state, *reason;

    if (!access->cut_wall_ns || command_get_status(call, call->session, &reply) < 0)
        return 0;
    sessions = json_get(reply, "sessions", json_type_array);
    waits = json_count(sessions)
                ? json_get(json_object_array_get_idx(sessions, 0), "waits", json_type_object)
                : NULL;
    state = json_get_text(waits, "state") ?: "";
    reason = json_get_text(waits, "reason") ?: "";
    if (!streq(state, "unavailable") && !streq(state, "paused"))
        return 0;
    if (segment_names_list(folder, &names) >= 0 && names.list.count == 0)
        return fail(-ENODATA, "the session '%s' has no waits: %s", call->session, reason);
    if (!quiet)
        log_warning("the session '%s' is not recording waits: %s", call->session, reason);
    return 0;
}

int command_open_output(struct output *output, const char *path)
{
    int r = output_open(output, AT_FDCWD, path, OUTPUT_MODE);
    _cleanup_free_ char *why = r < 0 ? xstrdup(error_text(r)) : NULL;

    return r < 0 ? fail(r, "%s; choose another place with -o", why) : 0;
}

void json_set_file(json_object *object, const char *path, const struct segment_summary *summary,
                   uint64_t bytes)
{
    json_set_text(object, "path", path);
    json_set_period(object, segment_summary_start(summary).wall_ns,
                    segment_summary_end(summary).wall_ns);
    json_set_uint(object, "samples", summary->samples);
    json_set_uint(object, "bytes", bytes);
}
