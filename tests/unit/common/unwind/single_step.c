/*
 * unwind-single-step PROGRAM ARGUMENTS...
 *
 * Runs a program one instruction at a time, from its first SIGSTOP to its second, and unwinds at
 * every one. The truth is a shadow stack, kept by watching calls, returns and signals. Prints how
 * many stacks were exact, cut (true as far as they go, and marked) and wrong.
 */
#include "space.h"

#include <elf.h>
#include <err.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAMES_MAX 256
#define STACK_BYTES 65528
#define INSTRUCTION_MAX_BYTES 15
#define REPORTS_MAX 10

struct shadow_frame {
    uint64_t address;
    uint64_t sp;      /* the frame is live while the stack pointer is no higher */
    uint64_t resumes; /* aarch64, where a call leaves the stack alone: until this is reached */
};

#ifdef __aarch64__
#define SP(registers) ((registers).sp)
#define IP(registers) ((registers).pc)
#else
#define SP(registers) ((registers).rsp)
#define IP(registers) ((registers).rip)
#endif

struct tracer {
    pid_t pid;
    struct space space;
    struct user_regs_struct registers;
    uint64_t stack[STACK_BYTES / 8];
    size_t stack_size;
    ARRAY(struct shadow_frame) shadow; /* outermost first */
    unsigned exact, cut, wrong;
};

static int wait_for_stop(pid_t pid)
{
    int status;

    if (waitpid(pid, &status, 0) != pid || !WIFSTOPPED(status))
        errx(1, "the program ended before its second SIGSTOP");
    return WSTOPSIG(status);
}

static pid_t run_to_first_stop(char **command)
{
    pid_t pid = fork();

    if (pid == 0) {
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        execv(command[0], command);
        _exit(127);
    }
    wait_for_stop(pid);
    ptrace(PTRACE_SETOPTIONS, pid, NULL, PTRACE_O_EXITKILL);
    do
        ptrace(PTRACE_CONT, pid, NULL, NULL);
    while (wait_for_stop(pid) != SIGSTOP);
    return pid;
}

static void capture(struct tracer *tracer)
{
    struct iovec registers = {&tracer->registers, sizeof(tracer->registers)};

    if (ptrace(PTRACE_GETREGSET, tracer->pid, NT_PRSTATUS, &registers) < 0)
        err(1, "cannot read the registers");

    struct iovec local = {tracer->stack, sizeof(tracer->stack)};
    struct iovec remote = {(void *)SP(tracer->registers), sizeof(tracer->stack)};
    ssize_t size = process_vm_readv(tracer->pid, &local, 1, &remote, 1, 0);
    tracer->stack_size = size > 0 ? (size_t)size : 0;
    if (!space_find(&tracer->space, IP(tracer->registers)))
        space_add_process(&tracer->space, tracer->pid);
}

static struct unwind_result unwind(struct tracer *tracer, uint64_t *frames)
{
#ifdef __aarch64__
    uint64_t registers[REGISTERS_MAX];

    memcpy(registers, &tracer->registers, sizeof(registers));
#else
    const struct user_regs_struct *r = &tracer->registers;
    const uint64_t registers[] = {r->rax, r->rbx, r->rcx, r->rdx, r->rsi, r->rdi,
                                  r->rbp, r->rsp, r->rip, r->r8,  r->r9,  r->r10,
                                  r->r11, r->r12, r->r13, r->r14, r->r15};
#endif
    struct unwind_sample sample = {
        .arch = UNWIND_HOST_ARCH,
        .abi = PERF_SAMPLE_REGS_ABI_64,
        .register_mask = UNWIND_REGISTER_MASK,
        .registers = registers,
        .stack = tracer->stack,
        .stack_size = tracer->stack_size,
    };

    return unwind_stack(&sample, space_find_code, &tracer->space, frames, FRAMES_MAX);
}

/* The calls that were made before stepping began are taken from the unwinder, and must not vary. */
static void seed_shadow(struct tracer *tracer)
{
    uint64_t frames[FRAMES_MAX];
    struct unwind_result result = unwind(tracer, frames);
    size_t slot = 0;

    if (result.end != UNWIND_END_ROOT)
        errx(1, "the first stack is cut: %s", unwind_end_name(result.end));
    array_reserve(&tracer->shadow, result.count);
    tracer->shadow.count = result.count - 1;
    for (size_t i = 1; i < result.count; i++, slot++) {
        while (slot < tracer->stack_size / 8 && tracer->stack[slot] != frames[i] + 1)
            slot++;
        tracer->shadow.items[result.count - 1 - i] =
            (struct shadow_frame){frames[i], SP(tracer->registers) + 8 * slot, frames[i] + 1};
    }
}

