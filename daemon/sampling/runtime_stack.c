#include "sampling/runtime_stack.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>

/* A sample that was dropped while it waited leaves its job behind. */
#define JOB_AGE_MAX_NS NS_PER_MIN
#define JOBS_PER_SWEEP 1024

/* Far less than the least room for deferred samples, which must not run out while readers sleep. */
#define UNSTARTED_MAX_BYTES (128 * KiB)

#define STATUS_MAX_BYTES MiB

/* Misses count once there are four, at more than one in a hundred samples. */
#define MISS_WEIGHT 100
#define MISS_SCORE_MAX (3 * MISS_WEIGHT + 1)

/* One sample, walked on a reader thread. It has its own copy, since the worker's may go. */
struct walk_job {
    struct runtime_job job;
    atomic_uint references; /* the worker's, and the reader's */
    atomic_bool is_done;
    struct binaries *binaries;
    size_t chain_max;
    struct ring_sample sample;
    void *sample_data;

    struct ring_wait wait;
    uint64_t image;

    /* Of a chain walker, or of a stack walker. NULL if it came to nothing. */
    struct chain_capture *capture;
    uint64_t *frames;
    size_t count;
    enum unwind_end end;
    bool incomplete;
};

static void job_unref(struct walk_job *job)
{
    if (!job || --job->references)
        return;
    free(job->sample_data);
    free(job->capture);
    free(job->frames);
    free(job);
}

void runtime_stack_done(struct runtime_stack *runtime)
{
    map_for_each (slot, &runtime->jobs)
        job_unref(slot->value);
    map_done(&runtime->jobs);
}

/* On a reader thread */

struct job_walk {
    struct walk_job *job;
    const struct runtime_walker *walker;
    void *state;
    struct user_stack stack;
    uint64_t frames[USER_FRAMES_MAX];
};

/* The walker may block, so the table is let go, and what was found in it is forgotten. */
static enum generated_step step_unlocked(void *context, struct generated_frame *frame,
                                         uint64_t *frames, size_t *count, size_t capacity)
{
    struct job_walk *walk = context;
    enum generated_step step;

    runtime_job_unlock(&walk->job->job);
    step = walk->walker->step(walk->state, frame, frames, count, capacity);
    walk->stack.image = runtime_job_lock(&walk->job->job, walk->job->sample.time_ns);
    walk->stack.mapping_count = 0;
    return walk->stack.image ? step : GENERATED_LOST;
}

static uint64_t status_number(const char *status, const char *field)
{
    const char *at = strstr(status, field);

    return at ? strtoull(at + strlen(field), NULL, 10) : 0;
}

/* A thread that has run since is either running or has been switched once more. */
static bool still_waits(const struct walk_job *job)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    const char *status;
    char path[64];

    text_format(path, sizeof(path), "/proc/%u/task/%u/status", job->sample.pid, job->sample.tid);
    if (read_file_at(AT_FDCWD, path, STATUS_MAX_BYTES, &text) < 0)
        return false;
    status = buffer_text(&text);
    return !strstr(status, "\nState:\tR") &&
           status_number(status, "\nvoluntary_ctxt_switches:") +
                   status_number(status, "\nnonvoluntary_ctxt_switches:") ==
               job->wait.switches;
}

static void run_capture(struct runtime_job *base, const struct runtime_walker *walker, void *state,
                        struct runtime_process *process)
{
    struct walk_job *job = (struct walk_job *)base;
    _cleanup_free_ struct chain_capture *capture = xmalloc(sizeof(*capture));
    struct runtime_chain located;

    if (job->references == 1)
        return;
    walker->locate(state, &located);
    chain_follow(process, &located.layout, job->wait.thread_pointer, capture);
    capture->image = job->image;
    if (still_waits(job))
        job->capture = xmemdup(capture, chain_capture_size(capture));
}

static void run_walk(struct runtime_job *base, const struct runtime_walker *walker, void *state,
                     struct runtime_process *process)
{
    struct walk_job *job = (struct walk_job *)base;
    _cleanup_free_ struct job_walk *walk = NULL;
    struct generated_walker generated;
    const struct image *image;

