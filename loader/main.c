/* perfcomp-loader: answers the daemon's requests about binaries until their socket closes. */
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "config.h"
#include "ipc/loader_protocol.h"
#include "packing.h"
#include "sandbox.h"
#include "symbols/claim.h"
#include "symbols/debug_file.h"
#include "symbols/save_inlines.h"
#include "unwind/build.h"
#include "unwind/cfi.h"

#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

struct job {
    struct loader_request request;
    int fds[LOADER_FD_COUNT];
    struct loader_reply reply;
    struct buffer payload;
};

static void job_done(struct job *job)
{
    for (size_t i = 0; i < LOADER_FD_COUNT; i++)
        close_fd(&job->fds[i]);
    buffer_done(&job->payload);
}

/* False once the daemon has hung up. */
static bool receive_job(struct job *job)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(job->fds))];
    } control = {.bytes = {0}};
    struct iovec body = {&job->request, sizeof(job->request)};
    struct msghdr message = {
        .msg_iov = &body,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };

    if (recvmsg(LOADER_SOCKET_FD, &message, 0) != sizeof(job->request) ||
        (message.msg_flags & MSG_CTRUNC))
        return false;
    for (size_t i = 0, at = CMSG_LEN(0); i < LOADER_FD_COUNT; i++) {
        if (!(job->request.fds_sent & (1U << i)))
            continue;
        memcpy(&job->fds[i], control.bytes + at, sizeof(int));
        at += sizeof(int);
    }
    return true;
}

/* Every 64-bit process has the same one as we do. Its section headers come last. */
static int copy_vdso(int *ret_fd)
{
    const ElfW(Ehdr) *image = (const void *)getauxval(AT_SYSINFO_EHDR);

    if (!image)
        return fail(-ENOENT, "this kernel has no vdso");
    *ret_fd = memfd_create("vdso", MFD_CLOEXEC);
    if (*ret_fd < 0)
        return fail_errno("cannot copy the vdso");
    return write_all(*ret_fd, image, image->e_shoff + (size_t)image->e_shnum * image->e_shentsize);
}

static bool is_fault_of_the_store(int error)
{
    return error == -ENOSPC || error == -EDQUOT || error == -EFBIG || error == -EROFS ||
           error == -EACCES || error == -ENOENT;
}

static bool may_use_build_id(const struct job *job, const struct elf_file *file)
{
    if (!file->build_id.size || job->fds[LOADER_FD_STORE] < 0)
        return file->build_id.size;

    int r = symbol_claim_binary(job->fds[LOADER_FD_STORE], file);
    return r > 0 || is_fault_of_the_store(r);
}

static int identify(struct job *job, const struct elf_file *file)
{
    struct build_id id = file->build_id;
    int r = may_use_build_id(job, file) ? 0 : elf_file_content_key(file, &id);

    job->reply.id_size = id.size;
    job->reply.id_is_content_key = id.is_content_key;
    memcpy(job->reply.id_bytes, id.bytes, sizeof(id.bytes));
    return r;
}

static int save_inlines(struct job *job, const struct symbol_save_request *request)
{
    struct inlines_saved saved;
    int r = inlines_save(request, &job->request.regions, &saved);

    job->reply.symbol_bytes = saved.bytes;
    job->reply.symbols_were_parsed = saved.was_parsed;
    job->reply.symbols_are_partial = !saved.is_whole;
    return r;
}

static int save_symbols(struct job *job, const struct symbol_save_request *request)
{
    struct symbols_saved saved;
    int r = symbols_save(request, &saved);

    job->reply.symbol_bytes = saved.bytes;
    job->reply.symbols_were_parsed = saved.was_parsed;
    job->reply.symbols_are_partial = saved.is_partial;
    job->reply.is_stripped = saved.is_stripped;
    job->reply.lacks_dwarf = !inlines_have_source(request);
    return r;
}

static int save(struct job *job, const struct elf_file *file)
{
    _cleanup_close_ int host_root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct symbol_save_request request = {
        .binary = file,
        .store_fd = job->fds[LOADER_FD_STORE],
        .root_fd = job->fds[LOADER_FD_ROOT],
        .host_root_fd = host_root,
        .path = job->request.path,
        .id = job->request.id,
        .max_bytes = job->request.symbol_room,
        .offsets = job->request.has_offsets ? &job->request.offsets : NULL,
    };

    return (job->request.job == LOADER_SAVE_INLINES ? save_inlines : save_symbols)(job, &request);
}

