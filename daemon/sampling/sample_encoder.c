#include "sampling/sample_encoder.h"

#include "base/text.h"
#include "names/names.h"
#include "symbols/kallsyms.h"

/* What perf would show instead is the name of the task that last had the id, or "swapper". */
#define UNKNOWN_COMM "[unknown]"

/* Stands for an address in no known mapping, which may be any pointer that the stack held. */
#define UNKNOWN_USER_FRAME 0x400

/* One sample on its way into the builder. */
struct translation {
    struct sample_encoder *sample_encoder;
    const struct ring_sample *sample;
    const struct image *image;
    uint64_t time_ns, cgroup;
    const struct stored_sample *record;
    const uint64_t *kernel_frames; /* in the record */
    size_t user_count;
    bool has_perf_map;
    bool is_premature; /* it would come out better later */
};

static bool is_idle_task(const struct capture_plan *plan, const struct ring_sample *sample)
{
    /* Tasks outside our pid namespace have pid 0 as well. */
    if (!plan->in_pid_namespace)
        return true;
    if (!plan->kernel.core.end)
        return !ring_sample_has_user_part(sample);
    return kernel_text_is_idle_task(&plan->kernel, sample->kernel_frames, sample->kernel_count);
}

static bool is_halted(const struct capture_plan *plan, const struct ring_sample *sample)
{
    if (!plan->kernel.halt.end)
        return true;
    return kernel_text_is_halted(&plan->kernel, sample->kernel_frames, sample->kernel_count);
}

enum sample_kind sample_encoder_classify(const struct sample_encoder *sample_encoder,
                                         struct ring_sample *sample)
{
    const struct capture_plan *plan = sample_encoder->plan;

    if (sample->pid == PID_NONE || (sample->pid == 0 && !is_idle_task(plan, sample)))
        sample->pid = sample->tid = PID_NONE;
    if (sample->pid == 0 && !plan->settings.idle && is_halted(plan, sample))
        return SAMPLE_HALTED;
    return plan->settings.pid && sample->pid != plan->settings.pid ? SAMPLE_OF_ANOTHER
                                                                   : SAMPLE_WANTED;
}

static bool has_process(const struct ring_sample *sample)
{
    return sample->pid != 0 && sample->pid != PID_NONE;
}

static bool has_user_stack(const struct translation *work)
{
    const struct ring_sample *sample = work->sample;

    if (sample->mode != PERF_RECORD_MISC_KERNEL)
        return sample->mode == PERF_RECORD_MISC_USER;
    if (work->image && sample->time_ns < work->image->exec_until_ns)
        return false;
    return has_process(sample) && ring_sample_has_user_part(sample);
}

static uint64_t rebase_kernel_frame(struct translation *work, uint64_t address)
{
    struct sample_encoder *sample_encoder = work->sample_encoder;
    struct address_range core = sample_encoder->plan->kernel.core;

    if (range_holds(core, address))
        return address - core.start + STORED_KERNEL_START;
    if (!core.end)
        return UNKNOWN_KERNEL_FRAME;
    return kernel_places_rebase(names_kernel_places(sample_encoder->world->names),
                                &sample_encoder->kernel_places, address, work->sample->time_ns,
                                &work->is_premature);
}

static size_t stored_kernel_count(const struct translation *work)
{
    return work->sample_encoder->plan->stacks == STACKS_NONE
               ? 0
               : MIN(work->sample->kernel_count, KERNEL_FRAMES_MAX);
}

static uint64_t *append_kernel_frames(struct translation *work, uint64_t *chain)
{
    const struct ring_sample *sample = work->sample;
    size_t count = stored_kernel_count(work);

    if (sample->mode != PERF_RECORD_MISC_KERNEL)
        return chain;
    *chain++ = (uint64_t)PERF_CONTEXT_KERNEL;
    work->kernel_frames = chain;
    for (size_t i = 0; i < count; i++)
        *chain++ = rebase_kernel_frame(work, sample->kernel_frames[i]);
    if (!count)
        *chain++ = rebase_kernel_frame(work, sample->ip);
    return chain;
}

