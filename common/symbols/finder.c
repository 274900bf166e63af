#include "symbols/finder.h"

#include "base/error.h"
#include "base/intern.h"
#include "base/log.h"
#include "base/safe_open.h"
#include "base/text.h"
#include "symbols/debug_server.h"
#include "symbols/extract.h"
#include "symbols/inline_store.h"
#include "symbols/kallsyms.h"
#include "symbols/store.h"

#include <fts.h>
#include <sys/auxv.h>
#include <unistd.h>

/* A folder without an order of its own is searched this far. */
#define LOOSE_FILES_MAX 100000
#define LOOSE_DEPTH_MAX 16

#define WARNINGS_MAX 10

struct loose_file {
    char *path;
    struct build_id id; /* its build id, or else its content key */
};

struct directory {
    char *path;
    int fd;
    bool listed;
    ARRAY(struct loose_file) files;
};

struct finder {
    ARRAY(struct directory) directories;
    size_t given_count; /* those come first; the rest are defaults */
    int root_fd;
    struct debug_server *server;
    struct intern warnings; /* that were given */
};

/* What is wanted of a candidate, beyond being the right build. */
enum want {
    WANT_LAYOUT,
    WANT_BINARY,
    WANT_SYMBOLS,
    WANT_LINES,
};

struct search {
    struct finder *finder;
    const struct recorded_file *file;
    const struct elf_file *binary; /* may be NULL */
    enum want want;
    const struct dwarf_part *part; /* if not NULL, it alone says what is right */
    struct opened_elf *found;
};

DEFINE_CLEANUP(FTS *, fts_close)

static bool add_directory(struct finder *finder, const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0)
        array_push(&finder->directories, (struct directory){.path = xstrdup(path), .fd = fd});
    return fd >= 0;
}

struct finder *finder_new(bool ask_servers)
{
    struct finder *finder = xnew(struct finder);
    const char *home = getenv("HOME");
    _cleanup_free_ char *perf_cache = xasprintf("%s/.debug", home ? home : "");

    add_directory(finder, perf_cache);
    add_directory(finder, "/usr/lib/debug");
    array_for_each (directory, &finder->directories)
        directory->listed = true; /* by build id only */
    finder->root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    finder->server = ask_servers ? debug_server_new() : NULL;
    return finder;
}

void finder_free(struct finder *finder)
{
    array_for_each (directory, &finder->directories) {
        array_for_each (file, &directory->files)
            free(file->path);
        array_free(&directory->files);
        close_fd(&directory->fd);
        free(directory->path);
    }
    array_free(&finder->directories);
    close_fd(&finder->root_fd);
    debug_server_free(finder->server);
    intern_done(&finder->warnings);
    free(finder);
}

int finder_add_directory(struct finder *finder, const char *path)
{
    struct directory added, *place;

    for (size_t i = 0; i < finder->given_count; i++)
        if (streq(finder->directories.items[i].path, path))
            return 0;
    if (!add_directory(finder, path))
        return fail_errno("cannot read the symbol folder %s", path);
    added = *array_last(&finder->directories);
    place = &finder->directories.items[finder->given_count++];
    memmove(place + 1, place, (finder->directories.count - finder->given_count) * sizeof(added));
    *place = added;
    return 0;
}

static bool open_elf(int dir_fd, const char *path, struct opened_elf *ret)
{
    int fd;

    return safe_open_at(dir_fd, path, &fd) > 0 && opened_elf_adopt(ret, fd);
}

static void list_loose_files(struct directory *directory)
{
    char *roots[] = {directory->path, NULL};
    _cleanup_(fts_closep) FTS *walk =
        fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    FTSENT *item;

    directory->listed = true;
    for (size_t seen = 0; walk && seen < LOOSE_FILES_MAX && (item = fts_read(walk)); seen++) {
        _cleanup_(opened_elf_done) struct opened_elf candidate = {0};
        struct loose_file file;

        if (item->fts_level == LOOSE_DEPTH_MAX || streq(item->fts_name, SYMBOL_STORE_BUILD_IDS) ||
            streq(item->fts_name, SYMBOL_STORE_CONTENT_KEYS))
            fts_set(walk, item, FTS_SKIP);
        if (!open_elf(AT_FDCWD, item->fts_path, &candidate) ||
            elf_file_identify(candidate.file, &file.id) < 0)
            continue;
        file.path = xstrdup(item->fts_path);
        array_push(&directory->files, file);
    }
}

