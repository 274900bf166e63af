#include "symbols/store.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/text.h"
#include "symbols/reach.h"
#include "symbols/unpack.h"

#include <sys/stat.h>
#include <unistd.h>

struct symbol_path symbol_store_entry(const struct build_id *id, enum symbol_file kind)
{
    struct short_text hex = build_id_hex(id);
    struct symbol_path path;

    if (kind == SYMBOL_FILE_KALLSYMS)
        text_format(path.text, sizeof(path.text), SYMBOL_STORE_KERNELS "/%s", hex.text);
    else
        text_format(path.text, sizeof(path.text), "%s/%.2s/%s",
                    id->is_content_key ? SYMBOL_STORE_CONTENT_KEYS : SYMBOL_STORE_BUILD_IDS,
                    hex.text, id->size ? hex.text + 2 : "");
    return path;
}

struct symbol_path symbol_store_file(const struct build_id *id, enum symbol_file kind)
{
    static const char *const names[SYMBOL_FILE_KINDS] = {"elf", "vdso", "kallsyms"};
    struct symbol_path path;

    text_format(path.text, sizeof(path.text), "%s/%s", symbol_store_entry(id, kind).text,
                names[kind]);
    return path;
}

int symbol_store_create(const char *store_path, int *ret_fd)
{
    _cleanup_free_ char *path = xasprintf("%s/" SYMBOL_STORE_FOLDER, store_path);
    int fd, r = make_directories_at(AT_FDCWD, path, SYMBOL_STORE_DIRECTORY_MODE);

    if (r < 0)
        return r;
    fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot open %s", path);
    *ret_fd = fd;
    return 0;
}

/* The time of last use is that of the entry's folder, so the files themselves never change. */
bool symbol_store_touch_file(int store_fd, const struct build_id *id, enum symbol_file kind)
{
    if (faccessat(store_fd, symbol_store_file(id, kind).text, F_OK, 0) < 0)
        return false;
    (void)utimensat(store_fd, symbol_store_entry(id, kind).text, NULL, 0);
    return true;
}

bool symbol_store_touch(int store_fd, const struct build_id *id)
{
    return symbol_store_touch_file(store_fd, id, SYMBOL_FILE_ELF) ||
           symbol_store_touch_file(store_fd, id, SYMBOL_FILE_VDSO);
}

int symbol_store_open(int store_fd, const struct build_id *id, enum symbol_file kind, int *ret_fd)
{
    struct symbol_path path = symbol_store_file(id, kind);
    _cleanup_free_ char *packed_path = xasprintf("%s.zst", path.text);
    _cleanup_close_ int packed = -1;
    int r = reach_file(store_fd, path.text, ret_fd);

    if (r != 0)
        return r;
    r = reach_file(store_fd, packed_path, &packed);
    if (r <= 0)
        return r;
    r = unpack_zstd(packed, ret_fd);
    return r < 0 ? fail_context(r, "%s", packed_path) : 1;
}

int symbol_store_begin_file(int store_fd, const struct build_id *id, enum symbol_file kind,
                            struct output *output)
{
    int r = make_directories_at(store_fd, symbol_store_entry(id, kind).text,
                                SYMBOL_STORE_DIRECTORY_MODE);

    if (r < 0)
        return r;
    return output_open(output, store_fd, symbol_store_file(id, kind).text, SYMBOL_STORE_FILE_MODE);
}