#ifdef __aarch64__
static void track(struct tracer *tracer, const struct user_regs_struct *before, bool signalled)
{
    uint64_t link = tracer->registers.regs[30];
    uint32_t word = (uint32_t)ptrace(PTRACE_PEEKTEXT, tracer->pid, before->pc, NULL);
    bool was_call = (word & 0xfc000000) == 0x94000000 || (word & 0xfffffc1f) == 0xd63f0000;

    if (signalled) {
        array_push(&tracer->shadow, (struct shadow_frame){before->pc, 0, before->pc});
        array_push(&tracer->shadow, (struct shadow_frame){link, 0, link});
    } else if (was_call && tracer->registers.pc != before->pc) {
        array_push(&tracer->shadow, (struct shadow_frame){link - 1, 0, link});
    } else if ((word & 0xfc000000) == 0xd4000000 &&
               tracer->registers.pc == array_last(&tracer->shadow)->resumes) {
        /* By a return, or by the system call that ends a signal handler. */
        tracer->shadow.count--;
    }
}
#else
static void track(struct tracer *tracer, const struct user_regs_struct *before, bool signalled)
{
    uint64_t sp = tracer->registers.rsp, top = tracer->stack[0];

    if (signalled) {
        array_push(&tracer->shadow, (struct shadow_frame){before->rip, sp + 8, 0});
        array_push(&tracer->shadow, (struct shadow_frame){top, sp, 0});
    } else if (sp == before->rsp - 8 && top - before->rip - 1 < INSTRUCTION_MAX_BYTES &&
               top != tracer->registers.rip) {
        array_push(&tracer->shadow, (struct shadow_frame){top - 1, sp, 0});
    }
    while (tracer->shadow.count && sp > array_last(&tracer->shadow)->sp)
        tracer->shadow.count--;
}
#endif

static void judge(struct tracer *tracer)
{
    uint64_t frames[FRAMES_MAX], truth[FRAMES_MAX] = {IP(tracer->registers)};
    struct unwind_result result = unwind(tracer, frames);
    size_t count = MIN(tracer->shadow.count + 1, FRAMES_MAX);

    for (size_t i = 1; i < count; i++)
        truth[i] = tracer->shadow.items[tracer->shadow.count - i].address;

    bool is_prefix = result.count <= count && memcmp(frames, truth, 8 * result.count) == 0;
    if (is_prefix && result.count == count && result.end == UNWIND_END_ROOT) {
        tracer->exact++;
        return;
    }
    unsigned *kind = is_prefix && result.end != UNWIND_END_ROOT ? &tracer->cut : &tracer->wrong;
    if (++*kind > REPORTS_MAX)
        return;
    fprintf(stderr, "%s, ending with %s\n", kind == &tracer->cut ? "cut" : "wrong",
            unwind_end_name(result.end));
    space_print_frames(&tracer->space, "ours ", frames, result.count);
    space_print_frames(&tracer->space, "truth", truth, count);
}

int main(int argc, char **argv)
{
    static struct tracer tracer;

    if (argc < 2)
        errx(2, "usage: unwind-single-step PROGRAM ARGUMENTS...");
    tracer.pid = run_to_first_stop(argv + 1);
    capture(&tracer);
    seed_shadow(&tracer);
    for (long pending = 0; pending != SIGSTOP;) {
        struct user_regs_struct before = tracer.registers;

        ptrace(PTRACE_SINGLESTEP, tracer.pid, NULL, pending);
        int stop = wait_for_stop(tracer.pid);
        capture(&tracer);
        track(&tracer, &before, pending != 0);
        judge(&tracer);
        pending = stop == SIGTRAP ? 0 : stop;
    }
    kill(tracer.pid, SIGKILL);
    waitpid(tracer.pid, NULL, 0);
    printf("{\"exact\": %u, \"cut\": %u, \"wrong\": %u}\n", tracer.exact, tracer.cut, tracer.wrong);
    return 0;
}
