#include "commands/store/commands.h"

#include "base/text.h"
#include "store/catalog.h"

#define SESSIONS_NAMED_MAX 8

const struct command *const store_commands[] = {&list_command, &snapshot_command, &verify_command,
                                                NULL};

int fail_for_empty_session(const char *store, const char *session)
{
    _cleanup_(session_names_done) struct session_names names = {0};
    _cleanup_(buffer_done) struct buffer others = {0};

    (void)catalog_list_sessions(store, &names);
    for (size_t i = 0; i < MIN(names.list.count, SESSIONS_NAMED_MAX); i++)
        if (!streq(names.list.items[i], session))
            buffer_printf(&others, "%s%s", others.size ? ", " : "", names.list.items[i]);
    if (others.size)
        return fail(-ENOENT, "session %s has no data in %s; name one that has: %s", session, store,
                    buffer_text(&others));
    return fail(-ENOENT, "session %s has no data in %s; record some with 'perfctl start %s'",
                session, store, session);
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
