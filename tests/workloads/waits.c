/*
 * Usage: waits KIND COUNT MICROSECONDS
 *
 * Waits COUNT times in wait_for_KIND(), mostly for a child called "holder", which takes so long.
 * Prints its pid, the holder's, and the seconds that it was blocked there, and those queued for a
 * CPU in all.
 */
#include "spin.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FILE_PAGES 16
#define PAGE 4096

static useconds_t pause_us;
static int ask[2], answer[2], file, schedstat;
static pthread_mutex_t *mutex;
static pid_t holder;
static char *pages;
static char bytes[FILE_PAGES * PAGE];

static long must(long result)
{
    if (result < 0) {
        perror("waits");
        exit(1);
    }
    return result;
}

static double seconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double queued_seconds(void)
{
    char text[128] = "";

    must(pread(schedstat, text, sizeof(text) - 1, 0));
    return strtod(strchr(text, ' '), NULL) / 1e9;
}

static void send_byte(int fd)
{
    must(write(fd, "", 1));
}

static void hold(void)
{
    prctl(PR_SET_NAME, "holder");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (read(ask[0], bytes, 1) == 1) {
        if (mutex) {
            pthread_mutex_lock(mutex);
            send_byte(answer[1]);
        }
        usleep(pause_us);
        if (mutex)
            pthread_mutex_unlock(mutex);
        else
            send_byte(answer[1]);
    }
    _exit(0);
}

static void connect_answer(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = (int)must(socket(AF_INET, SOCK_STREAM, 0));
    socklen_t size = sizeof(address);

    must(bind(listener, (struct sockaddr *)&address, size));
    must(listen(listener, 1));
    must(getsockname(listener, (struct sockaddr *)&address, &size));
    answer[0] = (int)must(socket(AF_INET, SOCK_STREAM, 0));
    must(connect(answer[0], (struct sockaddr *)&address, size));
    answer[1] = (int)must(accept(listener, NULL, NULL));
}

static void share_mutex(void)
{
    pthread_mutexattr_t attributes;

    mutex = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(mutex, &attributes);
}

static void make_file(void)
{
    file = (int)must(open(".", O_RDWR | O_TMPFILE, 0600));
    memset(bytes, 1, sizeof(bytes));
    must(write(file, bytes, sizeof(bytes)));
    must(fsync(file));
    pages = mmap(NULL, sizeof(bytes), PROT_READ, MAP_SHARED, file, 0);
    must(madvise(pages, sizeof(bytes), MADV_RANDOM));
}

static void ask_holder(void)
{
    send_byte(ask[1]);
    if (mutex)
        must(read(answer[0], bytes, 1));
}

static void dirty_file(void)
{
    must(pwrite(file, bytes, sizeof(bytes), 0));
}

static void evict_file(void)
{
    must(madvise(pages, sizeof(bytes), MADV_DONTNEED));
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
}

static void start_child(void)
{
    holder = (pid_t)must(fork());
    if (holder)
        return;
    prctl(PR_SET_NAME, "holder");
    usleep(pause_us);
    _exit(0);
}

static void nothing(void)
{
}

NAMED static void wait_for_mutex(void)
{
    pthread_mutex_lock(mutex);
    must(-pthread_mutex_unlock(mutex));
}

/* A timer interrupts the wait shortly before its end. */
NAMED static void wait_for_retry(void)
{
    double until = seconds(CLOCK_REALTIME) + pause_us / 1e6 - 0.002;

    while (pthread_mutex_timedlock(
        mutex, &(struct timespec){(time_t)until, (long)((until - (double)(time_t)until) * 1e9)}))
        until += 60;
    must(-pthread_mutex_unlock(mutex));
}

NAMED static void wait_for_pipe(void)
{
    must(read(answer[0], bytes, 1));
}

NAMED static void wait_for_socket(void)
{
    must(recv(answer[0], bytes, 1, 0));
}

NAMED static void wait_for_poll(void)
{
    must(poll(&(struct pollfd){.fd = answer[0], .events = POLLIN}, 1, -1));
    must(read(answer[0], bytes, 1));
}

/* As a client with a timeout does. */
NAMED static void wait_for_reply(void)
{
    must(poll(&(struct pollfd){.fd = answer[0], .events = POLLIN}, 1, 60000));
    must(recv(answer[0], bytes, 1, 0));
}

NAMED static void wait_for_fsync(void)
{
    must(fsync(file));
}

NAMED static void wait_for_fault(void)
{
    for (size_t at = 0; at < sizeof(bytes); at += PAGE)
        must(((volatile char *)pages)[at]);
}

NAMED static void wait_for_sleep(void)
{
    must(usleep(pause_us));
}

NAMED static void wait_for_child(void)
{
    must(waitpid(holder, NULL, 0));
}

/* For a CPU, if it has to share one. */
NAMED static void wait_for_cpu(void)
{
    double until = seconds(CLOCK_THREAD_CPUTIME_ID) + pause_us / 1e6;

    while (seconds(CLOCK_THREAD_CPUTIME_ID) < until)
        ;
}

static const struct kind {
    const char *name;
    void (*set_up)(void), (*prepare)(void), (*wait)(void);
} kinds[] = {
    {"mutex", share_mutex, ask_holder, wait_for_mutex},
    {"retry", share_mutex, ask_holder, wait_for_retry},
    {"pipe", nothing, ask_holder, wait_for_pipe},
    {"socket", connect_answer, ask_holder, wait_for_socket},
    {"poll", nothing, ask_holder, wait_for_poll},
    {"reply", connect_answer, ask_holder, wait_for_reply},
    {"fsync", make_file, dirty_file, wait_for_fsync},
    {"fault", make_file, evict_file, wait_for_fault},
    {"sleep", nothing, nothing, wait_for_sleep},
    {"child", nothing, start_child, wait_for_child},
    {"cpu", nothing, nothing, wait_for_cpu},
    {0},
};

int main(int count, char **arguments)
{
    const struct kind *kind = kinds;
    double off_cpu = 0, queued = 0;

    while (count == 4 && kind->name && strcmp(kind->name, arguments[1]) != 0)
        kind++;
    if (count != 4 || !kind->name)
        return 2;
    pause_us = (useconds_t)strtoul(arguments[3], NULL, 10);
    schedstat = (int)must(open("/proc/thread-self/schedstat", O_RDONLY));
    must(pipe(ask));
    must(pipe(answer));
    kind->set_up();
    if (kind->prepare == ask_holder && !(holder = (pid_t)must(fork())))
        hold();
    for (long left = strtol(arguments[2], NULL, 10); left > 0; left--) {
        kind->prepare();
        off_cpu += seconds(CLOCK_THREAD_CPUTIME_ID);
        off_cpu -= seconds(CLOCK_MONOTONIC);
        queued -= queued_seconds();
        kind->wait();
        queued += queued_seconds();
        off_cpu += seconds(CLOCK_MONOTONIC);
        off_cpu -= seconds(CLOCK_THREAD_CPUTIME_ID);
    }
    printf("%d %d %f %f\n", getpid(), holder, off_cpu - queued, queued_seconds());
    return 0;
}
