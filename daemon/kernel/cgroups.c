#include "kernel/cgroups.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/text.h"

#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>
#include <xxhash.h>

#define MEMBERSHIP_MAX_BYTES (64 * KiB)
#define WALK_DEPTH_MAX 32
#define ROOT_CGROUP_ID 1
#define HOST_CGROUP_NAMESPACE 0xEFFFFFFBU
#define MEMBERS_MAX_BYTES MiB

struct cgroup {
    uint64_t seen_ns;
    uint64_t missed_ns; /* when it was first found gone, or 0 */
    char path[];
};

static int open_unified_root(void)
{
    static const char *const mounts[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"};

    for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
        _cleanup_close_ int fd = open(mounts[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
        struct statfs status;

        if (fd >= 0 && fstatfs(fd, &status) == 0 && status.f_type == CGROUP2_SUPER_MAGIC)
            return take_fd(&fd);
    }
    return -1;
}

static bool perf_controller_is_v1(void)
{
    _cleanup_(buffer_done) struct buffer text = {0};

    return read_file_at(AT_FDCWD, "/proc/self/cgroup", MEMBERSHIP_MAX_BYTES, &text) >= 0 &&
           (strstr(buffer_text(&text), "perf_event:") || strstr(buffer_text(&text), "perf_event,"));
}

/* A cgroup's id is the inode of its folder; 0 if there is none. */
static uint64_t id_at(const struct cgroups *cgroups, const char *path)
{
    struct stat status;

    if (fstatat(cgroups->root_fd, path + (*path == '/'), &status, AT_EMPTY_PATH) < 0)
        return 0;
    return S_ISDIR(status.st_mode) ? status.st_ino : 0;
}

void cgroups_init(struct cgroups *cgroups, bool kernel_tags_samples)
{
    *cgroups = (struct cgroups){.root_fd = open_unified_root()};
    cgroups->from_proc = !kernel_tags_samples || cgroups->root_fd < 0 || perf_controller_is_v1();
    cgroups->in_namespace = id_at(cgroups, "/") != ROOT_CGROUP_ID;
}

void cgroups_done(struct cgroups *cgroups)
{
    map_for_each (slot, &cgroups->by_id)
        free(slot->value);
    map_done(&cgroups->by_id);
    free(cgroups->namespace_prefix);
    close_fd(&cgroups->root_fd);
}

const char *cgroups_path(const struct cgroups *cgroups, uint64_t id)
{
    const struct cgroup *cgroup = map_get(&cgroups->by_id, id);

    return cgroup ? cgroup->path : NULL;
}

bool cgroups_any(const struct cgroups *cgroups, cgroup_test *test, const void *context)
{
    map_for_each (slot, &cgroups->by_id)
        if (test(context, ((const struct cgroup *)slot->value)->path))
            return true;
    return false;
}

bool cgroups_may_exist(const struct cgroups *cgroups, const char *path)
{
    return cgroups->from_proc || id_at(cgroups, path);
}

void cgroups_confirm(struct cgroups *cgroups, uint64_t id, uint64_t time_ns)
{
    struct cgroup *cgroup = map_get(&cgroups->by_id, id);

    if (cgroup)
        *cgroup = (struct cgroup){.seen_ns = MAX(cgroup->seen_ns, time_ns)};
}

static void add(struct cgroups *cgroups, uint64_t id, const char *path, uint64_t time_ns)
{
    size_t size = strlen(path) + 1;

    if (!map_get(&cgroups->by_id, id) && cgroups->by_id.count < CGROUPS_MAX) {
        struct cgroup *cgroup = xcalloc(1, sizeof(*cgroup) + size);

        memcpy(cgroup->path, path, size);
        map_put(&cgroups->by_id, id, cgroup);
    }
    cgroups_confirm(cgroups, id, time_ns);
}

/* The tail of the kernel's path that leads to the same cgroup from our root gives the prefix away.
 */
static void learn_prefix(struct cgroups *cgroups, uint64_t id, const char *path)
{
    for (const char *tail = path; tail && !cgroups->namespace_prefix; tail = strchr(tail + 1, '/'))
        if (id_at(cgroups, tail) == id)
            cgroups->namespace_prefix = xstrndup(path, (size_t)(tail - path));
}

void cgroups_announce(struct cgroups *cgroups, uint64_t id, const char *path, uint64_t time_ns)
{
    const char *tail;

    if (cgroups->from_proc || *path != '/')
        return;
    if (cgroups->in_namespace)
        learn_prefix(cgroups, id, path);
    tail = cgroups->namespace_prefix ? text_after_prefix(path, cgroups->namespace_prefix) : NULL;
    add(cgroups, id, tail && *tail == '/' ? tail : path, time_ns);
}

uint64_t cgroups_adopt(struct cgroups *cgroups, const char *path, uint64_t time_ns)
{
    uint64_t id = XXH3_64bits(path, strlen(path)) | 1;

    add(cgroups, id, path, time_ns);
    return id;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by WALK_DEPTH_MAX */
static void walk_folder(DIR *folder, struct buffer *path, unsigned depth, struct map *found)
{
    size_t length = path->size;
    struct dirent *entry;

    while (folder && length < PATH_MAX && found->count < CGROUPS_MAX &&
           (entry = directory_next(folder))) {
        _cleanup_(closedirp) DIR *child = NULL;

        if (entry->d_type != DT_DIR)
            continue;
        buffer_printf(path, "/%s", entry->d_name);
        free(map_put(found, entry->d_ino, xstrdup(buffer_text(path))));
        if (depth < WALK_DEPTH_MAX)
            child = open_directory_at(dirfd(folder), entry->d_name);
        walk_folder(child, path, depth + 1, found);
        path->size = length;
    }
}

void cgroups_walk(const struct cgroups *cgroups, struct map *found)
{
    _cleanup_(buffer_done) struct buffer path = {0};
    _cleanup_(closedirp) DIR *root = NULL;

    if (cgroups->from_proc)
        return;
    root = open_directory_at(cgroups->root_fd, ".");
    free(map_put(found, id_at(cgroups, "/"), xstrdup("/")));
    walk_folder(root, &path, 0, found);
}

void cgroups_merge(struct cgroups *cgroups, struct map *found, uint64_t time_ns)
{
    map_for_each (slot, found) {
        add(cgroups, slot->key, slot->value, time_ns);
        free(slot->value);
    }
    map_done(found);
}

void cgroups_sweep(struct cgroups *cgroups, uint64_t now_ns, uint64_t horizon_ns)
{
    struct map kept = {0};

    map_for_each (slot, &cgroups->by_id) {
        struct cgroup *cgroup = slot->value;

        if (cgroup->missed_ns && cgroup->missed_ns < horizon_ns) {
            free(cgroup);
            continue;
        }
        if (!cgroup->missed_ns && cgroup->seen_ns < now_ns)
            cgroup->missed_ns = now_ns;
        map_put(&kept, slot->key, cgroup);
    }
    map_done(&cgroups->by_id);
    cgroups->by_id = kept;
}

const char *cgroups_parse_membership(char *lines)
{
    const char *best = NULL;
    char *line;

    /* Docker's cgroupfs driver fills the v1 hierarchies alone, so those come first. */
    while ((line = strsep(&lines, "\n"))) {
        const char *controllers = line + strspn(line, "0123456789");
        const char *named = text_after_prefix(controllers, ":name=systemd:");
        const char *unified = text_after_prefix(controllers, "::");

        if (named && !streq(named, "/"))
            return named;
        if (unified || (named && !best))
            best = unified ? unified : named;
    }
    return best;
}

static const char *read_membership(uint32_t pid, struct buffer *text)
{
    char path[32];

    text_format(path, sizeof(path), "/proc/%u/cgroup", pid);
    if (read_file_at(AT_FDCWD, path, MEMBERSHIP_MAX_BYTES, text) < 0)
        return NULL;
    return cgroups_parse_membership(buffer_text(text));
}

static bool has_us(const char *cgroup)
{
    _cleanup_free_ char *path = xasprintf("/sys/fs/cgroup%s/cgroup.procs", cgroup);
    _cleanup_(buffer_done) struct buffer text = {0};
    char *lines, *line, pid[16];

    if (read_file_at(AT_FDCWD, path, MEMBERS_MAX_BYTES, &text) < 0)
        return false;
    text_format(pid, sizeof(pid), "%d", getpid());
    for (lines = buffer_text(&text); (line = strsep(&lines, "\n"));)
        if (streq(line, pid))
            return true;
    return false;
}

/*
 * A pod has the host's tree mounted, but a cgroup namespace of its own, and /proc gives all paths
 * from the root of that. No call tells where that root is, so we look for ourselves in the tree.
 */
static char *namespace_root;

static void find_namespace_root(void)
{
    _cleanup_(cgroups_done) struct cgroups tree = {.root_fd = open_unified_root()};
    _cleanup_(buffer_done) struct buffer text = {0};
    const char *own = read_membership((uint32_t)getpid(), &text);
    struct stat namespace;

    if (!own || stat("/proc/self/ns/cgroup", &namespace) < 0 ||
        namespace.st_ino == HOST_CGROUP_NAMESPACE || id_at(&tree, "/") != ROOT_CGROUP_ID ||
        access("/sys/fs/cgroup/cgroup.procs", F_OK) < 0)
        return;
    if (streq(own, "/"))
        own = "";
    cgroups_walk(&tree, &tree.by_id);
    map_for_each (slot, &tree.by_id)
        if (!namespace_root && text_has_suffix(slot->value, own) && has_us(slot->value))
            namespace_root = xstrndup(slot->value, strlen(slot->value) - strlen(own));
}

char *cgroups_join_path(const char *root, const char *path)
{
    _cleanup_free_ char *above = xstrdup(streq(root, "/") ? "" : root);
    const char *rest;

    for (; (rest = text_after_prefix(path, "/..")) && (*rest == '/' || !*rest); path = rest)
        *(strrchr(above, '/') ?: above) = 0;
    if (streq(path, "/"))
        path = "";
    return *above || *path ? xasprintf("%s%s", above, path) : xstrdup("/");
}

/* From a path in /proc to the one beneath /sys/fs/cgroup. */
static char *mounted_path(const char *path)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_namespace_root);
    return namespace_root ? cgroups_join_path(namespace_root, path) : xstrdup(path);
}

const char *cgroups_read_process(uint32_t pid, struct buffer *text)
{
    const char *shown = read_membership(pid, text);
    _cleanup_free_ char *path = shown ? mounted_path(shown) : NULL;

    if (!path)
        return NULL;
    text->size = 0;
    buffer_append_text(text, path);
    return buffer_text(text);
}

/* "max" is no number, and so no limit. It shortens CGROUP. */
static uint64_t least_on_path(const char *mount, char *cgroup, const char *file)
{
    uint64_t least = UINT64_MAX;

    for (char *end = strchr(cgroup, 0); end; end = strrchr(cgroup, '/')) {
        _cleanup_free_ char *path = NULL;
        long long limit;

        *end = 0;
        path = xasprintf("%s%s/%s", mount, cgroup, file);
        if (read_number_file(path, &limit) >= 0 && limit > 0)
            least = MIN(least, (uint64_t)limit);
    }
    return least;
}

/* LINE is ID:CONTROLLERS:PATH. */
static uint64_t limit_of_hierarchy(char *line)
{
    char *controllers = line + strspn(line, "0123456789");

    if (text_after_prefix(controllers, "::")) {
        _cleanup_free_ char *path = mounted_path(controllers + strlen("::"));

        return least_on_path("/sys/fs/cgroup", path, "memory.max");
    }
    if (text_after_prefix(controllers, ":memory:"))
        return least_on_path("/sys/fs/cgroup/memory", controllers + strlen(":memory:"),
                             "memory.limit_in_bytes");
    return UINT64_MAX;
}

uint64_t memory_limit(void)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    uint64_t least = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
    char *lines, *line;

    if (read_file_at(AT_FDCWD, "/proc/self/cgroup", MEMBERSHIP_MAX_BYTES, &text) < 0)
        return least;
    for (lines = buffer_text(&text); (line = strsep(&lines, "\n"));) {
        uint64_t limit = limit_of_hierarchy(line);

        least = MIN(least, limit);
    }
    return least;
}