static void judge_anonymous_code(struct translation *work)
{
    struct sample_encoder *sample_encoder = work->sample_encoder;
    struct names *names = sample_encoder->world->names;
    uint64_t image = work->image->life.serial, time_ns = work->sample->time_ns;
    struct jit_verdict verdict =
        jit_verdicts_get(names_jit_verdicts(names), &sample_encoder->verdicts, image, time_ns);

    work->has_perf_map = verdict.has_perf_map;
    if (time_ns < verdict.until_ns)
        return;
    names_follow_jit(names, (int32_t)work->sample->pid, image);
    work->is_premature = true;
}

static uint64_t bias_of(const struct translation *work, const struct stack_mapping *used)
{
    return used->code == UNWIND_CODE_ANONYMOUS && work->has_perf_map ? 0 : used->mapping->bias;
}

static uint64_t *rebase_user_frames(const struct translation *work, const uint64_t *frames,
                                    size_t count, uint64_t *out)
{
    uint64_t start = 0, size = 0, bias = 0; /* a caller tends to be in its callee's mapping */

    for (size_t i = 0; i < count; i++) {
        if (frames[i] - start >= size) {
            const struct stack_mapping *used =
                user_stack_mapping_at(&work->sample_encoder->stack, frames[i]);

            if (!used) {
                *out++ = UNKNOWN_USER_FRAME;
                continue;
            }
            start = used->mapping->start;
            size = used->mapping->end - start;
            bias = bias_of(work, used);
        }
        *out++ = frames[i] + bias;
    }
    return out;
}

static uint64_t *append_user_frames(struct translation *work, uint64_t *chain)
{
    struct user_stack *stack = &work->sample_encoder->stack;
    uint64_t *frames = work->sample_encoder->user_frames;

    if (!has_user_stack(work))
        return chain;
    *chain++ = (uint64_t)PERF_CONTEXT_USER;
    work->user_count = user_stack_walk(stack, work->sample, work->image, frames);
    work->is_premature |= stack->incomplete;
    if (stack->runs_jit && work->image)
        judge_anonymous_code(work);
    chain = rebase_user_frames(work, frames, work->user_count, chain);
    if (stack->cut && has_process(work->sample))
        *chain++ = TRUNCATED_FRAME;
    return chain;
}

/* After the user frames, whose walk finds its mapping. */
static uint64_t rebase_ip(struct translation *work)
{
    uint64_t ip = UNKNOWN_USER_FRAME;

    if (work->sample->mode == PERF_RECORD_MISC_KERNEL)
        return rebase_kernel_frame(work, work->sample->ip);
    if (work->sample->mode == PERF_RECORD_MISC_USER)
        rebase_user_frames(work, &work->sample->ip, 1, &ip);
    return ip;
}

/* Writes the record without committing it. */
static void write_record(struct translation *work)
{
    const struct sample_encoder *sample_encoder = work->sample_encoder;
    const struct ring_sample *sample = work->sample;
    struct stored_sample *record = builder_room(sample_encoder->builder);
    uint64_t *count = (uint64_t *)(record + 1);
    uint64_t *end = append_user_frames(work, append_kernel_frames(work, count + 1));

    *count = (uint64_t)(end - (count + 1));
    if (sample_encoder->plan->stacks == STACKS_NONE)
        end = count;
    *end++ = work->cgroup;
    work->record = record;
    *record = (struct stored_sample){
        .header = {PERF_RECORD_SAMPLE, sample->mode,
                   (uint16_t)((uint8_t *)end - (uint8_t *)record)},
        .id = STORED_EVENT_ID,
        .ip = rebase_ip(work),
        .pid = sample->pid,
        .tid = sample->tid,
        .time_ns = work->time_ns,
        .cpu = sample_encoder->cpu,
        .period = sample->period,
    };
}

