#include "store/catalog.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#include <sys/stat.h>
#include <unistd.h>

#define REJECT_WARNINGS_MAX 5

/* Anchors are measured, so two of one boot differ a little even if the host never slept. */
#define SUSPEND_MIN_NS (100 * NS_PER_MS)

/* Between sealing one segment and beginning the next, a running session has no open file. */
#define ROTATION_GRACE_NS (30 * NS_PER_SEC)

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
                                      .is_packed = outline.is_packed,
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

/* The file may have been sealed or packed, or may have expired, since its name was read. */
static void add_listed(struct catalog *catalog, const char *path)
{
    int r = add_entry(catalog, path);
    _cleanup_free_ char *next = r == -ENOENT ? next_path_of(path) : NULL;

    if (next)
        add_listed(catalog, next);
    else if (r < 0 && r != -ENOENT)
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

/* The first of the LATER sound segments tells where the gap after the window ends, and why. */
static int load_around(struct catalog *catalog, const char *store, const char *folder,
                       const struct window *window, size_t later)
{
    _cleanup_(segment_names_done) struct segment_names names = {0};
    size_t next;
    int r = check_store(store);

    if (r >= 0)
        r = segment_names_list(folder, &names);
    if (r < 0)
        return r;
    catalog->is_store = true;
    next = end_of_window(&names, window);
    add_backwards(catalog, folder, &names, next, window);
    for (; next < names.list.count && later; next++)
        if (add_named(catalog, folder, &names.list.items[next]))
            later--;
    return 0;
}

int catalog_load_session(struct catalog *catalog, const char *store, const char *session)
{
    _cleanup_free_ char *folder = session_folder(store, session);
    struct window all = window_all();

    return load_around(catalog, store, folder, &all, 0);
}

static int load_window(struct catalog *catalog, const char *store, const char *folder,
                       const struct window *window, size_t later)
{
    struct window all = window_all();
    int r = load_around(catalog, store, folder, window, later);

    if (r < 0 || !window)
        return r;
    array_for_each (entry, &catalog->entries)
        if (catalog_entry_overlaps(entry, window))
            return 0;
    /* So that catalog_check_window() can say what is recorded instead. */
    catalog_done(catalog);
    return load_around(catalog, store, folder, &all, 0);
}

int catalog_load_window(struct catalog *catalog, const char *store, const char *session,
                        const struct window *window)
{
    _cleanup_free_ char *folder = session_folder(store, session);

    return load_window(catalog, store, folder, window, 1);
}

int catalog_load_waits(struct catalog *catalog, const char *store, const char *session,
                       const struct window *window)
{
    _cleanup_free_ char *folder = stream_folder(store, session, STREAM_WAITS);

    return load_window(catalog, store, folder, window, CATALOG_LATER_WAITS);
}

static bool is_folder(DIR *directory, const struct dirent *entry, int stat_flags)
{
    struct stat status;

    if (entry->d_type != DT_UNKNOWN && entry->d_type != DT_LNK)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(directory), entry->d_name, &status, stat_flags) == 0 &&
           S_ISDIR(status.st_mode);
}

int catalog_list_sessions(const char *store, struct string_list *ret)
{
    _cleanup_free_ char *path = xasprintf("%s/" STORE_SESSIONS, store);
    _cleanup_(closedirp) DIR *directory = NULL;
    int r = check_store(store);

    *ret = (struct string_list){0};
    if (r < 0)
        return r;
    directory = open_directory_at(AT_FDCWD, path);
    if (!directory)
        return errno == ENOENT ? 0 : fail_errno("cannot read %s", path);
    for (struct dirent *entry; (entry = directory_next(directory));)
        if (entry->d_name[0] != '.' && is_folder(directory, entry, 0))
            string_list_add(ret, entry->d_name);
    string_list_sort(ret);
    return 0;
}

