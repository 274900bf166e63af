#include "binaries/binaries.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/log_limit.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/work_queue.h"
#include "binaries/binary_cache.h"
#include "binaries/inline_demand.h"
#include "binaries/loader.h"
#include "disk/disk_manager.h"
#include "perfdata/format.h"
#include "symbols/save.h"

#include <malloc.h>
#include <string.h>

/*
 * Which of a binary's symbols are worth saving. A program that runs once, for a moment, needs a few
 * of its functions: so the offsets that samples reach are gathered, and its entry in the store
 * grows with them. It is saved in full once that is cheaper, or the binary has proved to last. Any
 * thread.
 */

/*
 * Each growth reads all of the binary's symbols again. It counts as the file's size, or as the
 * least, which stands for the write; beyond the most, the entry is saved in full. A larger file
 * than that cannot be kept for a second reading (see open_files.h).
 */
#define GROWTH_COST_MIN (4 * MiB)
#define GROWTH_COST_MAX (128 * MiB)

/* Growing the entry of a stripped file saves only disk space, and no time. */
#define STRIPPED_GROWTH_COST_MIN (GROWTH_COST_MAX / 2)

/* For the `sampled` of every binary. Those in lasting use soon stop taking it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool add_offset(struct binary *binary, uint64_t offset)
{
    size_t low = 0, high = binary->sampled.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (binary->sampled.items[middle] == offset)
            return false;
        if (binary->sampled.items[middle] < offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (offset > UINT32_MAX || binary->sampled.count == SAMPLED_OFFSETS_MAX)
        return !atomic_exchange(&binary->wants_all_symbols, true);
    array_push(&binary->sampled, 0);
    memmove(binary->sampled.items + low + 1, binary->sampled.items + low,
            (binary->sampled.count - 1 - low) * sizeof(uint32_t));
    binary->sampled.items[low] = (uint32_t)offset;
    return true;
}

/* False if none of OFFSETS is new. */
static bool symbol_demand_add(struct binary *binary, const uint64_t *offsets, size_t count)
{
    SCOPED_LOCK(&lock);
    bool has_new = false;

    for (size_t i = 0; i < count; i++)
        has_new |= add_offset(binary, offsets[i]);
    if (has_new)
        binary->wants_more_symbols = true;
    return has_new;
}

/* For an identified binary, just before saving. False if all functions are to be saved. */
static bool symbol_demand_take(struct binary *binary, struct sampled_offsets *ret)
{
    const struct build *build = binary->build;
    SCOPED_LOCK(&lock);

    binary->wants_more_symbols = false;
    ret->count = 0;
    array_for_each (offset, &binary->sampled)
        ret->items[ret->count++] = *offset;
    return !binary->wants_all_symbols && !build->has_all_symbols &&
           build->symbol_cost + binary->version.size <= GROWTH_COST_MAX;
}

/* Afterwards, from the one thread that saves. */
static void symbol_demand_settle(struct binary *binary, const struct symbols_saved *saved)
{
    SCOPED_LOCK(&lock);

    if (saved->was_parsed)
        binary->build->symbol_cost += MAX(
            binary->version.size, saved->is_stripped ? STRIPPED_GROWTH_COST_MIN : GROWTH_COST_MIN);
    if (saved->is_partial)
        return;
    binary->build->has_all_symbols = true;
    array_free(&binary->sampled);
}

#define NEVER UINT64_MAX

/* How long to leave a file alone after a failure that may pass. */
#define RETRY_FIND_NS (200 * NS_PER_MS)
#define RETRY_QUEUE_NS NS_PER_SEC
#define RETRY_LOAD_NS (30 * NS_PER_SEC)
#define RETRY_DOUBLINGS_MAX 12

/* A thread that has had no work for this long tidies up, and lets a child that is seldom used go.
 */
#define IDLE_NS (5 * NS_PER_SEC)

#define WARNING_INTERVAL_NS (10 * NS_PER_MIN)

/* A process that runs this long may outlive its file, so it gets all its symbols saved. */
#define LASTING_NS (10 * NS_PER_SEC)
#define WATCHED_MAX 4096

/* At a session's end: for one job, and for all. perfctl waits 60 s, and systemd 90. */
#define FINISH_STEP_NS (10 * NS_PER_SEC)
#define FINISH_MAX_NS (45 * NS_PER_SEC)

/* Inlined functions can be done without. They get this much of a CPU, and of anyone's patience. */
#define INLINES_CPU_PERCENT 1
#define INLINES_AWAITED_NS (2 * NS_PER_SEC)

