#include "binaries/loader.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "binaries/loader_child.h"
#include "config.h"
#include "symbols/inline_store.h"

#include <libgen.h>
#include <stdatomic.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_NS (30 * NS_PER_SEC)
#define DEFAULT_CPU_BURST_NS (10 * NS_PER_SEC)
#define DEFAULT_CPU_PERCENT_MIN 5
#define BUDGET_POLL_NS (100 * NS_PER_MS)
#define ERRNO_MAX 4095

struct loader {
    char *store, *program;
    uint64_t timeout_ns, cpu_burst_ns;
    unsigned cpu_percent;
    int cancel_fd;
    struct child child;
    /* When the CPU time used so far will have been earned, at cpu_percent of the passing time. */
    uint64_t paid_off_at_ns;
    atomic_int budget_liftings;
    _Atomic uint64_t symbol_room, cpu_ns, symbol_bytes, failures;
};

struct call {
    struct loader_request request;
    int fds[LOADER_FD_COUNT];
    struct loader_reply reply;
    char *payload;
};

static void call_done(struct call *call)
{
    close_fd(&call->fds[LOADER_FD_STORE]);
    free(call->payload);
}

/* A daemon that runs from its build tree must not use an installed child of another version. */
char *loader_find_program(void)
{
    static const char *const folders[] = {"", "../loader/"};
    _cleanup_free_ char *self = realpath("/proc/self/exe", NULL);
    const char *home = self ? dirname(self) : NULL;

    for (size_t i = 0; home && i < ARRAY_SIZE(folders); i++) {
        _cleanup_free_ char *path = xasprintf("%s/%s%s", home, folders[i], LOADER_PROGRAM);

        if (eaccess(path, F_OK) == 0)
            return take_ptr(&path);
    }
    return xstrdup(PERFCOMP_LIBEXECDIR "/" LOADER_PROGRAM);
}

/* New programs come with the number of CPUs: one percent for each. */
static unsigned default_cpu_percent(void)
{
    return (unsigned)CLAMP(sysconf(_SC_NPROCESSORS_ONLN), DEFAULT_CPU_PERCENT_MIN, 100);
}

struct loader *loader_new(const struct loader_options *options)
{
    struct loader *loader = xnew(struct loader);

    loader->store = options->store ? xstrdup(options->store) : NULL;
    loader->program = options->program ? xstrdup(options->program) : loader_find_program();
    loader->timeout_ns = options->timeout_ns ? options->timeout_ns : DEFAULT_TIMEOUT_NS;
    loader->cpu_burst_ns = options->cpu_burst_ns ? options->cpu_burst_ns : DEFAULT_CPU_BURST_NS;
    loader->cpu_percent = options->cpu_percent ? options->cpu_percent : default_cpu_percent();
    loader->symbol_room = UINT64_MAX;
    /* Without it, a cancelled call runs on until its timeout. */
    if (doorbell_open(&loader->cancel_fd) < 0)
        loader->cancel_fd = -1;
    return loader;
}

void loader_free(struct loader *loader)
{
    if (!loader)
        return;
    loader_rest(loader);
    close_fd(&loader->cancel_fd);
    free(loader->store);
    free(loader->program);
    free(loader);
}

static uint64_t time_to_earn(const struct loader *loader, uint64_t cpu_ns)
{
    return cpu_ns * 100 / loader->cpu_percent;
}

static void charge_cpu(struct loader *loader, uint64_t began_ns)
{
    uint64_t before = loader->cpu_ns, now = MAX(child_cpu_ns(&loader->child), before);

    loader->paid_off_at_ns =
        MAX(loader->paid_off_at_ns, began_ns) + time_to_earn(loader, now - before);
    loader->cpu_ns = now;
}

uint64_t loader_budget_due_ns(const struct loader *loader)
{
    uint64_t credit = MIN(time_to_earn(loader, loader->cpu_burst_ns), loader->paid_off_at_ns);

    return loader->budget_liftings ? 0 : loader->paid_off_at_ns - credit;
}

