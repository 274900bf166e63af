#include "base/log.h"
#include "commands/command.h"

#include <stdio.h>

static void print_changes(const json_object *reply)
{
    static const char *const kinds[] = {"started", "restarted", "stopped"};

    printf("The configuration is reloaded.\n");
    for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
        json_object *names = json_get(reply, kinds[kind], json_type_array);

        for (size_t i = 0; i < json_count(names); i++)
            printf("Session %s has %s.\n",
                   json_object_get_string(json_object_array_get_idx(names, i)), kinds[kind]);
    }
}

static int run_reload(struct invocation *call)
{
    _cleanup_json_ json_object *reply = NULL;
    json_object *failed;
    int r = command_parse(call, NULL);

    if (r <= 0)
        return r;
    r = client_call_once(call->socket, "Reload", NULL, &reply);
    if (r < 0)
        return r;
    if (call->json)
        json_print(reply);
    else
        print_changes(reply);

    failed = json_get(reply, "failed", json_type_array);
    for (size_t i = 0; i < json_count(failed); i++) {
        const json_object *failure = json_object_array_get_idx(failed, i);

        log_error("cannot start session '%s': %s", json_get_text(failure, "name"),
                  json_get_text(failure, "reason"));
    }
    return json_count(failed) > 0;
}

const struct command reload_command = {
    .name = "reload",
    .summary = "reread the configuration, and apply what has changed",
    .details = "A bad configuration changes nothing, and the exit status is 2. If it is good\n"
               "but one of its sessions cannot start, the status is 1.\n",
    .has_json = true,
    .run = run_reload,
};
