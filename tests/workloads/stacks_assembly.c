/*
 * stacks_assembly SECONDS
 *
 * With 0 it passes, between two SIGSTOPs, through functions that keep their frame address where
 * hand-written assembly does. Otherwise it spins in a coroutine whose return address is 0.
 */
#include "spin.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define BEGIN(name) ".type " name ", @function\n" name ": .cfi_startproc\n"
#define END(name) "ret\n .cfi_endproc\n .size " name ", . - " name "\n"
#define PUSH(reg) "push %" reg "\n .cfi_adjust_cfa_offset 8\n .cfi_rel_offset " reg ", 0\n"
#define POP(reg) "pop %" reg "\n .cfi_adjust_cfa_offset -8\n .cfi_restore " reg "\n"
#define REALIGN "sub $256, %rsp\n and $-64, %rsp\n"
#define RETURN_BY(reg) ".cfi_def_cfa " reg ", 8\n mov %" reg ", %rsp\n .cfi_def_cfa rsp, 8\n"

/* The frame address is in a register that the callee must save. */
#define IN_SAVED(reg)                                                                         \
    BEGIN("in_" reg)                                                                          \
    PUSH(reg)                                                                                 \
    "mov %rsp, %" reg "\n .cfi_def_cfa_register " reg "\n" REALIGN "call clobber\n mov %" reg \
    ", %rsp\n .cfi_def_cfa_register rsp\n" POP(reg) END("in_" reg)

/* clang-format off */
__asm__(".text\n"
    IN_SAVED("rbx") IN_SAVED("r12") IN_SAVED("r13") IN_SAVED("r14") IN_SAVED("r15")

    BEGIN("helper") "nop\n" END("helper")

    BEGIN("in_rax")
    "mov %rsp, %rax\n .cfi_def_cfa_register rax\n" REALIGN "call helper\n" RETURN_BY("rax")
    END("in_rax")

    /* *(rsp + 8 + 8 * r9) + 8 */
    BEGIN("indexed")
    "mov %rsp, %rax\n .cfi_def_cfa_register rax\n" REALIGN
    "mov $5, %r9\n mov %rax, 8(%rsp, %r9, 8)\n"
    ".cfi_escape 0x0f, 10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8\n"
    "xor %eax, %eax\n call helper\n mov 8(%rsp, %r9, 8), %rax\n" RETURN_BY("rax")
    END("indexed")

    /* *(rsp - 8) + 8, and once more in the frame. */
    BEGIN("in_red_zone")
    "mov %rsp, %rax\n .cfi_def_cfa_register rax\n" REALIGN
    "mov %rax, (%rsp)\n push $1\n push $2\n mov %rax, -8(%rsp)\n"
    ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8\n"
    "xor %eax, %eax\n mov -8(%rsp), %rax\n" RETURN_BY("rax")
    END("in_red_zone"));
/* clang-format on */

void in_rbx(void), in_r12(void), in_r13(void), in_r14(void), in_r15(void);
void in_rax(void), indexed(void), in_red_zone(void), clobber(void);

static double seconds;

FRAME void clobber(void)
{
    __asm__ volatile("xor %%ebx, %%ebx; xor %%r12d, %%r12d; xor %%r13d, %%r13d;"
                     "xor %%r14d, %%r14d; xor %%r15d, %%r15d"
                     :
                     :
                     : "rbx", "r12", "r13", "r14", "r15");
}

FRAME static void coroutine_leaf(void)
{
    spin(seconds);
}

FRAME static void coroutine_main(void)
{
    coroutine_leaf();
    _exit(0);
}

FRAME int main(int argc, char **argv)
{
    _Alignas(16) static char stack[65536];

    seconds = argc > 1 ? strtod(argv[1], NULL) : 0;
    if (seconds > 0)
        __asm__ volatile("mov %0, %%rsp; push $0; jmp *%1"
                         :
                         : "r"(stack + sizeof(stack)), "r"(coroutine_main)
                         : "memory");
    kill(getpid(), SIGSTOP);
    for (int i = 0; i < 4; i++) {
        in_rbx();
        in_r12();
        in_r13();
        in_r14();
        in_r15();
        in_rax();
        indexed();
        in_red_zone();
    }
    kill(getpid(), SIGSTOP);
    return 0;
}
