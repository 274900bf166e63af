#include "input/unwind_tables.h"

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "perfdata/format.h"
#include "symbols/debug_file.h"
#include "unwind/build.h"
#include "unwind/cfi.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>

struct binary {
    struct unwind_table *table; /* or NULL */
};

struct binaries {
    pthread_mutex_t lock;
    const char *const *folders;
    struct map by_code;
};

struct binaries *binaries_new(const char *const *folders)
{
    struct binaries *binaries = xnew(struct binaries);

    *binaries = (struct binaries){.lock = PTHREAD_MUTEX_INITIALIZER, .folders = folders};
    return binaries;
}

void binaries_free(struct binaries *binaries)
{
    if (!binaries)
        return;
    map_for_each (slot, &binaries->by_code) {
        struct binary *binary = slot->value;

        unwind_table_freep(&binary->table);
        free(binary);
    }
    map_done(&binaries->by_code);
    free(binaries);
}

/* A symbol store or a debug file has the right id, and no rules. */
static bool has_rules(const struct elf_file *file)
{
    GElf_Shdr header;
    Elf_Data *data = elf_section_data(elf_file_section(file, ".eh_frame", &header));
    const uint32_t terminator = 0;

    if (data && data->d_size >= sizeof(terminator) &&
        memcmp(data->d_buf, &terminator, sizeof(terminator)) != 0)
        return true;
    return cfi_has_debug_frame(file);
}

static struct unwind_table *load(const struct elf_file *file, const char *path)
{
    _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    _cleanup_(opened_elf_done) struct opened_elf debug = {0};
    struct unwind_table *table = NULL;

    if (!cfi_has_debug_frame(file))
        debug_file_find(file, path, root_fd, binary_owner(file), &debug);
    return unwind_table_load_with(file, debug.file, &table) < 0 ? NULL : table;
}

static struct unwind_table *load_if_right(const struct elf_file *file, const char *path,
                                          const struct code *code, bool is_original)
{
    struct build_id id = file->build_id;

    if (code->id.is_content_key && elf_file_content_key(file, &id) < 0)
        return NULL;
    if (code->id.size > 0 ? !build_id_equal(&id, &code->id)
                          : !(is_original && code->is_from_this_host))
        return NULL;
    if (!is_original && !has_rules(file))
        return NULL;
    return load(file, path);
}

static struct unwind_table *try_path(const char *path, const struct code *code)
{
    _cleanup_close_ int fd = -1;
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    struct stat status;

    /* The recording chose this path, and merely opening a device may do something. */
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    if (code->inode != 0 && code->inode != status.st_ino)
        return NULL;
    fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || elf_file_open(fd, &file) < 0)
        return NULL;
    return load_if_right(file, path, code, path == code->path);
}

/* FOLDER is a build-id cache of perf's, a copy of a root, or holds the binary itself. */
static struct unwind_table *try_folder(const char *folder, const struct code *code)
{
    struct short_text id = build_id_hex(&code->id);
    const char *name = strrchr(code->path, '/');
    char *paths[] = {
        xasprintf("%s/.build-id/%.2s/%s/%s", folder, id.text, id.text + 2,
                  streq(code->path, VDSO_MAP_NAME) ? "vdso" : "elf"),
        xasprintf("%s/%s", folder, code->path),
        xasprintf("%s/%s", folder, name ? name + 1 : code->path),
    };
    struct unwind_table *table = NULL;

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        if (!table)
            table = try_path(paths[i], code);
        free(paths[i]);
    }
    return table;
}

static struct unwind_table *try_own_vdso(const struct code *code)
{
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR); /* NOLINT: an address */

    /* Its section headers come last. */
    if (!header ||
        elf_file_from_memory(
            header, header->e_shoff + (size_t)header->e_shnum * header->e_shentsize, &file) < 0)
        return NULL;
    return load_if_right(file, code->path, code, true);
}

static struct unwind_table *seek(const struct binaries *binaries, const struct code *code)
{
    const char *home = getenv("HOME");
    struct unwind_table *table = NULL;

    if (streq(code->path, VDSO_MAP_NAME))
        table = try_own_vdso(code);
    else if (code->path[0] == '/')
        table = try_path(code->path, code);
    if (code->id.size == 0)
        return table;
    for (const char *const *folder = binaries->folders; !table && folder && *folder; folder++)
        table = try_folder(*folder, code);
    if (!table && home) {
        _cleanup_free_ char *cache = xasprintf("%s/.debug", home);

        table = try_folder(cache, code);
    }
    return table;
}

const struct unwind_table *binaries_table(struct binaries *binaries, const struct code *code)
{
    SCOPED_LOCK(&binaries->lock);
    struct binary *binary = map_get(&binaries->by_code, (uintptr_t)code);

    if (!binary) {
        binary = xnew(struct binary);
        binary->table = seek(binaries, code);
        map_put(&binaries->by_code, (uintptr_t)code, binary);
    }
    return binary->table;
}