static int wait_for_budget(const struct loader *loader)
{
    uint64_t due_ns = loader_budget_due_ns(loader);
    int r;

    do {
        struct child_limits limits = {MIN(due_ns, monotonic_ns() + BUDGET_POLL_NS),
                                      loader->cancel_fd};

        if (loader->budget_liftings)
            limits.deadline_ns = due_ns = 0;
        r = child_wait_for(-1, &limits);
    } while (r >= 0 && monotonic_ns() < due_ns);
    return r;
}

static int send_request(struct loader *loader, struct call *call)
{
    call->request.protocol = LOADER_PROTOCOL;
    call->request.timeout_s = (uint32_t)(2 * (loader->timeout_ns / NS_PER_SEC + 1));

    /* If it died while idle, this file is not to blame. */
    if (loader->child.pid && child_send(&loader->child, &call->request, call->fds) >= 0)
        return 0;
    child_stop(&loader->child, true);

    int r = child_start(&loader->child, loader->program);
    return r < 0 ? r : child_send(&loader->child, &call->request, call->fds);
}

static int receive_reply(struct loader *loader, struct call *call)
{
    struct child_limits limits = {monotonic_ns() + loader->timeout_ns, loader->cancel_fd};
    struct loader_reply *reply = &call->reply;
    int r = child_receive(&loader->child, reply, sizeof(*reply), &limits);

    if (r < 0)
        return r;
    if (reply->error > 0 || reply->error < -ERRNO_MAX || reply->id_size > BUILD_ID_MAX ||
        reply->payload_size > (reply->error ? ERROR_TEXT_MAX : UNWIND_TABLE_MAX_BYTES))
        return fail(-ECHILD, "%s gave a malformed reply", LOADER_PROGRAM);
    call->payload = xmalloc(reply->payload_size + 1);
    call->payload[reply->payload_size] = 0;
    return child_receive(&loader->child, call->payload, reply->payload_size, &limits);
}

static int run_call(struct loader *loader, struct call *call)
{
    if (call->fds[LOADER_FD_BINARY] < 0 && call->fds[LOADER_FD_BINARY] != LOADER_VDSO)
        return fail(-EBADF, "the binary is not open");

    int r = wait_for_budget(loader);
    if (r < 0)
        return r;

    uint64_t began_ns = monotonic_ns();
    r = send_request(loader, call);
    if (r >= 0)
        r = receive_reply(loader, call);
    if (r < 0)
        child_stop(&loader->child, true);
    if (r == -ECHILD || r == -ETIMEDOUT)
        loader->failures++;
    charge_cpu(loader, began_ns);
    if (r >= 0 && call->reply.error)
        return fail(call->reply.error, "%s", call->payload);
    return r;
}

/* Opened for each call, since the store may have been deleted and made again. */
static int attach_store(const struct loader *loader, struct call *call)
{
    return loader->store ? symbol_store_create(loader->store, &call->fds[LOADER_FD_STORE]) : 0;
}

int loader_identify(struct loader *loader, int fd, struct build_id *ret)
{
    _cleanup_(call_done) struct call call = {.request.job = LOADER_IDENTIFY, .fds = {fd, -1, -1}};

    /* Sampling goes on while the disk is full; no id can be disputed then. */
    (void)attach_store(loader, &call);
    int r = run_call(loader, &call);
    if (r < 0)
        return r;
    *ret = build_id_from(call.reply.id_bytes, call.reply.id_size);
    ret->is_content_key = call.reply.id_is_content_key;
    return 0;
}

int loader_build_table(struct loader *loader, int fd, const struct loader_origin *origin,
                       const struct unwind_pages *pages, struct unwind_table **ret)
{
    _cleanup_(call_done) struct call call = {.request.job = LOADER_BUILD_TABLE,
                                             .fds = {fd, -1, -1}};
    int r;

    if (pages)
        call.request.pages = *pages;
    if (origin && fd != LOADER_VDSO) {
        call.fds[LOADER_FD_ROOT] = origin->root_fd;
        call.request.id = origin->id;
        text_copy(call.request.path, sizeof(call.request.path), origin->path);
        /* Without the store, only a user's own debug file is passed over. */
        (void)attach_store(loader, &call);
    }
    r = run_call(loader, &call);
    if (r >= 0)
        r = unwind_table_adopt(take_ptr(&call.payload), call.reply.payload_size, ret);
    if (r >= 0 && call.request.pages.count)
        unwind_table_set_pages(*ret, &call.request.pages);
    return r;
}

