#include "sampler.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "perfdata/stream.h"

#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PERIOD_NS (200 * NS_PER_US)
#define RING_BYTES (32 * MiB)
#define PAGE_BYTES ((unsigned)getpagesize())
#define SAMPLER_REGISTERS ((size_t)__builtin_popcountll(UNWIND_REGISTER_MASK))

void sampler_done(struct sampler *sampler)
{
    array_for_each (kept, &sampler->samples)
        free(kept->record);
    array_free(&sampler->samples);
    space_done(&sampler->space);
}

/* With all its threads on one CPU, the command fills one ring, in order. */
static int pin(pid_t pid)
{
    int cpu = sched_getcpu();
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET((size_t)cpu, &only);
    if (sched_setaffinity(pid, sizeof(only), &only) < 0)
        err(1, "cannot pin the command");
    return cpu;
}

static int open_event(pid_t pid)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = PERIOD_NS,
        .sample_type = PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
        .sample_regs_user = UNWIND_REGISTER_MASK,
        .sample_stack_user = SAMPLER_STACK_BYTES,
        .disabled = 1,
        .inherit = 1,
        .enable_on_exec = 1,
        .exclude_callchain_kernel = 1,
        .mmap = 1,
    };
    long fd = syscall(SYS_perf_event_open, &attr, pid, pin(pid), -1, PERF_FLAG_FD_CLOEXEC);

    if (fd < 0)
        err(1, "cannot open a perf event");
    return (int)fd;
}

static void keep_mapping(struct sampler *sampler, struct cursor body)
{
    struct unwind_mapping mapping = {0};

    cursor_u64(&body); /* pid and tid */
    mapping.start = cursor_u64(&body);
    mapping.end = mapping.start + cursor_u64(&body);
    mapping.file_offset = cursor_u64(&body);
    space_add(&sampler->space, mapping, (const char *)body.at);
}

/* The stack comes last but for its size, so the record is cut to the part that was filled. */
static void keep_sample(struct sampler *sampler, struct cursor body)
{
    struct unwind_sample sample = {.arch = UNWIND_HOST_ARCH, .register_mask = UNWIND_REGISTER_MASK};
    size_t entries;

    memcpy(&entries, body.at, sizeof(entries));
    memcpy(&sample.stack_size, body.at + body.left - 8, sizeof(sample.stack_size));
    if (entries < 2)
        return;

    uint64_t *words = xmemdup(body.at, 8 * (entries + SAMPLER_REGISTERS + 3) + sample.stack_size);
    sample.chain = words + 2; /* past the count and PERF_CONTEXT_USER */
    sample.chain_length = entries - 1;
    sample.abi = words[entries + 1];
    sample.registers = words + entries + 2;
    sample.stack = sample.registers + SAMPLER_REGISTERS + 1;
    array_push(&sampler->samples, (struct kept_sample){sample, words});
}

static void drain(struct sampler *sampler, struct perf_event_mmap_page *ring, size_t wanted)
{
    static uint8_t record[UINT16_MAX];
    const uint8_t *data = (const uint8_t *)ring + PAGE_BYTES;
    uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE), tail = ring->data_tail;

    while (tail < head && sampler->samples.count < wanted) {
        struct perf_event_header header;
        size_t at = tail % RING_BYTES;

        memcpy(&header, data + at, sizeof(header));
        size_t unwrapped = MIN(header.size, RING_BYTES - at);
        memcpy(record, data + at, unwrapped);
        memcpy(record + unwrapped, data, header.size - unwrapped);
        tail += header.size;

        struct cursor body = cursor_over(record + sizeof(header), header.size - sizeof(header));
        if (header.type == PERF_RECORD_MMAP)
            keep_mapping(sampler, body);
        else if (header.type == PERF_RECORD_SAMPLE)
            keep_sample(sampler, body);
    }
    __atomic_store_n(&ring->data_tail, tail, __ATOMIC_RELEASE);
}

static pid_t start_stopped(char **command)
{
    pid_t pid = fork();

    if (pid == 0) {
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
        raise(SIGSTOP);
        execvp(command[0], command);
        _exit(127);
    }
    waitpid(pid, NULL, WUNTRACED);
    return pid;
}

void sampler_run(struct sampler *sampler, char **command, size_t wanted)
{
    pid_t pid = start_stopped(command);
    _cleanup_close_ int fd = open_event(pid);
    void *ring = mmap(NULL, PAGE_BYTES + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    struct pollfd event = {.fd = fd, .events = POLLIN};

    if (ring == MAP_FAILED)
        err(1, "cannot map the ring");
    kill(pid, SIGCONT);
    while (sampler->samples.count < wanted && !(event.revents & POLLHUP)) {
        poll(&event, 1, 20);
        /* A full ring would drop mappings too, so the command waits while tables are built. */
        kill(pid, SIGSTOP);
        drain(sampler, ring, wanted);
        kill(pid, SIGCONT);
    }
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    munmap(ring, PAGE_BYTES + RING_BYTES);
}

static void keep_recorded_sample(struct sampler *sampler, const struct parsed_sample *parsed)
{
    size_t registers = parsed->user_registers.count;
    uint64_t *words = xmalloc(8 * registers + parsed->stack_size);
    struct unwind_sample sample = {
        .arch = UNWIND_ARCH_AARCH64,
        .abi = parsed->user_abi,
        .register_mask = parsed->event->attr.sample_regs_user,
        .registers = memcpy(words, parsed->user_registers.data, 8 * registers),
        .stack = memcpy(words + registers, parsed->stack, parsed->stack_size),
        .stack_size = parsed->stack_size,
    };

    array_push(&sampler->samples, (struct kept_sample){sample, words});
}

static void keep_recorded_mapping(struct sampler *sampler, const struct parsed_mmap *mmap,
                                  const char *root)
{
    struct unwind_mapping mapping = {
        .start = mmap->start, .end = mmap->start + mmap->length, .file_offset = mmap->offset};
    _cleanup_free_ char *path =
        xasprintf("%s%s", root, streq(mmap->path, "[vdso]") ? "/vdso" : mmap->path);

    if (mmap->executable)
        space_add(&sampler->space, mapping, path);
}

void sampler_read(struct sampler *sampler, const char *path, const char *root, const char *name)
{
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC);
    _cleanup_(recording_freep) struct recording *recording = NULL;
    struct raw_record record;
    int32_t pid = 0;

    if (recording_open(fd, &recording) < 0)
        errx(1, "cannot read %s", path);

    _cleanup_(stream_freep) struct stream *stream = stream_new(recording);
    while (stream_next(stream, &record) > 0) {
        struct parsed_sample sample;
        struct parsed_context context;

        if (record.type == PERF_RECORD_SAMPLE) {
            /* Until execve has returned, the registers are those of the program before. */
            if (parse_sample(&recording->events, &record, &sample) >= 0 && sample.pid == pid &&
                sample.stack_size &&
                (sampler->samples.count || sample.mode == PERF_RECORD_MISC_USER))
                keep_recorded_sample(sampler, &sample);
        } else if (record.type == PERF_RECORD_COMM || record.type == PERF_RECORD_MMAP2) {
            if (parse_context(&recording->events, &record, &context) < 0)
                errx(1, "%s is damaged", path);
            if (record.type == PERF_RECORD_MMAP2 && context.pid == pid) {
                keep_recorded_mapping(sampler, &context.mmap, root);
            } else if (record.type == PERF_RECORD_COMM && context.pid != pid &&
                       streq(context.name, name)) {
                sampler_done(sampler);
                pid = context.pid;
            }
        }
    }
}