/* The table of a larger file takes over 20 ms: the whole, or even a part. */
#define QUICK_WHOLE_MAX_BYTES (8 * MiB)
#define QUICK_PART_MAX_BYTES (64 * MiB)

/* Each has a queue and a child of its own, so that quick work never queues behind slow. */
enum {
    THREAD_IDENTIFY,
    THREAD_SMALL_TABLES,
    THREAD_LARGE_TABLES,
    THREAD_WHOLE_TABLES,
    THREAD_SYMBOLS,
    THREAD_INLINES,
    THREAD_COUNT
};

/* In each thread's queue. Each may hold a descriptor. */
#define JOBS_MAX 1024

/* It owns the reference and the descriptor. */
struct job {
    struct work work;
    struct loader_thread *thread;
    struct mapped_file *file;
    struct file_site site;
    int fd; /* open for reading, or negative */
};

struct loader_thread {
    const char *name;
    void (*run)(struct binaries *binaries, struct loader *loader, struct job *job);
    /* Once a minute, and soon after work ends. It may be NULL. */
    void (*when_idle)(struct binaries *binaries);
    /* Its child stays a minute longer, since starting one costs more than a new binary does. */
    bool is_often_needed;
    struct binaries *binaries;
    struct loader *loader;
    struct work_queue *queue;
    uint64_t idle_at_ns;
    bool has_worked; /* since it was last idle */
};

/* A process whose binary has only some of its symbols saved. */
struct watched {
    struct mapped_file *file; /* a reference */
    struct file_site site;
    uint64_t due_ns;
};

struct binaries {
    struct disk_manager *disk_manager;
    struct binary_cache cache;
    struct open_files open_files;
    struct loader_thread threads[THREAD_COUNT];
    atomic_bool loader_fails;

    struct log_limit inlines_warning_limit; /* that thread's */

    /* The symbols thread's. */
    struct log_limit warning_limit;
    ARRAY(struct watched) watched; /* the oldest first */
};
DEFINE_CLEANUP(struct binaries *, binaries_free)

static int run_job(struct work *work)
{
    struct job *job = (struct job *)work;
    struct loader_thread *thread = job->thread;

    thread->run(thread->binaries, thread->loader, job);
    thread->idle_at_ns = monotonic_ns() + IDLE_NS;
    thread->has_worked = true;
    return 0;
}

static void free_job(struct work *work, int result)
{
    struct job *job = (struct job *)work;

    (void)result;
    mapped_file_unref(job->file);
    close_fd(&job->fd);
    free(job);
}

/* Takes over FD. False if the queue is full. */
static bool add_job(struct loader_thread *thread, struct mapped_file *file, struct file_site site,
                    int fd)
{
    struct job *job = xnew(struct job);

    *job =
        (struct job){{.run = run_job, .finish = free_job}, thread, mapped_file_ref(file), site, fd};
    if (work_queue_add(thread->queue, &job->work))
        return true;
    free_job(&job->work, 0);
    return false;
}

static uint64_t tick_thread(void *context)
{
    struct loader_thread *thread = context;

    if (monotonic_ns() >= thread->idle_at_ns) {
        if (!thread->is_often_needed || !thread->has_worked)
            loader_rest(thread->loader);
        thread->has_worked = false;
        if (thread->when_idle)
            thread->when_idle(thread->binaries);
        thread->idle_at_ns = monotonic_ns() + NS_PER_MIN;
    }
    return thread->idle_at_ns;
}

struct build *mapped_file_build(const struct mapped_file *file)
{
    const struct binary *binary = file->settled ? file->binary : NULL;

    return binary && binary->state == BINARY_IDENTIFIED ? binary->build : NULL;
}

bool mapped_file_is_anonymous(const struct mapped_file *file)
{
    if (!file->settled)
        return false;
    if (file->binary)
        return file->binary->state == BINARY_NOT_ELF;
    return text_after_prefix(file->path, "/memfd:");
}

static bool is_table_ordered(const struct build *build)
{
    return build->table_ordered || (build->slow_whole_ordered && build->refuses_parts);
}

static bool lacks_table(const struct binary *binary, uint64_t now_ns)
{
    const struct build *build = binary->build;

    return binary->wants_table && !is_table_ordered(build) &&
           (!build->table || (build->is_partial && binary->wants_more_rules)) &&
           binary->table_due_ns <= now_ns;
}

