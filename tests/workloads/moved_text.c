/*
 * moved_text HOW WHAT SECONDS: puts anonymous memory in the place of some of its own code, as
 * programs do to get huge pages, says "ready", and spins there.
 *
 * HOW is `mmap`, `rwx` (as node does) or `mremap`, of which the kernel sends no record. WHAT is
 * `same`, or `other` for a different loop in the place of moved_inner.
 */
#include "spin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define AREA_BYTES 65536 /* a multiple of every page size */
#define MOVED __attribute__((section("moved"))) FRAME

/* Needs -fno-toplevel-reorder, so that these two enclose the functions. */
__asm__(".pushsection moved, \"ax\"; .balign 65536; area: .popsection");

MOVED static void moved_inner(long turns)
{
    while (--turns)
        __asm__ volatile("");
}

MOVED static void moved_outer(void)
{
    moved_inner(1000000);
}

__asm__(".pushsection moved, \"ax\"; .balign 65536; .popsection");

#ifdef __aarch64__
/* nop; again: subs x0, x0, 1; b.ne again; ret */
static const unsigned other_loop[] = {0xd503201f, 0xf1000400, 0x54ffffe1, 0xd65f03c0};
#else
/* nop; again: dec %rdi; jnz again; ret */
static const unsigned char other_loop[] = {0x90, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#endif

extern char area[] __attribute__((visibility("hidden")));

static int move(char *copy, const char *how)
{
    int first = PROT_READ | PROT_WRITE | (strcmp(how, "rwx") == 0 ? PROT_EXEC : 0);

    if (strcmp(how, "mremap") == 0)
        return mprotect(copy, AREA_BYTES, PROT_READ | PROT_EXEC) < 0 ||
               mremap(copy, AREA_BYTES, AREA_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, area) != area;
    if (mmap(area, AREA_BYTES, first, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != area)
        return 1;
    memcpy(area, copy, AREA_BYTES);
    return mprotect(area, AREA_BYTES, PROT_READ | PROT_EXEC);
}

int main(int argc, char **argv)
{
    char *copy = mmap(NULL, AREA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (argc != 4 || copy == MAP_FAILED)
        return 2;
    memcpy(copy, area, AREA_BYTES);
    if (strcmp(argv[2], "other") == 0)
        memcpy(copy + ((char *)moved_inner - area), other_loop, sizeof(other_loop));
    if (move(copy, argv[1]) || puts("ready") < 0 || fflush(stdout))
        return 1;
    for (double end = thread_cpu_seconds() + strtod(argv[3], NULL); thread_cpu_seconds() < end;)
        moved_outer();
    return 0;
}
