/*
 * Usage: storm sleep|lock|turn THREADS MICROSECONDS
 *
 * Each thread waits for so long, again and again: asleep, or for a mutex that it never gets. With
 * `turn` each waits only until the one before it has run. At the end of standard input, prints the
 * number of waits, their seconds off the CPU, and how many of those were in the run queue.
 */
#include "spin.h"

#include <pthread.h>
#include <semaphore.h>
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
static atomic_long waits, waited_ns, queued_ns;
static atomic_bool ends;
static sem_t turns[THREADS_MAX];
static bool locks, takes_turns;
static long wanted, pause_us;

static long now_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_SEC + now.tv_nsec;
}

static long own_queued_ns(void)
{
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    char text[128];

    if (!file || !fgets(text, sizeof(text), file))
        abort();
    fclose(file);
    return strtol(strchr(text, ' '), NULL, 10);
}

static void pass_on(sem_t *turn)
{
    sem_post(&turns[(turn - turns + 1) % wanted]);
}

NAMED static void wait_once(sem_t *turn)
{
    long until_ns = now_ns(CLOCK_REALTIME) + pause_us * 1000;

    if (takes_turns) {
        sem_wait(turn);
        pass_on(turn);
    } else if (locks)
        pthread_mutex_timedlock(&held,
                                &(struct timespec){until_ns / NS_PER_SEC, until_ns % NS_PER_SEC});
    else
        usleep((useconds_t)pause_us);
    waits++;
}

static void *run(void *turn)
{
    long began_ns = now_ns(CLOCK_MONOTONIC);

    while (!ends)
        wait_once(turn);
    pass_on(turn);
    waited_ns += now_ns(CLOCK_MONOTONIC) - began_ns - now_ns(CLOCK_THREAD_CPUTIME_ID);
    queued_ns += own_queued_ns();
    return NULL;
}

int main(int count, char **arguments)
{
    static pthread_t threads[THREADS_MAX];

    wanted = count == 4 ? strtol(arguments[2], NULL, 10) : 0;
    if (wanted < 1 || wanted > THREADS_MAX)
        return 2;
    locks = strcmp(arguments[1], "lock") == 0;
    takes_turns = strcmp(arguments[1], "turn") == 0;
    pause_us = strtol(arguments[3], NULL, 10);
    pthread_mutex_lock(&held);
    for (long i = 0; i < wanted; i++)
        sem_init(&turns[i], 0, i == 0);
    for (long i = 0; i < wanted; i++)
        if (pthread_create(&threads[i], NULL, run, &turns[i]) != 0)
            abort();
    while (getchar() != EOF)
        ;
    ends = true;
    for (long i = 0; i < wanted; i++)
        pthread_join(threads[i], NULL);
    printf("%ld %f %f\n", waits, (double)waited_ns / NS_PER_SEC, (double)queued_ns / NS_PER_SEC);
    return 0;
}
