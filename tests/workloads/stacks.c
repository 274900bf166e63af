/*
 * stacks SECONDS CASE... [LIBRARY...]
 *
 * Spins for SECONDS of CPU time in each named shape of stack. With 0 it only passes through each,
 * between two SIGSTOPs, for a tracer that steps through every instruction. An argument with a slash
 * is a build of stacks_library.c, which is loaded, called through and unloaded.
 */
#include "spin.h"

#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

static double seconds;
static volatile size_t opaque = 100;

#define ESCAPE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

/* Runs STATEMENT for the time that was asked for, or twice. */
#define REPEAT(statement)                                   \
    for (double end_ = thread_cpu_seconds() + seconds;;) {  \
        for (int i_ = seconds > 0 ? 2000 : 2; i_ > 0; i_--) \
            statement;                                      \
        if (thread_cpu_seconds() >= end_)                   \
            break;                                          \
    }

/* It touches no stack, so compilers give it no frame even when told to keep frame pointers. */
FRAME static void leaf(void)
{
    for (int i = seconds > 0 ? 500 : 2; i > 0; i--)
        __asm__ volatile("");
}

FRAME static void work(void)
{
    REPEAT(leaf());
}

FRAME static void middle(void)
{
    work();
}

FRAME static void case_plain(void)
{
    middle();
}

/* Little but a prologue and an epilogue, and a way out that needs neither. */
FRAME static void saver(size_t count)
{
    if (count == 0)
        return;
#ifdef __x86_64__
    __asm__ volatile("" : : : "rbx", "r12", "r13", "r14", "r15");
#elif defined(__aarch64__)
    __asm__ volatile("" : : : "x19", "x20", "x21", "x22", "d8");
#endif
    saver(0);
}

FRAME static void case_prologues(void)
{
    REPEAT(saver(opaque));
}

FRAME static void with_alloca(void)
{
    ESCAPE(alloca(opaque));
    work();
}

FRAME static void realigned(void)
{
    _Alignas(64) char aligned[64];

    ESCAPE(aligned);
    with_alloca();
}

FRAME static void realigned_with_alloca(void)
{
    _Alignas(64) char aligned[64];

    ESCAPE(aligned);
    ESCAPE(alloca(opaque));
    realigned();
}

FRAME static void case_realign(void)
{
    ESCAPE(alloca(opaque));
    realigned_with_alloca();
}

FRAME static void case_switch(void)
{
    for (size_t i = 0; i < 6; i++) {
        switch ((opaque + i) % 6) {
        case 0:
            work();
            break;
        case 1:
            saver(1);
            break;
        case 2:
            leaf();
            break;
        case 3:
            opaque = 100;
            break;
        case 4:
            saver(0);
            break;
        default:
            ESCAPE(i);
        }
    }
}

FRAME static int compare(const void *a, const void *b)
{
    work();
    return a != b;
}

FRAME static void case_callback(void)
{
    int pair[2] = {0};

    qsort(pair, 2, sizeof(*pair), compare);
}

FRAME static void case_vdso(void)
{
    struct timespec now;

    REPEAT(clock_gettime(CLOCK_MONOTONIC, &now));
}

/* A library function that does next to nothing, so that its stub gets many samples. */
FRAME static void case_plt(void)
{
    REPEAT(ESCAPE(sched_getcpu() + pthread_self()));
}

FRAME static void case_kernel(void)
{
    REPEAT(syscall(SYS_getppid));
}

static volatile sig_atomic_t handled;

FRAME static void inner_handler(int signal)
{
    work();
    handled = signal;
}

/* The signal arrives in this very function, and not in the C library. */
FRAME static void interrupted(int signal)
{
#ifdef __x86_64__
    long call = SYS_kill, pid = getpid();

    __asm__ volatile("syscall" : "+a"(call) : "D"(pid), "S"(signal) : "rcx", "r11", "memory");
#elif defined(__aarch64__)
    long pid = getpid();
    register long first __asm__("x0") = pid, second __asm__("x1") = signal;
    register long call __asm__("x8") = SYS_kill;

    __asm__ volatile("svc #0" : "+r"(first) : "r"(second), "r"(call) : "memory");
#else
    raise(signal);
#endif
}

FRAME static void outer_handler(int signal)
{
    interrupted(SIGUSR2);
    handled = signal;
}

FRAME static void wait_for_timer(void)
{
    handled = 0;
    ualarm(1000, 0);
    while (!handled)
        continue;
}

FRAME static void case_signals(void)
{
    signal(SIGALRM, outer_handler);
    signal(SIGUSR2, inner_handler);
    if (seconds > 0)
        wait_for_timer();
    else
        interrupted(SIGALRM);
}

#define ALTERNATE_STACK_BYTES 24576

FRAME static void signal_on(void *stack)
{
    stack_t alternate = {.ss_sp = stack, .ss_size = ALTERNATE_STACK_BYTES};
    struct sigaction action = {.sa_handler = inner_handler, .sa_flags = SA_ONSTACK};

    sigaltstack(&alternate, NULL);
    sigaction(SIGUSR1, &action, NULL);
    interrupted(SIGUSR1);
}

FRAME static void case_far_stack(void)
{
    static char stack[ALTERNATE_STACK_BYTES];

    signal_on(stack);
}

/* The kernel's copy of a stack ends at the first page that was never used. */
FRAME static void use_stack(void)
{
    volatile char area[2 * ALTERNATE_STACK_BYTES];

    for (size_t i = 0; i < sizeof(area); i += 1024)
        area[i] = 0;
}

/* The alternate stack ends a little below the ordinary one, so that one copy holds both. */
FRAME static void case_near_stack(void)
{
    use_stack();
    signal_on((char *)__builtin_frame_address(0) - 8192 - ALTERNATE_STACK_BYTES);
}