static bool lacks_symbols(const struct binary *binary, uint64_t now_ns)
{
    const struct build *build = binary->build;

    return (!build->symbols_checked || (!build->has_all_symbols && binary->wants_more_symbols)) &&
           !binary->symbols_ordered && binary->symbols_due_ns <= now_ns;
}

static bool needs_reading(const struct binary *binary, uint64_t now_ns)
{
    enum binary_state state = binary->state;

    if (state != BINARY_IDENTIFIED)
        return state == BINARY_UNREAD;
    return lacks_table(binary, now_ns) || lacks_symbols(binary, now_ns) ||
           inline_demand_is_due(binary_inlines(binary), now_ns);
}

static bool may_be_read_again(const struct binary *binary)
{
    return binary->state == BINARY_IDENTIFIED &&
           (binary->build->is_partial || !binary->build->has_all_symbols ||
            (inline_demand_is_open(binary_inlines(binary)) &&
             binary_inlines(binary)->source == INLINE_SOURCE_FOUND));
}

static bool is_fault_of_file(int error)
{
    return error == -ENOEXEC || error == -EFBIG;
}

/* A child may die or stall by the file's fault or the host's, so the waits grow. */
static uint64_t next_attempt(int error, atomic_uint *failures)
{
    unsigned doublings = error == -ECHILD || error == -ETIMEDOUT ? 2 * (*failures)++ : 0;

    if (is_fault_of_file(error))
        return NEVER;
    return monotonic_ns() + (RETRY_LOAD_NS << MIN(doublings, RETRY_DOUBLINGS_MAX));
}

static void warn_of_lost_symbols(struct binaries *binaries, const char *path, int error)
{
    if (error == -ECANCELED ||
        !log_limit_allows(&binaries->warning_limit, monotonic_ns(), WARNING_INTERVAL_NS))
        return;
    log_warning("cannot save the symbols of %s, so its names last only as long as the file: %s",
                path, error_text(error));
}

/* -ESRCH if no process shows the file any more. */
static int open_binary(struct binaries *binaries, struct job *job)
{
    if (!job->file->binary->is_vdso)
        return open_files_open(&binaries->open_files, job->file, &job->site, &job->fd);
    job->fd = LOADER_VDSO;
    return 0;
}

static void watch(struct binaries *binaries, const struct job *job)
{
    if (job->file->binary->is_watched || binaries->watched.count == WATCHED_MAX)
        return;
    job->file->binary->is_watched = true;
    array_push(&binaries->watched, (struct watched){mapped_file_ref(job->file), job->site,
                                                    monotonic_ns() + LASTING_NS});
}

static void save_all_if_it_runs(struct binaries *binaries, const struct watched *watched)
{
    struct binary *binary = watched->file->binary;
    _cleanup_close_ int root_fd = file_open_root(watched->site.pid);
    int fd;

    binary->is_watched = false;
    if (root_fd < 0 || binary->build->has_all_symbols)
        return;
    binary->wants_all_symbols = true;
    binary->wants_more_symbols = true;
    if (open_files_open(&binaries->open_files, watched->file, &watched->site, &fd) >= 0)
        add_job(&binaries->threads[THREAD_SYMBOLS], watched->file, watched->site, fd);
}

static void review_watched(struct binaries *binaries)
{
    struct watched *list = binaries->watched.items;
    size_t done = 0;

    for (; done < binaries->watched.count && list[done].due_ns <= monotonic_ns(); done++) {
        save_all_if_it_runs(binaries, &list[done]);
        mapped_file_unref(list[done].file);
    }
    binaries->watched.count -= done;
    if (done)
        memmove(list, list + done, binaries->watched.count * sizeof(*list));
}

/* With each check of the symbols, which is at least once in a segment. */
static void review_inlines(struct binary *binary, const struct loader *loader,
                           const struct symbols_saved *saved)
{
    struct inline_demand *inlines = binary_inlines(binary);

    if (inlines->has_file && !loader_has_inlines(loader, &binary->build->id))
        inline_demand_reopen(inlines);
    if (inlines->source == INLINE_SOURCE_UNKNOWN && (saved->was_parsed || saved->is_partial))
        inlines->source = saved->lacks_dwarf ? INLINE_SOURCE_NONE : INLINE_SOURCE_FOUND;
}

