/*
 * kallsyms lists BPF programs without their lengths, and leaves out seccomp and socket filters,
 * which lie between them. Naming by the nearest line would blame the wrong program. So lengths come
 * from bpf() for what is loaded at start, and from KSYMBOL events afterwards. kallsyms supplies the
 * names of the former, and corrects what the events missed.
 *
 * Before Linux fixed it, each KSYMBOL listener with sample_id_all lengthened the record for the
 * listeners after it, and so broke their recordings. These events leave sample_id_all off.
 */
#include "names/bpf.h"

#include "base/cpuset.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/kallsyms.h"
#include "symbols/sorted.h"

#include <linux/bpf.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PROGRAMS_MAX 16384
#define FUNCTIONS_MAX 256 /* of one program: the verifier's limit */
#define RING_PAGES 2
#define CHECK_INTERVAL_NS (5 * NS_PER_MIN)

/* The rings can overflow during a check, which calls for another. So checks get at most a tenth of
 * a CPU. */
#define CHECK_REST_FACTOR 9

/* An unloaded program is remembered for the rounds that are still being written. */
#define RETENTION_NS (2 * NS_PER_MIN)

/* One that is back at its address after longer gets a new entry: others may have been there. */
#define RELOAD_NS (250 * NS_PER_MS)

/* Only the main thread, before there are others. */
static ARRAY(struct bpf_program) loaded_at_start;

static int call_bpf(int command, union bpf_attr *attr)
{
    return (int)syscall(SYS_bpf, command, attr, sizeof(*attr));
}

static void add_loaded_program(uint32_t id)
{
    uint64_t starts[FUNCTIONS_MAX] = {0};
    uint32_t sizes[FUNCTIONS_MAX] = {0};
    struct bpf_prog_info info;
    _cleanup_close_ int fd = -1;
    union bpf_attr attr;

    /* The kernel wants every unused byte to be zero, padding included. */
    memset(&attr, 0, sizeof(attr));
    attr.prog_id = id;
    fd = call_bpf(BPF_PROG_GET_FD_BY_ID, &attr);
    memset(&info, 0, sizeof(info));
    info.nr_jited_ksyms = info.nr_jited_func_lens = FUNCTIONS_MAX;
    info.jited_ksyms = (uintptr_t)starts;
    info.jited_func_lens = (uintptr_t)sizes;
    attr.info.bpf_fd = (uint32_t)fd;
    attr.info.info_len = sizeof(info);
    attr.info.info = (uintptr_t)&info;
    if (fd < 0 || call_bpf(BPF_OBJ_GET_INFO_BY_FD, &attr) < 0)
        return;
    for (size_t i = 0; i < FUNCTIONS_MAX && starts[i] && loaded_at_start.count < PROGRAMS_MAX; i++)
        array_push(&loaded_at_start,
                   (struct bpf_program){.start = starts[i],
                                        .size = sizes[i],
                                        .ksymbol_type = PERF_RECORD_KSYMBOL_TYPE_BPF,
                                        .loads = 1});
}

void names_list_bpf_programs(void)
{
    union bpf_attr attr;

    memset(&attr, 0, sizeof(attr));
    while (call_bpf(BPF_PROG_GET_NEXT_ID, &attr) == 0) {
        attr.start_id = attr.next_id;
        add_loaded_program(attr.next_id);
    }
}

static void listen_on_cpu(struct bpf_programs *programs, uint32_t cpu)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .size = sizeof(attr),
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .ksymbol = 1,
                                   .watermark = 1,
                                   .wakeup_watermark = 1};
    _cleanup_close_ int fd =
        (int)syscall(SYS_perf_event_open, &attr, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    struct ring ring;

    if (fd < 0 || ring_map(&ring, fd, RING_PAGES * (uint64_t)sysconf(_SC_PAGESIZE)) < 0)
        return;
    /* Edge-triggered: the event of a CPU that went offline may stay ready for good. */
    (void)epoll_ctl(programs->epoll_fd, EPOLL_CTL_ADD, take_fd(&fd),
                    &(struct epoll_event){.events = EPOLLIN | EPOLLET});
    array_push(&programs->rings, ring);
}