    (void)process;
    if (job->references == 1)
        return;
    walk = xnew(struct job_walk);
    walk->job = job;
    walk->walker = walker;
    walk->state = state;
    walk->stack.binaries = job->binaries;
    walk->stack.method = STACKS_UNWIND;
    walk->stack.chain_max = job->chain_max;
    generated = (struct generated_walker){step_unlocked, walk};
    job->sample.user.generated = &generated;
    if (walker->begin_sample)
        walker->begin_sample(state, job->sample.time_ns, job->sample.tid);
    image = runtime_job_lock(base, job->sample.time_ns);
    if (image)
        job->count = user_stack_walk(&walk->stack, &job->sample, image, walk->frames);
    job->sample.user.generated = NULL;
    if (!walk->stack.image)
        return;
    runtime_job_unlock(base);
    job->frames = xmemdup(walk->frames, job->count * sizeof(*job->frames));
    job->end = walk->stack.end;
    job->incomplete = walk->stack.incomplete;
}

static void finish_job(struct runtime_job *base)
{
    struct walk_job *job = (struct walk_job *)base;

    free(take_ptr(&job->sample_data));
    job->is_done = true;
    job_unref(job);
}

/* On the worker */

static uint64_t key_of(const struct ring_sample *sample)
{
    return hash_pair(sample->time_ns, sample->tid);
}

static void sweep_jobs(struct runtime_stack *runtime, uint64_t now_ns)
{
    _cleanup_(array_done) ARRAY(uint64_t) old = {0};

    map_for_each (slot, &runtime->jobs)
        if (((struct walk_job *)slot->value)->sample.time_ns + JOB_AGE_MAX_NS < now_ns)
            array_push(&old, slot->key);
    array_for_each (key, &old)
        job_unref(map_remove(&runtime->jobs, *key));
}

void runtime_stack_start_jobs(struct runtime_stack *runtime)
{
    runtime->unstarted_bytes = 0;
    if (runtime->runtimes)
        runtimes_start_jobs(runtime->runtimes);
}

/* Takes over the job. False if it will never be done. */
static bool submit(struct runtime_stack *runtime, struct followed *followed, struct walk_job *job)
{
    struct ring_sample sample = job->sample;

    runtime->unstarted_bytes += job->job.bytes;
    job->references = 2;
    job->job.finish = finish_job;
    if (!followed_submit(followed, &job->job)) {
        free(job->sample_data);
        free(job);
        return false;
    }
    if (sample.wait || runtime->unstarted_bytes >= UNSTARTED_MAX_BYTES)
        runtime_stack_start_jobs(runtime);
    job_unref(map_put(&runtime->jobs, key_of(&sample), job));
    if (runtime->jobs.count % JOBS_PER_SWEEP == 0)
        sweep_jobs(runtime, sample.time_ns);
    return true;
}

static struct walk_job *new_capture_job(const struct user_stack *stack)
{
    const struct ring_sample *sample = stack->sample;
    struct walk_job *job = xnew(struct walk_job);

    *job = (struct walk_job){.job = {.bytes = sizeof(*job), .run = run_capture},
                             .sample = *sample,
                             .wait = *sample->wait,
                             .image = stack->image->life.serial};
    return job;
}

static struct walk_job *new_walk_job(const struct user_stack *stack)
{
    const struct unwind_sample *user = &stack->sample->user;
    size_t registers = ring_sample_register_count(stack->sample) * sizeof(uint64_t);
    size_t chain = user->chain_length * sizeof(uint64_t);
    struct walk_job *job = xnew(struct walk_job);
    uint8_t *data = xmalloc(registers + chain + user->stack_size);

    *job = (struct walk_job){
        .job = {.bytes = registers + chain + user->stack_size, .run = run_walk},
        .binaries = stack->binaries,
        .chain_max = stack->chain_max,
        .sample = *stack->sample,
        .sample_data = data,
    };
    job->sample.user.registers = memcpy(data, user->registers, registers);
    job->sample.user.chain = chain ? memcpy(data + registers, user->chain, chain) : NULL;
    job->sample.user.stack = memcpy(data + registers + chain, user->stack, user->stack_size);
    return job;
}

bool runtime_stack_is_pending(struct runtime_stack *runtime, const struct ring_sample *sample,
                              const struct image *image)
{
    const struct walk_job *job =
        runtime->jobs.count ? map_get(&runtime->jobs, key_of(sample)) : NULL;

    return job && !job->is_done && image && image->runtime && followed_may_answer(image->runtime);
}

void runtime_stack_forget(struct runtime_stack *runtime, const struct ring_sample *sample)
{
    if (runtime->jobs.count)
        job_unref(map_remove(&runtime->jobs, key_of(sample)));
}

static size_t mark_cut(struct runtime_stack *runtime, const struct runtime_walker *walker,
                       uint64_t *frames, size_t count)
{
    /* The outermost frame makes room, with the functions that run in it. */
    if (count == USER_FRAMES_MAX)
        for (count--; count > 1 && is_runtime_frame(frames[count - 1]);)
            count--;
    frames[count++] = runtime_frame_of(walker->language, RUNTIME_FUNCTION_TRUNCATED);
    runtime->has_frames = true;
    return count;
}