static void save_wanted_symbols(struct binaries *binaries, struct loader *loader, struct job *job)
{
    struct binary *binary = job->file->binary;
    struct build *build = binary->build;
    _cleanup_close_ int root_fd = file_open_root(job->site.tid);
    struct loader_origin origin = {root_fd, job->file->path, build->id};
    struct sampled_offsets offsets;
    bool is_in_part = symbol_demand_take(binary, &offsets);
    struct symbols_saved saved;
    int r;

    build->symbols_checked = true;
    loader_set_symbol_room(loader, disk_manager_symbol_room(binaries->disk_manager));
    r = loader_save_symbols(loader, job->fd, &origin, is_in_part ? &offsets : NULL, &saved);
    /* It was only to check them, but they are gone or damaged. */
    if (r == -EBADF && job->fd == -1) {
        if (open_binary(binaries, job) < 0) {
            binary->symbols_due_ns = monotonic_ns() + RETRY_QUEUE_NS;
            build->symbols_checked = false;
            return;
        }
        r = loader_save_symbols(loader, job->fd, &origin, NULL, &saved);
    }
    if (r < 0) {
        warn_of_lost_symbols(binaries, job->file->path, r);
        binary->symbols_due_ns = next_attempt(r, &binary->failures);
        binary->wants_more_symbols = true;
        build->symbols_checked = false;
        return;
    }
    review_inlines(binary, loader, &saved);
    symbol_demand_settle(binary, &saved);
    disk_manager_symbols_grew(binaries->disk_manager, saved.bytes);
    if (saved.is_partial && root_fd >= 0)
        watch(binaries, job);
}

static void save_symbols(struct binaries *binaries, struct loader *loader, struct job *job)
{
    struct binary *binary = job->file->binary;

    /* Samples that came meanwhile have ordered nothing, and may be the last. */
    do {
        save_wanted_symbols(binaries, loader, job);
        binary->symbols_ordered = false;
    } while (lacks_symbols(binary, monotonic_ns()) &&
             !atomic_exchange(&binary->symbols_ordered, true));
    if (!may_be_read_again(binary) && !binary->queued)
        open_files_release(&binaries->open_files, binary);
    review_watched(binaries);
}

static void put_off_inlines(struct binaries *binaries, const struct job *job, int error)
{
    struct inline_demand *inlines = binary_inlines(job->file->binary);

    inlines->due_ns = error == -ENODATA ? NEVER : next_attempt(error, &inlines->failures);
    if (inlines->due_ns == NEVER)
        inlines->source = INLINE_SOURCE_NONE;
    if ((error == -EFBIG || error == -ECHILD || error == -ETIMEDOUT) &&
        log_limit_allows(&binaries->inlines_warning_limit, monotonic_ns(), WARNING_INTERVAL_NS))
        log_notice("cannot save the inlined functions of %s: %s", job->file->path,
                   error_text(error));
}

static void save_wanted_inlines(struct binaries *binaries, struct loader *loader, struct job *job)
{
    struct binary *binary = job->file->binary;
    _cleanup_close_ int root_fd = file_open_root(job->site.tid);
    struct loader_origin origin = {root_fd, job->file->path, binary->build->id};
    struct inline_regions regions;
    struct inlines_saved saved;
    int r;

    /* A job that waited for CPU time would hold its file, and all those behind it. */
    binary_inlines(binary)->due_ns = loader_budget_due_ns(loader);
    if (binary_inlines(binary)->due_ns > monotonic_ns())
        return;
    inline_demand_take(binary_inlines(binary), &regions);
    /* The rest is for symbols, which matter more. */
    loader_set_symbol_room(loader, disk_manager_symbol_room(binaries->disk_manager) / 2);
    r = loader_save_inlines(loader, job->fd, &origin, &regions, &saved);
    if (r < 0) {
        put_off_inlines(binaries, job, r);
        return;
    }
    inline_demand_settle(binary_inlines(binary), &regions, &saved);
    disk_manager_symbols_grew(binaries->disk_manager, saved.bytes);
}

static void save_inlines(struct binaries *binaries, struct loader *loader, struct job *job)
{
    struct binary *binary = job->file->binary;

    do {
        save_wanted_inlines(binaries, loader, job);
        binary_inlines(binary)->is_ordered = false;
    } while (inline_demand_is_due(binary_inlines(binary), monotonic_ns()) &&
             !atomic_exchange(&binary_inlines(binary)->is_ordered, true));
    if (!may_be_read_again(binary) && !binary->queued && !binary->symbols_ordered)
        open_files_release(&binaries->open_files, binary);
}

