#include "sampling/sample_encoder.h"

#include "base/text.h"
#include "names/names.h"
#include "symbols/cgroup.h"
#include "symbols/kallsyms.h"

/* What perf would show instead is the name of the task that last had the id, or "swapper". */
#define UNKNOWN_COMM "[unknown]"

/* Stands for an address in no known mapping, which may be any pointer that the stack held. */
#define UNKNOWN_USER_FRAME 0x400

/* One sample on its way into the builder. */
struct encoding {
    struct sample_encoder *encoder;
    const struct ring_sample *sample;
    const struct image *image;
    uint64_t time_ns, cgroup;
    const struct stored_sample *record;
    const uint64_t *kernel_frames; /* in the record */
    size_t user_count;
    bool has_perf_map, is_kernel_truncated;
    bool is_premature; /* it would come out better later */
};

static bool ends_component(const char *rest)
{
    return rest && (*rest == 0 || *rest == '/');
}

bool selector_wants_path(const struct settings *settings, const char *path)
{
    if (settings->cgroup[0])
        return streq(settings->cgroup, "/") ||
               ends_component(text_after_prefix(path, settings->cgroup));
    return cgroup_is_in_unit(path, settings->unit);
}

bool selector_wants_all(const struct settings *settings)
{
    return !settings->pid && !settings->unit[0] &&
           (!settings->cgroup[0] || streq(settings->cgroup, "/"));
}

bool selector_wants_process(const void *context, uint32_t pid, const char *cgroup_path)
{
    const struct settings *settings = context;

    return (!settings->pid || settings->pid == pid) &&
           ((!settings->cgroup[0] && !settings->unit[0]) ||
            selector_wants_path(settings, cgroup_path));
}

bool selector_wants_cgroup(struct selector *selector, const struct cgroups *cgroups, uint64_t id)
{
    size_t at = hash_u64(id) % SELECTOR_CACHE_SIZE;
    const char *path;

    if (selector->cache[at].cgroup == id)
        return selector->cache[at].wanted;
    path = cgroups_path(cgroups, id);
    if (!path)
        return false;
    selector->cache[at].cgroup = id;
    selector->cache[at].wanted = selector_wants_path(selector->settings, path);
    return selector->cache[at].wanted;
}

void sample_encoder_init(struct sample_encoder *encoder, const struct capture_plan *plan,
                         struct tracker *tracker, uint32_t cpu, uint64_t round_start_ns)
{
    *encoder = (struct sample_encoder){
        .plan = plan,
        .builder = batch_builder_new(cpu, (int)plan->settings.level, plan->batch_size),
        .cpu = cpu,
        .round_start_ns = round_start_ns,
        .selector.settings = &plan->settings,
        .runtime.runtimes = plan->runtimes,
        .stack = {.binaries = tracker_binaries(tracker),
                  .rules = &encoder->rules,
                  .method = plan->event.attr.sample_stack_user ? STACKS_UNWIND : plan->stacks,
                  .relies_on_chain = plan->stacks == STACKS_FP,
                  .chain_max = plan->event.attr.sample_max_stack},
    };
}

void sample_encoder_done(struct sample_encoder *encoder)
{
    batch_builder_free(encoder->builder);
    runtime_stack_done(&encoder->runtime);
}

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

enum sample_kind sample_encoder_classify(const struct sample_encoder *encoder,
                                         struct ring_sample *sample)
{
    const struct capture_plan *plan = encoder->plan;

    if (sample->pid == PID_NONE || (sample->pid == 0 && !is_idle_task(plan, sample)))
        sample->pid = sample->tid = PID_NONE;
    /*
     * An exiting thread loses its id before it is done. perf would take it for the task above, give
     * that this process's mappings, and crash on those that it had.
     */
    if (sample->tid == PID_NONE)
        sample->tid = sample->pid;
    if (sample->pid == 0 && !plan->settings.idle && is_halted(plan, sample))
        return SAMPLE_HALTED;
    return plan->settings.pid && sample->pid != plan->settings.pid ? SAMPLE_OF_ANOTHER
                                                                   : SAMPLE_WANTED;
}

