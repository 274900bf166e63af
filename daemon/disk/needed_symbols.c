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

/* From the folder, since the disk manager does not list the files that it leaves alone. */
static int add_segment_needs(const atomic_bool *cancel, struct symbol_collector *collector,
                             const char *folder)
{
    _cleanup_(segment_names_done) struct segment_names names = {0};
    int r = segment_names_list(folder, &names);

    for (size_t i = 0; r >= 0 && i < names.list.count; i++) {
        _cleanup_free_ char *path = segment_name_path(folder, &names.list.items[i]);

        r = *cancel ? -ECANCELED : add_needs(collector, path, true);
    }
    return r == -ENOTDIR ? 0 : r;
}

static int add_incident_needs(const atomic_bool *cancel, struct symbol_collector *collector,
                              const char *folder)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);
    int r = 0;

    if (!directory && errno != ENOENT && errno != ENOTDIR)
        return fail_errno("cannot read %s", folder);
    for (struct dirent *entry; r >= 0 && directory && (entry = directory_next(directory));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entry->d_name);

        if (*cancel)
            return -ECANCELED;
        if (text_has_suffix(entry->d_name, SEALED_SUFFIX))
            r = add_needs(collector, path, false);
    }
    return r;
}

int needed_symbols_find(const char *store, const atomic_bool *cancel,
                        struct symbol_collector *collector)
{
    _cleanup_(string_list_done) struct string_list names = {0};
    _cleanup_free_ char *incidents = xasprintf("%s/" STORE_INCIDENTS, store);
    _cleanup_free_ char *incident_waits = xasprintf("%s/" STORE_WAITS, incidents);
    int r = catalog_list_sessions(store, &names);

    if (r < 0 && r != -ENOENT)
        return r;
    array_for_each (name, &names) {
        for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
            _cleanup_free_ char *folder = stream_folder(store, *name, stream);

            r = add_segment_needs(cancel, collector, folder);
            if (r < 0)
                return r;
        }
    }
    r = add_incident_needs(cancel, collector, incidents);
    return r < 0 ? r : add_incident_needs(cancel, collector, incident_waits);
}
