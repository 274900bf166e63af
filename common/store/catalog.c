#include "store/catalog.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "store/segment_name.h"

#include <sys/stat.h>
#include <unistd.h>

#define REJECT_WARNINGS_MAX 5

void catalog_done(struct catalog *catalog)
{
    array_for_each (entry, &catalog->entries)
        free(entry->path);
    array_for_each (reject, &catalog->rejects) {
        free(reject->path);
        free(reject->why);
    }
    array_free(&catalog->entries);
    array_free(&catalog->rejects);
}

static int64_t seconds_as_ns(int64_t seconds)
{
    return CLAMP(seconds, 0, INT64_MAX / (int64_t)NS_PER_SEC - 1) * (int64_t)NS_PER_SEC;
}

static void add_reject(struct catalog *catalog, const char *path, int error)
{
    struct catalog_reject reject = {
        .path = xstrdup(path), .why = xstrdup(error_text(error)), .error = error};
    struct segment_name name;
    struct stat status;

    if (segment_name_parse(basename(path), &name)) {
        reject.sequence = name.sequence;
        reject.start_ns = reject.changed_ns = seconds_as_ns(name.start_sec);
        if (lstat(path, &status) == 0)
            reject.changed_ns = MAX(reject.start_ns, seconds_as_ns(status.st_mtime));
    }
    array_push(&catalog->rejects, reject);
}

static int add_entry(struct catalog *catalog, const char *path)
{
    struct segment_outline outline;
    int r = segment_read_outline(path, &outline);

    if (r < 0)
        return r;
    array_push(&catalog->entries, (struct catalog_entry){
                                      .path = xstrdup(path),
                                      .bytes = outline.file_size,
                                      .is_open = text_has_suffix(path, OPEN_SUFFIX),
                                      .is_live = outline.is_live,
                                      .summary = outline.summary,
                                  });
    return 0;
}

void catalog_add_file(struct catalog *catalog, const char *path)
{
    int r = add_entry(catalog, path);

    if (r < 0)
        add_reject(catalog, path, r);
}

/* The file may have been sealed, or may have expired, since its name was read. */
static void add_listed(struct catalog *catalog, const char *path)
{
    int r = add_entry(catalog, path);

    if (r == -ENOENT && text_has_suffix(path, OPEN_SUFFIX)) {
        _cleanup_free_ char *sealed = sealed_path_of(path);

        r = add_entry(catalog, sealed);
    }
    if (r < 0 && r != -ENOENT)
        add_reject(catalog, path, r);
}

static int check_store(const char *store)
{
    if (access(store, X_OK) == 0)
        return 0;
    if (errno == EACCES)
        return fail(
            -EACCES,
            "cannot read the store %s: permission denied; join the group perfcomp, or be root",
            store);
    if (errno == ENOENT)
        return fail(-ENOENT, "there is no store at %s; start perfcompd, or name one with --store",
                    store);
    return fail_errno("cannot read the store %s", store);
}

/* The end of the names that WINDOW needs: those after it began too late. */
static size_t end_of_window(const struct segment_names *names, const struct window *window)
{
    size_t end = names->list.count;

    if (!window || window->until.is_elapsed)
        return end;
    while (end && seconds_as_ns(names->list.items[end - 1].start_sec) >= window->until.wall_ns)
        end--;
    return end;
}

/* Whether this segment begins before WINDOW, and all earlier ones end before it. */
static bool is_far_enough_back(const struct segment_summary *summary, const struct window *window)
{
    struct instant reach = instant_add(segment_summary_start(summary), SEGMENT_ORDER_SLACK_NS);

    return summary->is_in_order && reach.wall_ns < window->since.wall_ns &&
           instant_distance(&reach, &window->since) > 0;
}

/* The new entry, or NULL if the file cannot be read. */
static const struct catalog_entry *add_named(struct catalog *catalog, const char *folder,
                                             const struct segment_name *name)
{
    _cleanup_free_ char *path = segment_name_path(folder, name);
    size_t before = catalog->entries.count;

    add_listed(catalog, path);
    return catalog->entries.count > before ? array_last(&catalog->entries) : NULL;
}

static void add_backwards(struct catalog *catalog, const char *folder,
                          const struct segment_names *names, size_t end, const struct window *given)
{
    struct window window = given ? *given : window_all();

    while (end--) {
        const struct catalog_entry *entry = add_named(catalog, folder, &names->list.items[end]);

        if (entry && !given && catalog->entries.count == 1)
            window = catalog_last_window(catalog, WINDOW_DEFAULT_NS);
        if (entry && is_far_enough_back(&entry->summary, &window))
            break;
    }
    array_reverse(&catalog->entries);
    array_reverse(&catalog->rejects);
}