bool sample_encoder_rejects_cgroup(struct sample_encoder *encoder, uint64_t id)
{
    const struct settings *settings = &encoder->plan->settings;
    const struct cgroups *cgroups = &encoder->state->cgroups;

    return (settings->cgroup[0] || settings->unit[0]) && !cgroups->from_proc &&
           cgroups_path(cgroups, id) && !selector_wants_cgroup(&encoder->selector, cgroups, id);
}

static bool has_process(const struct ring_sample *sample)
{
    return sample->pid != 0 && sample->pid != PID_NONE;
}

static bool has_user_stack(const struct encoding *encoding)
{
    const struct ring_sample *sample = encoding->sample;

    if (sample->mode != PERF_RECORD_MISC_KERNEL)
        return sample->mode == PERF_RECORD_MISC_USER;
    if (encoding->image && sample->time_ns < encoding->image->exec_until_ns)
        return false;
    return has_process(sample) && ring_sample_has_user_part(sample);
}

/* DEPTH is its place among the sample's kernel frames. */
static uint64_t rebase_kernel_frame(struct encoding *encoding, uint64_t address, size_t depth)
{
    const struct ring_sample *sample = encoding->sample;
    struct sample_encoder *encoder = encoding->encoder;
    const struct kernel_text *text = &encoder->plan->kernel;
    uint64_t caller = depth + 1 < sample->kernel_count ? sample->kernel_frames[depth + 1] : 0;
    struct kernel_frame frame = {.address = address, .time_ns = sample->time_ns};

    if (range_holds(text->core, address))
        return address - text->core.start + STORED_KERNEL_START;
    /* Nothing lists a seccomp filter, and a program that is listed may have its address by now. */
    if (!text->core.end || range_holds(text->seccomp, caller))
        return UNKNOWN_KERNEL_FRAME;
    frame.is_program = kernel_text_runs_only_programs(text, caller);
    return kernel_places_rebase(names_kernel_places(encoder->state->names), &encoder->kernel_places,
                                frame, &encoding->is_premature);
}

static size_t stored_kernel_count(const struct encoding *encoding)
{
    return encoding->encoder->plan->stacks == STACKS_NONE
               ? 0
               : MIN(encoding->sample->kernel_count, KERNEL_FRAMES_MAX);
}

static uint64_t *append_kernel_frames(struct encoding *encoding, uint64_t *chain)
{
    const struct ring_sample *sample = encoding->sample;
    size_t count = stored_kernel_count(encoding);

    if (sample->mode != PERF_RECORD_MISC_KERNEL)
        return chain;
    *chain++ = (uint64_t)PERF_CONTEXT_KERNEL;
    encoding->kernel_frames = chain;
    for (size_t i = 0; i < count; i++)
        *chain++ = rebase_kernel_frame(encoding, sample->kernel_frames[i], i);
    if (!count)
        *chain++ = rebase_kernel_frame(encoding, sample->ip, 0);
    return chain;
}

static void check_perf_map(struct encoding *encoding)
{
    struct sample_encoder *encoder = encoding->encoder;
    struct names *names = encoder->state->names;
    uint64_t image = encoding->image->life.serial, time_ns = encoding->sample->time_ns;
    struct jit_status status =
        jit_statuses_get(names_jit_statuses(names), &encoder->statuses, image, time_ns);

    encoding->has_perf_map = status.has_perf_map;
    if (time_ns < status.until_ns)
        return;
    names_follow_jit(names, (int32_t)encoding->sample->pid, image);
    encoding->is_premature = true;
}

static uint64_t bias_of(const struct encoding *encoding, const struct stack_mapping *used)
{
    return used->code == UNWIND_CODE_ANONYMOUS && encoding->has_perf_map ? 0 : used->mapping->bias;
}