static bool has_unnamed_frame(const uint64_t *frames, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_runtime_frame(frames[i]) &&
            runtime_frame_function(frames[i]) == RUNTIME_FUNCTION_UNNAMED)
            return true;
    return false;
}

static void note_misses(struct runtime_stack *runtime, const struct ring_sample *sample,
                        bool is_miss)
{
    if (!is_miss) {
        runtime->miss_score -= runtime->miss_score > 0;
        return;
    }
    runtime->miss_score = MIN(runtime->miss_score + MISS_WEIGHT, MISS_SCORE_MAX);
    if (runtime->miss_score == MISS_SCORE_MAX)
        runtime->missed_ns = MAX(runtime->missed_ns, sample->time_ns);
}

/* The native walk has met generated code, which only the walker can cross. */
static size_t walk_on_stack(struct runtime_stack *runtime, struct user_stack *stack,
                            struct followed *followed, uint64_t *frames, size_t count)
{
    const struct walk_job *job = map_get(&runtime->jobs, key_of(stack->sample));
    bool is_done = job && job->is_done;

    runtime->generated_ns = MAX(runtime->generated_ns, stack->sample->time_ns);
    if (is_done && job->frames) {
        count = job->count;
        memcpy(frames, job->frames, count * sizeof(*frames));
        user_stack_adopt(stack, frames, count, job->end);
        runtime->has_frames = true;
        note_misses(runtime, stack->sample, has_unnamed_frame(frames, count));
    }
    if (!job || (is_done && job->incomplete))
        stack->incomplete |=
            followed_may_answer(followed) && submit(runtime, followed, new_walk_job(stack));
    return runtime->has_frames && !stack->cut
               ? count
               : mark_cut(runtime, followed_walker(followed), frames, count);
}

static size_t merge_chain(struct runtime_stack *runtime, struct user_stack *stack,
                          struct followed *followed, uint64_t *frames, size_t count)
{
    const struct ring_wait *wait = stack->sample->wait;
    uint64_t native[USER_FRAMES_MAX];
    struct chain_merge merge = {
        .capture = stack->sample->capture,
        .time_ns = stack->sample->time_ns,
        .lock = wait ? wait->lock : 0,
        .native = memcpy(native, frames, count * sizeof(*frames)),
        .native_count = count,
        .native_is_cut = stack->cut,
        .frames = frames,
        .capacity = USER_FRAMES_MAX,
    };

    if (wait && wait->switches) {
        const struct walk_job *job = map_get(&runtime->jobs, key_of(stack->sample));

        if (!job)
            stack->incomplete |=
                followed_may_answer(followed) && submit(runtime, followed, new_capture_job(stack));
        else if (job->is_done)
            merge.capture = job->capture;
    }
    followed_merge(followed, &merge);
    stack->incomplete |= merge.awaits_names && followed_may_answer(followed);
    runtime->has_frames = merge.count > count;
    return merge.count;
}

static void consider_files(struct runtime_stack *runtime, const struct user_stack *stack)
{
    for (size_t i = 0; i < stack->mapping_count; i++) {
        const struct mapping *mapping = stack->mappings[i].mapping;

        if (mapping->file)
            runtimes_consider(runtime->runtimes, stack->image, mapping);
    }
}

size_t runtime_stack_walk(struct runtime_stack *runtime, struct user_stack *stack,
                          const struct ring_sample *sample, const struct image *image,
                          uint64_t *frames)
{
    size_t count = user_stack_walk(stack, sample, image, frames);
    const struct runtime_walker *walker;
    struct followed *followed;

    runtime->has_frames = false;
    runtime->refusal = 0;
    if (!runtime->runtimes || !image)
        return count;
    followed = image->runtime;
    if (!followed || !(followed_walker(followed) || followed_refusal(followed))) {
        consider_files(runtime, stack);
        followed = image->runtime;
    }
    if (!followed)
        return count;
    stack->incomplete |= followed_note_sample(followed);
    runtime->refusal = followed_refusal(followed);
    walker = followed_walker(followed);
    if (walker && walker->locate)
        return merge_chain(runtime, stack, followed, frames, count);
    if (walker && (stack->runs_jit || (stack->lacks_rules && walker->has_bare_code)) &&
        stack->method == STACKS_UNWIND && !stack->relies_on_chain &&
        sample->user.abi == PERF_SAMPLE_REGS_ABI_64 && sample->user.stack)
        return walk_on_stack(runtime, stack, followed, frames, count);
    return count;
}