static bool has_id(const struct elf_file *file, const struct build_id *id)
{
    struct build_id key;

    if (id->is_content_key)
        return elf_file_content_key(file, &key) >= 0 && build_id_equal(&key, id);
    /* Before Linux 5.11, perf padded every build id to 20 bytes. */
    return file->build_id.size && memcmp(file->build_id.bytes, id->bytes, BUILD_ID_MAX) == 0;
}

/* A debug file keeps the addresses of the code, but not its file offsets. */
static bool holds_code(const struct elf_file *file)
{
    GElf_Shdr text;

    return !is_stored_symtab(file) &&
           (!elf_file_section(file, ".text", &text) || text.sh_type != SHT_NOBITS);
}

static bool is_wanted(const struct search *search, const struct elf_file *file)
{
    switch (search->want) {
    case WANT_LAYOUT:
        return is_stored_symtab(file) || holds_code(file);
    case WANT_BINARY:
        return holds_code(file);
    case WANT_SYMBOLS:
        return has_full_symbols(file) && !is_stored_symtab(file);
    default:
        return has_source_lines(file);
    }
}

/* Keeps the candidate in `found` if it will do. */
static bool keep_if_right(const struct search *search)
{
    const struct elf_file *file = search->found->file;

    if (file && search->part && search->part->is_right(file, search->part->context))
        return true;
    if (file && !search->part && is_wanted(search, file) &&
        (search->binary ? debug_file_matches(search->binary, file)
                        : has_id(file, &search->file->id)))
        return true;
    opened_elf_done(search->found);
    return false;
}

static void warn_of_unusable(struct finder *finder, const char *place, int error)
{
    _cleanup_free_ char *text =
        xasprintf("cannot use %ssymbols in %s, so names may be missing: %s",
                  error == -EBADMSG ? "damaged " : "", place, error_text(error));
    uint32_t given = intern_count(&finder->warnings);

    if (given > WARNINGS_MAX || intern_add_text(&finder->warnings, text) != given)
        return;
    if (given < WARNINGS_MAX)
        log_warning("%s", text);
    else
        log_warning("more symbol files cannot be used; perfctl verify lists them");
}

/* A file of stored symbols may have been copied anywhere. */
static bool try_path(const struct search *search, int dir_fd, const char *path)
{
    struct symbol_check check;
    int r;

    if (!open_elf(dir_fd, path, search->found) || !keep_if_right(search))
        return false;
    r = symbol_checksum_verify(search->found->file->fd, SYMBOL_FILE_ELF, &check);
    if (r < 0) {
        warn_of_unusable(search->finder, path, r);
        opened_elf_done(search->found);
    }
    return r >= 0;
}

static int open_stored(struct finder *finder, const struct directory *directory, const char *path,
                       struct symbol_check *ret_check)
{
    int fd, r = symbol_store_open_path(directory->fd, path, &fd, ret_check);

    if (r < 0)
        warn_of_unusable(finder, directory->path, r);
    return r > 0 ? fd : -1;
}

void stored_search_done(struct stored_search *search)
{
    array_free(&search->paths.list);
    map_done(&search->seen);
    *search = (struct stored_search){0};
}

typedef void path_lister(int store_fd, const struct build_id *id, struct symbol_paths *paths);

static bool find_next_path(const struct finder *finder, const struct build_id *id,
                           path_lister *list, struct stored_search *search)
{
    while (search->next_path == search->paths.list.count) {
        if (search->next_directory == finder->directories.count)
            return false;
        search->next_path = search->paths.list.count = 0;
        list(finder->directories.items[search->next_directory++].fd, id, &search->paths);
    }
    return true;
}

