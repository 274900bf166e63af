/*
 * maze SECONDS [THREADS]: wanders through 16 functions that call each other along a few thousand
 * paths, for that much CPU time in each thread, and now and then asks the kernel for work.
 */
#include "spin.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define ROOMS 16
#define PATHS 4096
#define THREADS_MAX 64

typedef void room(uint64_t path, unsigned depth);
static room *const rooms[ROOMS];
static double seconds;

#define ROOM(number)                                               \
    FRAME static void room_##number(uint64_t path, unsigned depth) \
    {                                                              \
        for (volatile int i = 0; i < 20 * ((number) + 1); i++)     \
            continue;                                              \
        if (depth > 0)                                             \
            rooms[path % ROOMS](path / ROOMS, depth - 1);          \
        else if (path % 2)                                         \
            (void)access("/", F_OK);                               \
    }
#define EACH_ROOM(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define POINTER(number) room_##number,

EACH_ROOM(ROOM)
static room *const rooms[ROOMS] = {EACH_ROOM(POINTER)};

FRAME static void *wander(void *name)
{
    double end = thread_cpu_seconds() + seconds;

    if (name)
        pthread_setname_np(pthread_self(), name);
    while (thread_cpu_seconds() < end)
        for (uint64_t i = 0; i < PATHS; i++)
            room_0(i * 0x9e3779b97f4a7c15ULL >> 4, 4 + i % 11);
    return NULL;
}

FRAME int main(int argc, char **argv)
{
    long count = argc > 2 ? strtol(argv[2], NULL, 10) : 1, started = 0;
    pthread_t threads[THREADS_MAX];

    seconds = argc > 1 ? strtod(argv[1], NULL) : 1;
    while (started < count - 1 && started < THREADS_MAX &&
           pthread_create(&threads[started], NULL, wander, "wanderer") == 0)
        started++;
    wander(NULL);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return 0;
}
