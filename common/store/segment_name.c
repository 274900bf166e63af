#include "store/segment_name.h"

#include "base/file.h"
#include "base/text.h"
#include "store/catalog.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/stat.h>

#define STAMP_FORMAT "%Y%m%dT%H%M%SZ-"
#define STAMP_PATTERN "00000000T000000Z-"
#define SEQUENCE_PATTERN "000000"
#define LISTING_TRIES 3
#define LAST_SECOND_OF_9999 253402300799LL

/* Leaves room in a short_text, and for counting on. */
#define SEQUENCE_MAX 999999999999999999ULL

/* A folder may hold 10,000 names, and strptime() and formatting them back would take 4 ms. */
static bool fits_pattern(const char *text, const char *pattern)
{
    for (; *pattern; text++, pattern++)
        if (*pattern == '0' ? !isdigit((unsigned char)*text) : *text != *pattern)
            return false;
    return true;
}

static int two_digits(const char *text)
{
    return (text[0] - '0') * 10 + text[1] - '0';
}

/* False for a time that does not exist, which timegm() moves to one that does. */
static bool parse_stamp(const char *text, int64_t *ret_sec)
{
    struct tm given = {
        .tm_year = two_digits(text) * 100 + two_digits(text + 2) - 1900,
        .tm_mon = two_digits(text + 4) - 1,
        .tm_mday = two_digits(text + 6),
        .tm_hour = two_digits(text + 9),
        .tm_min = two_digits(text + 11),
        .tm_sec = two_digits(text + 13),
    };
    struct tm real = given;

    *ret_sec = timegm(&real);
    return *ret_sec >= 0 && real.tm_mon == given.tm_mon && real.tm_mday == given.tm_mday &&
           real.tm_hour == given.tm_hour && real.tm_min == given.tm_min;
}

bool segment_name_parse(const char *text, struct segment_name *ret)
{
    const char *number;
    char *suffix;

    if (!fits_pattern(text, STAMP_PATTERN SEQUENCE_PATTERN) || !parse_stamp(text, &ret->start_sec))
        return false;
    number = text + strlen(STAMP_PATTERN);
    ret->sequence = strtoull(number, &suffix, 10);
    ret->is_open = streq(suffix, OPEN_SUFFIX);
    return ret->sequence > 0 && ret->sequence <= SEQUENCE_MAX &&
           (*number != '0' || suffix == number + strlen(SEQUENCE_PATTERN)) &&
           (ret->is_open || streq(suffix, SEALED_SUFFIX));
}

struct short_text segment_name_format(const struct segment_name *name)
{
    time_t seconds = CLAMP(name->start_sec, 0, LAST_SECOND_OF_9999);
    struct short_text text;
    struct tm fields;
    size_t length =
        strftime(text.text, sizeof(text.text), STAMP_FORMAT, gmtime_r(&seconds, &fields));

    text_format(text.text + length, sizeof(text.text) - length, "%06" PRIu64 "%s", name->sequence,
                name->is_open ? OPEN_SUFFIX : SEALED_SUFFIX);
    return text;
}

static int compare_names(const void *left, const void *right)
{
    const struct segment_name *a = left, *b = right;

    return COMPARE(a->sequence, b->sequence)
               ?: COMPARE(a->start_sec, b->start_sec) ?: COMPARE(a->is_open, b->is_open);
}

/* A repair that was interrupted can leave both; the sealed one sorts first. */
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

/* False if the folder changed meanwhile, so that a file being renamed may have been missed. */
static bool read_names(DIR *directory, struct segment_names *names)
{
    struct stat before = {0}, after = {0};
    struct segment_name name;

    names->list.count = 0;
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
    for (int tries = 1; !read_names(directory, ret) && tries < LISTING_TRIES; tries++)
        continue;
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

char *session_folder(const char *store, const char *session)
{
    return xasprintf("%s/" STORE_SESSIONS "/%s", store, session);
}
