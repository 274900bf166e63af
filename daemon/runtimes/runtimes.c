/*
 * A mapped file that may hold a runtime is a candidate: at once if its name suggests so, and
 * otherwise at its first sample. A reader looks for each walker's symbol in it, loads the build's
 * layout and attaches. Locks are taken in this order: `tracker_guard`, the tracker's, `lock`.
 */
#include "runtimes/runtimes.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "runtimes/functions.h"
#include "runtimes/loaded_elf.h"
#include "runtimes/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

extern const struct runtime_walker hotspot_walker;
extern const struct runtime_walker php_walker;
extern const struct runtime_walker python_walker;
extern const struct runtime_walker v8_walker;

static const struct runtime_walker *const walkers[] = {
    &hotspot_walker,
    &php_walker,
    &python_walker,
    &v8_walker,
};

#define CANDIDATES_MAX 64
#define PLAIN_FILES_MAX 65536

/* A runtime that is still starting is tried again, and after the longest delay only if sampled. */
#define RETRY_FIRST_NS (2 * NS_PER_MS)
#define RETRY_MAX_NS NS_PER_SEC

/* Builds that no process runs are kept for the next, up to this many in all. */
#define BUILDS_KEPT 64

/* Other processes have their turn after so many code objects. */
#define ANSWERS_PER_TURN 64

struct candidate {
    char *path;
    uint64_t file, start, offset;
    bool is_settled;
};

struct build_entry {
    size_t references; /* under the lock */
    const struct runtime_walker *walker;
    struct runtime_build build;
};

struct followed {
    atomic_uint references;
    struct runtimes *runtimes; /* a reference */
    uint32_t pid;
    uint64_t image, found_ns;
    struct reader_queue queue;
    struct reader_task probe_task, answer_task, trim_task;
    atomic_bool is_answering, is_trimming, is_ended;
    atomic_bool is_sampled, awaits_sample, is_expected;
    atomic_bool is_withdrawn; /* from the BPF program, as no session wants it any more */
    const struct runtime_walker *_Atomic walker;
    struct runtime_function *_Atomic refusal;
    atomic_size_t own_bytes, name_bytes;
    struct chain chain;

    /* Under the lock. */
    ARRAY(struct candidate) candidates;
    struct build_entry *build;
    bool is_scheduled; /* it is in `scheduled`, or its probe task is out */
    bool has_user;
    uint64_t due_ns, delay_ns;

    /* The reader's. */
    int memory_fd;
    struct runtime_process *process;
    struct runtime_binary binary;
    void *state;
};

struct runtimes {
    atomic_uint references; /* a stuck reader outlasts the owner */
    struct readers *readers;
    struct chain_probe *probe;
    pthread_t thread;
    bool started;
    int doorbell;
    atomic_bool stopping, must_review;
    atomic_size_t own_bytes, job_bytes;

    pthread_rwlock_t tracker_guard;
    struct tracker *tracker; /* NULL once it may be gone */

    pthread_mutex_t lock;
    struct map processes;               /* a reference to each, by image */
    ARRAY(struct followed *) scheduled; /* references */
    ARRAY(const struct runtimes_watcher *) watchers;
    struct map builds;
    struct map plain_files; /* a set of those that hold no runtime, by file and user */
};

#define followed_of(task, member) \
    ((struct followed *)((char *)(task)-offsetof(struct followed, member)))

/* Lifetimes */

static void build_unref(struct build_entry *entry)
{
    if (!entry || --entry->references)
        return;
    free(entry->build.layout);
    free(entry);
}

static void forget_builds(struct runtimes *runtimes)
{
    map_for_each (slot, &runtimes->builds)
        build_unref(slot->value);
    map_done(&runtimes->builds);
}

static void runtimes_unref(struct runtimes *runtimes)
{
    if (--runtimes->references)
        return;
    readers_free(runtimes->readers);
    chain_probe_free(runtimes->probe);
    forget_builds(runtimes);
    map_done(&runtimes->plain_files);
    map_done(&runtimes->processes);
    array_free(&runtimes->scheduled);
    array_free(&runtimes->watchers);
    close_fd(&runtimes->doorbell);
    free(runtimes);
}

static struct followed *followed_ref(struct followed *followed)
{
    followed->references++;
    return followed;
}

