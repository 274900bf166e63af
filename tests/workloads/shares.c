/*
 * Spends three quarters of its CPU time in MAJOR and a quarter in MINOR.
 *
 *     shares SECONDS [THREADS]      that long in each thread
 *     shares SECONDS 0 PROGRAM      then forks; the child does the same, and execs PROGRAM SECONDS
 */
#include "spin.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef MAJOR
#define MAJOR three_quarters
#define MINOR one_quarter
#endif

#define STEP_SECONDS 0.01
#define THREADS_MAX 256

static double seconds;

FRAME static void MAJOR(double until)
{
    while (thread_cpu_seconds() < until)
        spin(0);
}

FRAME static void MINOR(double until)
{
    while (thread_cpu_seconds() < until)
        spin(0);
}

FRAME static void *work(void *unused)
{
    double start = thread_cpu_seconds();

    for (int step = 0; (step + 0.5) * STEP_SECONDS < seconds; step++) {
        MAJOR(start + (step + 0.75) * STEP_SECONDS);
        MINOR(start + (step + 1) * STEP_SECONDS);
    }
    return unused;
}

FRAME int main(int argc, char **argv)
{
    long count = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    pthread_t threads[THREADS_MAX];

    if (argc < 2 || count > THREADS_MAX)
        return 2;
    seconds = strtod(argv[1], NULL);
    for (long i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    if (!count)
        work(NULL);
    if (argc > 3 && fork() == 0) {
        work(NULL);
        execl(argv[3], argv[3], argv[1], NULL);
        return 1;
    }
    wait(NULL);
    return 0;
}
