#pragma once

#include "commands/command.h"

/* What a Session samples, in words, for the caller to free: "cpu-clock at 99 Hz on 2 CPUs, …". */
char *status_describe_session(const json_object *session);

bool status_is_in_state(const json_object *session, const char *state);
