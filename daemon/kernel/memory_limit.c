#include "kernel/memory_limit.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

#define MEMBERSHIP_MAX_BYTES (64 * KiB)

/* "max" is no number, and so no limit. It shortens CGROUP. */
static uint64_t least_on_path(const char *mount, char *cgroup, const char *file)
{
    uint64_t least = UINT64_MAX;

    for (char *end = strchr(cgroup, 0); end; end = strrchr(cgroup, '/')) {
        _cleanup_free_ char *path = NULL;
        long long limit;

        *end = 0;
        path = xasprintf("%s%s/%s", mount, cgroup, file);
        if (read_number_file(path, &limit) >= 0 && limit > 0)
            least = MIN(least, (uint64_t)limit);
    }
    return least;
}

/* LINE is ID:CONTROLLERS:PATH. */
static uint64_t limit_of_hierarchy(char *line)
{
    char *controllers = line + strspn(line, "0123456789");

    if (text_after_prefix(controllers, "::"))
        return least_on_path("/sys/fs/cgroup", controllers + strlen("::"), "memory.max");
    if (text_after_prefix(controllers, ":memory:"))
        return least_on_path("/sys/fs/cgroup/memory", controllers + strlen(":memory:"),
                             "memory.limit_in_bytes");
    return UINT64_MAX;
}

uint64_t memory_limit(void)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    uint64_t least = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
    char *lines, *line;

    if (read_file_at(AT_FDCWD, "/proc/self/cgroup", MEMBERSHIP_MAX_BYTES, &text) < 0)
        return least;
    for (lines = buffer_text(&text); (line = strsep(&lines, "\n"));) {
        uint64_t limit = limit_of_hierarchy(line);

        least = MIN(least, limit);
    }
    return least;
}