/* For what belongs to the sample's process. */
static struct touch *touch_in_image(const struct translation *work, enum touch_kind kind,
                                    uint64_t identity, bool *ret_new)
{
    uint64_t image = work->image ? work->image->life.serial : 0;
    struct touch *touch = builder_touch(work->sample_encoder->builder, kind, image,
                                        image ? identity : hash_pair(work->sample->pid, identity),
                                        work->time_ns, ret_new);

    touch->pid = work->sample->pid;
    return touch;
}

static void touch_value(const struct translation *work, enum touch_kind kind, uint64_t value)
{
    bool is_new;

    builder_touch(work->sample_encoder->builder, kind, 0, value, work->time_ns, &is_new)->value =
        value;
}

static const struct task *find_task(const struct translation *work, uint32_t tid)
{
    struct task_ids ids = {work->sample->pid, tid};

    return work->image
               ? table_find_task(&work->sample_encoder->world->table, ids, work->sample->time_ns)
               : NULL;
}

static void touch_thread(const struct translation *work)
{
    uint32_t pid = work->sample->pid, tid = work->sample->tid == PID_NONE ? pid : work->sample->tid;
    const struct task *first = find_task(work, pid);
    const struct task *own = tid == pid ? first : find_task(work, tid);
    uint64_t identity = hash_pair(own ? own->life.serial << 1 : (uint64_t)tid << 1 | 1,
                                  first ? first->life.serial : 0);
    bool is_new;
    struct touch *touch = touch_in_image(work, TOUCH_THREAD, identity, &is_new);

    if (!is_new)
        return;
    touch->thread.tid = tid;
    text_copy(touch->thread.comm, COMM_SIZE, own ? own->comm : UNKNOWN_COMM);
    text_copy(touch->thread.process_comm, COMM_SIZE, first ? first->comm : UNKNOWN_COMM);
}

static void touch_mapping(const struct translation *work, const struct stack_mapping *used,
                          bool cut_the_stack)
{
    const struct mapping *mapping = used->mapping;
    uint64_t bias = bias_of(work, used);
    bool is_new;
    struct touch *touch =
        touch_in_image(work, TOUCH_MAPPING, mapping->serial << 1 | !bias, &is_new);

    if (is_new) {
        touch->mapping = (__typeof__(touch->mapping)){
            mapping->serial, mapping->start + bias,          mapping->end + bias,
            mapping->offset, mapped_file_ref(mapping->file), 0};
        if (used->code == UNWIND_CODE_ANONYMOUS)
            names_follow_jit(work->sample_encoder->world->names, (int32_t)touch->pid, touch->image);
    }
    touch->mapping.stacks_cut += cut_the_stack;
}

static void touch_jit_frames(const struct translation *work, const uint64_t *frames, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct stack_mapping *used =
            user_stack_mapping_at(&work->sample_encoder->stack, frames[i]);
        struct touch *touch;
        uint64_t stored;
        bool is_new;

        if (!used || used->code != UNWIND_CODE_ANONYMOUS)
            continue;
        stored = frames[i] + bias_of(work, used);
        touch = touch_in_image(work, TOUCH_JIT_ADDRESS, stored, &is_new);
        touch->address.real = frames[i];
        touch->address.stored = stored;
    }
}

/* So that the functions which hold them are saved. */
static void note_frames(const struct translation *work, const struct mapping *mapping,
                        const uint64_t *frames)
{
    const struct ring_sample *sample = work->sample;
    struct binary_query query = {
        .file = mapping->file,
        .site = {sample->pid, sample->tid, work->image->parent_pid, mapping->start, mapping->end},
        .time_ns = sample->time_ns,
    };
    uint64_t offsets[USER_FRAMES_MAX + 1];
    size_t count = 0;

    /* A precise event's address may differ from the first frame. */
    for (size_t i = 0; i <= work->user_count; i++) {
        uint64_t address = i < work->user_count ? frames[i] : sample->ip;

        if (address >= mapping->start && address < mapping->end)
            offsets[count++] = address - mapping->start + mapping->offset;
    }
    binaries_note_frames(work->sample_encoder->stack.binaries, &query, offsets, count);
}