/* Closes the oldest COUNT rings. */
static void stop_listening(struct bpf_programs *programs, size_t count)
{
    for (size_t i = 0; i < programs->rings.count; i++) {
        if (i < count)
            ring_close(&programs->rings.items[i]);
        else
            programs->rings.items[i - count] = programs->rings.items[i];
    }
    programs->rings.count -= count;
}

static void start_listening(struct bpf_programs *programs)
{
    struct cpuset online;

    if (programs->epoll_fd < 0 || cpuset_read("online", &online) < 0)
        return;
    cpuset_for_each (cpu, &online)
        listen_on_cpu(programs, cpu);
}

void bpf_programs_init(struct bpf_programs *programs)
{
    *programs = (struct bpf_programs){.epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
    array_for_each (program, &loaded_at_start)
        array_push(&programs->list, *program);
    array_free(&loaded_at_start);
    programs->checked_ns = programs->list.count ? 0 : monotonic_ns();
    start_listening(programs);
}

void bpf_programs_done(struct bpf_programs *programs)
{
    stop_listening(programs, programs->rings.count);
    array_free(&programs->rings);
    close_fd(&programs->epoll_fd);
    array_for_each (program, &programs->list)
        free(program->name);
    array_free(&programs->list);
}

int bpf_programs_fd(const struct bpf_programs *programs)
{
    return programs->epoll_fd;
}

static struct bpf_program *find_same(struct bpf_programs *programs, const struct bpf_program *event)
{
    struct bpf_program *nameless = NULL;

    array_for_each (program, &programs->list) {
        if (program->start != event->start || program->size != event->size)
            continue;
        if (!program->loads && program->unloaded_ns + RELOAD_NS < monotonic_ns())
            continue;
        if (program->name && streq(program->name, event->name))
            return program;
        if (!program->name && event->loads < 0)
            nameless = program;
    }
    return nameless;
}

static void apply(struct bpf_programs *programs, const struct bpf_program *event)
{
    struct bpf_program *program = find_same(programs, event);

    if (!program && programs->list.count == PROGRAMS_MAX)
        return;
    if (!program) {
        array_push(&programs->list, (struct bpf_program){.start = event->start,
                                                         .size = event->size,
                                                         .ksymbol_type = event->ksymbol_type});
        program = array_last(&programs->list);
        program->absent_ns = event->loads > 0 ? programs->drained_ns : 0;
        program->seen_ns = event->loads > 0 ? monotonic_ns() : 0;
    }
    if (!program->name)
        program->name = xstrdup(event->name);
    program->loads += event->loads;
    program->unloaded_ns = program->loads > 0 ? 0 : monotonic_ns();
}

static void read_record(struct bpf_programs *programs, const struct perf_event_header *header)
{
    struct cursor body = cursor_over(header + 1, header->size - sizeof(*header));
    struct bpf_program event = {0};

    if (header->type != PERF_RECORD_KSYMBOL)
        return;
    event.start = cursor_u64(&body);
    event.size = cursor_u32(&body);
    event.ksymbol_type = cursor_u16(&body);
    event.loads = cursor_u16(&body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER ? -1 : 1;
    event.name = (char *)cursor_text(&body);
    if (event.name && event.size)
        apply(programs, &event);
}

static void forget_unloaded(struct bpf_programs *programs)
{
    uint64_t now_ns = monotonic_ns();
    size_t kept = 0;

    array_for_each (program, &programs->list) {
        if (program->loads > 0 || program->unloaded_ns + RETENTION_NS > now_ns)
            programs->list.items[kept++] = *program;
        else
            free(program->name);
    }
    programs->list.count = kept;
}

/* False if notices may have been lost. */
static bool drain(struct bpf_programs *programs, struct ring *ring)
{
    struct ring_batch batch = ring_begin(ring);
    /* A full ring reports its loss only with the next record. */
    bool is_whole = ring_room(ring) >= ring->size / 8;

    for (const struct perf_event_header *record; (record = ring_peek(&batch));
         ring_advance(&batch)) {
        is_whole &= record->type != PERF_RECORD_LOST;
        read_record(programs, record);
    }
    return is_whole;
}

void bpf_programs_update(struct bpf_programs *programs)
{
    uint64_t now_ns = monotonic_ns();
    size_t known = programs->list.count;
    struct epoll_event ready[16];
    bool is_whole = true;

    (void)epoll_wait(programs->epoll_fd, ready, ARRAY_SIZE(ready), 0);
    array_for_each (ring, &programs->rings)
        is_whole &= drain(programs, ring);
    if (!is_whole) {
        programs->checked_ns = 0;
        /* A program that we never heard of may have had a new one's address. */
        for (size_t i = known; i < programs->list.count; i++)
            programs->list.items[i].absent_ns = monotonic_ns();
    }
    programs->drained_ns = now_ns;
    /* An unload without its load: that was missed, and the next one must count. */
    array_for_each (program, &programs->list)
        if (program->loads < 0 && program->unloaded_ns + NS_PER_SEC < monotonic_ns())
            program->loads = 0;
    forget_unloaded(programs);
}

static int compare_programs(const void *a, const void *b)
{
    return COMPARE(((const struct bpf_program *)a)->start, ((const struct bpf_program *)b)->start);
}

static void mark_listed(struct bpf_programs *programs, const struct kernel_symbol *symbol)
{
    size_t after = sorted_count_up_to(&programs->list, start, symbol->address);

    for (; after && programs->list.items[after - 1].start == symbol->address; after--) {
        struct bpf_program *program = &programs->list.items[after - 1];

        if (!program->name)
            program->name = xstrdup(symbol->name);
        program->is_listed |= streq(program->name, symbol->name);
    }
}

static void compare_with_kallsyms(struct bpf_programs *programs)
{
    _cleanup_close_ int fd = open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);
    struct line_reader reader = {.fd = fd, .limit = KALLSYMS_MAX_BYTES};
    struct kernel_symbol symbol;

    array_sort(&programs->list, compare_programs);
    while (kallsyms_next(&reader, &symbol))
        if (symbol.module)
            mark_listed(programs, &symbol);
    array_for_each (program, &programs->list) {
        if (program->loads > 0)
            program->loads = program->is_listed;
        program->is_listed = false;
    }
}

/*
 * An event dies without a word when its CPU goes offline. The new ones are opened first, since a
 * load that nobody hears stays nameless, while kallsyms corrects one that is heard twice.
 */
static void renew_listening(struct bpf_programs *programs)
{
    size_t old_count = programs->rings.count;

    start_listening(programs);
    bpf_programs_update(programs);
    stop_listening(programs, old_count);
}

void bpf_programs_check(struct bpf_programs *programs)
{
    uint64_t now_ns = monotonic_ns(), began_ns;

    bpf_programs_update(programs);
    if (now_ns < programs->check_allowed_ns ||
        (programs->checked_ns && now_ns - programs->checked_ns < CHECK_INTERVAL_NS))
        return;
    programs->checked_ns = now_ns;
    began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    renew_listening(programs);
    if (programs->list.count)
        compare_with_kallsyms(programs);
    programs->check_allowed_ns =
        monotonic_ns() + CHECK_REST_FACTOR * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
}

static bool is_same_code(const struct bpf_program *a, const struct bpf_program *b)
{
    return a->start == b->start && a->size == b->size && streq(a->name, b->name);
}

const struct bpf_program *bpf_programs_find(const struct bpf_programs *programs, uint64_t address,
                                            uint64_t since_ns, uint64_t until_ns)
{
    const struct bpf_program *found = NULL;

    array_for_each (program, &programs->list) {
        if (address - program->start >= program->size || program->absent_ns > until_ns ||
            (program->loads <= 0 && program->unloaded_ns <= since_ns))
            continue;
        if (!program->name || (found && !is_same_code(found, program)))
            return NULL;
        found = program;
    }
    return found;
}