static uint64_t *rebase_user_frames(const struct encoding *encoding, const uint64_t *frames,
                                    size_t count, uint64_t *out)
{
    uint64_t start = 0, size = 0, bias = 0; /* a caller tends to be in its callee's mapping */

    for (size_t i = 0; i < count; i++) {
        if (encoding->encoder->runtime.has_frames && is_runtime_frame(frames[i])) {
            *out++ = frames[i];
            continue;
        }
        if (frames[i] - start >= size) {
            const struct stack_mapping *used =
                user_stack_mapping_at(&encoding->encoder->stack, frames[i]);

            if (!used) {
                *out++ = UNKNOWN_USER_FRAME;
                continue;
            }
            start = used->mapping->start;
            size = used->mapping->end - start;
            bias = bias_of(encoding, used);
        }
        *out++ = frames[i] + bias;
    }
    return out;
}

/* For a sample with no user stack, such as a kernel thread's. It is marked like any other. */
static uint64_t *mark_truncated_kernel_stack(struct encoding *encoding, uint64_t *chain)
{
    const struct ring_sample *sample = encoding->sample;

    encoding->is_kernel_truncated = stored_kernel_count(encoding) && has_process(sample) &&
                                    (sample->kernel_count >= encoding->encoder->stack.chain_max ||
                                     sample->kernel_count > KERNEL_FRAMES_MAX);
    if (encoding->is_kernel_truncated) {
        *chain++ = (uint64_t)PERF_CONTEXT_USER;
        *chain++ = TRUNCATED_FRAME;
    }
    return chain;
}

static uint64_t *append_user_frames(struct encoding *encoding, uint64_t *chain)
{
    struct user_stack *stack = &encoding->encoder->stack;
    uint64_t *frames = encoding->encoder->user_frames;

    if (!has_user_stack(encoding))
        return mark_truncated_kernel_stack(encoding, chain);
    *chain++ = (uint64_t)PERF_CONTEXT_USER;
    encoding->user_count = runtime_stack_walk(&encoding->encoder->runtime, stack, encoding->sample,
                                              encoding->image, frames);
    encoding->is_premature |= stack->incomplete;
    if (stack->runs_jit && encoding->image)
        check_perf_map(encoding);
    chain = rebase_user_frames(encoding, frames, encoding->user_count, chain);
    if (stack->cut && has_process(encoding->sample))
        *chain++ = TRUNCATED_FRAME;
    return chain;
}

/* After the user frames, whose walk finds its mapping. */
static uint64_t rebase_ip(struct encoding *encoding)
{
    uint64_t ip = UNKNOWN_USER_FRAME;

    if (encoding->sample->mode == PERF_RECORD_MISC_KERNEL)
        return rebase_kernel_frame(encoding, encoding->sample->ip, 0);
    if (encoding->sample->mode != PERF_RECORD_MISC_USER)
        return ip;
    /* perf counts a function's own time by this address. */
    if (encoding->encoder->runtime.has_frames &&
        is_runtime_frame(encoding->encoder->user_frames[0]))
        return encoding->encoder->user_frames[0];
    rebase_user_frames(encoding, &encoding->sample->ip, 1, &ip);
    return ip;
}

