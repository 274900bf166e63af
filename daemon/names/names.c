#include "names/names.h"

#include "base/error.h"
#include "base/file.h"
#include "base/thread.h"
#include "names/jit.h"
#include "names/jit_verdicts.h"
#include "names/kernel.h"
#include "names/name_request.h"
#include "names/pods.h"

/* More than this at once are taken up when their samples are written. */
#define NEW_MAPPINGS_MAX 256

struct jit_new_mapping {
    int32_t pid;
    uint64_t image, time_ns;
};

struct names {
    pthread_t thread;
    bool has_thread;
    int doorbell;

    /* The thread's own. */
    struct kernel_names kernel;
    struct jit jit;
    struct pods pods;

    struct jit_verdicts verdicts;

    pthread_mutex_t lock; /* for the rest; never held while reading a file */
    pthread_cond_t answered;
    bool stopping;
    struct name_request *name_requests;
    ARRAY(struct jit_new_mapping) new_mappings;
    struct names_stats stats;
};

static void name_request_free(struct name_request *name_request)
{
    array_free(&name_request->kernel_addresses);
    array_free(&name_request->pods);
    array_free(&name_request->jit.list);
    facts_clear(&name_request->answers);
    free(name_request);
}

void names_submit(struct names *names, struct name_request *name_request)
{
    SCOPED_LOCK(&names->lock);

    name_request->is_open = true;
    name_request->next = names->name_requests;
    names->name_requests = name_request;
    doorbell_ring(names->doorbell);
}

bool names_await(struct names *names, struct name_request *name_request, uint64_t deadline_ns)
{
    SCOPED_LOCK(&names->lock);

    while (name_request->is_open && cond_wait_until(&names->answered, &names->lock, deadline_ns))
        continue;
    return !name_request->is_open;
}

void names_abandon(struct names *names, struct name_request *name_request)
{
    SCOPED_LOCK(&names->lock);

    if (name_request->is_open)
        name_request->is_abandoned = true;
    else
        name_request_free(name_request);
}

void names_follow_jit(struct names *names, int32_t pid, uint64_t image)
{
    SCOPED_LOCK(&names->lock);

    array_for_each (new_mapping, &names->new_mappings)
        if (new_mapping->pid == pid && new_mapping->image == image)
            return;
    if (pid <= 0 || names->new_mappings.count == NEW_MAPPINGS_MAX)
        return;
    array_push(&names->new_mappings, (struct jit_new_mapping){pid, image, monotonic_ns()});
    if (names->new_mappings.count == 1)
        doorbell_ring(names->doorbell);
}

struct jit_verdicts *names_jit_verdicts(struct names *names)
{
    return &names->verdicts;
}

struct names_stats names_stats(struct names *names)
{
    SCOPED_LOCK(&names->lock);

    return names->stats;
}

struct build_id names_kernel_id(const struct names *names)
{
    return names->kernel.id;
}

static bool take_new_mapping(struct names *names, struct jit_new_mapping *ret)
{
    SCOPED_LOCK(&names->lock);

    if (!names->new_mappings.count)
        return false;
    *ret = names->new_mappings.items[--names->new_mappings.count];
    return true;
}

static void publish_stats(struct names *names)
{
    SCOPED_LOCK(&names->lock);

    names->stats = names->jit.stats;
}

static void publish_verdicts(struct names *names)
{
    array_for_each (process, &names->jit.processes)
        jit_verdicts_set(&names->verdicts, jit_process_verdict(*process));
}

static void follow(struct names *names, const struct jit_new_mapping *new_mapping)
{
    const struct jit_process *process =
        jit_follow(&names->jit, new_mapping->pid, new_mapping->image, new_mapping->time_ns);
    struct jit_verdict out_of_reach = {.image = new_mapping->image, .until_ns = UINT64_MAX};

    jit_verdicts_set(&names->verdicts, process ? jit_process_verdict(process) : out_of_reach);
}

static void hand_back(struct names *names, struct name_request *name_request)
{
    SCOPED_LOCK(&names->lock);

    name_request->is_open = false;
    if (name_request->is_abandoned)
        name_request_free(name_request);
    pthread_cond_broadcast(&names->answered);
}