static void release_build(struct runtimes *runtimes, struct build_entry *entry)
{
    SCOPED_LOCK(&runtimes->lock);
    build_unref(entry);
}

/* Hold no lock of ours. */
static void followed_unref(struct followed *followed)
{
    struct runtimes *runtimes = followed->runtimes;

    if (--followed->references)
        return;
    chain_probe_remove(runtimes->probe, followed->pid, followed->image);
    if (followed->state)
        followed->build->walker->detach(followed->state);
    chain_done(&followed->chain);
    runtime_process_free(followed->process);
    runtime_function_unref(followed->refusal);
    release_build(runtimes, followed->build);
    array_for_each (candidate, &followed->candidates)
        free(candidate->path);
    array_free(&followed->candidates);
    close_fd(&followed->memory_fd);
    runtimes->own_bytes -= followed->own_bytes;
    free(followed);
    runtimes_unref(runtimes);
}

/* Reading. All of this runs on reader threads. */

static const struct host_state *lock_tracker(struct runtimes *runtimes, bool catches_up)
{
    pthread_rwlock_rdlock(&runtimes->tracker_guard);
    if (!runtimes->tracker) {
        pthread_rwlock_unlock(&runtimes->tracker_guard);
        return NULL;
    }
    if (catches_up)
        tracker_catch_up(runtimes->tracker, monotonic_ns());
    return tracker_lock(runtimes->tracker);
}

static void unlock_tracker(struct runtimes *runtimes)
{
    tracker_unlock(runtimes->tracker);
    pthread_rwlock_unlock(&runtimes->tracker_guard);
}

static bool is_running(const struct followed *followed)
{
    const struct host_state *state = lock_tracker(followed->runtimes, true);
    const struct image *image;
    bool runs;

    if (!state)
        return false;
    image = process_table_current_image(&state->table, followed->pid);
    runs = image && image->life.serial == followed->image && image->life.exited_ns == TIME_NEVER;
    unlock_tracker(followed->runtimes);
    return runs;
}

static bool read_memory(void *context, uint64_t address, void *out, size_t size)
{
    const struct followed *followed = context;

    return !followed->is_ended &&
           pread(followed->memory_fd, out, size, (off_t)address) == (ssize_t)size;
}

/* The descriptor stays with one address space, so it never reads the pid's next program. */
static bool open_memory(struct followed *followed)
{
    char path[32];

    if (followed->memory_fd < 0)
        followed->memory_fd = open(text_format(path, sizeof(path), "/proc/%u/mem", followed->pid),
                                   O_RDONLY | O_CLOEXEC);
    return followed->memory_fd >= 0 && is_running(followed);
}

static struct build_entry *find_build(struct runtimes *runtimes, uint64_t key)
{
    SCOPED_LOCK(&runtimes->lock);
    struct build_entry *entry = map_get(&runtimes->builds, key);

    if (entry)
        entry->references++;
    return entry;
}

static void keep_build(struct runtimes *runtimes, uint64_t key, struct build_entry *entry)
{
    SCOPED_LOCK(&runtimes->lock);

    if (runtimes->builds.count >= BUILDS_KEPT)
        forget_builds(runtimes);
    entry->references++;
    build_unref(map_put(&runtimes->builds, key, entry));
}

static void set_build(struct followed *followed, struct build_entry *entry)
{
    SCOPED_LOCK(&followed->runtimes->lock);

    build_unref(followed->build);
    followed->build = entry;
}

static int load_build(struct followed *followed, const struct runtime_walker *walker, uint64_t key)
{
    struct build_entry *entry = find_build(followed->runtimes, key);
    int r = 0;

    if (!entry) {
        entry = xnew(struct build_entry);
        *entry = (struct build_entry){.references = 1, .walker = walker};
        r = walker->load(followed->process, &followed->binary, &entry->build);
        /* Reads fail when the process ends, and what came of them must not serve others. */
        if (!is_running(followed))
            r = -EAGAIN;
        if (r >= 0)
            keep_build(followed->runtimes, key, entry);
    }
    set_build(followed, entry);
    return r;
}

