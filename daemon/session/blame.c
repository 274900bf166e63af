#include "session/blame.h"

#include "base/text.h"
#include "base/thread.h"

void blame_add(struct blame *blame, const char *path, uint64_t stacks)
{
    struct blamed_binary entry = {.stacks = stacks};
    size_t at = 0;
    SCOPED_LOCK(&blame->lock);

    text_copy(entry.path, sizeof(entry.path), path);
    while (at < BLAME_ENTRIES - 1 && !streq(blame->entries[at].path, entry.path))
        at++;
    if (streq(blame->entries[at].path, entry.path))
        entry.stacks += blame->entries[at].stacks;
    for (; at > 0 && blame->entries[at - 1].stacks < entry.stacks; at--)
        blame->entries[at] = blame->entries[at - 1];
    blame->entries[at] = entry;
}

size_t blame_list(struct blame *blame, struct blamed_binary *out, size_t max)
{
    size_t count = 0;
    SCOPED_LOCK(&blame->lock);

    for (; count < MIN(max, BLAME_ENTRIES) && blame->entries[count].stacks; count++)
        out[count] = blame->entries[count];
    return count;
}
