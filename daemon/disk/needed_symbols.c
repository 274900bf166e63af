#include "disk/needed_symbols.h"

#include "base/file.h"
#include "base/text.h"
#include "store/catalog.h"
#include "store/segment_name.h"

#include <sys/stat.h>

/* Fails only if the file may need symbols that we cannot learn of just now. */
static int add_needs(struct symbol_collector *collector, char *path, bool expires)
{
    struct catalog_entry entry = {.path = path, .is_open = text_has_suffix(path, OPEN_SUFFIX)};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(array_done) struct build_ids ids = {0};
    int r = catalog_open(&entry, &segment);
    struct stat status;

    /* A later release, or a repair, may yet read it. */
    if (r == -ENOTSEGMENT || r == -EBADMSG || r == -ENEWERFORMAT) {
        if (stat(path, &status) < 0)
            return errno == ENOENT ? 0 : fail_errno("cannot read %s", path);
        if (status.st_size)
            symbol_collector_need_unknown(collector, MAX(status.st_mtime, status.st_ctime) *
                                                         (int64_t)NS_PER_SEC);
        return 0;
    }
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    segment_list_ids(segment, &ids);
    array_for_each (id, &ids.list)
        symbol_collector_need(collector, id, expires && !entry.is_open);
    return 0;
}

/* The folder is read and not its session dir, which lacks the files that the disk manager leaves
 * alone. */
static int add_folder_needs(const atomic_bool *cancel, struct symbol_collector *collector,
                            const char *folder, bool are_segments)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);
    struct segment_name name;
    int r = 0;

    if (!directory && errno != ENOENT && errno != ENOTDIR)
        return fail_errno("cannot read %s", folder);
    for (struct dirent *entry; r >= 0 && directory && (entry = directory_next(directory));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entry->d_name);

        if (*cancel)
            return -ECANCELED;
        if (are_segments ? segment_name_parse(entry->d_name, &name)
                         : text_has_suffix(entry->d_name, SEALED_SUFFIX))
            r = add_needs(collector, path, are_segments);
    }
    return r;
}

int needed_symbols_find(const char *store, const atomic_bool *cancel,
                        struct symbol_collector *collector)
{
    _cleanup_(session_names_done) struct session_names names = {0};
    _cleanup_free_ char *incidents = xasprintf("%s/" STORE_INCIDENTS, store);
    int r = catalog_list_sessions(store, &names);

    if (r < 0 && r != -ENOENT)
        return r;
    array_for_each (name, &names.list) {
        _cleanup_free_ char *folder = session_folder(store, *name);

        r = add_folder_needs(cancel, collector, folder, true);
        if (r < 0)
            return r;
    }
    return add_folder_needs(cancel, collector, incidents, false);
}
