/*
 * Usage: parked THREADS
 *
 * Parks threads for good: THREADS in wait_for_work(), and one each in wait_for_client(), on a timer
 * in wait_for_tick(), and in deadlock(). Prints a line once all are started. A byte on standard
 * input is a request, which is served in serve(); the request 's' sleeps there.
 */
#include "spin.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define STACK_BYTES (64 * 1024)

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER, held = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;

NAMED static void *wait_for_work(void *unused)
{
    pthread_mutex_lock(&queue);
    while (pthread_cond_wait(&work, &queue) == 0)
        ;
    return unused;
}

NAMED static void *wait_for_client(void *unused)
{
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);

    /* With no name, the kernel makes one up. */
    if (bind(listener, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) < 0 ||
        listen(listener, 1) < 0 || accept(listener, NULL, NULL) < 0)
        abort();
    return unused;
}

NAMED static void *wait_for_tick(void *unused)
{
    while (usleep(150000) == 0)
        ;
    return unused;
}

NAMED static void *deadlock(void *unused)
{
    pthread_mutex_lock(&held);
    return unused;
}

NAMED static void serve(char request)
{
    volatile char locals[2048];

    locals[0] = request;
    if (request == 's')
        usleep(200000);
    putchar(locals[0]);
    fflush(stdout);
}

static void start(void *(*run)(void *))
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES + (size_t)PTHREAD_STACK_MIN);
    if (pthread_create(&thread, &attributes, run, NULL) != 0)
        abort();
}

int main(int count, char **arguments)
{
    char request;

    pthread_mutex_lock(&held);
    for (long left = count > 1 ? strtol(arguments[1], NULL, 10) : 0; left > 0; left--)
        start(wait_for_work);
    start(wait_for_client);
    start(wait_for_tick);
    start(deadlock);
    puts("parked");
    fflush(stdout);
    while (read(0, &request, 1) == 1)
        serve(request);
    return 0;
}
