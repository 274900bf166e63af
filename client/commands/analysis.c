#include "commands/analysis.h"

const struct command *const analysis_commands[] = {
    &report_command, &top_command, &timeline_command, &flame_command, &diff_command,
    &export_command, NULL,
};