static void refuse(struct followed *followed, const char *reason)
{
    const struct build_entry *entry = followed->build;
    _cleanup_free_ char *text =
        xasprintf("%s %s has only native frames: %s", entry->walker->name,
                  entry->build.version[0] ? entry->build.version : "of an unknown version", reason);

    followed->refusal = runtime_functions_add(LANGUAGE_NONE, text, "");
}

static int attach_state(struct followed *followed)
{
    void *state = NULL;
    int r;

    runtime_process_begin_call(followed->process);
    r = followed->build->walker->attach(followed->process, &followed->binary,
                                        followed->build->build.layout, &state);
    followed->state = r < 0 ? NULL : state;
    return r;
}

static int enter_probe(struct followed *followed)
{
    struct chain_target target = {followed->image, followed->found_ns,
                                  followed->chain.located.layout};

    return chain_probe_enter(followed->runtimes->probe, followed->pid, &target);
}

static int enter_chain(struct followed *followed, const struct runtime_walker *walker)
{
    chain_locate(&followed->chain, walker, followed->state);
    return enter_probe(followed);
}

/* False if the runtime is still starting. */
static bool attach(struct followed *followed, const struct runtime_walker *walker, uint64_t key)
{
    int r;

    runtime_process_set_language(followed->process, walker->language);
    r = load_build(followed, walker, key);
    if (r >= 0)
        r = attach_state(followed);
    if (r == -EAGAIN || (r < 0 && !is_running(followed)))
        return false;
    if (r < 0)
        refuse(followed, "this version is not supported");
    /* NOLINTNEXTLINE(misc-redundant-expression): the sides differ on other hosts */
    else if (walker->step && UNWIND_HOST_ARCH != UNWIND_ARCH_X86_64)
        refuse(followed, "it is supported only on x86-64");
    else if (walker->locate && (r = enter_chain(followed, walker)) < 0)
        refuse(followed, error_text(r));
    else
        followed->walker = walker;
    return true;
}

static uint64_t hash_file(const struct file_key *key)
{
    return hash_pair(hash_pair(key->device, key->inode), key->generation);
}

static void note_plain_file(struct runtimes *runtimes, uint64_t file, uid_t user)
{
    SCOPED_LOCK(&runtimes->lock);

    if (runtimes->plain_files.count >= PLAIN_FILES_MAX)
        map_done(&runtimes->plain_files);
    map_add_key(&runtimes->plain_files, hash_pair(file, user));
}

/* False if it should be tried again. */
static bool probe_candidate(struct followed *followed, const struct candidate *candidate)
{
    struct runtime_binary *binary = &followed->binary;
    uint64_t hash = 0;
    int r;

    runtime_process_begin_call(followed->process);
    r = loaded_elf_open(followed->process, candidate->start, candidate->offset, binary, &hash);
    binary->path = candidate->path;
    /* A process can change its copy, so only its own user's others learn from it. */
    hash = hash_pair(hash_pair(hash, candidate->file), followed->queue.user);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(walkers); i++)
        if (runtime_symbol(followed->process, binary, walkers[i]->symbol).address)
            return loaded_elf_is_mapped(followed->process, binary) &&
                   attach(followed, walkers[i], hash_pair(hash, i));
    if (r == -EAGAIN || !is_running(followed))
        return false;
    note_plain_file(followed->runtimes, candidate->file, followed->queue.user);
    return true;
}

static bool is_known(const struct followed *followed)
{
    return followed->walker || followed->refusal;
}

static bool get_candidate(struct followed *followed, size_t index, struct candidate *ret)
{
    SCOPED_LOCK(&followed->runtimes->lock);

    if (index >= followed->candidates.count || is_known(followed))
        return false;
    *ret = followed->candidates.items[index];
    return true;
}

static void settle_candidate(struct followed *followed, size_t index)
{
    SCOPED_LOCK(&followed->runtimes->lock);
    followed->candidates.items[index].is_settled = true;
}

static void run_probe(struct reader_task *task)
{
    struct followed *followed = followed_of(task, probe_task);
    bool is_open = open_memory(followed);
    struct candidate candidate;

    for (size_t i = 0; get_candidate(followed, i, &candidate); i++)
        if (!candidate.is_settled && (!is_open || probe_candidate(followed, &candidate)))
            settle_candidate(followed, i);
    if (!followed->walker)
        close_fd(&followed->memory_fd);
}

