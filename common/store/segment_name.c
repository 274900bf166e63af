#include "store/segment_name.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

#define STAMP_FORMAT "%Y%m%dT%H%M%SZ-"
#define LAST_SECOND_OF_9999 253402300799LL

/* Leaves room in a short_text, and for counting on. */
#define SEQUENCE_MAX 999999999999999999ULL

bool segment_name_parse(const char *text, struct segment_name *ret)
{
    struct tm fields = {0};
    const char *number = strptime(text, STAMP_FORMAT, &fields);

    if (!number)
        return false;
    *ret = (struct segment_name){timegm(&fields), strtoull(number, NULL, 10),
                                 text_has_suffix(text, OPEN_SUFFIX),
                                 text_has_suffix(text, ARCHIVE_SUFFIX)};
    /* libc also accepts spaces, signs and the 30th of February. */
    return ret->sequence > 0 && ret->sequence <= SEQUENCE_MAX &&
           streq(text, segment_name_format(ret).text);
}

struct short_text segment_name_format(const struct segment_name *name)
{
    time_t seconds = CLAMP(name->start_sec, 0, LAST_SECOND_OF_9999);
    struct short_text text;
    struct tm fields;
    size_t length =
        strftime(text.text, sizeof(text.text), STAMP_FORMAT, gmtime_r(&seconds, &fields));

    text_format(text.text + length, sizeof(text.text) - length, "%06" PRIu64 "%s", name->sequence,
                name->is_open     ? OPEN_SUFFIX
                : name->is_packed ? ARCHIVE_SUFFIX
                                  : SEALED_SUFFIX);
    return text;
}

bool has_segment_suffix(const char *name)
{
    return text_has_suffix(name, SEALED_SUFFIX) || text_has_suffix(name, OPEN_SUFFIX) ||
           text_has_suffix(name, ARCHIVE_SUFFIX);
}

static int compare_names(const void *left, const void *right)
{
    const struct segment_name *a = left, *b = right;
    int order = COMPARE(a->sequence, b->sequence) ?: COMPARE(a->start_sec, b->start_sec);

    return order ?: COMPARE(a->is_open, b->is_open) ?: COMPARE(a->is_packed, b->is_packed);
}

/* Usually the sequences are an unbroken run, so each has a known place. False if they are not. */
static bool place_in_run(struct segment_names *names)
{
    struct segment_name *items = names->list.items;
    uint64_t first = UINT64_MAX;

    array_for_each (name, &names->list)
        first = MIN(first, name->sequence);
    for (size_t i = 0; i < names->list.count; i++) {
        while (items[i].sequence - first != i) {
            struct segment_name name = items[i];
            uint64_t place = name.sequence - first;

            if (place >= names->list.count || items[place].sequence == name.sequence)
                return false;
            items[i] = items[place];
            items[place] = name;
        }
    }
    return true;
}

/* Repairing and packing leave two for a moment, or if interrupted; the sealed one sorts first. */
static void drop_superseded(struct segment_names *names)
{
    size_t kept = 0;

    array_for_each (name, &names->list) {
        const struct segment_name *last = kept ? &names->list.items[kept - 1] : NULL;

        if (!last || last->sequence != name->sequence || last->start_sec != name->start_sec)
            names->list.items[kept++] = *name;
    }
    names->list.count = kept;
}

/* Adds to NAMES. False if the folder changed meanwhile, so that a file being renamed may have been
 * missed. */
static bool read_names(DIR *directory, struct segment_names *names)
{
    struct stat before = {0}, after = {0};
    struct segment_name name;

    (void)fstat(dirfd(directory), &before);
    rewinddir(directory);
    for (struct dirent *entry; (entry = directory_next(directory));)
        if (segment_name_parse(entry->d_name, &name))
            array_push(&names->list, name);
    (void)fstat(dirfd(directory), &after);
    return memcmp(&before.st_mtim, &after.st_mtim, sizeof(before.st_mtim)) == 0;
}

int segment_names_list(const char *folder, struct segment_names *ret)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);

    *ret = (struct segment_names){0};
    if (!directory)
        return errno == ENOENT ? 0 : fail_errno("cannot read %s", folder);
    /* What changed its name during one pass has the new name throughout the next. */
    if (!read_names(directory, ret))
        read_names(directory, ret);
    if (!place_in_run(ret))
        array_sort(&ret->list, compare_names);
    drop_superseded(ret);
    return 0;
}

void segment_names_done(struct segment_names *names)
{
    array_free(&names->list);
}

char *segment_name_path(const char *folder, const struct segment_name *name)
{
    return xasprintf("%s/%s", folder, segment_name_format(name).text);
}

char *sealed_path_of(const char *open_path)
{
    return xasprintf("%.*s" SEALED_SUFFIX, (int)(strlen(open_path) - strlen(OPEN_SUFFIX)),
                     open_path);
}

char *incident_waits_path(const char *incident_path)
{
    const char *name = basename(incident_path);

    return xasprintf("%.*s" STORE_WAITS "/%s", (int)(name - incident_path), incident_path, name);
}

char *next_path_of(const char *path)
{
    if (text_has_suffix(path, OPEN_SUFFIX))
        return sealed_path_of(path);
    if (!text_has_suffix(path, SEALED_SUFFIX))
        return NULL;
    return xasprintf("%.*s" ARCHIVE_SUFFIX, (int)(strlen(path) - strlen(SEALED_SUFFIX)), path);
}

char *session_folder(const char *store, const char *session)
{
    return xasprintf("%s/" STORE_SESSIONS "/%s", store, session);
}

char *stream_folder(const char *store, const char *session, enum stream_kind stream)
{
    return xasprintf("%s/" STORE_SESSIONS "/%s%s", store, session,
                     stream == STREAM_WAITS ? "/" STORE_WAITS : "");
}