static void answer(struct names *names, struct name_request *name_request)
{
    kernel_names_answer(&names->kernel, name_request);
    pods_answer(&names->pods, name_request);
    jit_answer(&names->jit, &name_request->jit, &name_request->answers);
    publish_stats(names);
    hand_back(names, name_request);
}

struct kernel_places *names_kernel_places(struct names *names)
{
    return &names->kernel.places;
}

/* False once it is time to stop. */
static bool take_name_requests(struct names *names, struct name_request **ret)
{
    SCOPED_LOCK(&names->lock);

    *ret = take_ptr(&names->name_requests);
    return *ret || !names->stopping;
}

static void wait_for_work(struct names *names)
{
    enum {
        DOORBELL,
        BPF_EVENTS,
        EXITS
    };
    struct pollfd watched[EXITS + JIT_PROCESSES_MAX] = {
        [DOORBELL] = {.fd = names->doorbell, .events = POLLIN},
        [BPF_EVENTS] = {.fd = bpf_programs_fd(&names->kernel.programs), .events = POLLIN},
    };
    size_t count = EXITS + jit_watch_exits(&names->jit, watched + EXITS);
    uint64_t now_ns = monotonic_ns(), due_ns = jit_due_ns(&names->jit);
    struct timespec timeout = timespec_from_ns(due_ns > now_ns ? due_ns - now_ns : 0);

    if (ppoll(watched, count, due_ns == UINT64_MAX ? NULL : &timeout, NULL) <= 0)
        return;
    jit_notice_exits(&names->jit, watched + EXITS);
    if (watched[DOORBELL].revents)
        doorbell_clear(names->doorbell);
    if (watched[BPF_EVENTS].revents)
        kernel_names_notice_programs(&names->kernel);
}

static void *run(void *argument)
{
    struct names *names = argument;
    struct jit_new_mapping new_mapping;
    struct name_request *name_request;

    kernel_names_survey(&names->kernel);
    while (take_name_requests(names, &name_request)) {
        bool was_busy = name_request;

        kernel_names_place(&names->kernel);
        for (size_t i = 0; i < NEW_MAPPINGS_MAX && take_new_mapping(names, &new_mapping); i++) {
            follow(names, &new_mapping);
            was_busy = true;
        }
        for (struct name_request *next; name_request; name_request = next) {
            next = name_request->next;
            answer(names, name_request);
        }
        publish_verdicts(names); /* before the tick forgets any */
        jit_tick(&names->jit);
        publish_verdicts(names);
        publish_stats(names);
        if (!was_busy)
            wait_for_work(names);
    }
    return NULL;
}

int names_new(struct disk_manager *disk_manager, struct names **ret)
{
    _cleanup_(names_freep) struct names *names = xnew(struct names);
    int r;

    pthread_mutex_init(&names->lock, NULL);
    pthread_cond_init(&names->answered, NULL);
    jit_verdicts_init(&names->verdicts);
    names->pods.folder = PODS_FOLDER;
    names->doorbell = -1;
    r = doorbell_open(&names->doorbell);
    kernel_names_init(&names->kernel, disk_manager, names->doorbell);
    if (r >= 0)
        r = thread_start(&names->thread, "names", run, names);
    if (r < 0)
        return r;
    names->has_thread = true;
    *ret = take_ptr(&names);
    return 0;
}

static void ask_to_stop(struct names *names)
{
    SCOPED_LOCK(&names->lock);

    names->stopping = true;
    doorbell_ring(names->doorbell);
}

void names_free(struct names *names)
{
    if (!names)
        return;
    if (names->has_thread) {
        ask_to_stop(names);
        pthread_join(names->thread, NULL);
    }
    kernel_names_done(&names->kernel);
    jit_done(&names->jit);
    jit_verdicts_done(&names->verdicts);
    pods_done(&names->pods);
    array_free(&names->new_mappings);
    close_fd(&names->doorbell);
    pthread_cond_destroy(&names->answered);
    pthread_mutex_destroy(&names->lock);
    free(names);
}
