/*
 * spawner COUNT [PROGRAM ARGUMENT...]: runs COUNT children in turn; with no program they just exit.
 * If SPAWNER_PID is set, each child gets that pid, which takes root.
 */
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static long fork_as(pid_t pid)
{
    struct clone_args arguments = {
        .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};

    return syscall(SYS_clone3, &arguments, sizeof(arguments));
}

int main(int argc, char **argv)
{
    const char *pid = getenv("SPAWNER_PID");

    for (long count = argc > 1 ? strtol(argv[1], NULL, 10) : 0; count > 0; count--) {
        long child = pid ? fork_as((pid_t)strtol(pid, NULL, 10)) : fork();
        int status;

        if (child == 0 && argc > 2)
            execv(argv[2], argv + 2);
        if (child == 0)
            _exit(argc > 2);
        if (child < 0 || wait(&status) < 0 || status)
            return 1;
    }
    return 0;
}
