/* hold_thread TID: stops that one thread, as a hung disk or a bug would, until its process ends. */
#include <err.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

int main(int argc, char **argv)
{
    pid_t tid = argc == 2 ? (pid_t)strtol(argv[1], NULL, 10) : 0;
    int status;

    if (ptrace(PTRACE_SEIZE, tid, 0, 0) < 0 || ptrace(PTRACE_INTERRUPT, tid, 0, 0) < 0)
        err(1, "cannot stop thread %d", tid);
    while (waitpid(tid, &status, __WALL) == tid && WIFSTOPPED(status))
        continue;
    return 0;
}