/* Gives another thread a copy of the job. */
static bool pass_on(struct loader_thread *thread, const struct job *job)
{
    int fd = job->fd < 0 ? job->fd : fcntl(job->fd, F_DUPFD_CLOEXEC, 0);

    return (fd >= 0 || job->fd < 0) && add_job(thread, job->file, job->site, fd);
}

static void order_symbols(struct binaries *binaries, const struct job *job)
{
    struct binary *binary = job->file->binary;

    binary->symbols_ordered = true;
    if (pass_on(&binaries->threads[THREAD_SYMBOLS], job))
        return;
    binary->symbols_due_ns = monotonic_ns() + RETRY_QUEUE_NS;
    binary->symbols_ordered = false;
}

static void order_inlines(struct binaries *binaries, const struct job *job)
{
    struct inline_demand *inlines = binary_inlines(job->file->binary);

    if (atomic_exchange(&inlines->is_ordered, true) ||
        pass_on(&binaries->threads[THREAD_INLINES], job))
        return;
    inlines->due_ns = monotonic_ns() + RETRY_QUEUE_NS;
    inlines->is_ordered = false;
}

static int identify(struct binaries *binaries, struct loader *loader, const struct job *job)
{
    struct binary *binary = job->file->binary;
    struct build_id id;
    int r = loader_identify(loader, job->fd, &id);

    if (!atomic_exchange(&binaries->loader_fails, r == -EAGAIN) && r == -EAGAIN)
        log_warning("stacks and names will be missing: %s", error_text(r));
    if (r >= 0)
        binary_cache_identify(&binaries->cache, binary, &id);
    else if (is_fault_of_file(r))
        binary->state = r == -ENOEXEC ? BINARY_NOT_ELF : BINARY_UNREADABLE;
    return is_fault_of_file(r) ? 0 : r;
}

/* PAGES is NULL for the whole file. */
static void add_table(struct binaries *binaries, struct loader *loader, const struct job *job,
                      const struct unwind_pages *pages)
{
    struct binary *binary = job->file->binary;
    _cleanup_close_ int root_fd = file_open_root(job->site.tid);
    struct loader_origin origin = {root_fd, job->file->path, binary->build->id};
    struct unwind_table *table;
    int r = loader_build_table(loader, job->fd, &origin, pages, &table);

    if (r == -E2BIG && pages) {
        binary->build->refuses_parts = true;
    } else if (r < 0 || !binary_cache_add_table(&binaries->cache, binary, table)) {
        binary->build->is_partial = binary->build->table != NULL;
        binary->table_due_ns = next_attempt(r, &binary->failures);
    }
}

static void build_slow_whole(struct binaries *binaries, struct loader *loader, struct job *job)
{
    add_table(binaries, loader, job, NULL);
    job->file->binary->build->slow_whole_ordered = false;
}

/* Orders a whole table that is slow to build. True if there is also quick work, which is in RET. */
static bool plan_quick_table(struct binaries *binaries, const struct job *job,
                             struct table_plan *ret)
{
    struct binary *binary = job->file->binary;
    struct build *build = binary->build;

    binary_cache_plan_table(&binaries->cache, binary, ret);
    if (ret->wants_whole &&
        (binary->version.size > QUICK_WHOLE_MAX_BYTES || build->refuses_parts)) {
        ret->wants_whole = false;
        if (!atomic_exchange(&build->slow_whole_ordered, true) &&
            !pass_on(&binaries->threads[THREAD_WHOLE_TABLES], job)) {
            binary->table_due_ns = monotonic_ns() + RETRY_QUEUE_NS;
            build->slow_whole_ordered = false;
        }
    }
    return ret->wants_whole || ret->wants_part;
}

static void build_table(struct binaries *binaries, struct loader *loader, struct job *job)
{
    struct build *build = job->file->binary->build;
    struct table_plan plan;

    /* More may be wanted than when it was ordered. */
    if (plan_quick_table(binaries, job, &plan)) {
        add_table(binaries, loader, job, plan.wants_whole ? NULL : &plan.pages);
        /* The process may be gone before a sample asks again. */
        if (build->refuses_parts)
            plan_quick_table(binaries, job, &plan);
    }
    build->table_ordered = false;
}