bool finder_next_stored(struct finder *finder, const struct recorded_file *file,
                        struct stored_search *search, struct opened_elf *ret)
{
    while (file->id.size && find_next_path(finder, &file->id, symbol_store_list, search)) {
        struct symbol_check check;
        int fd = open_stored(finder, &finder->directories.items[search->next_directory - 1],
                             search->paths.list.items[search->next_path++].text, &check);

        /* Only its place says what content stored symbols are for. */
        if (opened_elf_adopt(ret, fd) && is_stored_symtab(ret->file) &&
            (file->id.is_content_key || has_id(ret->file, &file->id)) &&
            map_add_key(&search->seen, check.hash)) {
            search->check = check;
            return true;
        }
        opened_elf_done(ret);
    }
    return false;
}

int finder_next_inlines(struct finder *finder, const struct recorded_file *file,
                        struct stored_search *search)
{
    while (file->id.size && find_next_path(finder, &file->id, inline_store_list, search)) {
        int fd = open_stored(finder, &finder->directories.items[search->next_directory - 1],
                             search->paths.list.items[search->next_path++].text, &search->check);

        if (fd >= 0 && map_add_key(&search->seen, search->check.hash))
            return fd;
        close_fd(&fd);
    }
    return -1;
}

/* perf's cache has the layout of a store, with copies of the binaries. */
static bool try_cache(const struct search *search, const struct directory *directory)
{
    for (enum symbol_file kind = SYMBOL_FILE_ELF; kind <= SYMBOL_FILE_VDSO; kind++) {
        struct symbol_check check;
        int fd = open_stored(search->finder, directory,
                             symbol_store_file(&search->file->id, kind).text, &check);

        if (opened_elf_adopt(search->found, fd) && !is_stored_symtab(search->found->file) &&
            keep_if_right(search))
            return true;
        opened_elf_done(search->found);
    }
    return false;
}

static bool try_build_id_tree(const struct search *search, const struct directory *directory)
{
    static const char *const endings[] = {".debug", "/debug", ""};
    struct symbol_path entry = symbol_store_entry(&search->file->id, SYMBOL_FILE_ELF);

    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        _cleanup_free_ char *path = xasprintf("%s%s", entry.text, endings[i]);

        if (try_path(search, directory->fd, path))
            return true;
    }
    return false;
}

static bool try_loose_files(const struct search *search, struct directory *directory)
{
    const char *link = search->binary ? debug_link_name(search->binary) : NULL;

    if (search->part)
        link = basename(search->part->path);
    if (!directory->listed)
        list_loose_files(directory);
    array_for_each (file, &directory->files)
        if ((build_id_equal(&file->id, &search->file->id) ||
             (link && streq(basename(file->path), link))) &&
            try_path(search, AT_FDCWD, file->path))
            return true;
    return false;
}

static bool try_directories(const struct search *search, struct finder *finder)
{
    if (!search->file->id.size)
        return false;
    array_for_each (directory, &finder->directories)
        if (try_cache(search, directory) || try_build_id_tree(search, directory))
            return true;
    array_for_each (directory, &finder->directories)
        if (try_loose_files(search, directory))
            return true;
    return false;
}

/* Without an id, the best evidence is that the path still leads to the inode that was mapped. */
static bool try_recorded_path(const struct search *search)
{
    const struct recorded_file *file = search->file;
    struct stat status;

    if (file->path[0] != '/' || file->path[1] == '/')
        return false;
    if (file->id.size)
        return try_path(search, AT_FDCWD, file->path);
    if (file->is_from_this_host && open_elf(AT_FDCWD, file->path, search->found) &&
        holds_code(search->found->file) && fstat(search->found->file->fd, &status) == 0 &&
        (!file->inode || file->inode == status.st_ino))
        return true;
    opened_elf_done(search->found);
    return false;
}

static bool try_own_vdso(const struct search *search)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number */
    const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    bool is_believed =
        !search->file->id.size && search->want == WANT_BINARY && search->file->is_from_this_host;

    return streq(search->file->path, "[vdso]") && (search->file->id.size || is_believed) && vdso &&
           vdso->e_ident[EI_CLASS] == ELFCLASS64 &&
           elf_file_from_memory(vdso, vdso->e_shoff + (size_t)vdso->e_shnum * vdso->e_shentsize,
                                &search->found->file) >= 0 &&
           (is_believed || keep_if_right(search));
}