FRAME static void *thread_main(void *unused)
{
    middle();
    return unused;
}

FRAME static void case_thread(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
}

FRAME static void recurse(int levels)
{
    if (levels > 1)
        recurse(levels - 1);
    else
        work();
}

FRAME static void case_hundreds(void)
{
    recurse(300);
}

FRAME static void case_deep(void)
{
    recurse(1000);
}

FRAME static void case_bottomless(void)
{
    recurse(5000);
}

FRAME static void fat_frame(void)
{
    char array[100 * 1024];

    ESCAPE(array);
    work();
}

FRAME static void case_fat(void)
{
    fat_frame();
}

static void *make_code(const void *bytes, size_t size)
{
    void *code = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    mprotect(memcpy(code, bytes, size), size, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(code, (char *)code + size);
    return code;
}

typedef void generated(void (*callee)(void));

FRAME static void case_jit(void)
{
#ifdef __aarch64__
    /* stp x29, x30, [sp, #-32]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #32; ret */
    static const unsigned code[] = {0xa9be7bfd, 0x910003fd, 0xd63f0000, 0xa8c27bfd, 0xd65f03c0};
#else
    /* push %rbp; mov %rsp, %rbp; push %rdi; push %rdi; call *%rdi; leave; ret */
    static const char code[] = "\x55\x48\x89\xe5\x57\x57\xff\xd7\xc9\xc3";
#endif

    ((generated *)make_code(code, sizeof(code)))(middle);
}

FRAME static void enter_frameless(const void *code, size_t size)
{
    ((generated *)make_code(code, size))(middle);
}

FRAME static void case_frameless_jit(void)
{
#ifdef __aarch64__
    /* str x30, [sp, #-16]!; blr x0; ldr x30, [sp], #16; ret */
    static const unsigned calls[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
    /* mov w1, #0x1000000; 1: subs w1, w1, #1; b.ne 1b; ret */
    static const unsigned spins[] = {0x52a02001, 0x71000421, 0x54ffffe1, 0xd65f03c0};
#else
    /* sub $8, %rsp; call *%rdi; add $8, %rsp; ret */
    static const char calls[] = "\x48\x83\xec\x08\xff\xd7\x48\x83\xc4\x08\xc3";
    /* mov $0x1000000, %ecx; 1: dec %ecx; jnz 1b; ret */
    static const char spins[] = "\xb9\0\0\0\x01\xff\xc9\x75\xfc\xc3";
#endif

    enter_frameless(calls, sizeof(calls));
    for (double end = thread_cpu_seconds() + seconds; thread_cpu_seconds() < end;)
        enter_frameless(spins, sizeof(spins));
}

FRAME static void fiber_main(void)
{
    middle();
}

FRAME static void case_fiber(void)
{
    static char stack[65536];
    static ucontext_t scheduler, fiber;

    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
    fiber.uc_link = &scheduler;
    makecontext(&fiber, fiber_main, 0);
    swapcontext(&scheduler, &fiber);
}

FRAME static void case_cycle(void)
{
    /* A frame that is its own caller: push %rbp; call 1f; 1: push %rax; mov %rsp, %rbp;
     * mov %rbp, (%rsp); call *%rdi; pop %rax; pop %rax; pop %rbp; ret */
    static const char code[] =
        "\x55\xe8\0\0\0\0\x50\x48\x89\xe5\x48\x89\x2c\x24\xff\xd7\x58\x58\x5d\xc3";

    ((generated *)make_code(code, sizeof(code)))(middle);
}

/* Overwrites its return address for a while. */
FRAME static void smasher(void)
{
    void *volatile *slot = (void *volatile *)__builtin_frame_address(0) + 1;
    void *kept = *slot;

    *slot = (void *)0x5a5a5a5a;
    work();
    *slot = kept;
}

FRAME static void case_garbage(void)
{
    smasher();
}

FRAME static void case_mappings(void)
{
    /* Neighbours differ in their protection, or the kernel would merge them. */
    for (int i = 0; i < 60000; i++)
        ESCAPE(
            mmap(NULL, 1, PROT_EXEC | (i % 2 ? PROT_READ : 0), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    middle();
}

FRAME static void case_library(const char *path)
{
#ifndef STATIC
    void *library = dlopen(path, RTLD_LAZY);
    generated *entry = (generated *)dlsym(library, "library_entry");

    printf("%p\n", (void *)entry);
    entry(middle);
    dlclose(library);
#endif
    ESCAPE(path);
}

#define CASE(name)         \
    {                      \
#name, case_##name \
    }
static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(plain),         CASE(prologues), CASE(realign), CASE(switch),     CASE(callback),
    CASE(vdso),          CASE(plt),       CASE(kernel),  CASE(signals),    CASE(far_stack),
    CASE(near_stack),    CASE(thread),    CASE(deep),    CASE(bottomless), CASE(fat),
    CASE(jit),           CASE(cycle),     CASE(garbage), CASE(mappings),   CASE(fiber),
    CASE(frameless_jit), CASE(hundreds),
};

FRAME int main(int argc, char **argv)
{
    seconds = strtod(argv[1], NULL);
    if (seconds == 0)
        kill(getpid(), SIGSTOP);
    for (int i = 2; i < argc; i++) {
        if (strchr(argv[i], '/'))
            case_library(argv[i]);
        for (size_t c = 0; c < sizeof(cases) / sizeof(*cases); c++)
            if (argv[i][0] == cases[c].name[0] && strcmp(argv[i], cases[c].name) == 0)
                cases[c].run();
    }
    if (seconds == 0)
        kill(getpid(), SIGSTOP);
    return 0;
}