/* Under the lock. */
static void schedule(struct followed *followed, uint64_t due_ns)
{
    struct runtimes *runtimes = followed->runtimes;

    if (followed->is_scheduled || runtimes->stopping)
        return;
    followed->is_scheduled = true;
    followed->is_expected = followed->delay_ns < RETRY_MAX_NS;
    followed->awaits_sample = false;
    followed->due_ns = due_ns;
    array_push(&runtimes->scheduled, followed_ref(followed));
    doorbell_ring(runtimes->doorbell);
}

static void schedule_retry(struct followed *followed)
{
    SCOPED_LOCK(&followed->runtimes->lock);
    bool has_more = false;

    array_for_each (candidate, &followed->candidates)
        has_more |= !candidate->is_settled && !is_known(followed) && !followed->is_ended;
    followed->is_scheduled = false;
    followed->delay_ns = has_more ? CLAMP(2 * followed->delay_ns, RETRY_FIRST_NS, RETRY_MAX_NS) : 0;
    followed->due_ns = monotonic_ns() + followed->delay_ns;
    followed->awaits_sample = followed->delay_ns == RETRY_MAX_NS;
    if (has_more && !followed->awaits_sample)
        schedule(followed, followed->due_ns);
    else
        followed->is_expected = false;
}

static void finish_probe(struct reader_task *task)
{
    schedule_retry(followed_of(task, probe_task));
    followed_unref(followed_of(task, probe_task));
}

static size_t bytes_of(const struct followed *followed)
{
    return followed->own_bytes + followed->name_bytes;
}

static void measure(struct followed *followed)
{
    const struct runtime_walker *walker = followed->walker;
    size_t bytes = chain_bytes(&followed->chain) + runtime_process_own_bytes(followed->process);

    if (followed->state && walker->memory_bytes)
        bytes += walker->memory_bytes(followed->state);
    followed->runtimes->own_bytes += bytes - followed->own_bytes;
    followed->own_bytes = bytes;
    followed->name_bytes = runtime_process_name_bytes(followed->process);
}

static void forget_all(struct followed *followed)
{
    if (followed->state)
        followed->build->walker->detach(take_ptr(&followed->state));
    chain_clear(&followed->chain);
    runtime_process_forget_functions(followed->process);
    measure(followed);
}

static void run_trim(struct reader_task *task)
{
    forget_all(followed_of(task, trim_task));
}

static void finish_trim(struct reader_task *task)
{
    followed_of(task, trim_task)->is_trimming = false;
    followed_unref(followed_of(task, trim_task));
}

/* A reference. */
static struct followed *find_largest(struct followed *largest)
{
    SCOPED_LOCK(&largest->runtimes->lock);

    map_for_each (slot, &largest->runtimes->processes) {
        struct followed *other = slot->value;

        if (bytes_of(other) > bytes_of(largest) && !reader_queue_is_stuck(&other->queue))
            largest = other;
    }
    return followed_ref(largest);
}

static void keep_within_bounds(struct followed *followed)
{
    struct runtimes *runtimes = followed->runtimes;
    struct followed *largest;

    measure(followed);
    if (bytes_of(followed) > RUNTIMES_PROCESS_MAX_BYTES ||
        followed->name_bytes >= RUNTIME_PROCESS_NAMES_MAX_BYTES)
        forget_all(followed);
    if (runtimes_memory_bytes(runtimes) <= RUNTIMES_MAX_BYTES)
        return;
    largest = find_largest(followed);
    if (atomic_exchange(&largest->is_trimming, true))
        followed_unref(largest);
    else
        readers_add(runtimes->readers, &largest->queue, &largest->trim_task);
}

static bool has_state(struct followed *followed)
{
    return followed->state || (followed->walker && attach_state(followed) >= 0);
}

static void answer_soon(struct followed *followed)
{
    if (!atomic_exchange(&followed->is_answering, true))
        readers_add(followed->runtimes->readers, &followed_ref(followed)->queue,
                    &followed->answer_task);
}

static void run_answer(struct reader_task *task)
{
    struct followed *followed = followed_of(task, answer_task);
    int answers = 0;

    if (!has_state(followed)) {
        chain_clear(&followed->chain);
        return;
    }
    while (answers++ < ANSWERS_PER_TURN &&
           chain_answer(&followed->chain, followed->walker, followed->state, followed->process))
        ;
    keep_within_bounds(followed);
}

