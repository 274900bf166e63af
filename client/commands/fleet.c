#include "commands/fleet.h"

const struct command *const fleet_commands[] = {&metrics_command, &trigger_command, NULL};
