/* Text, taken as a perf map that grows in two steps, as kallsyms, and as the path of a cgroup. */
#include "base/file.h"
#include "names/jit_map.h"
#include "symbols/cgroup.h"
#include "symbols/kallsyms.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void grow(struct jit_map *map, const uint8_t *data, size_t size, uint64_t now_ns)
{
    struct names_stats stats = {0};

    if (write_all(map->fd, data, size) < 0)
        abort();
    jit_map_read(map, now_ns, &stats);
    jit_map_find(map, 0, 0);
    array_for_each (line, &map->lines) {
        const struct jit_line *found = jit_map_find(map, line->start, now_ns);
        _cleanup_free_ char *name = found ? jit_map_name(map, found) : NULL;

        if (!name || line->start - found->start >= found->size)
            abort();
    }
    jit_map_trim(map, 8, &stats);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(jit_map_freep) struct jit_map *map = jit_map_new(memfd_create("input", 0));
    _cleanup_free_ char *path = xstrndup((const char *)data, size);
    _cleanup_(symtab_done) struct symtab table = {0};
    struct cgroup_owner owner;

    grow(map, data, size / 2, 1);
    grow(map, data + size / 2, size - size / 2, 2);
    kallsyms_read(&table, map->fd, "_text");
    cgroup_owner_parse(path, &owner);
    if (owner.container[0] && !cgroup_is_in_container(path, owner.container))
        abort();
    return 0;
}
