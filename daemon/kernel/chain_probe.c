#include "kernel/chain_probe.h"

#include "base/array.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "kernel/bpf_image.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TAPS_PER_CPU_MAX 64
#define HOST_PID_NAMESPACE 0xeffffffc

extern const struct bpf_image chain_probe_image;

struct chain_tap {
    struct chain_probe *probe;
    struct chain_tap_options options;
    int event_fd, output_fd, link_fd;
    uint32_t cpu, slot;
    uint64_t lost;
};

struct chain_probe {
    chain_question_handler *handler;
    void *context;

    pthread_mutex_t load_lock;
    int load_result; /* 1 before the first attempt */
    char failure[ERROR_TEXT_MAX];
    struct bpf_object *object;
    struct ring_buffer *questions;
    int program_fd, targets_fd, outputs_fd, dropped_cgroups_fd;
    _Atomic uint32_t cgroup_sets;

    pthread_mutex_t lock;
    ARRAY(struct chain_tap *) taps; /* by slot; NULL for a free one */
    bool is_attached;
};

struct chain_probe *chain_probe_new(chain_question_handler *handler, void *context)
{
    struct chain_probe *probe = xnew(struct chain_probe);

    *probe = (struct chain_probe){.handler = handler,
                                  .context = context,
                                  .load_lock = PTHREAD_MUTEX_INITIALIZER,
                                  .load_result = 1,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    return probe;
}

void chain_probe_free(struct chain_probe *probe)
{
    ring_buffer__free(probe->questions);
    bpf_image_closep(&probe->object);
    array_free(&probe->taps);
    free(probe);
}

static int take_question(void *context, void *question, size_t size)
{
    struct chain_probe *probe = context;

    if (size == sizeof(struct chain_question))
        probe->handler(probe->context, question);
    return 0;
}

static uint32_t own_pid_namespace(void)
{
    struct stat status;

    return stat("/proc/self/ns/pid", &status) < 0 || status.st_ino == HOST_PID_NAMESPACE
               ? 0
               : (uint32_t)status.st_ino;
}

static int load(struct chain_probe *probe)
{
    _cleanup_(bpf_image_closep) struct bpf_object *object = NULL;
    uint32_t pid_namespace = own_pid_namespace();
    int r = bpf_image_open(&chain_probe_image, &object);

    if (r < 0)
        return r;
    bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "outputs"),
                             TAPS_PER_CPU_MAX * (uint32_t)MAX(libbpf_num_possible_cpus(), 1));
    r = bpf_image_load(object, &pid_namespace, sizeof(pid_namespace));
    if (r < 0)
        return r;
    probe->questions = ring_buffer__new(bpf_object__find_map_fd_by_name(object, "chain_questions"),
                                        take_question, probe, NULL);
    if (!probe->questions)
        return fail_errno("cannot map a BPF ring");
    probe->program_fd = bpf_program__fd(bpf_object__find_program_by_name(object, "chain_sample"));
    probe->targets_fd = bpf_object__find_map_fd_by_name(object, "chain_targets");
    probe->outputs_fd = bpf_object__find_map_fd_by_name(object, "outputs");
    probe->dropped_cgroups_fd = bpf_object__find_map_fd_by_name(object, "dropped_cgroups");
    probe->object = take_ptr(&object);
    return 0;
}

int chain_probe_load(struct chain_probe *probe)
{
    SCOPED_LOCK(&probe->load_lock);

    if (probe->load_result > 0 && (probe->load_result = load(probe)) < 0)
        text_copy(probe->failure, sizeof(probe->failure), error_text(probe->load_result));
    return probe->load_result < 0 ? fail(probe->load_result, "%s", probe->failure) : 0;
}

int chain_probe_share(struct chain_probe *probe, struct bpf_object *object)
{
    static const char *const names[] = {"chain_targets", "chain_asked", "chain_questions"};
    int r = chain_probe_load(probe);

    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(names); i++)
        r = bpf_map__reuse_fd(bpf_object__find_map_by_name(object, names[i]),
                              bpf_object__find_map_fd_by_name(probe->object, names[i]));
    return r;
}

int chain_probe_fd(const struct chain_probe *probe)
{
    return probe->questions ? ring_buffer__epoll_fd(probe->questions) : -1;
}

void chain_probe_take_questions(struct chain_probe *probe)
{
    (void)ring_buffer__consume(probe->questions);
}

static void detach(struct chain_tap *tap)
{
    close_fd(&tap->link_fd);
    if (tap->output_fd >= 0)
        (void)bpf_map_delete_elem(tap->probe->outputs_fd, &tap->slot);
    close_fd(&tap->output_fd);
}

static bool open_output(struct chain_tap *tap)
{
    /* Whichever event writes next reports the ring's losses, so this one needs the same trailer. */
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof(attr),
        .config = PERF_COUNT_SW_BPF_OUTPUT,
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_RAW,
        .read_format = PERF_FORMAT_LOST,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };

    tap->output_fd =
        (int)syscall(SYS_perf_event_open, &attr, -1, tap->cpu, -1, PERF_FLAG_FD_CLOEXEC);
    return tap->output_fd >= 0 &&
           ioctl(tap->output_fd, PERF_EVENT_IOC_SET_OUTPUT, tap->event_fd) == 0 &&
           bpf_map_update_elem(tap->probe->outputs_fd, &tap->slot, &tap->output_fd, BPF_ANY) == 0;
}