int loader_save_symbols(struct loader *loader, int fd, const struct loader_origin *origin,
                        const struct sampled_offsets *offsets, struct symbols_saved *ret)
{
    _cleanup_(call_done) struct call call = {
        .request = {.job = LOADER_SAVE_SYMBOLS,
                    .symbol_room = loader->symbol_room,
                    .id = origin->id},
        .fds = {fd, -1, origin->root_fd},
    };
    int r = attach_store(loader, &call);

    *ret = (struct symbols_saved){0};
    if (r < 0 || !loader->store)
        return r;
    /* The usual case after a restart and in a new segment, which is not worth a child. */
    if (symbol_store_touch(call.fds[LOADER_FD_STORE], &origin->id))
        return 0;
    text_copy(call.request.path, sizeof(call.request.path),
              fd == LOADER_VDSO ? "[vdso]" : origin->path);
    call.request.has_offsets = offsets;
    if (offsets)
        memcpy(&call.request.offsets, offsets,
               offsetof(struct sampled_offsets, items) + offsets->count * sizeof(*offsets->items));
    r = run_call(loader, &call);
    if (r < 0)
        return r;
    *ret = (struct symbols_saved){.bytes = call.reply.symbol_bytes,
                                  .was_parsed = call.reply.symbols_were_parsed,
                                  .is_partial = call.reply.symbols_are_partial,
                                  .lacks_dwarf = call.reply.lacks_dwarf,
                                  .is_stripped = call.reply.is_stripped};
    loader->symbol_bytes += ret->bytes;
    return 0;
}

int loader_save_inlines(struct loader *loader, int fd, const struct loader_origin *origin,
                        const struct inline_regions *wanted, struct inlines_saved *ret)
{
    _cleanup_(call_done) struct call call = {
        .request = {.job = LOADER_SAVE_INLINES,
                    .symbol_room = loader->symbol_room,
                    .id = origin->id,
                    .regions = *wanted},
        .fds = {fd, -1, origin->root_fd},
    };
    int r = loader->store ? attach_store(loader, &call) : fail(-ENODATA, "there is no store");

    text_copy(call.request.path, sizeof(call.request.path), origin->path);
    if (r >= 0)
        r = run_call(loader, &call);
    if (r < 0)
        return r;
    *ret = (struct inlines_saved){call.reply.symbol_bytes, call.reply.symbols_were_parsed,
                                  !call.reply.symbols_are_partial};
    loader->symbol_bytes += ret->bytes;
    return 0;
}

bool loader_has_inlines(const struct loader *loader, const struct build_id *id)
{
    _cleanup_close_ int store_fd = -1;
    _cleanup_close_ int fd = -1;

    return loader->store && symbol_store_create(loader->store, &store_fd) >= 0 &&
           inline_store_open(store_fd, id, &fd) > 0;
}

void loader_lift_budget(struct loader *loader, bool is_lifted)
{
    loader->budget_liftings += is_lifted ? 1 : -1;
}

void loader_set_symbol_room(struct loader *loader, uint64_t bytes)
{
    loader->symbol_room = bytes;
}

void loader_rest(struct loader *loader)
{
    child_stop(&loader->child, false);
    charge_cpu(loader, monotonic_ns());
}

void loader_cancel(struct loader *loader)
{
    if (loader->cancel_fd >= 0)
        doorbell_ring(loader->cancel_fd);
}

struct loader_usage loader_usage(const struct loader *loader)
{
    return (struct loader_usage){
        .cpu_ns = loader->cpu_ns,
        .symbol_bytes = loader->symbol_bytes,
        .failures = loader->failures,
    };
}