/* Writes the record without committing it. */
static void write_record(struct encoding *encoding)
{
    const struct sample_encoder *encoder = encoding->encoder;
    const struct ring_sample *sample = encoding->sample;
    struct stored_sample *record = batch_builder_next_sample(encoder->builder);
    uint64_t *count = (uint64_t *)(record + 1);
    uint64_t *end = append_user_frames(encoding, append_kernel_frames(encoding, count + 1));

    *count = (uint64_t)(end - (count + 1));
    if (encoder->plan->stacks == STACKS_NONE)
        end = count;
    *end++ = encoding->cgroup;
    if (sample->wait)
        end += STORED_WAIT_SIZE / sizeof(*end);
    encoding->record = record;
    *record = (struct stored_sample){
        .header = {PERF_RECORD_SAMPLE, sample->mode,
                   (uint16_t)((uint8_t *)end - (uint8_t *)record)},
        .id = STORED_EVENT_ID,
        .ip = rebase_ip(encoding),
        .pid = sample->pid,
        .tid = sample->tid,
        .time_ns = encoding->time_ns,
        .cpu = sample->wait ? sample->wait->cpu : encoder->cpu,
        .period = sample->period,
    };
    if (sample->wait)
        wait_encode(&sample->wait->wait, record);
}

/* For what belongs to the sample's process. */
static struct context_ref *add_image_ref(const struct encoding *encoding,
                                         enum context_ref_kind kind, uint64_t identity,
                                         bool *ret_new)
{
    uint64_t image = encoding->image ? encoding->image->life.serial : 0;
    struct context_ref *ref = batch_builder_add_ref(
        encoding->encoder->builder, kind, image,
        image ? identity : hash_pair(encoding->sample->pid, identity), encoding->time_ns, ret_new);

    ref->pid = encoding->sample->pid;
    return ref;
}

static const struct task *find_task(const struct encoding *encoding, uint32_t tid)
{
    struct task_ids ids = {encoding->sample->pid, tid};

    return encoding->image ? process_table_find_task(&encoding->encoder->state->table, ids,
                                                     encoding->sample->time_ns)
                           : NULL;
}

static void refer_to_thread(const struct encoding *encoding)
{
    uint32_t pid = encoding->sample->pid, tid = encoding->sample->tid;
    const struct task *first = find_task(encoding, pid);
    const struct task *own = tid == pid ? first : find_task(encoding, tid);
    uint64_t identity = hash_pair(own ? own->life.serial << 1 : (uint64_t)tid << 1 | 1,
                                  first ? first->life.serial : 0);
    bool is_new;
    struct context_ref *ref = add_image_ref(encoding, REF_THREAD, identity, &is_new);

    if (!is_new)
        return;
    ref->thread.tid = tid;
    text_copy(ref->thread.comm, COMM_SIZE, own ? own->comm : UNKNOWN_COMM);
    text_copy(ref->thread.process_comm, COMM_SIZE, first ? first->comm : UNKNOWN_COMM);
}

static void refer_to_mapping(const struct encoding *encoding, const struct stack_mapping *used,
                             bool truncates_stack)
{
    const struct mapping *mapping = used->mapping;
    uint64_t bias = bias_of(encoding, used);
    bool is_new;
    struct context_ref *ref =
        add_image_ref(encoding, REF_MAPPING, mapping->serial << 1 | !bias, &is_new);

    if (is_new) {
        ref->mapping = (__typeof__(ref->mapping)){
            mapping->serial, mapping->start + bias,          mapping->end + bias,
            mapping->offset, mapped_file_ref(mapping->file), 0};
        if (used->code == UNWIND_CODE_ANONYMOUS)
            names_follow_jit(encoding->encoder->state->names, (int32_t)ref->pid, ref->image);
    }
    ref->mapping.stacks_truncated += truncates_stack;
}

static void refer_to_jit_frames(const struct encoding *encoding, const uint64_t *frames,
                                size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct stack_mapping *used =
            user_stack_mapping_at(&encoding->encoder->stack, frames[i]);
        struct context_ref *ref;
        uint64_t stored;
        bool is_new;

        if (!used || used->code != UNWIND_CODE_ANONYMOUS)
            continue;
        stored = frames[i] + bias_of(encoding, used);
        ref = add_image_ref(encoding, REF_JIT_ADDRESS, stored, &is_new);
        ref->address.real = frames[i];
        ref->address.stored = stored;
    }
}