static int load_around(struct catalog *catalog, const char *store, const char *session,
                       const struct window *window)
{
    _cleanup_(segment_names_done) struct segment_names names = {0};
    _cleanup_free_ char *folder = session_folder(store, session);
    size_t next;
    int r = check_store(store);

    if (r >= 0)
        r = segment_names_list(folder, &names);
    if (r < 0)
        return r;
    catalog->is_store = true;
    next = end_of_window(&names, window);
    add_backwards(catalog, folder, &names, next, window);
    /* The first sound segment after the window tells where the gap before it ends, and why. */
    while (next < names.list.count && !add_named(catalog, folder, &names.list.items[next]))
        next++;
    return 0;
}

int catalog_load_session(struct catalog *catalog, const char *store, const char *session)
{
    struct window all = window_all();

    return load_around(catalog, store, session, &all);
}

int catalog_load_window(struct catalog *catalog, const char *store, const char *session,
                        const struct window *window)
{
    int r = load_around(catalog, store, session, window);

    if (r < 0 || !window)
        return r;
    array_for_each (entry, &catalog->entries)
        if (catalog_entry_overlaps(entry, window))
            return 0;
    /* So that catalog_check_window() can say what is recorded instead. */
    catalog_done(catalog);
    return catalog_load_session(catalog, store, session);
}

static bool is_folder(DIR *directory, const struct dirent *entry, int stat_flags)
{
    struct stat status;

    if (entry->d_type != DT_UNKNOWN && entry->d_type != DT_LNK)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(directory), entry->d_name, &status, stat_flags) == 0 &&
           S_ISDIR(status.st_mode);
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void session_names_sort(struct session_names *names)
{
    array_sort(&names->list, compare_texts);
}

int catalog_list_sessions(const char *store, struct session_names *ret)
{
    _cleanup_free_ char *path = xasprintf("%s/" STORE_SESSIONS, store);
    _cleanup_(closedirp) DIR *directory = NULL;
    int r = check_store(store);

    *ret = (struct session_names){0};
    if (r < 0)
        return r;
    directory = open_directory_at(AT_FDCWD, path);
    if (!directory)
        return errno == ENOENT ? 0 : fail_errno("cannot read %s", path);
    for (struct dirent *entry; (entry = directory_next(directory));)
        if (entry->d_name[0] != '.' && is_folder(directory, entry, 0))
            array_push(&ret->list, xstrdup(entry->d_name));
    session_names_sort(ret);
    return 0;
}

void session_names_done(struct session_names *names)
{
    array_for_each (name, &names->list)
        free(*name);
    array_free(&names->list);
}

static int add_folder(struct catalog *catalog, const char *folder, int depth)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);

    if (!directory)
        return fail_errno("cannot read %s", folder);
    for (struct dirent *entry; (entry = directory_next(directory));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entry->d_name);

        if (is_folder(directory, entry, AT_SYMLINK_NOFOLLOW)) {
            /* Hidden ones hold symbols, in many folders. */
            bool is_wanted = depth < CATALOG_DEPTH_MAX && entry->d_name[0] != '.';
            int r = is_wanted ? add_folder(catalog, path, depth + 1) : 0;

            if (r < 0 && r != -ENOENT)
                add_reject(catalog, path, r);
        } else if (text_has_suffix(path, SEALED_SUFFIX) || text_has_suffix(path, OPEN_SUFFIX)) {
            add_listed(catalog, path);
        }
    }
    return 0;
}

int catalog_add_folder(struct catalog *catalog, const char *folder)
{
    return add_folder(catalog, folder, 0);
}

/* Within a boot the monotonic clock gives the order; boots are ordered by their first wall time. */
struct ranked_entry {
    struct catalog_entry entry;
    int64_t boot_wall_ns;
};

static int compare_boots(const struct segment_summary *a, const struct segment_summary *b)
{
    return memcmp(&a->span.boot, &b->span.boot, sizeof(a->span.boot));
}

static int compare_streams(const struct segment_summary *a, const struct segment_summary *b)
{
    return COMPARE(a->host_key, b->host_key) ?: strcmp(a->session, b->session);
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked_entry *x = left, *y = right;
    const struct segment_summary *a = &x->entry.summary, *b = &y->entry.summary;
    int order = compare_streams(a, b) ?: COMPARE(x->boot_wall_ns, y->boot_wall_ns);

    order = order ?: compare_boots(a, b) ?: COMPARE(a->span.start_ns, b->span.start_ns);
    return order ?: COMPARE(a->sequence, b->sequence) ?: strcmp(x->entry.path, y->entry.path);
}

