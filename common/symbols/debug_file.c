#include "symbols/debug_file.h"

#include "base/file.h"
#include "base/safe_open.h"
#include "base/text.h"

#include <limits.h>
#include <zlib.h>

#define DEBUG_ROOT "/usr/lib/debug"
#define CHECKSUMMED_MAX_BYTES (2 * GiB)

bool opened_elf_adopt(struct opened_elf *opened, int fd)
{
    opened_elf_done(opened);
    if (fd < 0 || elf_file_open(fd, &opened->file) < 0) {
        close_fd(&fd);
        return false;
    }
    opened->owner = binary_owner(opened->file);
    return true;
}

void opened_elf_done(struct opened_elf *opened)
{
    int fd = opened->file ? opened->file->fd : -1;

    elf_file_freep(&opened->file);
    close_fd(&fd);
    *opened = (struct opened_elf){0};
}

uid_t binary_owner(const struct elf_file *binary)
{
    return binary->fd < 0 ? 0 : safe_open_owner(binary->fd);
}

static const char *read_debug_link(const struct elf_file *binary, uint32_t *ret_crc)
{
    struct cursor cursor = elf_file_section_cursor(
        binary, elf_file_section(binary, ".gnu_debuglink", NULL), ELF_SECTION_MAX_BYTES);
    const char *name = cursor_text(&cursor);
    size_t size = name ? strlen(name) + 1 : 0;

    cursor_take(&cursor, ALIGN_UP(size, 4) - size);
    *ret_crc = cursor_u32(&cursor);
    return name && !cursor.overrun && size <= NAME_MAX && !strchr(name, '/') ? name : NULL;
}

const char *debug_link_name(const struct elf_file *binary)
{
    uint32_t crc;

    return read_debug_link(binary, &crc);
}

static bool has_crc(const struct elf_file *file, uint32_t expected)
{
    uint8_t block[16 * KiB];
    uLong crc = 0;

    if (file->size > CHECKSUMMED_MAX_BYTES)
        return false;
    for (uint64_t offset = 0; offset < file->size; offset += sizeof(block)) {
        size_t size = (size_t)MIN(sizeof(block), file->size - offset);

        if (elf_file_read(file, offset, block, size) < 0)
            return false;
        crc = crc32(crc, block, (uInt)size);
    }
    return crc == expected;
}

/* A build id can be made up, or survive a tool that moves the code. */
static bool has_same_text(const struct elf_file *binary, const struct elf_file *debug)
{
    GElf_Shdr a, b;

    return !elf_file_section(binary, ".text", &a) || !elf_file_section(debug, ".text", &b) ||
           (a.sh_addr == b.sh_addr && a.sh_size == b.sh_size);
}

bool debug_file_matches(const struct elf_file *binary, const struct elf_file *debug)
{
    uint32_t crc;

    if (!has_same_text(binary, debug))
        return false;
    if (binary->build_id.size && debug->build_id.size)
        return build_id_equal(&binary->build_id, &debug->build_id);
    return read_debug_link(binary, &crc) && has_crc(debug, crc);
}

struct search {
    const struct elf_file *binary;
    int root_fd;
    uid_t user;
    struct opened_elf *found;
};

static bool try_path(const struct search *search, const char *path)
{
    _cleanup_close_ int path_fd = safe_open_in_root(search->root_fd, path);
    struct stat status;
    GElf_Shdr symbols;
    int fd;

    if (path_fd < 0 || fstat(path_fd, &status) < 0 ||
        (status.st_uid != 0 && status.st_uid != search->user) ||
        safe_open_regular(path_fd, &fd) <= 0 || !opened_elf_adopt(search->found, fd))
        return false;
    /* A debug link often has the name of the stripped binary itself. */
    if (elf_file_next_section(search->found->file, NULL, SHT_SYMTAB, &symbols) &&
        debug_file_matches(search->binary, search->found->file))
        return true;
    opened_elf_done(search->found);
    return false;
}

static bool try_build_id(const struct search *search)
{
    struct short_text hex = build_id_hex(&search->binary->build_id);
    char path[96];

    return search->binary->build_id.size &&
           try_path(search, text_format(path, sizeof(path), DEBUG_ROOT "/.build-id/%.2s/%s.debug",
                                        hex.text, hex.text + 2));
}

static bool try_debug_link(const struct search *search, const char *binary_path)
{
    static const struct {
        const char *before, *after;
    } places[] = {{"", ""}, {"", "/.debug"}, {DEBUG_ROOT, ""}};
    const char *name = debug_link_name(search->binary), *slash = strrchr(binary_path, '/');

    for (size_t i = 0; name && slash && i < ARRAY_SIZE(places); i++) {
        _cleanup_free_ char *path =
            xasprintf("%s%.*s%s/%s", places[i].before, (int)(slash - binary_path), binary_path,
                      places[i].after, name);

        if (try_path(search, path))
            return true;
    }
    return false;
}

bool debug_file_find(const struct elf_file *binary, const char *path, int root_fd, uid_t user,
                     struct opened_elf *ret)
{
    struct search search = {.binary = binary, .root_fd = root_fd, .user = user, .found = ret};

    return root_fd >= 0 && (try_build_id(&search) || try_debug_link(&search, path));
}
