#include "processes/procfs.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "kernel/timed_call.h"
#include "processes/moved_text.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define STAT_MAX_BYTES (4 * KiB)
#define MAPS_MAX_BYTES (32 * MiB)
#define MAPS_PATIENCE_NS NS_PER_SEC

/* So many anonymous mappings of a process are compared with the files that lie this near them. */
#define COMPARED_MAX 8
#define NEIGHBOUR_DISTANCE_MAX (4 * MiB)

/* Fields of /proc/PID/stat, counted from the state, which follows the name. */
enum {
    STAT_PARENT = 1,
    STAT_FLAGS = 6,
    STAT_THREADS = 17
};
#define TASK_FLAG_EXITING 0x4

/* The inode of the first pid namespace is fixed by the kernel. */
#define FIRST_PID_NAMESPACE 0xeffffffc

struct task_status {
    struct process_thread thread;
    uint32_t parent_pid;
    uint64_t threads;
};

static void forget_mappings(struct process_reading *reading)
{
    array_for_each (mapping, &reading->mappings)
        mapped_file_unref(mapping->file);
    reading->mappings.count = 0;
}

void process_reading_done(struct process_reading *reading)
{
    forget_mappings(reading);
    array_free(&reading->mappings);
    array_free(&reading->threads);
    buffer_done(&reading->text);
}

static uint32_t next_id(DIR *directory)
{
    struct dirent *entry;
    uint64_t id;

    while (directory && (entry = directory_next(directory)))
        if (parse_number(entry->d_name, 1, INT32_MAX, &id) >= 0)
            return (uint32_t)id;
    return 0;
}

void procfs_list(struct pid_list *list)
{
    _cleanup_(closedirp) DIR *proc = opendir("/proc");
    uint32_t pid;

    while ((pid = next_id(proc)))
        array_push(&list->pids, pid);
}

bool procfs_in_pid_namespace(void)
{
    struct stat status;

    return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != FIRST_PID_NAMESPACE;
}

/* /proc adds a kernel worker's latest job to its name, and that would soon be wrong. */
static void trim_worker_name(char *comm)
{
    const char *rest = text_after_prefix(comm, "kworker/");

    if (rest && *rest != 'R')
        comm[strcspn(comm, "+-")] = 0;
}

static bool read_status(int process_fd, uint32_t tid, struct buffer *text, struct task_status *ret)
{
    uint64_t fields[STAT_THREADS + 1] = {0};
    char path[32], *name, *at;
    bool is_waiting;

    text_format(path, sizeof(path), "task/%u/stat", tid);
    if (read_file_at(process_fd, path, STAT_MAX_BYTES, text) < 0)
        return false;
    /* The name may hold any bytes, brackets too. */
    name = strchr(buffer_text(text), '(');
    at = name ? strrchr(name, ')') : NULL;
    if (!at || strlen(at) < strlen(") S "))
        return false;
    *at = 0;
    is_waiting = at[strlen(") ")] == 'D';
    at += strlen(") S");
    for (size_t i = 1; i < ARRAY_SIZE(fields); i++)
        fields[i] = strtoull(at, &at, 10);
    *ret = (struct task_status){
        .thread = {.tid = tid,
                   .exited = fields[STAT_FLAGS] & TASK_FLAG_EXITING,
                   .is_waiting = is_waiting},
        .parent_pid = (uint32_t)fields[STAT_PARENT],
        .threads = fields[STAT_THREADS],
    };
    text_copy(ret->thread.comm, COMM_SIZE, name + 1);
    trim_worker_name(ret->thread.comm);
    return true;
}

static void read_threads(int process_fd, struct process_reading *reading)
{
    _cleanup_(closedirp) DIR *tasks = NULL;
    struct task_status status;
    uint32_t tid;

    if (!read_status(process_fd, reading->pid, &reading->text, &status))
        return;
    reading->parent_pid = status.parent_pid;
    array_push(&reading->threads, status.thread);
    if (status.threads > 1)
        tasks = open_directory_at(process_fd, "task");
    while ((tid = next_id(tasks)) && reading->threads.count < PROCESS_TABLE_ENTRIES_MAX)
        if (tid != reading->pid && read_status(process_fd, tid, &reading->text, &status))
            array_push(&reading->threads, status.thread);
}

static void unescape_path(char *path)
{
    for (char *at = path; (at = strstr(at, "\\012")); at++) {
        *at = '\n';
        memmove(at + 1, at + strlen("\\012"), strlen(at + strlen("\\012")) + 1);
    }
}

struct maps_line {
    struct mapping mapping;
    struct file_key key;
    const char *name;
    bool is_executable, is_anonymous;
};

/* START-END PERMISSIONS OFFSET MAJOR:MINOR INODE NAME */
static bool parse_line(char *at, struct maps_line *line)
{
    struct mapping *mapping = &line->mapping;
    unsigned long major, minor;

    mapping->start = strtoull(at, &at, 16);
    mapping->end = *at ? strtoull(at + 1, &at, 16) : 0;
    if (strlen(at) < strlen(" r-xp "))
        return false;
    mapping->is_writable = at[2] == 'w';
    line->is_executable = at[3] == 'x';
    mapping->offset = strtoull(at + strlen(" r-xp"), &at, 16);
    major = strtoul(at, &at, 16);
    minor = *at ? strtoul(at + 1, &at, 16) : 0;
    line->key.device = makedev((unsigned)major, (unsigned)minor);
    line->key.inode = strtoull(at, &at, 10);
    at += strspn(at, " ");
    unescape_path(at);
    line->name = at;
    line->is_anonymous = mapping_name_is_anonymous(at);
    return !streq(at, "[vsyscall]") && (line->is_executable || !line->is_anonymous);
}

