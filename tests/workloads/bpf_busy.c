/*
 * bpf_busy NAME: loads a BPF program of that name and prints a line. For each line that it then
 * reads, it works for a moment and prints another: "bpf" runs the program. "seccomp" and "packet"
 * run a classic filter, which the kernel compiles beside it but lists nowhere. The packet filter is
 * freed at once.
 */
#include "spin.h"

#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEPS 2000
#define SECONDS 0.15

static int load_program(const char *name)
{
    static struct bpf_insn code[STEPS];
    static union bpf_attr attr;

    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1};
    for (int i = 1; i < STEPS - 1; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 77};
    code[STEPS - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    attr.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    attr.insn_cnt = STEPS;
    attr.insns = (uintptr_t)code;
    attr.license = (uintptr_t) "Apache-2.0";
    strncpy(attr.prog_name, name, sizeof(attr.prog_name) - 1);
    return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr));
}

static long run_program(int fd)
{
    static char packet[64];
    static union bpf_attr attr;

    attr.test.prog_fd = (uint32_t)fd;
    attr.test.data_in = (uintptr_t)packet;
    attr.test.data_size_in = sizeof(packet);
    attr.test.repeat = 100;
    return syscall(SYS_bpf, BPF_PROG_TEST_RUN, &attr, sizeof(attr));
}

/* It looks at its input, so that the kernel cannot cache its verdict. */
static struct sock_fprog classic_filter(uint32_t verdict)
{
    static struct sock_filter code[STEPS];

    code[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16);
    for (int i = 1; i < STEPS - 1; i++)
        code[i] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, 77);
    code[STEPS - 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, verdict);
    return (struct sock_fprog){STEPS, code};
}

static int install_filter(void)
{
    struct sock_fprog filter = classic_filter(SECCOMP_RET_ALLOW);

    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

static int filter_packets(void)
{
    struct sock_fprog drop_all = classic_filter(0);
    static char packet[64];
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) < 0 ||
        setsockopt(ends[0], SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof(drop_all)) < 0)
        return -1;
    for (double end = thread_cpu_seconds() + SECONDS; thread_cpu_seconds() < end;)
        for (int i = 0; i < 100; i++)
            if (write(ends[1], packet, sizeof(packet)) < 0)
                return -1;
    return close(ends[0]) | close(ends[1]);
}

int main(int argc, char **argv)
{
    int fd = argc == 2 ? load_program(argv[1]) : -1;
    char line[32];

    while (fd >= 0 && puts("ready") >= 0 && fflush(stdout) == 0) {
        if (!fgets(line, sizeof(line), stdin))
            return 0;
        if ((line[0] == 's' && install_filter() < 0) || (line[0] == 'p' && filter_packets() < 0))
            break;
        for (double end = thread_cpu_seconds() + SECONDS; thread_cpu_seconds() < end;)
            if (line[0] == 'b' && run_program(fd) < 0)
                return 1;
    }
    perror("bpf_busy");
    return 1;
}