static void finish_answer(struct reader_task *task)
{
    struct followed *followed = followed_of(task, answer_task);

    followed->is_answering = false;
    if (!followed->runtimes->stopping && chain_has_questions(&followed->chain))
        answer_soon(followed);
    followed_unref(followed);
}

static void run_job(struct reader_task *task)
{
    struct runtime_job *job = (struct runtime_job *)task;
    struct followed *followed = job->followed;

    if (!has_state(followed))
        return;
    runtime_process_begin_call(followed->process);
    job->run(job, followed->walker, followed->state, followed->process);
    keep_within_bounds(followed);
}

static void finish_job(struct reader_task *task)
{
    struct runtime_job *job = (struct runtime_job *)task;
    struct followed *followed = job->followed;

    followed->runtimes->job_bytes -= job->bytes;
    job->finish(job);
    followed_unref(followed);
}

const struct image *runtime_job_lock(struct runtime_job *job, uint64_t time_ns)
{
    const struct followed *followed = job->followed;
    const struct host_state *state = lock_tracker(followed->runtimes, false);
    const struct image *image;
    bool in_doubt;

    if (!state)
        return NULL;
    image = process_table_find_image(&state->table, followed->pid, time_ns, &in_doubt);
    if (image && image->life.serial == followed->image)
        return image;
    unlock_tracker(followed->runtimes);
    return NULL;
}

void runtime_job_unlock(struct runtime_job *job)
{
    unlock_tracker(job->followed->runtimes);
}

/* Noticing, under the tracker's read or write lock */

/* Under the lock. NULL if there is no room. */
static struct followed *follow(struct runtimes *runtimes, const struct image *image)
{
    struct followed *followed = image->runtime;

    if (followed || runtimes->processes.count >= RUNTIMES_PROCESSES_MAX)
        return followed;
    followed = xnew(struct followed);
    followed->references = 1;
    followed->runtimes = runtimes;
    followed->pid = image->pid;
    followed->image = image->life.serial;
    followed->found_ns = monotonic_ns();
    followed->probe_task = (struct reader_task){.run = run_probe, .finish = finish_probe};
    followed->answer_task = (struct reader_task){.run = run_answer, .finish = finish_answer};
    followed->trim_task = (struct reader_task){.run = run_trim, .finish = finish_trim};
    followed->memory_fd = -1;
    followed->process = runtime_process_over(LANGUAGE_NONE, read_memory, followed);
    pthread_mutex_init(&followed->chain.lock, NULL);
    runtimes->references++;
    map_put(&runtimes->processes, followed->image, followed);
    ((struct image *)image)->runtime = followed;
    return followed;
}

/* Under the lock. */
static void add_candidate(struct followed *followed, const struct mapping *mapping)
{
    uint64_t file = hash_file(&mapping->file->key);

    if (!followed || is_known(followed) || followed->candidates.count >= CANDIDATES_MAX)
        return;
    array_for_each (known, &followed->candidates)
        if (known->file == file && known->start - known->offset == mapping->start - mapping->offset)
            return;
    array_push(&followed->candidates, (struct candidate){.file = file,
                                                         .path = xstrdup(mapping->file->path),
                                                         .start = mapping->start,
                                                         .offset = mapping->offset});
    schedule(followed, 0);
}

static bool has_runtime_name(const struct mapping *mapping)
{
    const char *name = mapping->file ? basename(mapping->file->path) : "";

    for (size_t i = 0; i < ARRAY_SIZE(walkers); i++)
        for (const char *const *start = walkers[i]->file_names; *start; start++)
            if (text_after_prefix(name, *start))
                return true;
    return false;
}

static void notice_mapping(void *context, struct image *image, const struct mapping *mapping)
{
    struct runtimes *runtimes = context;

    if (!has_runtime_name(mapping))
        return;

    SCOPED_LOCK(&runtimes->lock);
    add_candidate(follow(runtimes, image), mapping);
}

static struct followed *take_process(struct runtimes *runtimes, uint64_t image)
{
    SCOPED_LOCK(&runtimes->lock);
    return map_remove(&runtimes->processes, image);
}