static int add_folder(struct catalog *catalog, const char *folder, int depth)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);
    _cleanup_(segment_names_done) struct segment_names names = {0};
    struct segment_name parsed;

    if (!directory)
        return fail_errno("cannot read %s", folder);
    /* A daemon may be changing these, and this finds each of them once. */
    (void)segment_names_list(folder, &names);
    array_for_each (name, &names.list)
        add_named(catalog, folder, name);
    for (struct dirent *entry; (entry = directory_next(directory));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entry->d_name);

        if (is_folder(directory, entry, AT_SYMLINK_NOFOLLOW)) {
            /* Hidden ones hold symbols, in many folders. */
            bool is_wanted = depth < CATALOG_DEPTH_MAX && entry->d_name[0] != '.';
            int r = is_wanted ? add_folder(catalog, path, depth + 1) : 0;

            if (r < 0 && r != -ENOENT)
                add_reject(catalog, path, r);
        } else if (has_segment_suffix(path) && !segment_name_parse(entry->d_name, &parsed)) {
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

static int compare_sessions(const struct segment_summary *a, const struct segment_summary *b)
{
    return COMPARE(a->stream, b->stream) ?: COMPARE(a->host_key, b->host_key) ?: strcmp(a->session, b->session);
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked_entry *x = left, *y = right;
    const struct segment_summary *a = &x->entry.summary, *b = &y->entry.summary;
    int order = compare_sessions(a, b) ?: COMPARE(x->boot_wall_ns, y->boot_wall_ns);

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

        if (!first || compare_sessions(&first->entry.summary, summary) ||
            compare_boots(&first->entry.summary, summary))
            first = item;
        item->boot_wall_ns = span_wall_start(&first->entry.summary.span);
    }
    array_sort(&ranked, compare_ranked);
    for (size_t i = 0; i < ranked.count; i++)
        catalog->entries.items[i] = ranked.items[i].entry;
}