/* If this fails, the samples of interpreters on that CPU are marked as cut. */
static void attach(struct chain_tap *tap)
{
    const struct chain_tap_options *wanted = &tap->options;
    union chain_cookie cookie = {
        .slot = tap->slot & CHAIN_SLOT_MASK,
        .reads_frames = wanted->reads_frames,
        .keeps_process = wanted->pid != 0,
        .drops_cgroups = !wanted->pid && wanted->cgroup_set,
        .selection = wanted->pid ? wanted->pid : wanted->cgroup_set,
    };
    struct bpf_link_create_opts options = {.sz = sizeof(options),
                                           .perf_event.bpf_cookie = cookie.bits};

    if (!wanted->reads_frames || open_output(tap))
        tap->link_fd =
            bpf_link_create(tap->probe->program_fd, tap->event_fd, BPF_PERF_EVENT, &options);
    if (tap->link_fd >= 0)
        return;
    if (errno != ENODEV && wanted->reads_frames)
        log_warning("cannot read interpreters' frames on CPU %u: %m", tap->cpu);
    detach(tap);
}

int chain_probe_enter(struct chain_probe *probe, uint32_t pid, const struct chain_target *target)
{
    int r = chain_probe_load(probe);
    struct chain_target old;

    if (r < 0)
        return r;

    SCOPED_LOCK(&probe->lock);
    if (bpf_map_lookup_elem(probe->targets_fd, &pid, &old) == 0 && old.image > target->image)
        return 0;
    if (bpf_map_update_elem(probe->targets_fd, &pid, target, BPF_ANY) < 0)
        return fail_errno("cannot enter a process into a BPF map");
    array_for_each (tap, &probe->taps)
        if (*tap && !probe->is_attached && (*tap)->options.reads_frames && (*tap)->link_fd < 0)
            attach(*tap);
    probe->is_attached = true;
    return 0;
}

void chain_probe_remove(struct chain_probe *probe, uint32_t pid, uint64_t image)
{
    SCOPED_LOCK(&probe->lock);
    struct chain_target target;

    if (probe->is_attached && bpf_map_lookup_elem(probe->targets_fd, &pid, &target) == 0 &&
        target.image == image)
        (void)bpf_map_delete_elem(probe->targets_fd, &pid);
}

uint32_t chain_probe_new_cgroup_set(struct chain_probe *probe)
{
    return ++probe->cgroup_sets;
}

struct chain_tap *chain_tap_new(struct chain_probe *probe, const struct chain_tap_options *options,
                                int event_fd, uint32_t cpu)
{
    struct chain_tap *tap = xnew(struct chain_tap);
    SCOPED_LOCK(&probe->lock);

    *tap = (struct chain_tap){.probe = probe,
                              .options = *options,
                              .event_fd = event_fd,
                              .output_fd = -1,
                              .link_fd = -1,
                              .cpu = cpu};
    while (tap->slot < probe->taps.count && probe->taps.items[tap->slot])
        tap->slot++;
    if (tap->slot == probe->taps.count)
        array_push(&probe->taps, NULL);
    probe->taps.items[tap->slot] = tap;
    if ((probe->is_attached && options->reads_frames) || options->pid || options->cgroup_set)
        attach(tap);
    return tap;
}

void chain_tap_free(struct chain_tap *tap)
{
    if (!tap)
        return;

    SCOPED_LOCK(&tap->probe->lock);
    detach(tap);
    tap->probe->taps.items[tap->slot] = NULL;
    free(tap);
}

void chain_tap_drop_cgroup(const struct chain_tap *tap, uint64_t id)
{
    struct chain_dropped_cgroup cgroup = {id, tap->options.cgroup_set};

    if (cgroup.set)
        (void)bpf_map_update_elem(tap->probe->dropped_cgroups_fd, &cgroup, &(uint8_t){1}, BPF_ANY);
}

uint64_t chain_tap_take_lost(struct chain_tap *tap, uint64_t lost)
{
    SCOPED_LOCK(&tap->probe->lock);
    struct {
        uint64_t value, lost;
    } counters;

    if (tap->output_fd < 0 || read(tap->output_fd, &counters, sizeof(counters)) < 0)
        return 0;
    lost = MIN(lost, counters.lost - tap->lost);
    tap->lost += lost;
    return lost;
}

const struct chain_capture *chain_capture_in(const struct perf_event_header *record)
{
    struct cursor body = cursor_over(record + 1, record->size - sizeof(*record));
    const struct chain_capture *capture;

    cursor_take(&body, sizeof(uint64_t) + sizeof(uint32_t)); /* the time, and the size */
    if (record->type != PERF_RECORD_SAMPLE || cursor_u32(&body) != CHAIN_CAPTURE_MARK ||
        body.left < CHAIN_CAPTURE_HEAD_BYTES)
        return NULL;
    capture = (const struct chain_capture *)body.at;
    return capture->count <= CHAIN_FRAMES_MAX && chain_capture_size(capture) <= body.left ? capture
                                                                                          : NULL;
}