static void notice_end(void *context, struct image *image)
{
    struct followed *followed = take_process(context, image->life.serial);

    followed->is_ended = true;
    followed_unref(followed);
}

static uid_t read_user(uint32_t pid)
{
    struct stat status = {0};
    char path[32];

    (void)stat(text_format(path, sizeof(path), "/proc/%u", pid), &status);
    return status.st_uid;
}

void runtimes_consider(struct runtimes *runtimes, const struct image *image,
                       const struct mapping *mapping)
{
    struct mapped_file *file = mapping->file;
    unsigned user = image->user;
    struct followed *followed;

    if ((user && file->plain_for == user) || file->path[0] != '/' ||
        image->life.exited_ns != TIME_NEVER || image->life.until_ns != TIME_NEVER)
        return;
    if (!user)
        ((struct image *)image)->user = user = read_user(image->pid) + 1;

    SCOPED_LOCK(&runtimes->lock);
    if (map_get(&runtimes->plain_files, hash_pair(hash_file(&file->key), user - 1))) {
        file->plain_for = user;
        return;
    }
    followed = follow(runtimes, image);
    if (followed)
        followed->is_sampled = true;
    add_candidate(followed, mapping);
}

/* Workers' calls */

bool followed_may_answer(struct followed *followed)
{
    if (reader_queue_is_stuck(&followed->queue))
        return false;
    if (followed->queue.waiting_ns)
        readers_check(followed->runtimes->readers);
    return true;
}

bool followed_note_sample(struct followed *followed)
{
    if (is_known(followed))
        return false;
    followed->is_sampled = true;
    if (followed->awaits_sample) {
        SCOPED_LOCK(&followed->runtimes->lock);
        schedule(followed, followed->due_ns);
    }
    return followed->is_expected && followed_may_answer(followed);
}

const struct runtime_walker *followed_walker(const struct followed *followed)
{
    return followed->walker;
}

uint64_t followed_refusal(const struct followed *followed)
{
    const struct runtime_function *refusal = followed->refusal;

    return refusal ? refusal->frame : 0;
}

static void review_soon(struct runtimes *runtimes)
{
    if (!atomic_exchange(&runtimes->must_review, true))
        doorbell_ring(runtimes->doorbell);
}

void followed_merge(struct followed *followed, struct chain_merge *merge)
{
    if (followed->is_withdrawn && !atomic_exchange(&followed->is_sampled, true))
        review_soon(followed->runtimes);
    if (merge->capture && merge->capture->image != followed->image)
        merge->capture = NULL;
    chain_merge(&followed->chain, merge);
    if (merge->has_questions)
        answer_soon(followed);
}

bool followed_submit(struct followed *followed, struct runtime_job *job)
{
    struct runtimes *runtimes = followed->runtimes;

    if (runtimes->job_bytes + job->bytes > RUNTIMES_JOBS_MAX_BYTES)
        return false;
    runtimes->job_bytes += job->bytes;
    job->task = (struct reader_task){.run = run_job, .finish = finish_job};
    job->followed = followed_ref(followed);
    readers_add_quietly(runtimes->readers, &followed->queue, &job->task);
    return true;
}

void runtimes_start_jobs(struct runtimes *runtimes)
{
    readers_wake(runtimes->readers);
}

/* The thread */

/* A reference, or NULL. */
static struct followed *find_process(struct runtimes *runtimes, uint64_t image)
{
    SCOPED_LOCK(&runtimes->lock);
    struct followed *followed = map_get(&runtimes->processes, image);

    return followed ? followed_ref(followed) : NULL;
}

/* A worker would ask the same, but perhaps seconds later. */
static void take_question(void *context, const struct chain_question *question)
{
    struct followed *followed = find_process(context, question->image);

    if (!followed)
        return;
    if (chain_ask(&followed->chain, question->code, question->fingerprint))
        answer_soon(followed);
    followed_unref(followed);
}

/* A reference, or NULL and the time of the next. */
static struct followed *take_due(struct runtimes *runtimes, uint64_t now_ns, uint64_t *ret_next_ns)
{
    SCOPED_LOCK(&runtimes->lock);