static void order_table(struct binaries *binaries, const struct job *job)
{
    struct binary *binary = job->file->binary;
    bool is_small = binary->version.size <= QUICK_PART_MAX_BYTES;
    struct table_plan plan;

    binary->wants_more_rules = false;
    if (!plan_quick_table(binaries, job, &plan))
        return;
    binary->build->is_partial = !plan.wants_whole;
    binary->build->table_ordered = true;
    if (pass_on(&binaries->threads[is_small ? THREAD_SMALL_TABLES : THREAD_LARGE_TABLES], job))
        return;
    binary->build->is_partial = true;
    binary->table_due_ns = monotonic_ns() + RETRY_QUEUE_NS;
    binary->build->table_ordered = false;
}

static int read_binary(struct binaries *binaries, struct loader *loader, struct job *job)
{
    struct binary *binary = job->file->binary;
    /* Opening may mean copying, which a check of saved symbols is not worth. */
    bool is_check = binary->state == BINARY_IDENTIFIED && binary->build->has_all_symbols &&
                    !lacks_table(binary, monotonic_ns()) &&
                    !inline_demand_is_due(binary_inlines(binary), monotonic_ns());
    int r = is_check ? 0 : open_binary(binaries, job);

    /* The symbols can then be checked without the file. */
    if (r < 0 && binary->state == BINARY_IDENTIFIED && !binary->is_vdso)
        binary_inlines(binary)->due_ns = monotonic_ns() + RETRY_LOAD_NS;
    if (r >= 0 && binary->state == BINARY_UNREAD)
        r = identify(binaries, loader, job);
    if (r < 0 || binary->state != BINARY_IDENTIFIED)
        return r;
    if (!is_check && lacks_table(binary, monotonic_ns()))
        order_table(binaries, job);
    if (lacks_symbols(binary, monotonic_ns()))
        order_symbols(binaries, job);
    if (!is_check && inline_demand_is_due(binary_inlines(binary), monotonic_ns()))
        order_inlines(binaries, job);
    return 0;
}

static int load_once(struct binaries *binaries, struct loader *loader, struct job *job)
{
    struct binary *binary = job->file->binary;
    int r = needs_reading(binary, monotonic_ns()) ? read_binary(binaries, loader, job) : 0;

    if (r < 0 || (!may_be_read_again(binary) && !binary->symbols_ordered))
        open_files_release(&binaries->open_files, binary);
    if (r < 0)
        binary->retry_ns =
            r == -ESRCH ? monotonic_ns() + RETRY_FIND_NS : next_attempt(r, &binary->failures);
    close_fd(&job->fd);
    binary->queued = false;
    return r;
}

static void load(struct binaries *binaries, struct loader *loader, struct job *job)
{
    struct binary *binary = job->file->binary;

    /* A sample that waits for rules asks again, but one that has been stored does not. */
    while (load_once(binaries, loader, job) >= 0 && binary->state == BINARY_IDENTIFIED &&
           (lacks_symbols(binary, monotonic_ns()) ||
            inline_demand_is_due(binary_inlines(binary), monotonic_ns())) &&
           !atomic_exchange(&binary->queued, true))
        ;
}

static void release_memory(struct binaries *binaries)
{
    binary_cache_drop_idle_tables(&binaries->cache);
    (void)malloc_trim(0);
}

int binaries_new(struct disk_manager *disk_manager, pthread_rwlock_t *readers,
                 struct binaries **ret)
{
    _cleanup_(binaries_freep) struct binaries *binaries = xnew(struct binaries);
    static const struct loader_thread threads[THREAD_COUNT] = {
        [THREAD_IDENTIFY] = {.name = "identify",
                             .run = load,
                             .when_idle = release_memory,
                             .is_often_needed = true},
        [THREAD_SMALL_TABLES] = {.name = "small-tables",
                                 .run = build_table,
                                 .is_often_needed = true},
        [THREAD_LARGE_TABLES] = {.name = "large-tables", .run = build_table},
        [THREAD_WHOLE_TABLES] = {.name = "whole-tables", .run = build_slow_whole},
        [THREAD_SYMBOLS] = {.name = "symbols",
                            .run = save_symbols,
                            .when_idle = review_watched,
                            .is_often_needed = true},
        [THREAD_INLINES] = {.name = "inlines", .run = save_inlines},
    };

    binaries->disk_manager = disk_manager;
    binary_cache_init(&binaries->cache, readers);
    open_files_init(&binaries->open_files);
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        struct loader_thread *thread = &binaries->threads[i];
        struct work_queue_options options = {
            .name = threads[i].name, .max = JOBS_MAX, .tick = tick_thread, .context = thread};
        int r;