static void refer_to_runtime_frames(const struct encoding *encoding, const uint64_t *frames)
{
    bool has_map = false, is_new;

    for (size_t i = 0; i < encoding->user_count; i++) {
        struct context_ref *ref;

        if (!is_runtime_frame(frames[i]))
            continue;
        if (!has_map)
            add_image_ref(encoding, REF_RUNTIME_MAP, 0, &is_new)->language =
                runtime_frame_language(frames[i]);
        has_map = true;
        ref = batch_builder_add_ref(encoding->encoder->builder, REF_RUNTIME_FUNCTION, 0,
                                    runtime_frame_function(frames[i]), encoding->time_ns, &is_new);
        if (is_new)
            ref->function = runtime_functions_find(frames[i]);
    }
}

static void refer_to_refusal(const struct encoding *encoding, uint64_t refusal)
{
    bool is_new;
    struct context_ref *ref = add_image_ref(encoding, REF_RUNTIME_REFUSAL, 0, &is_new);

    if (is_new)
        ref->function = runtime_functions_find(refusal);
}

/* So that the functions which hold them are saved. */
static void note_frames(const struct encoding *encoding, const struct mapping *mapping,
                        const uint64_t *frames)
{
    const struct ring_sample *sample = encoding->sample;
    struct binary_query query = {
        .file = mapping->file,
        .site = {sample->pid, sample->tid, encoding->image->parent_pid, mapping->start,
                 mapping->end},
        .time_ns = sample->time_ns,
    };
    uint64_t offsets[USER_FRAMES_MAX + 1];
    size_t count = 0;

    /* A precise event's address may differ from the first frame. */
    for (size_t i = 0; i <= encoding->user_count; i++) {
        uint64_t address = i < encoding->user_count ? frames[i] : sample->ip;

        if (address >= mapping->start && address < mapping->end)
            offsets[count++] = address - mapping->start + mapping->offset;
    }
    binaries_note_frames(encoding->encoder->stack.binaries, &query, offsets, count);
}

static void refer_to_user_stack(const struct encoding *encoding)
{
    const struct user_stack *stack = &encoding->encoder->stack;
    /* Without stacks the frames were not kept. */
    const uint64_t *frames =
        stack->method == STACKS_NONE ? &encoding->sample->ip : encoding->encoder->user_frames;
    const struct stack_mapping *last = NULL;
    bool is_new;

    if (stack->cut) {
        size_t at = encoding->user_count - 1;

        while (at > 0 && is_runtime_frame(frames[at]))
            at--;
        last = user_stack_mapping_at(stack, frames[at]);
        add_image_ref(encoding, REF_TRUNCATED, 0, &is_new);
    }
    for (size_t i = 0; i < stack->mapping_count; i++) {
        const struct mapping *mapping = stack->mappings[i].mapping;

        refer_to_mapping(encoding, &stack->mappings[i], &stack->mappings[i] == last);
        if (mapping->file && mapped_file_needs_frames(mapping->file))
            note_frames(encoding, mapping, frames);
    }
    if (encoding->encoder->runtime.has_frames)
        refer_to_runtime_frames(encoding, frames);
    if (encoding->encoder->runtime.refusal)
        refer_to_refusal(encoding, encoding->encoder->runtime.refusal);
    if (stack->runs_jit)
        refer_to_jit_frames(encoding, frames, encoding->user_count);
    if (stack->method == STACKS_UNWIND)
        batch_builder_counts(encoding->encoder->builder)->stacks_by_end[stack->end]++;
}

static void refer_to_kernel_address(const struct encoding *encoding, uint64_t real, uint64_t stored)
{
    struct context_ref *ref;
    bool is_new;

    if (range_holds(encoding->encoder->plan->kernel.core, real))
        return;
    ref = batch_builder_add_ref(encoding->encoder->builder, REF_KERNEL_ADDRESS, 0,
                                hash_pair(real, stored), encoding->time_ns, &is_new);
    ref->address.real = real;
    ref->address.stored = stored;
}