/* A table serves every copy of a build, so a user's own debug file must not serve other users. */
static bool may_use_debug_file(const struct job *job, uid_t owner)
{
    return owner == 0 || owner == geteuid() ||
           (!job->request.id.is_content_key && job->fds[LOADER_FD_STORE] >= 0 &&
            symbol_claim_make_private(job->fds[LOADER_FD_STORE], &job->request.id, owner));
}

static void find_debug_frame(const struct job *job, const struct elf_file *file,
                             struct opened_elf *ret)
{
    _cleanup_close_ int host_root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    const int roots[] = {job->fds[LOADER_FD_ROOT], host_root};

    for (size_t i = 0; i < ARRAY_SIZE(roots); i++)
        if (debug_file_find(file, job->request.path, roots[i], binary_owner(file), ret) &&
            cfi_has_debug_frame(ret->file) && may_use_debug_file(job, ret->owner))
            return;
    opened_elf_done(ret);
}

static int build_table(struct job *job, const struct elf_file *file)
{
    const struct unwind_pages *pages = &job->request.pages;
    _cleanup_(opened_elf_done) struct opened_elf debug = {0};

    if (job->request.path[0] && !cfi_has_debug_frame(file))
        find_debug_frame(job, file, &debug);
    return unwind_table_build_pages(file, debug.file, pages->count ? pages : NULL, &job->payload);
}

static int run_job(struct job *job)
{
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    int *binary = &job->fds[LOADER_FD_BINARY];

    if (job->request.protocol != LOADER_PROTOCOL)
        return fail(-EAGAIN, "%s is of another version; restart the daemon", LOADER_PROGRAM);

    int r = *binary < 0 ? copy_vdso(binary) : 0;
    if (r >= 0)
        r = elf_file_open(*binary, &file);
    if (r < 0)
        return r;
    if (job->request.job == LOADER_SAVE_SYMBOLS || job->request.job == LOADER_SAVE_INLINES)
        return save(job, file);
    return job->request.job == LOADER_IDENTIFY ? identify(job, file) : build_table(job, file);
}

static bool serve_one(void)
{
    _cleanup_(job_done) struct job job = {.fds = {-1, -1, -1}};

    if (!receive_job(&job))
        return false;
    alarm(job.request.timeout_s);

    int r = run_job(&job);
    if (r < 0) {
        job.reply.error = r;
        job.payload.size = 0;
        buffer_append_text(&job.payload, error_text(r));
    }
    job.reply.payload_size = (uint32_t)job.payload.size;
    return write_all(LOADER_SOCKET_FD, &job.reply, sizeof(job.reply)) >= 0 &&
           write_all(LOADER_SOCKET_FD, job.payload.data, job.payload.size) >= 0;
}

static int explain(const char *flag)
{
    if (streq(flag, "--version")) {
        puts(LOADER_PROGRAM " " PERFCOMP_VERSION);
        return 0;
    }
    if (streq(flag, "--help")) {
        puts("Reads binaries and packs segments for perfcompd, which starts it. It is of no use "
             "alone.");
        return 0;
    }
    log_error("this program is started by perfcompd, and is of no use alone");
    return error_exit_status(-EUSAGE);
}

/* The daemon decides when we end, but not if it is gone and we are stuck. */
static void block_signals_but_alarm(void)
{
    sigset_t blocked;

    sigfillset(&blocked);
    sigdelset(&blocked, SIGALRM);
    sigdelset(&blocked, SIGSEGV);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

int main(int argc, char **argv)
{
    bool is_urgent = argc == 2 && streq(argv[1], LOADER_PACK_NOW_FLAG);

    if ((is_urgent || (argc == 2 && streq(argv[1], LOADER_PACK_FLAG))) &&
        fcntl(PACK_FD_FIRST + PACK_FD_REPLY, F_GETFD) >= 0) {
        block_signals_but_alarm();
        return packing_run(is_urgent);
    }
    if (argc > 1 || fcntl(LOADER_SOCKET_FD, F_GETFD) < 0)
        return explain(argc > 1 ? argv[1] : "");
    block_signals_but_alarm();
    /* A fixed threshold, or freed tables would stay in the heap. */
    mallopt(M_MMAP_THRESHOLD, (int)(128 * KiB));

    int r = sandbox_enter();
    if (r < 0) {
        log_error("%s", error_text(r));
        return 1;
    }
    while (serve_one()) {
        alarm(0);
        malloc_trim(0);
    }
    return 0;
}