static bool try_server(const struct search *search, struct finder *finder)
{
    const struct build_id *id = &search->file->id;

    if (!finder->server || !id->size || id->is_content_key)
        return false;
    return opened_elf_adopt(search->found, debug_server_fetch(finder->server, search->file,
                                                              search->want == WANT_LAYOUT)) &&
           keep_if_right(search);
}

bool finder_find_layout(struct finder *finder, const struct recorded_file *file,
                        struct opened_elf *ret)
{
    struct search search = {.finder = finder, .file = file, .want = WANT_LAYOUT, .found = ret};

    return try_directories(&search, finder) || try_recorded_path(&search) ||
           try_own_vdso(&search) || try_server(&search, finder);
}

/* A given folder may be a copy of a root, which is too large to search, or hold just the binary. */
static bool try_copies(const struct search *search)
{
    const char *path = search->file->path;

    for (size_t i = 0; search->file->id.size && i < search->finder->given_count; i++) {
        int fd = search->finder->directories.items[i].fd;

        if (try_path(search, fd, path + strspn(path, "/")) || try_path(search, fd, basename(path)))
            return true;
    }
    return false;
}

bool finder_find_binary(struct finder *finder, const struct recorded_file *file,
                        struct opened_elf *ret)
{
    struct search search = {.finder = finder, .file = file, .want = WANT_BINARY, .found = ret};

    return try_recorded_path(&search) || try_own_vdso(&search) || try_copies(&search) ||
           try_directories(&search, finder);
}

/* The binary at the recorded path, or the debug file that it points to. */
static bool try_host(const struct search *search, struct finder *finder, struct opened_elf *binary)
{
    const struct elf_file *known = search->binary;

    if (!known && binary->file && is_wanted(search, binary->file)) {
        *search->found = *binary;
        *binary = (struct opened_elf){0};
        return true;
    }
    if (!known)
        known = binary->file;
    return known &&
           debug_file_find(known, search->file->path, finder->root_fd, binary_owner(known),
                           search->found) &&
           is_wanted(search, search->found->file);
}

bool finder_find_debug_file(struct finder *finder, const struct recorded_file *file,
                            const struct elf_file *binary, bool need_lines, struct opened_elf *ret)
{
    _cleanup_(opened_elf_done) struct opened_elf at_path = {0};
    struct search search = {.finder = finder,
                            .file = file,
                            .binary = binary,
                            .want = need_lines ? WANT_LINES : WANT_SYMBOLS,
                            .found = ret};

    if (!binary)
        try_recorded_path(&(struct search){
            .finder = finder, .file = file, .want = WANT_BINARY, .found = &at_path});
    if (try_host(&search, finder, &at_path))
        return true;
    opened_elf_done(ret);
    if (!binary)
        search.binary = at_path.file;
    return try_directories(&search, finder) || try_server(&search, finder);
}

bool finder_find_dwarf_part(struct finder *finder, const struct dwarf_part *part,
                            struct opened_elf *ret)
{
    struct recorded_file file = {.path = part->path, .id = part->id};
    struct search search = {
        .finder = finder, .file = &file, .want = WANT_LINES, .part = part, .found = ret};

    if (open_elf(AT_FDCWD, part->path, ret) && keep_if_right(&search))
        return true;
    if (part->id.size)
        return try_directories(&search, finder) || try_server(&search, finder);
    array_for_each (directory, &finder->directories)
        if (try_loose_files(&search, directory))
            return true;
    return false;
}

static bool read_kallsyms(int fd, const char *anchor, struct symtab *table)
{
    bool usable = fd >= 0 && kallsyms_read(table, fd, anchor);

    close_fd(&fd);
    if (!usable)
        symtab_done(table);
    return usable;
}

bool finder_read_kernel(struct finder *finder, const struct recorded_file *file, const char *anchor,
                        struct symtab *table)
{
    struct symbol_path path = symbol_store_file(&file->id, SYMBOL_FILE_KALLSYMS);
    struct symbol_check check;
    struct build_id running;

    if (!file->id.size)
        return false;
    array_for_each (directory, &finder->directories)
        if (read_kallsyms(open_stored(finder, directory, path.text, &check), anchor, table))
            return true;
    return kernel_build_id(KERNEL_NOTES_PATH, &running) && build_id_equal(&running, &file->id) &&
           read_kallsyms(open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC), anchor, table);
}
