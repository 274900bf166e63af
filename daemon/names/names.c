#include "names/names.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "names/jit.h"
#include "names/kernel.h"
#include "names/name_records.h"

#include <string.h>

/* Several times what a node may run at once. */
#define PODS_MAX 2048
#define PODS_FOLDER "/var/log/pods"

/* Processes that were reported to run anonymous code. Any more are followed when their samples are
 * written. */
#define JIT_NOTICES_MAX 256

/* Of kernel addresses, and of pods, that wait to be asked about. */
#define BACKLOG_MAX 16384

/* The longest that a writer waits for the answer to one request, as on a hung file system. */
#define NAMES_WAIT_NS (2 * NS_PER_SEC)

struct pod {
    char *name;      /* NAMESPACE/POD */
    const char *uid; /* in the same allocation */
};

struct pods {
    ARRAY(struct pod) known; /* oldest first; a pod's last samples may come after its folder went */
};

struct jit_notice {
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

    pthread_mutex_t lock; /* for the rest; never held while reading a file */
    pthread_cond_t answered;
    bool stopping;
    struct name_request *requests;
    ARRAY(struct jit_notice) notices;
    struct names_stats stats;
};

/* Pods, named after the folders in which the kubelet keeps their logs */

static void pods_done(struct pods *pods)
{
    array_for_each (pod, &pods->known)
        free(pod->name);
    array_free(&pods->known);
}

static const char *find_pod(const struct pods *pods, const char *uid)
{
    array_for_each (pod, &pods->known)
        if (streq(pod->uid, uid))
            return pod->name;
    return NULL;
}

/* A folder is called NAMESPACE_POD_UID, and none of the three may hold an underscore. */
static void add_pod(struct pods *pods, const char *folder_name)
{
    _cleanup_free_ char *name = xstrdup(folder_name);
    char *first = strchr(name, '_'), *last = strrchr(name, '_');

    if (first == last || find_pod(pods, last + 1))
        return;
    *first = '/';
    *last = '\0';
    if (pods->known.count == PODS_MAX) {
        free(pods->known.items[0].name);
        memmove(pods->known.items, pods->known.items + 1, --pods->known.count * sizeof(struct pod));
    }
    array_push(&pods->known, (struct pod){.name = take_ptr(&name), .uid = last + 1});
}

static void list_pods(struct pods *pods)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(AT_FDCWD, PODS_FOLDER);
    struct dirent *item;

    for (size_t count = 0; folder && count < PODS_MAX && (item = directory_next(folder)); count++)
        add_pod(pods, item->d_name);
}

static void pods_answer(struct pods *pods, struct name_request *request)
{
    bool listed = false;

    array_for_each (question, &request->pods) {
        const char *name = find_pod(pods, question->uid);

        if (!name && !listed) {
            list_pods(pods);
            listed = true;
            name = find_pod(pods, question->uid);
        }
        if (name)
            array_push(&request->answers.list, (struct name_result){.kind = NAME_POD,
                                                                    .start = question->cgroup_id,
                                                                    .name = xstrdup(name)});
    }
}

/* The names thread */

static void name_request_free(struct name_request *request)
{
    array_free(&request->kernel_addresses);
    array_free(&request->pods);
    array_free(&request->jit.list);
    name_results_clear(&request->answers);
    free(request);
}

static void names_submit(struct names *names, struct name_request *request)
{
    SCOPED_LOCK(&names->lock);

    request->is_open = true;
    request->next = names->requests;
    names->requests = request;
    doorbell_ring(names->doorbell);
}

/* Whether the request is back with its writer by the deadline. */
static bool names_await(struct names *names, struct name_request *request, uint64_t deadline_ns)
{
    SCOPED_LOCK(&names->lock);

    while (request->is_open && cond_wait_until(&names->answered, &names->lock, deadline_ns))
        continue;
    return !request->is_open;
}

/* Frees the request, now or once the names thread is done with it. */
static void names_abandon(struct names *names, struct name_request *request)
{
    SCOPED_LOCK(&names->lock);

    if (request->is_open)
        request->is_abandoned = true;
    else
        name_request_free(request);
}

void names_follow_jit(struct names *names, int32_t pid, uint64_t image)
{
    SCOPED_LOCK(&names->lock);

    array_for_each (notice, &names->notices)
        if (notice->pid == pid && notice->image == image)
            return;
    if (pid <= 0 || names->notices.count == JIT_NOTICES_MAX)
        return;
    array_push(&names->notices, (struct jit_notice){pid, image, monotonic_ns()});
    if (names->notices.count == 1)
        doorbell_ring(names->doorbell);
}

