/* The commands for watching a host from outside. */
#pragma once

#include "commands/command.h"

extern const struct command metrics_command;
extern const struct command trigger_command;