/* A file that cannot name its host is of the same one as any other file of its boot. */
static void find_host(const struct catalog *catalog, struct segment_summary *summary)
{
    for (size_t i = 0; !summary->host_key && i < catalog->entries.count; i++)
        if (compare_boots(summary, &catalog->entries.items[i].summary) == 0)
            summary->host_key = catalog->entries.items[i].summary.host_key;
}

void catalog_sort(struct catalog *catalog)
{
    _cleanup_(array_done) ARRAY(struct ranked_entry) ranked = {0};
    const struct ranked_entry *first = NULL;

    array_for_each (entry, &catalog->entries) {
        find_host(catalog, &entry->summary);
        array_push(&ranked, (struct ranked_entry){.entry = *entry});
    }
    array_sort(&ranked, compare_ranked);
    array_for_each (item, &ranked) {
        const struct segment_summary *summary = &item->entry.summary;

        if (!first || compare_streams(&first->entry.summary, summary) ||
            compare_boots(&first->entry.summary, summary))
            first = item;
        item->boot_wall_ns = span_wall_start(&first->entry.summary.span);
    }
    array_sort(&ranked, compare_ranked);
    for (size_t i = 0; i < ranked.count; i++)
        catalog->entries.items[i] = ranked.items[i].entry;
}

bool catalog_same_stream(const struct catalog *catalog, const struct catalog_entry *a,
                         const struct catalog_entry *b)
{
    return catalog->is_store || compare_streams(&a->summary, &b->summary) == 0;
}

void catalog_keep_session(struct catalog *catalog, const char *session)
{
    size_t kept = 0;

    array_for_each (entry, &catalog->entries) {
        if (streq(entry->summary.session, session))
            catalog->entries.items[kept++] = *entry;
        else
            free(entry->path);
    }
    catalog->entries.count = kept;
}

int catalog_open(const struct catalog_entry *entry, struct segment **ret)
{
    _cleanup_free_ char *sealed = NULL;
    int r = segment_open(entry->path, ret);

    if (r != -ENOENT || !entry->is_open)
        return r;
    sealed = sealed_path_of(entry->path);
    return segment_open(sealed, ret);
}

bool catalog_entry_overlaps(const struct catalog_entry *entry, const struct window *window)
{
    const struct segment_summary *summary = &entry->summary;

    /* Only the index knows where a clock step puts the middle of a snapshot. */
    return memcmp(&summary->span.anchor, &summary->end_anchor, sizeof(summary->end_anchor)) != 0 ||
           window_clip(window, &summary->span, NULL);
}

static struct instant newest_end(const struct catalog *catalog)
{
    struct instant newest = segment_summary_end(&array_last(&catalog->entries)->summary);

    if (catalog->is_store)
        return newest;
    array_for_each (entry, &catalog->entries) {
        struct instant end = segment_summary_end(&entry->summary);

        if (instant_distance(&newest, &end) > 0)
            newest = end;
    }
    return newest;
}

struct window catalog_last_window(const struct catalog *catalog, uint64_t length_ns)
{
    return window_ending(newest_end(catalog), length_ns);
}

int catalog_check_window(const struct catalog *catalog, const struct window *window)
{
    _cleanup_(gaps_done) struct gaps gaps = {0};
    int64_t first_ns = INT64_MAX, last_ns = INT64_MIN;
    char cause[32] = "";

    array_for_each (entry, &catalog->entries) {
        if (catalog_entry_overlaps(entry, window))
            return 0;
        first_ns = MIN(first_ns, segment_summary_start(&entry->summary).wall_ns);
        last_ns = MAX(last_ns, segment_summary_end(&entry->summary).wall_ns);
    }
    if (!catalog->entries.count)
        return fail(-ERANGE, "nothing has been recorded; begin with 'perfctl start'");
    catalog_add_outer_gaps(catalog, window, &gaps);
    if (gaps.list.count)
        text_format(cause, sizeof(cause), " (gap: %s)", gap_cause_name(gaps.list.items[0].cause));
    return fail(-ERANGE,
                "nothing was recorded in that window%s: the recording runs from %s to %s; see "
                "'perfctl list'",
                cause, format_time(first_ns).text, format_time(last_ns).text);
}

void catalog_warn_rejects(const struct catalog *catalog)
{
    size_t shown = MIN(catalog->rejects.count, REJECT_WARNINGS_MAX);

    for (size_t i = 0; i < shown; i++)
        log_warning("skipping %s", catalog->rejects.items[i].why);
    if (shown < catalog->rejects.count)
        log_warning("skipping %zu more unreadable files; 'perfctl verify' names them",
                    catalog->rejects.count - shown);
}