struct jit_statuses *names_jit_statuses(struct names *names)
{
    return &names->jit.statuses;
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

static bool take_notice(struct names *names, struct jit_notice *ret)
{
    SCOPED_LOCK(&names->lock);

    if (!names->notices.count)
        return false;
    *ret = names->notices.items[--names->notices.count];
    return true;
}

static void publish_stats(struct names *names)
{
    SCOPED_LOCK(&names->lock);

    names->stats = names->jit.stats;
}

static void finish_request(struct names *names, struct name_request *request)
{
    SCOPED_LOCK(&names->lock);

    request->is_open = false;
    if (request->is_abandoned)
        name_request_free(request);
    pthread_cond_broadcast(&names->answered);
}

static void answer(struct names *names, struct name_request *request)
{
    kernel_names_answer(&names->kernel, request);
    pods_answer(&names->pods, request);
    jit_answer(&names->jit, &request->jit, &request->answers);
    publish_stats(names);
    finish_request(names, request);
}

struct kernel_places *names_kernel_places(struct names *names)
{
    return &names->kernel.places;
}

/* False once it is time to stop. */
static bool take_requests(struct names *names, struct name_request **ret)
{
    SCOPED_LOCK(&names->lock);

    *ret = take_ptr(&names->requests);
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
    uint64_t cache_ns = modules_expire_cache(&names->kernel.modules);
    uint64_t now_ns = monotonic_ns(), due_ns = MIN(cache_ns, jit_due_ns(&names->jit));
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
    struct jit_notice notice;
    struct name_request *request;

    kernel_names_refresh(&names->kernel);
    while (take_requests(names, &request)) {
        bool was_busy = request;

        kernel_names_place(&names->kernel);
        for (size_t i = 0; i < JIT_NOTICES_MAX && take_notice(names, &notice); i++) {
            jit_follow(&names->jit, notice.pid, notice.image, notice.time_ns);
            was_busy = true;
        }
        for (struct name_request *next; request; request = next) {
            next = request->next;
            answer(names, request);
        }
        jit_tick(&names->jit);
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
    jit_init(&names->jit);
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
    pods_done(&names->pods);
    array_free(&names->notices);
    close_fd(&names->doorbell);
    pthread_cond_destroy(&names->answered);
    pthread_mutex_destroy(&names->lock);
    free(names);
}

/* A session's side. It opens no file, so a hung file system costs it one bounded wait. */

struct names_writer {
    struct names *names;
    struct name_request *request;
    uint64_t deadline_ns; /* until when its answers are worth waiting for; 0 once they are in */
    /* What comes up while the names thread has the request. */
    struct jit_questions backlog;
    ARRAY(struct kernel_address) kernel_addresses;
    ARRAY(struct pod_question) pods;
    bool is_new_segment;
    struct name_records written;
};

struct names_writer *names_writer_new(struct names *names)
{
    struct names_writer *writer = xnew(struct names_writer);

    writer->names = names;
    writer->request = xnew(struct name_request);
    writer->is_new_segment = true;
    return writer;
}

void names_writer_free(struct names_writer *writer)
{
    if (!writer)
        return;
    names_abandon(writer->names, writer->request);
    array_free(&writer->backlog.list);
    array_free(&writer->kernel_addresses);
    array_free(&writer->pods);
    name_records_clear(&writer->written);
    free(writer);
}

void names_writer_begin_segment(struct names_writer *writer)
{
    name_records_clear(&writer->written);
    writer->is_new_segment = true;
}

static void ask_for_pods(struct names_writer *writer, const struct names_round *round)
{
    array_for_each (cgroup, &round->cgroups) {
        struct pod_question question = {.cgroup_id = cgroup->id};
        struct cgroup_owner owner;

        if (!strstr(cgroup->path, "pod") ||
            name_records_has_pod(&writer->written, question.cgroup_id))
            continue;
        cgroup_owner_parse(cgroup->path, &owner);
        memcpy(question.uid, owner.pod_uid, sizeof(question.uid));
        if (question.uid[0])
            array_push(&writer->pods, question);
    }
}

static void gather_questions(struct names_writer *writer, const struct names_round *round)
{
    array_for_each (address, &round->jit_addresses)
        array_push(&writer->backlog.list, *address);
    array_for_each (address, &round->kernel_addresses)
        array_push(&writer->kernel_addresses, *address);
    ask_for_pods(writer, round);
}

static void bound_questions(struct names_writer *writer)
{
    writer->backlog.list.count = MIN(writer->backlog.list.count, JIT_UNANSWERED_MAX);
    writer->kernel_addresses.count = MIN(writer->kernel_addresses.count, BACKLOG_MAX);
    writer->pods.count = MIN(writer->pods.count, BACKLOG_MAX);
}

/* False if there is nothing to ask. */
static bool prepare_request(struct names_writer *writer)
{
    struct name_request *request = writer->request;

    request->wants_kernel_saved = writer->is_new_segment;
    writer->is_new_segment = false;
    request->kernel_addresses.count = request->pods.count = 0;
    array_for_each (address, &writer->kernel_addresses)
        array_push(&request->kernel_addresses, *address);
    array_for_each (question, &writer->pods)
        array_push(&request->pods, *question);
    array_for_each (question, &writer->backlog.list)
        array_push(&request->jit.list, *question);
    array_free(&writer->backlog.list);
    array_free(&writer->kernel_addresses);
    array_free(&writer->pods);
    return request->wants_kernel_saved || request->kernel_addresses.count ||
           request->jit.list.count || request->pods.count;
}

/* False if the names thread still has the request. */
static bool write_answers(struct names_writer *writer, const struct names_round *round,
                          struct buffer *records)
{
    if (!names_await(writer->names, writer->request, MIN(writer->deadline_ns, round->deadline_ns)))
        return false;
    array_for_each (result, &writer->request->answers.list)
        name_records_append(&writer->written, result, round, records);
    name_results_clear(&writer->request->answers);
    writer->deadline_ns = 0;
    return true;
}

void names_writer_round(struct names_writer *writer, const struct names_round *round,
                        struct buffer *records)
{
    gather_questions(writer, round);
    /* First those that came too late for their own round. */
    if (!write_answers(writer, round, records)) {
        bound_questions(writer);
        return;
    }
    if (!prepare_request(writer))
        return;
    names_submit(writer->names, writer->request);
    writer->deadline_ns = monotonic_ns() + NAMES_WAIT_NS;
    write_answers(writer, round, records);
}

bool names_writer_expects_answers(const struct names_writer *writer)
{
    return monotonic_ns() < writer->deadline_ns;
}
