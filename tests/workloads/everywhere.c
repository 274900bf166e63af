/*
 * Spins in its own code, in libc, in the vdso and in anonymous memory, and then with a pointer to
 * its stack where a return address should be. Then it prints a line, and waits for end of input.
 */
#include "spin.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define SECONDS 0.06
#define PAGE_BYTES 4096

#ifdef __aarch64__
/* again: subs x0, x0, 1; b.ne again; ret */
static const unsigned count_down[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#else
/* again: dec %rdi; jnz again; ret */
static const unsigned char count_down[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#endif

static char *page;

__attribute__((noinline)) static void in_the_program(void)
{
    for (volatile int i = 0; i < 500000; i++)
        continue;
}

static void in_libc(void)
{
    char text[32];

    for (int i = 0; i < 5000; i++)
        (void)snprintf(text, sizeof(text), "%f", (double)i);
}

static void in_the_vdso(void)
{
    struct timespec now;

    for (int i = 0; i < 20000; i++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

static void in_anonymous_memory(void)
{
    ((void (*)(long))page)(2000000);
}

__attribute__((noinline)) static void under_a_pointer(void)
{
    volatile uintptr_t *frame = __builtin_frame_address(0);
    uintptr_t caller = frame[1];

    frame[1] = (uintptr_t)frame;
    for (volatile int i = 0; i < 500000; i++)
        continue;
    frame[1] = caller;
}

int main(void)
{
    void (*const places[])(void) = {in_the_program, in_libc, in_the_vdso, in_anonymous_memory,
                                    under_a_pointer};

    page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return 1;
    memcpy(page, count_down, sizeof(count_down));
    if (mprotect(page, PAGE_BYTES, PROT_READ | PROT_EXEC) < 0)
        return 1;
    for (size_t i = 0; i < sizeof(places) / sizeof(*places); i++)
        for (double end = thread_cpu_seconds() + SECONDS; thread_cpu_seconds() < end;)
            places[i]();
    if (puts("done") < 0 || fflush(stdout) != 0)
        return 1;
    while (getchar() != EOF)
        continue;
    return 0;
}
