#include "commands/store.h"

const struct command *const store_commands[] = {&list_command, &snapshot_command, &verify_command,
                                                NULL};

void json_set_file(json_object *object, const char *path, const struct segment_summary *summary,
                   uint64_t bytes)
{
    json_set_text(object, "path", path);
    json_set_period(object, segment_summary_start(summary).wall_ns,
                    segment_summary_end(summary).wall_ns);
    json_set_uint(object, "samples", summary->samples);
    json_set_uint(object, "bytes", bytes);
}
