/*
 * What perfctl's commands share. Main thread only.
 *
 *     static int run_list(struct invocation *call)
 *     {
 *         int r = command_parse(call, (const struct flag_group[]){{.flags = …, .target = …}, {0}});
 *
 *         if (r <= 0)
 *             return r;
 */
#pragma once

#include "base/output.h"
#include "config/flags.h"
#include "ipc/client.h"

struct invocation;
struct segment_summary;

enum command_arguments {
    COMMAND_TAKES_NOTHING,
    COMMAND_TAKES_SESSION, /* [NAME], which is checked */
    COMMAND_NEEDS_SESSION, /* NAME, for what is too harmful to have a default */
    COMMAND_TAKES_ANY,     /* left to the command, in `arguments` */
};

struct command {
    const char *name;
    const char *synopsis; /* "[NAME] [WINDOW] [-o FILE]" */
    const char *summary;  /* at most 64 characters, lower case, without a full stop */
    const char *details;  /* notes and examples for --help, in lines of up to 80; or NULL */
    enum command_arguments takes;
    bool has_json; /* takes --json */
    /*
     * 0 is success. A negative code is printed by main() and sets the exit status. A positive
     * result is the exit status itself, for a command that has already said all there is to say.
     */
    int (*run)(struct invocation *call);
};

/* main.c has the table of these. */
extern const struct command start_command, stop_command, rotate_command, status_command,
    remove_command, reload_command, doctor_command, list_command, snapshot_command, verify_command,
    convert_command, report_command, top_command, timeline_command, flame_command, diff_command,
    serve_command, export_command, metrics_command, trigger_command, why_command;

struct invocation {
    const struct command *command;
    int argc;
    char **argv;

    /* Set by command_parse(). */
    const char *socket;  /* never NULL */
    const char *store;   /* NULL unless a flag or the environment names one */
    const char *session; /* NAME, or "default" */
    bool session_named;  /* NAME was typed */
    bool json;
    bool has_input, has_output; /* the command takes -i, and -o */
    struct arguments arguments;
};

/* Adds the common flags to GROUPS, which may be NULL. Returns as flags_parse() does. */
int command_parse(struct invocation *call, const struct flag_group *groups);

/* For COMMAND_TAKES_ANY: checks the first argument, if there is one, and makes it `session`. */
int command_take_session(struct invocation *call);

/* Asks for the status of NAME, or if that is NULL of every session. */
int command_get_status(const struct invocation *call, const char *name, json_object **ret);

/* Before having the daemon act: fails if a store is named and is not the daemon's. */
int command_check_store(const struct invocation *call);

/* A store that is about to be read. All zeros is empty. */
struct store_access {
    char *path;
    bool live;           /* a daemon records into this store, and has answered */
    int64_t cut_wall_ns; /* if not 0, the session runs, and all up to this time is on disk */
    struct client *pin;  /* while this is open, the session's segments do not expire */
};
void store_access_done(struct store_access *access);

/* The store that the flag or the environment names, else the running daemon's, else the default. */
int command_find_store(const struct invocation *call, struct store_access *ret);

/*
 * The same, and if the daemon records into that store, has it put the session's samples on disk up
 * to this instant and hold back expiry. A daemon that is down is no failure, and one that does not
 * answer gives a warning: the store is then read as it is. Fails as command_check_session() does.
 */
int command_sync_store(const struct invocation *call, struct store_access *ret);

/*
 * Before reading waits: if the daemon cannot record the session's, this gives its reason. That is
 * -ENODATA if none are stored, and otherwise a warning, unless QUIET.
 */
int command_check_waits(const struct invocation *call, const struct store_access *access,
                        bool quiet);

/* -ENOENT, with a message that names the sessions that do have data. */
int fail_for_empty_session(const char *store, const char *session);

/* -ENOENT if STORE has no folder for the session, with what may have been meant. */
int command_check_session(const struct invocation *call, const char *store);

/* As output_open(), for the file that -o names. */
int command_open_output(struct output *output, const char *path);

/* Sets "path", "start_us", "end_us", "samples" and "bytes". */
void json_set_file(json_object *object, const char *path, const struct segment_summary *summary,
                   uint64_t bytes);