/* Modules and BPF programs. */
static void refer_to_kernel_code(const struct encoding *encoding)
{
    const struct capture_plan *plan = encoding->encoder->plan;
    const struct ring_sample *sample = encoding->sample;
    size_t count = stored_kernel_count(encoding);

    if (sample->mode != PERF_RECORD_MISC_KERNEL || !plan->kernel.core.end)
        return;
    refer_to_kernel_address(encoding, sample->ip, encoding->record->ip);
    for (size_t i = 0; i < count; i++)
        refer_to_kernel_address(encoding, sample->kernel_frames[i], encoding->kernel_frames[i]);
}

static void note_truncated_kernel_stack(const struct encoding *encoding)
{
    bool is_new;

    add_image_ref(encoding, REF_TRUNCATED, 0, &is_new);
    if (encoding->encoder->stack.method == STACKS_UNWIND)
        batch_builder_counts(encoding->encoder->builder)->stacks_by_end[UNWIND_END_DEPTH]++;
}

/* The earlier pieces of the wait were stored before its waker was known. */
static void note_wait_end(const struct encoding *encoding)
{
    const struct ring_sample *sample = encoding->sample;
    const struct wait *wait = &sample->wait->wait;
    bool is_new;

    if (wait->began_ns < wait->start_ns && wait->waker.pid)
        add_image_ref(encoding, REF_WAIT_END, hash_pair(sample->tid, wait->began_ns), &is_new)
            ->wait_end = (struct wait_end){sample->pid, sample->tid, wait->began_ns, wait->waker};
}

static void refer_to_all(const struct encoding *encoding)
{
    bool is_new;

    if (has_process(encoding->sample))
        refer_to_thread(encoding);
    if (has_process(encoding->sample) && encoding->user_count)
        refer_to_user_stack(encoding);
    if (encoding->is_kernel_truncated)
        note_truncated_kernel_stack(encoding);
    refer_to_kernel_code(encoding);
    if (encoding->sample->wait)
        note_wait_end(encoding);
    if (encoding->cgroup)
        batch_builder_add_ref(encoding->encoder->builder, REF_CGROUP, 0, encoding->cgroup,
                              encoding->time_ns, &is_new)
            ->cgroup = encoding->cgroup;
}

bool sample_encoder_store(struct sample_encoder *encoder, const struct ring_sample *sample,
                          bool may_wait)
{
    const struct host_state *state = encoder->state;
    struct encoding encoding = {.encoder = encoder, .sample = sample, .cgroup = sample->cgroup};
    bool in_doubt = false;

    if (has_process(sample))
        encoding.image =
            process_table_find_image(&state->table, sample->pid, sample->time_ns, &in_doubt);
    if (may_wait &&
        (in_doubt || runtime_stack_is_pending(&encoder->runtime, sample, encoding.image)))
        return false;
    if (state->cgroups.from_proc)
        encoding.cgroup = encoding.image ? encoding.image->cgroup : 0;
    /* The record that announced its cgroup may be among the lost. */
    if (may_wait && sample->time_ns >= state->table.doubt_ns && encoding.cgroup &&
        !cgroups_path(&state->cgroups, encoding.cgroup))
        return false;
    if ((encoder->plan->settings.cgroup[0] || encoder->plan->settings.unit[0]) &&
        !selector_wants_cgroup(&encoder->selector, &state->cgroups, encoding.cgroup))
        return true;
    /* A sample that was being taken during the cut shows up a moment too late for its round. */
    encoding.time_ns =
        MAX(sample->time_ns / STORED_TIME_STEP_NS * STORED_TIME_STEP_NS, encoder->round_start_ns);
    write_record(&encoding);
    if (encoding.is_premature && may_wait)
        return false;
    batch_builder_commit(encoder->builder);
    refer_to_all(&encoding);
    runtime_stack_forget(&encoder->runtime, sample);
    return true;
}