    *ret_next_ns = TIME_NEVER;
    array_for_each (item, &runtimes->scheduled) {
        struct followed *followed = *item;

        if (followed->due_ns <= now_ns) {
            *item = runtimes->scheduled.items[--runtimes->scheduled.count];
            return followed;
        }
        *ret_next_ns = MIN(*ret_next_ns, followed->due_ns);
    }
    return NULL;
}

/* Under the lock. */
static bool has_watcher(const struct followed *followed, const char *cgroup)
{
    array_for_each (watcher, &followed->runtimes->watchers)
        if ((*watcher)->wants((*watcher)->context, followed->pid, cgroup ?: ""))
            return true;
    return false;
}

/* If no session wants the process, it waits for a sample. Takes over the reference. */
static void start_probe(struct followed *followed)
{
    struct runtimes *runtimes = followed->runtimes;
    _cleanup_(buffer_done) struct buffer text = {0};
    const char *cgroup = followed->is_sampled ? NULL : cgroups_read_process(followed->pid, &text);
    bool is_wanted;

    if (!followed->has_user) {
        followed->queue.user = read_user(followed->pid);
        followed->has_user = true;
    }
    pthread_mutex_lock(&runtimes->lock);
    is_wanted = followed->is_sampled || has_watcher(followed, cgroup);
    followed->is_scheduled = is_wanted;
    followed->awaits_sample = !is_wanted;
    pthread_mutex_unlock(&runtimes->lock);
    if (is_wanted)
        readers_add(runtimes->readers, &followed->queue, &followed->probe_task);
    else
        followed_unref(followed);
}

static void review_process(struct followed *followed)
{
    struct runtimes *runtimes = followed->runtimes;
    _cleanup_(buffer_done) struct buffer text = {0};
    const char *cgroup = cgroups_read_process(followed->pid, &text);
    bool is_wanted;

    pthread_mutex_lock(&runtimes->lock);
    is_wanted = followed->is_sampled || has_watcher(followed, cgroup);
    pthread_mutex_unlock(&runtimes->lock);
    if (!is_wanted)
        chain_probe_remove(runtimes->probe, followed->pid, followed->image);
    else if (followed->is_withdrawn && enter_probe(followed) < 0)
        return;
    followed->is_withdrawn = !is_wanted;
}

/*
 * The BPF program runs at every sample of a CPU, whichever session wants it. So when the sessions
 * change, it is told again whom to read.
 */
static void review(struct runtimes *runtimes)
{
    _cleanup_(array_done) ARRAY(struct followed *) entered = {0};

    pthread_mutex_lock(&runtimes->lock);
    map_for_each (slot, &runtimes->processes) {
        const struct runtime_walker *walker = followed_walker(slot->value);

        if (walker && walker->locate)
            array_push(&entered, followed_ref(slot->value));
    }
    pthread_mutex_unlock(&runtimes->lock);
    array_for_each (followed, &entered) {
        review_process(*followed);
        followed_unref(*followed);
    }
}

static void *run(void *argument)
{
    struct runtimes *runtimes = argument;
    /* A failure is told when a process needs the probe. */
    int probe_fd = chain_probe_load(runtimes->probe) < 0 ? -1 : chain_probe_fd(runtimes->probe);

    while (!runtimes->stopping) {
        struct pollfd sources[] = {{.fd = runtimes->doorbell, .events = POLLIN},
                                   {.fd = probe_fd, .events = POLLIN}};
        uint64_t now_ns = monotonic_ns(), due_ns;
        struct followed *followed;

        if (atomic_exchange(&runtimes->must_review, false))
            review(runtimes);
        while ((followed = take_due(runtimes, now_ns, &due_ns)))
            start_probe(followed);
        if (readers_check(runtimes->readers))
            due_ns = MIN(due_ns, now_ns + READERS_PATIENCE_NS);
        (void)poll(sources, ARRAY_SIZE(sources),
                   due_ns == TIME_NEVER ? -1 : (int)((due_ns - now_ns) / NS_PER_MS + 1));
        if (sources[0].revents)
            doorbell_clear(runtimes->doorbell);
        if (sources[1].revents)
            chain_probe_take_questions(runtimes->probe);
    }
    return NULL;
}

/* The control thread's calls */

struct runtimes *runtimes_new(struct tracker *tracker)
{
    struct runtimes *runtimes = xnew(struct runtimes);

