#include "sandbox.h"

#include "base/error.h"
#include "base/file.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define NATIVE_CALLS AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_CALLS AUDIT_ARCH_AARCH64
#endif

#ifdef NATIVE_CALLS
/* x32 programs number their calls from here. */
#define FIRST_FOREIGN_CALL 0x40000000

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define REFUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)
#define REFUSE_IF(test, value) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, 1), REFUSE
#define FORBID(call) REFUSE_IF(BPF_JEQ, SYS_##call)

static int forbid_system_calls(void)
{
    /* clang-format off */
    static struct sock_filter filter[] = {
        LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_CALLS, 1, 0), REFUSE,
        LOAD(nr), REFUSE_IF(BPF_JGE, FIRST_FOREIGN_CALL),
        FORBID(socket), FORBID(socketpair), FORBID(connect), FORBID(io_uring_setup),
        FORBID(kill), FORBID(tkill), FORBID(tgkill), FORBID(rt_sigqueueinfo),
        FORBID(rt_tgsigqueueinfo), FORBID(pidfd_open), FORBID(pidfd_send_signal),
        FORBID(process_vm_readv), FORBID(process_vm_writev),
        FORBID(unshare), FORBID(setns), FORBID(mount), FORBID(bpf), FORBID(perf_event_open),
#if !SANITIZED /* which trace their own process to find leaks */
        FORBID(ptrace), FORBID(execve), FORBID(execveat), FORBID(clone), FORBID(clone3),
#ifdef SYS_fork
        FORBID(fork), FORBID(vfork),
#endif
#endif
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    /* clang-format on */
    struct sock_fprog program = {ARRAY_SIZE(filter), filter};

    /* EINVAL: the kernel, or an emulator, has no filters. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0 && errno != EINVAL)
        return fail_errno("cannot filter system calls");
    return 0;
}
#else
static int forbid_system_calls(void)
{
    return 0;
}
#endif

static int drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || syscall(SYS_capset, &header, none) < 0)
        return fail_errno("cannot drop capabilities");
    return 0;
}

static int lower_limit(int resource, rlim_t most)
{
    struct rlimit limit;

    if (getrlimit((unsigned)resource, &limit) < 0)
        return fail_errno("cannot read a resource limit");
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, most);
    if (setrlimit((unsigned)resource, &limit) < 0)
        return fail_errno("cannot set a resource limit");
    return 0;
}

/* When memory runs out, this process is the cheapest to lose. */
static void volunteer_for_oom(void)
{
    _cleanup_close_ int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    if (fd >= 0)
        (void)write_all(fd, "1000", 4);
}

int sandbox_enter(void)
{
    int r = lower_limit(RLIMIT_CORE, 0);

    volunteer_for_oom();
    if (r >= 0)
        r = lower_limit(RLIMIT_AS, SANDBOX_MEMORY_BYTES);
    if (r >= 0)
        r = drop_capabilities();
    return r < 0 ? r : forbid_system_calls();
}
