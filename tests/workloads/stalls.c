/*
 * stalls LOCK STEP...: a service that serves requests for 1.5 s at the step "serve", spins for
 * 300 ms at "reindex", and at "lock" waits 1 s for a file lock that a child called "backup" holds.
 * It prints the time before each step and after the last.
 */
#include "spin.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define REINDEX_SECONDS 0.3

static double wall_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

FRAME static void serve(void)
{
    for (double end = wall_seconds() + 1.5; wall_seconds() < end; usleep(20000))
        spin(0.001);
}

FRAME static void split_words(void)
{
    spin(REINDEX_SECONDS / 20);
}

FRAME static void sort_words(void)
{
    spin(REINDEX_SECONDS / 20);
}

FRAME static void reindex(void)
{
    for (int i = 0; i < 10; i++) {
        split_words();
        sort_words();
    }
}

FRAME static void open_ledger(const char *path)
{
    int fd = open(path, O_RDWR);

    if (flock(fd, LOCK_EX) < 0)
        abort();
    close(fd);
}

FRAME static void contend(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT, 0600);

    if (flock(fd, LOCK_EX) < 0)
        abort();
    if (fork() == 0) {
        prctl(PR_SET_NAME, "backup");
        sleep(1);
        flock(fd, LOCK_UN);
        _exit(0);
    }
    close(fd);
    open_ledger(path);
    wait(NULL);
}

FRAME int main(int argc, char **argv)
{
    for (int i = 2; i < argc; i++) {
        printf("%.6f\n", wall_seconds());
        fflush(stdout);
        if (strcmp(argv[i], "reindex") == 0)
            reindex();
        else if (strcmp(argv[i], "lock") == 0)
            contend(argv[1]);
        else
            serve();
    }
    printf("%.6f\n", wall_seconds());
    return 0;
}
