/*
 * Usage: storm sleep|lock THREADS MICROSECONDS
 *
 * Each thread waits for so long, again and again: asleep, or for a mutex that it never gets. At the
 * end of standard input, prints the number of waits and their seconds off the CPU.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_SEC 1000000000L
#define THREADS_MAX 4096

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
static atomic_long waits, waited_ns;
static atomic_bool ends;
static bool locks;
static long pause_us;

static long now_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_SEC + now.tv_nsec;
}

__attribute__((noipa)) static void wait_once(void)
{
    long until_ns = now_ns(CLOCK_REALTIME) + pause_us * 1000;

    if (locks)
        pthread_mutex_timedlock(&held,
                                &(struct timespec){until_ns / NS_PER_SEC, until_ns % NS_PER_SEC});
    else
        usleep((useconds_t)pause_us);
    waits++;
}

static void *run(void *unused)
{
    long began_ns = now_ns(CLOCK_MONOTONIC);

    while (!ends)
        wait_once();
    waited_ns += now_ns(CLOCK_MONOTONIC) - began_ns - now_ns(CLOCK_THREAD_CPUTIME_ID);
    return unused;
}

int main(int count, char **arguments)
{
    static pthread_t threads[THREADS_MAX];
    long wanted = count == 4 ? strtol(arguments[2], NULL, 10) : 0;

    if (wanted < 1 || wanted > THREADS_MAX)
        return 2;
    locks = strcmp(arguments[1], "lock") == 0;
    pause_us = strtol(arguments[3], NULL, 10);
    pthread_mutex_lock(&held);
    for (long i = 0; i < wanted; i++)
        if (pthread_create(&threads[i], NULL, run, NULL) != 0)
            abort();
    while (getchar() != EOF)
        ;
    ends = true;
    for (long i = 0; i < wanted; i++)
        pthread_join(threads[i], NULL);
    printf("%ld %f\n", waits, (double)waited_ns / NS_PER_SEC);
    return 0;
}
