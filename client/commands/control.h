/* The commands that control the daemon, and what they share. Main thread only. */
#pragma once

#include "commands/command.h"

extern const struct command start_command, stop_command, rotate_command, status_command,
    remove_command, reload_command, doctor_command;

/* Asks for the status of NAME, or if that is NULL of every session. */
int control_get_status(const struct invocation *call, const char *name, json_object **ret);

/* What a Session samples, in words, for the caller to free: "cpu-clock at 99 Hz on 2 CPUs, …". */
char *control_describe_session(const json_object *session);