struct maps_lines {
    ARRAY(struct maps_line) list; /* code and files */
    size_t compared;
};

static const struct maps_line *file_beside(const struct maps_lines *lines, size_t index, bool above)
{
    const struct mapping *own = &lines->list.items[index].mapping;

    while (above ? ++index < lines->list.count : index-- > 0) {
        const struct maps_line *line = &lines->list.items[index];

        if ((above ? line->mapping.start - own->end : own->start - line->mapping.end) >
            NEIGHBOUR_DISTANCE_MAX)
            break;
        if (line->key.inode && !line->is_anonymous)
            return line;
    }
    return NULL;
}

/* Makes LINE a mapping of the file if it holds that. Linkers may skip a page between segments. */
static bool adopt_file(struct maps_line *line, const struct maps_line *file,
                       const struct file_site *site)
{
    uint64_t in_line = file->mapping.offset + (site->start - file->mapping.start);
    uint64_t page = (uint64_t)getpagesize();
    const uint64_t offsets[] = {in_line, file > line ? in_line + page : in_line - page, 0};

    for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
        if (offsets[i] <= INT64_MAX &&
            moved_text_matches(&file->key, file->name, site, offsets[i])) {
            line->mapping.offset = offsets[i];
            line->key = file->key;
            line->name = file->name;
            line->is_anonymous = false;
            return true;
        }
    }
    return false;
}

/* Moved code lies among what is still mapped of its file. */
static void look_for_original(struct maps_lines *lines, size_t index, const struct file_site *site)
{
    struct maps_line *line = &lines->list.items[index];
    const struct maps_line *below, *above;

    if (line->mapping.is_writable || lines->compared == COMPARED_MAX)
        return;
    below = file_beside(lines, index, false);
    above = file_beside(lines, index, true);
    lines->compared += below || above;
    if (!(below && adopt_file(line, below, site)) && above)
        adopt_file(line, above, site);
}

static void parse_mappings(char *text, uint32_t tid, struct new_mappings *new_mappings,
                           struct process_reading *reading)
{
    struct maps_lines lines = {0};

    for (char *at; (at = strsep(&text, "\n"));) {
        struct maps_line line = {0};

        if (parse_line(at, &line))
            array_push(&lines.list, line);
    }
    for (size_t i = 0; i < lines.list.count && reading->mappings.count < MAPPINGS_PER_PROCESS_MAX;
         i++) {
        struct maps_line *line = &lines.list.items[i];
        struct mapping *mapping = &line->mapping;
        struct file_site site = {reading->pid, tid, reading->parent_pid, mapping->start,
                                 mapping->end};

        if (!line->is_executable || (!new_mappings && !line->is_anonymous))
            continue;
        if (new_mappings && line->is_anonymous)
            look_for_original(&lines, i, &site);
        if (!line->is_anonymous)
            mapping->file =
                new_mappings_add(new_mappings, &line->key, line->name, &site, reading->began_ns);
        array_push(&reading->mappings, *mapping);
    }
    array_free(&lines.list);
}

static uint32_t living_thread(const struct process_reading *reading)
{
    array_for_each (thread, &reading->threads)
        if (!thread->exited)
            return thread->tid;
    return 0;
}

struct maps_file {
    int fd;
    struct buffer text;
};

static void maps_file_free(void *data)
{
    struct maps_file *maps = data;

    close_fd(&maps->fd);
    buffer_done(&maps->text);
    free(maps);
}

/* A line that is cut short could name another file, so a partial reading loses its last. */
static void read_maps_file(void *data)
{
    struct maps_file *maps = data;

    if (read_to_end(maps->fd, MAPS_MAX_BYTES, &maps->text) < 0)
        while (maps->text.size && maps->text.data[--maps->text.size] != '\n')
            ;
}

static bool may_be_stuck(const struct process_reading *reading)
{
    array_for_each (thread, &reading->threads)
        if (thread->is_waiting)
            return true;
    return false;
}

static void read_mappings(int process_fd, uint32_t tid, struct new_mappings *new_mappings,
                          struct process_reading *reading)
{
    struct maps_file *maps = xnew(struct maps_file);
    /* Device numbers are the other targets, and never look like this. */
    struct timed_call timed_call = {~(uint64_t)reading->pid, MAPS_PATIENCE_NS, read_maps_file,
                                    maps_file_free, maps};
    char path[32];

    maps->fd = openat(process_fd, text_format(path, sizeof(path), "task/%u/maps", tid),
                      O_RDONLY | O_CLOEXEC);
    if (!may_be_stuck(reading))
        read_maps_file(maps);
    else if (timed_call_run(&timed_call) < 0)
        reading->is_stuck = true;
    if (reading->is_stuck)
        return;
    parse_mappings(buffer_text(&maps->text), tid, new_mappings, reading);
    maps_file_free(maps);
}

void procfs_read(uint32_t pid, struct new_mappings *new_mappings, struct process_reading *reading)
{
    _cleanup_close_ int process_fd = -1;
    char path[32];
    uint32_t tid;

    forget_mappings(reading);
    reading->threads.count = 0;
    reading->pid = pid;
    reading->is_stuck = false;
    reading->began_ns = monotonic_ns();
    /* The descriptor stays tied to this process even if its pid is reused. */
    process_fd = open(text_format(path, sizeof(path), "/proc/%u", pid), O_PATH | O_CLOEXEC);
    if (process_fd >= 0)
        read_threads(process_fd, reading);
    tid = living_thread(reading);
    if (tid)
        read_mappings(process_fd, tid, new_mappings, reading);
    else
        reading->threads.count = 0;
}
