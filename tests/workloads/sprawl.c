/*
 * sprawl SECONDS SEED [PATHS]: a program of 2.6 MB, of which very little runs. It spins under three
 * of its 12,000 functions, which SEED chooses; with PATHS, under so many such chains in turn.
 */
#include "spin.h"

#include <stdlib.h>

/* As in the assembly. */
#define FUNCTIONS 12000
#define FUNCTION_BYTES 128

#define DEPTH 3

/* Each calls the first of a list of functions with the rest. */
typedef void step(void *const *list);

__asm__(".pushsection .text\n"
        ".macro step\n"
        ".type sprawl_step_\\@, @function\n"
        "sprawl_step_\\@: .cfi_startproc\n"
        "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %rbx, 0\n"
        "push %rbp; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %rbp, 0\n"
        "sub $(8 + 16 * (\\@ & 7)), %rsp; .cfi_adjust_cfa_offset 8 + 16 * (\\@ & 7)\n"
        "mov (%rdi), %rbp; add $8, %rdi; call *%rbp\n"
        "add $(8 + 16 * (\\@ & 7)), %rsp; .cfi_def_cfa_offset 24\n"
        "pop %rbp; .cfi_def_cfa_offset 16\n"
        "pop %rbx; .cfi_def_cfa_offset 8\n"
        "ret; .balign 128\n"
        ".cfi_endproc\n"
        ".size sprawl_step_\\@, . - sprawl_step_\\@\n"
        ".endm\n"
        ".balign 128\n"
        ".rept 12000\nstep\n.endr\n"
        ".popsection\n");

extern char sprawl_step_0[] __attribute__((visibility("hidden")));

static double seconds;

FRAME static void sprawl_leaf(void *const *list)
{
    (void)list;
    spin(seconds);
}

int main(int argc, char **argv)
{
    int paths = argc > 3 ? atoi(argv[3]) : 1;

    seconds = atof(argv[1]) / paths;
    srandom((unsigned)atoi(argv[2]));
    while (paths--) {
        void *list[DEPTH + 1] = {[DEPTH] = sprawl_leaf};

        for (int i = 0; i < DEPTH; i++)
            list[i] = sprawl_step_0 + random() % FUNCTIONS * FUNCTION_BYTES;
        ((step *)list[0])(list + 1);
    }
    return 0;
}
