#include "space.h"

#include "base/file.h"
#include "base/text.h"
#include "unwind/build.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/auxv.h>
#include <sys/mman.h>

void space_done(struct space *space)
{
    array_for_each (entry, &space->mappings) {
        unwind_table_free((struct unwind_table *)entry->mapping.table);
        free(entry->path);
    }
    array_free(&space->mappings);
}

/* The copy stays open, so that the path remains valid. */
static char *vdso_path(size_t size)
{
    int fd = memfd_create("vdso", MFD_CLOEXEC);

    if (write_all(fd, (const void *)getauxval(AT_SYSINFO_EHDR), size) < 0)
        abort();
    return xasprintf("/proc/self/fd/%d", fd);
}

static enum unwind_code load_table(const char *path, const struct unwind_table **ret)
{
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC);
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    struct unwind_table *table;

    if (elf_file_open(fd, &file) < 0 || unwind_table_load(file, &table) < 0)
        return UNWIND_CODE_UNREADABLE;
    *ret = table;
    return UNWIND_CODE_TABLE;
}

void space_add(struct space *space, struct unwind_mapping mapping, const char *name)
{
    struct space_mapping entry = {.mapping = mapping, .code = UNWIND_CODE_ANONYMOUS};

    if (streq(name, "[vdso]"))
        entry.path = vdso_path(mapping.end - mapping.start);
    else if (name[0] == '/' && !streq(name, "//anon"))
        entry.path = xstrdup(name);
    if (entry.path)
        entry.code = load_table(entry.path, &entry.mapping.table);
    array_push(&space->mappings, entry);
}

void space_add_process(struct space *space, pid_t pid)
{
    _cleanup_free_ char *path = xasprintf("/proc/%d/maps", pid);
    _cleanup_(fclosep) FILE *maps = fopen(path, "re");
    char line[8192];

    while (maps && fgets(line, sizeof(line), maps)) {
        struct unwind_mapping mapping = {0};
        char access[5];
        int name_at = 0;

        line[strcspn(line, "\n")] = 0;
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %*s %n", &mapping.start,
                   &mapping.end, access, &mapping.file_offset, &name_at) == 4 &&
            access[2] == 'x' && !space_find(space, mapping.start))
            space_add(space, mapping, line + name_at);
    }
}

const struct space_mapping *space_find(const struct space *space, uint64_t address)
{
    for (size_t i = space->mappings.count; i-- > 0;) {
        const struct space_mapping *entry = &space->mappings.items[i];

        if (address >= entry->mapping.start && address < entry->mapping.end)
            return entry;
    }
    return NULL;
}

enum unwind_code space_find_code(void *context, uint64_t address, struct unwind_mapping *ret)
{
    struct space *space = context;
    const struct space_mapping *entry = space_find(space, address);

    if (!entry)
        return UNWIND_CODE_UNMAPPED;
    *ret = entry->mapping;
    ret->cache = &space->rules;
    return entry->code;
}

void space_print_frames(const struct space *space, const char *label, const uint64_t *frames,
                        size_t count)
{
    fprintf(stderr, "  %s:", label);
    for (size_t i = 0; i < count; i++) {
        const struct space_mapping *entry = space_find(space, frames[i]);

        if (entry && entry->path)
            fprintf(stderr, " %s+%" PRIx64, basename(entry->path),
                    frames[i] - entry->mapping.start + entry->mapping.file_offset);
        else
            fprintf(stderr, " %" PRIx64, frames[i]);
    }
    fputc('\n', stderr);
}