        *thread = threads[i];
        thread->binaries = binaries;
        thread->loader = loader_new(
            &(struct loader_options){.store = disk_manager_store(disk_manager),
                                     .cpu_percent = i == THREAD_INLINES ? INLINES_CPU_PERCENT : 0});
        thread->idle_at_ns = monotonic_ns() + NS_PER_MIN;
        r = work_queue_new(&options, &thread->queue);
        if (r < 0)
            return r;
    }
    *ret = take_ptr(&binaries);
    return 0;
}

void binaries_free(struct binaries *binaries)
{
    if (!binaries)
        return;
    /* The first feeds the others, so it ends first. */
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        struct loader_thread *thread = &binaries->threads[i];

        if (thread->loader)
            loader_cancel(thread->loader);
        work_queue_free(thread->queue);
        loader_free(thread->loader);
    }
    array_for_each (watched, &binaries->watched)
        mapped_file_unref(watched->file);
    array_free(&binaries->watched);
    open_files_done(&binaries->open_files);
    binary_cache_done(&binaries->cache);
    free(binaries);
}

struct binary_cache *binaries_cache(struct binaries *binaries)
{
    return &binaries->cache;
}

bool binaries_loader_fails(const struct binaries *binaries)
{
    return binaries->loader_fails;
}

struct open_files *binaries_holds(struct binaries *binaries)
{
    return &binaries->open_files;
}

static struct binary *find_binary(struct binaries *binaries, const struct new_mapping *new_mapping)
{
    const struct mapped_file *file = new_mapping->file;
    uint64_t now_ns = monotonic_ns();
    struct file_search search = {&file->key, file->path, &new_mapping->site,
                                 wall_ns() - (int64_t)(now_ns - new_mapping->first_ns)};
    struct found_file found;
    _cleanup_close_ int fd = file_find(&search, &found);
    struct binary *binary;

    if (fd < 0)
        return NULL;
    /* Learning whether it may be held takes far longer than finding it, and would block umount. */
    if (!mount_is_permanent(found.mount))
        close_fd(&fd);
    binary = binary_cache_get(&binaries->cache, &found.version);
    if (!binary || !(needs_reading(binary, now_ns) || may_be_read_again(binary)))
        return binary;
    if (fd < 0 && mount_is_root_at(found.mount, &new_mapping->site)) {
        fd = open_files_find_again(file, &new_mapping->site, &found.version);
        if (fd >= 0 && !mount_may_be_held(fd, &new_mapping->site))
            close_fd(&fd);
    }
    open_files_put(&binaries->open_files, binary, take_fd(&fd), &new_mapping->site, now_ns);
    return binary;
}

void binaries_settle(struct binaries *binaries, const struct new_mapping *new_mapping)
{
    struct binary *binary = NULL;

    if (!streq(new_mapping->file->path, VDSO_MAP_NAME)) {
        binary = find_binary(binaries, new_mapping);
    } else if (new_mapping->site.end > UINT32_MAX) {
        binary = &binaries->cache.vdso;
        binary->users++;
    }
    mapped_file_settle(new_mapping->file, binary);
}

/* Whether the binary is being read. */
static bool order_reading(struct binaries *binaries, const struct binary_query *query)
{
    struct binary *binary = query->file->binary;

    if (query->time_ns < binary->retry_ns)
        return false;
    if (query->needs_table && !binary->wants_table)
        binary->wants_table = true;
    if (binary->queued || atomic_exchange(&binary->queued, true))
        return true;
    /* With a full queue, the held sample will order it again. */
    if (!add_job(&binaries->threads[THREAD_IDENTIFY], query->file, query->site, -1))
        binary->queued = false;
    return true;
}

static void want_rules(struct binaries *binaries, const struct binary_query *query)
{
    if (query->needs_table)
        binary_cache_want_rules(&binaries->cache, query->file->binary, &query->rules);
}

static enum unwind_code order_rules(struct binaries *binaries, const struct binary_query *query)
{
    const struct binary *binary = query->file->binary;
    bool is_ordered = is_table_ordered(binary->build);

    if (!is_ordered && query->time_ns < binary->table_due_ns)
        return UNWIND_CODE_UNREADABLE;
    want_rules(binaries, query);
    return is_ordered || order_reading(binaries, query) ? UNWIND_CODE_LOADING
                                                        : UNWIND_CODE_UNREADABLE;
}

static void note_use(struct binaries *binaries, const struct binary_query *query,
                     const struct unwind_table *table)
{
    struct binary *binary = query->file->binary;

    binary->build->last_used_ns = query->time_ns;
    if (unwind_table_pages(table) && build_note_use(binary->build)) {
        binary->wants_more_rules = true;
        order_reading(binaries, query);
    }
}