/* Whether both are of one session on one machine. */
static bool same_session(const struct catalog *catalog, const struct catalog_entry *a,
                         const struct catalog_entry *b)
{
    return catalog->is_store || compare_sessions(&a->summary, &b->summary) == 0;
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

void catalog_split_waits(struct catalog *catalog, struct catalog *waits)
{
    size_t kept = 0;

    array_for_each (entry, &catalog->entries) {
        if (entry->summary.stream == STREAM_WAITS)
            array_push(&waits->entries, *entry);
        else
            catalog->entries.items[kept++] = *entry;
    }
    catalog->entries.count = kept;
}

int catalog_open_path(const char *path, struct segment **ret)
{
    int r = segment_open(path, ret);
    _cleanup_free_ char *next = r == -ENOENT ? next_path_of(path) : NULL;

    return next ? catalog_open_path(next, ret) : r;
}

int catalog_open(const struct catalog_entry *entry, struct segment **ret)
{
    return catalog_open_path(entry->path, ret);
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

/*
 * Gaps between segments are not stored, because nobody may be there to store them. They follow from
 * how one segment ended and how the next began.
 */

static bool same_boot(const struct segment_summary *a, const struct segment_summary *b)
{
    return boot_id_equal(&a->span.boot, &b->span.boot);
}

static bool slept_between(const struct segment_summary *a, const struct segment_summary *b)
{
    return same_boot(a, b) && b->span.anchor.suspended_ns > a->end_anchor.suspended_ns &&
           b->span.anchor.suspended_ns - a->end_anchor.suspended_ns >= SUSPEND_MIN_NS;
}

static enum gap_cause cause_of_end(enum segment_end end)
{
    switch (end) {
    case SEGMENT_STOPPED:
        return GAP_STOPPED;
    case SEGMENT_DISK_FULL:
        return GAP_DISK_FULL;
    case SEGMENT_IO_ERROR:
        return GAP_IO_ERROR;
    case SEGMENT_SUSPEND:
        return GAP_SUSPEND;
    default:
        return GAP_DAEMON_DOWN;
    }
}

static bool has_reject_between(const struct catalog *catalog, uint64_t after, uint64_t before)
{
    array_for_each (reject, &catalog->rejects)
        if (reject->sequence > after && reject->sequence < before)
            return true;
    return false;
}

static enum gap_cause cause_between(const struct catalog *catalog,
                                    const struct catalog_entry *entry,
                                    const struct segment_summary *b)
{
    const struct segment_summary *a = &entry->summary;
    bool touch = same_boot(a, b) && b->span.start_ns <= a->span.end_ns;

    if (!touch && b->sequence > a->sequence && b->sequence - a->sequence > 1)
        return has_reject_between(catalog, a->sequence, b->sequence) ? GAP_DAMAGED : GAP_DELETED;
    if (b->cause_before)
        return b->cause_before;
    if (touch)
        return slept_between(a, b) ? GAP_SUSPEND : GAP_NONE;
    /* Only losing its end makes a sealed file unfinished. */
    if (a->end == SEGMENT_UNFINISHED && !entry->is_open)
        return GAP_DAMAGED;
    return cause_of_end(a->end);
}

/* Its times count on from the earlier segment's. Over a reboot only the wall clock can tell. */
static struct gap gap_until(const struct segment_summary *earlier, const struct instant *until,
                            enum gap_cause cause)
{
    struct instant end = segment_summary_end(earlier);
    uint64_t length_ns = (uint64_t)MAX(instant_distance(&end, until), 0);
    struct gap gap = {
        .span = {.anchor = earlier->end_anchor, .start_ns = earlier->span.end_ns},
        .cause = cause,
        .cpu = CPU_ANY,
    };

    gap.span.end_ns = gap.span.start_ns + MIN(length_ns, UINT64_MAX - gap.span.start_ns);
    if (boot_id_equal(&earlier->span.boot, &until->boot))
        gap.span.boot = until->boot;
    return gap;
}

/* Snapshots and incidents, in the catalog's order. They say nothing of what lies outside them. */
struct exports {
    ARRAY(const struct catalog_entry *) list;
};

/* Adds the parts of GAP, which follows EARLIER, that no export covers. The last has the count. */
static void add_uncovered(const struct catalog *catalog, const struct exports *exports,
                          const struct catalog_entry *earlier, struct gap gap,
                          const struct window *window, struct gaps *gaps)
{
    struct instant origin = segment_summary_end(&earlier->summary);
    uint64_t origin_ns = gap.span.start_ns, length_ns = gap.span.end_ns - origin_ns;

    array_for_each (export, &exports->list) {
        struct instant start = segment_summary_start(&(*export)->summary);
        struct instant end = segment_summary_end(&(*export)->summary);
        uint64_t from_ns = (uint64_t)MAX(instant_distance(&origin, &start), 0);
        uint64_t to_ns = (uint64_t)MAX(instant_distance(&origin, &end), 0);
        struct gap before = {gap.span, gap.cause, gap.cpu, 0};

        if (!same_session(catalog, earlier, *export) || from_ns >= length_ns ||
            to_ns <= gap.span.start_ns - origin_ns)
            continue;
        before.span.end_ns = origin_ns + from_ns;
        if (before.span.end_ns > before.span.start_ns)
            gaps_add(gaps, &before, window);
        if (to_ns >= length_ns)
            return;
        gap.span.start_ns = origin_ns + to_ns;
    }
    gaps_add(gaps, &gap, window);
}

static struct gap gap_between(const struct catalog *catalog, const struct catalog_entry *earlier,
                              const struct segment_summary *later)
{
    struct instant start = segment_summary_start(later);
    struct gap gap = gap_until(&earlier->summary, &start, cause_between(catalog, earlier, later));

    gap.lost = later->lost_before;
    return gap;
}

/* An unreadable file before the first sound one began at the time in its name. */
static void add_damaged_head(const struct catalog *catalog, const struct window *window,
                             struct gaps *gaps)
{
    const struct segment_summary *first = &catalog->entries.items[0].summary;
    struct instant end = segment_summary_start(first);

    array_for_each (reject, &catalog->rejects) {
        struct gap gap = {.cause = GAP_DAMAGED, .cpu = CPU_ANY};

        if (!reject->sequence || reject->sequence >= first->sequence)
            continue;
        /* It may be of an earlier boot, so its times are the wall clock's. */
        gap.span.end_ns = (uint64_t)MAX(end.wall_ns, 0);
        gap.span.start_ns = MIN((uint64_t)reject->start_ns, gap.span.end_ns);
        gaps_add(gaps, &gap, window);
        return;
    }
}

/* One after the last sound one ended by its last change. False if there is none. */
static bool add_damaged_tail(const struct catalog *catalog, const struct window *window,
                             struct gaps *gaps)
{
    const struct catalog_entry *last = array_last(&catalog->entries);
    struct instant until = instant_at_wall(-1);
    struct gap gap;

    array_for_each (reject, &catalog->rejects)
        if (reject->sequence > last->summary.sequence)
            until.wall_ns = MAX(until.wall_ns, reject->changed_ns);
    if (until.wall_ns < 0 || last->is_live)
        return false;
    /* How it ended is lost with it, so nothing is known of the time since. */
    if (window->until.wall_ns != INT64_MAX)
        until = instant_now();
    gap = gap_until(&last->summary, &until, GAP_DAMAGED);
    gaps_add(gaps, &gap, window);
    return true;
}

static void add_tail(const struct catalog_entry *last, const struct window *window,
                     struct gaps *gaps)
{
    enum segment_end end = last->summary.end;
    bool goes_on = end == SEGMENT_ROTATED || end == SEGMENT_CLOCK_STEP || end == SEGMENT_SUSPEND;
    struct instant now = instant_now();
    struct gap gap = gap_until(&last->summary, &now, goes_on ? GAP_DAEMON_DOWN : cause_of_end(end));

    if (last->is_live || end == SEGMENT_STOPPED || end == SEGMENT_EXPORTED)
        return;
    if (gap.span.end_ns - gap.span.start_ns > (goes_on ? ROTATION_GRACE_NS : 0))
        gaps_add(gaps, &gap, window);
}

static void add_gaps_between(const struct catalog *catalog, size_t first, size_t end,
                             const struct window *window, struct gaps *gaps)
{
    _cleanup_(array_done) struct exports exports = {0};
    const struct catalog_entry *furthest = NULL; /* a folder may hold a segment twice */

    for (size_t i = first; i <= end && i < catalog->entries.count; i++) {
        const struct catalog_entry *entry = &catalog->entries.items[i];
        const struct segment_summary *later = &entry->summary;
        bool follows = furthest && same_session(catalog, furthest, entry);
        struct gap gap;

        if (!later->sequence) {
            if (!later->is_filtered)
                array_push(&exports.list, entry);
            continue;
        }
        gap = follows ? gap_between(catalog, furthest, later) : (struct gap){0};
        if (gap.cause != GAP_NONE)
            add_uncovered(catalog, &exports, furthest, gap, window, gaps);
        if (!follows || !same_boot(&furthest->summary, later) ||
            later->span.end_ns >= furthest->summary.span.end_ns)
            furthest = entry;
    }
}

void catalog_add_gaps_after(const struct catalog *catalog, size_t first, size_t end,
                            const struct window *window, struct gaps *gaps)
{
    bool has_edges = catalog->is_store && first < end;

    if (has_edges && first == 0)
        add_damaged_head(catalog, window, gaps);
    add_gaps_between(catalog, first, end, window, gaps);
    if (has_edges && end == catalog->entries.count && !add_damaged_tail(catalog, window, gaps) &&
        window->until.wall_ns != INT64_MAX)
        add_tail(array_last(&catalog->entries), window, gaps);
}

void catalog_add_outer_gaps(const struct catalog *catalog, const struct window *window,
                            struct gaps *gaps)
{
    catalog_add_gaps_after(catalog, 0, catalog->entries.count, window, gaps);
}

void catalog_add_gaps(const struct catalog *catalog, const struct window *window, struct gaps *gaps)
{
    catalog_add_outer_gaps(catalog, window, gaps);
    array_for_each (entry, &catalog->entries) {
        _cleanup_(segment_freep) struct segment *segment = NULL;

        if (entry->summary.n_gaps && catalog_entry_overlaps(entry, window) &&
            catalog_open(entry, &segment) >= 0)
            segment_add_gaps(segment, window, gaps);
    }
    gaps_merge(gaps);
}