    runtimes->references = 1;
    runtimes->readers = readers_new();
    runtimes->probe = chain_probe_new(take_question, runtimes);
    runtimes->doorbell = -1;
    runtimes->tracker = tracker;
    pthread_rwlock_init(&runtimes->tracker_guard, NULL);
    pthread_mutex_init(&runtimes->lock, NULL);
    return runtimes;
}

void runtimes_free(struct runtimes *runtimes)
{
    struct followed *followed;
    uint64_t unused;

    runtimes->stopping = true;
    if (runtimes->started) {
        doorbell_ring(runtimes->doorbell);
        pthread_join(runtimes->thread, NULL);
        tracker_observe(runtimes->tracker, NULL);
    }
    readers_stop(runtimes->readers);
    pthread_rwlock_wrlock(&runtimes->tracker_guard);
    runtimes->tracker = NULL;
    pthread_rwlock_unlock(&runtimes->tracker_guard);
    while ((followed = take_due(runtimes, TIME_NEVER, &unused)))
        followed_unref(followed);
    runtimes_unref(runtimes);
}

static int start(struct runtimes *runtimes)
{
    int r = runtimes->doorbell < 0 ? doorbell_open(&runtimes->doorbell) : 0;

    if (r >= 0)
        r = thread_start(&runtimes->thread, "runtimes", run, runtimes);
    if (r < 0)
        return r;
    runtimes->started = true;
    tracker_observe(runtimes->tracker,
                    &(struct image_observer){notice_mapping, notice_end, runtimes});
    return 0;
}

static void add_watcher(struct runtimes *runtimes, const struct runtimes_watcher *watcher)
{
    SCOPED_LOCK(&runtimes->lock);

    array_push(&runtimes->watchers, watcher);
    map_for_each (slot, &runtimes->processes)
        if (((struct followed *)slot->value)->awaits_sample)
            schedule(slot->value, 0);
}

int runtimes_join(struct runtimes *runtimes, const struct runtimes_watcher *watcher)
{
    add_watcher(runtimes, watcher);
    if (!runtimes->started)
        return start(runtimes);
    review_soon(runtimes);
    return 0;
}

void runtimes_leave(struct runtimes *runtimes, const struct runtimes_watcher *watcher)
{
    SCOPED_LOCK(&runtimes->lock);

    array_for_each (joined, &runtimes->watchers) {
        if (*joined == watcher) {
            *joined = runtimes->watchers.items[--runtimes->watchers.count];
            break;
        }
    }
    map_for_each (slot, &runtimes->processes)
        ((struct followed *)slot->value)->is_sampled = false;
    if (runtimes->started)
        review_soon(runtimes);
}

struct chain_probe *runtimes_probe(struct runtimes *runtimes)
{
    return runtimes->probe;
}

uint64_t runtimes_memory_bytes(const struct runtimes *runtimes)
{
    return runtimes->own_bytes + runtime_functions_bytes();
}

/* Status lists this many builds. */
#define LISTED_MAX 64

json_object *runtimes_list(struct runtimes *runtimes)
{
    _cleanup_(map_done) struct map listed = {0};
    json_object *list = json_new_array();
    SCOPED_LOCK(&runtimes->lock);

    map_for_each (slot, &runtimes->processes) {
        const struct followed *followed = slot->value;
        const struct runtime_function *refusal = followed->refusal;
        const struct build_entry *entry = followed->build;
        json_object *item;
        uint64_t key;

        if (!is_known(followed) || followed->is_withdrawn)
            continue;
        key = hash_pair((uintptr_t)entry->walker, (uintptr_t)refusal);
        for (const char *at = entry->build.version; *at; at++)
            key = hash_pair(key, (uint8_t)*at);
        item = map_get(&listed, key);
        if (!item && listed.count == LISTED_MAX)
            continue;
        if (!item) {
            item = json_append(list, json_new_object());
            map_put(&listed, key, item);
            json_set_text(item, "name", entry->walker->name);
            json_set_text(item, "version", entry->build.version);
            if (refusal)
                json_set_text(item, "problem", refusal->name);
        }
        json_set_uint(item, "processes",
                      json_object_get_uint64(json_object_object_get(item, "processes")) + 1);
    }
    return list;
}