static void touch_user_stack(const struct translation *work)
{
    const struct user_stack *stack = &work->sample_encoder->stack;
    /* Without stacks the frames were not kept. */
    const uint64_t *frames =
        stack->method == STACKS_NONE ? &work->sample->ip : work->sample_encoder->user_frames;
    const struct stack_mapping *culprit = NULL;
    bool is_new;

    if (stack->cut) {
        culprit = user_stack_mapping_at(stack, frames[work->user_count - 1]);
        touch_in_image(work, TOUCH_TRUNCATED, 0, &is_new);
    }
    for (size_t i = 0; i < stack->mapping_count; i++) {
        const struct mapping *mapping = stack->mappings[i].mapping;

        touch_mapping(work, &stack->mappings[i], &stack->mappings[i] == culprit);
        if (mapping->file && mapped_file_needs_frames(mapping->file))
            note_frames(work, mapping, frames);
    }
    if (stack->runs_jit)
        touch_jit_frames(work, frames, work->user_count);
    if (stack->method == STACKS_UNWIND)
        builder_counts(work->sample_encoder->builder)->stacks_by_end[stack->end]++;
}

static void touch_kernel_address(const struct translation *work, uint64_t real, uint64_t stored)
{
    struct touch *touch;
    bool is_new;

    if (range_holds(work->sample_encoder->plan->kernel.core, real))
        return;
    touch = builder_touch(work->sample_encoder->builder, TOUCH_KERNEL_ADDRESS, 0,
                          hash_pair(real, stored), work->time_ns, &is_new);
    touch->address.real = real;
    touch->address.stored = stored;
}

/* Modules and BPF programs. */
static void touch_kernel_code(const struct translation *work)
{
    const struct capture_plan *plan = work->sample_encoder->plan;
    const struct ring_sample *sample = work->sample;
    size_t count = stored_kernel_count(work);

    if (sample->mode != PERF_RECORD_MISC_KERNEL || !plan->kernel.core.end)
        return;
    touch_kernel_address(work, sample->ip, work->record->ip);
    for (size_t i = 0; i < count; i++)
        touch_kernel_address(work, sample->kernel_frames[i], work->kernel_frames[i]);
}

static void touch_all(const struct translation *work)
{
    if (has_process(work->sample))
        touch_thread(work);
    if (has_process(work->sample) && work->user_count)
        touch_user_stack(work);
    touch_kernel_code(work);
    if (work->cgroup)
        touch_value(work, TOUCH_CGROUP, work->cgroup);
}

bool sample_encoder_store(struct sample_encoder *sample_encoder, const struct ring_sample *sample,
                          bool may_wait)
{
    const struct world *world = sample_encoder->world;
    struct translation work = {
        .sample_encoder = sample_encoder, .sample = sample, .cgroup = sample->cgroup};
    bool in_doubt = false;

    if (has_process(sample))
        work.image = table_find_image(&world->table, sample->pid, sample->time_ns, &in_doubt);
    if (in_doubt && may_wait)
        return false;
    if (world->cgroups.from_proc)
        work.cgroup = work.image ? work.image->cgroup : 0;
    /* The record that announced its cgroup may be among the lost. */
    if (may_wait && sample->time_ns >= world->table.doubt_ns && work.cgroup &&
        !cgroups_path(&world->cgroups, work.cgroup))
        return false;
    if (selector_uses_cgroups(&sample_encoder->selector) &&
        !selector_wants_cgroup(&sample_encoder->selector, &world->cgroups, work.cgroup))
        return true;
    /* A sample that was being taken during the cut shows up a moment too late for its round. */
    work.time_ns = MAX(sample->time_ns / STORED_TIME_STEP_NS * STORED_TIME_STEP_NS,
                       sample_encoder->round_start_ns);
    write_record(&work);
    if (work.is_premature && may_wait)
        return false;
    builder_commit(sample_encoder->builder);
    touch_all(&work);
    return true;
}