static enum unwind_code consult_build(struct binaries *binaries, const struct binary_query *query,
                                      struct build *build, const struct unwind_table **ret)
{
    const struct rules_request *rules = &query->rules;

    *ret = build->table;
    if (query->needs_table &&
        (!*ret || !unwind_table_covers(*ret, rules->address - rules->start + rules->file_offset)))
        return order_rules(binaries, query);
    if (lacks_symbols(query->file->binary, query->time_ns))
        order_reading(binaries, query);
    /* Seldom written, because every worker reads this cache line. */
    if (query->needs_table && query->time_ns > build->last_used_ns + NS_PER_SEC)
        note_use(binaries, query, *ret);
    return UNWIND_CODE_TABLE;
}

enum unwind_code binaries_consult(struct binaries *binaries, const struct binary_query *query,
                                  const struct unwind_table **ret)
{
    const struct mapped_file *file = query->file;

    if (!file->settled)
        return UNWIND_CODE_LOADING;
    switch (file->binary ? file->binary->state : BINARY_UNREADABLE) {
    case BINARY_IDENTIFIED:
        return consult_build(binaries, query, file->binary->build, ret);
    case BINARY_UNREAD:
        want_rules(binaries, query);
        /* Saving a part first would only be more work. */
        if (query->time_ns > query->started_ns + LASTING_NS)
            file->binary->wants_all_symbols = true;
        return order_reading(binaries, query) ? UNWIND_CODE_LOADING : UNWIND_CODE_UNREADABLE;
    default:
        return mapped_file_is_anonymous(file) ? UNWIND_CODE_ANONYMOUS : UNWIND_CODE_UNREADABLE;
    }
}

static bool symbols_need_frames(const struct binary *binary)
{
    enum binary_state state = binary->state;

    if (state == BINARY_IDENTIFIED)
        return !binary->build->has_all_symbols && !binary->wants_all_symbols;
    return state == BINARY_UNREAD;
}

bool mapped_file_needs_frames(const struct mapped_file *file)
{
    const struct binary *binary = file->settled ? file->binary : NULL;

    return binary &&
           (symbols_need_frames(binary) ||
            (binary->state == BINARY_IDENTIFIED && inline_demand_is_open(binary_inlines(binary))));
}

void binaries_note_frames(struct binaries *binaries, const struct binary_query *query,
                          const uint64_t *offsets, size_t count)
{
    struct binary *binary = query->file->binary;
    bool wants_symbols = symbols_need_frames(binary) && symbol_demand_add(binary, offsets, count);
    bool wants_inlines = inline_demand_add(binary_inlines(binary), offsets, count);

    if ((wants_symbols || wants_inlines) && needs_reading(binary, query->time_ns))
        order_reading(binaries, query);
}

void binaries_await_identity(struct binaries *binaries, const struct mapped_file *file,
                             uint64_t deadline_ns)
{
    if (file->settled && file->binary && file->binary->state == BINARY_UNREAD)
        work_queue_wait(binaries->threads[THREAD_IDENTIFY].queue, NEVER, deadline_ns);
}

bool binaries_await_symbols(struct binaries *binaries, uint64_t deadline_ns)
{
    if (!work_queue_wait(binaries->threads[THREAD_IDENTIFY].queue, NEVER, deadline_ns) ||
        !work_queue_wait(binaries->threads[THREAD_SYMBOLS].queue, NEVER, deadline_ns))
        return false;
    work_queue_wait(binaries->threads[THREAD_INLINES].queue, NEVER,
                    MIN(deadline_ns, monotonic_ns() + INLINES_AWAITED_NS));
    return true;
}

static void drain(struct loader_thread *thread, uint64_t deadline_ns)
{
    loader_lift_budget(thread->loader, true);
    work_queue_wait(thread->queue, FINISH_STEP_NS, deadline_ns);
    loader_lift_budget(thread->loader, false);
}

void binaries_finish_symbols(struct binaries *binaries)
{
    uint64_t deadline_ns = monotonic_ns() + FINISH_MAX_NS;

    drain(&binaries->threads[THREAD_IDENTIFY], deadline_ns);
    drain(&binaries->threads[THREAD_SYMBOLS], deadline_ns);
    drain(&binaries->threads[THREAD_INLINES], MIN(deadline_ns, monotonic_ns() + FINISH_STEP_NS));
}
