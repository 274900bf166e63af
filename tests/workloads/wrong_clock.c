/*
 * With LD_PRELOAD: the wall clock is CLOCK_ERROR_DAYS ahead, or behind if that is negative. With
 * CLOCK_ERROR_FILE, only while that file exists.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static time_t error_seconds;
static const char *error_file;

__attribute__((constructor)) static void read_error(void)
{
    const char *days = getenv("CLOCK_ERROR_DAYS");

    error_file = getenv("CLOCK_ERROR_FILE");
    error_seconds = days ? strtol(days, NULL, 10) * 24 * 60 * 60 : 0;
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int r = (int)syscall(SYS_clock_gettime, clock_id, tp);

    if (r == 0 && clock_id == CLOCK_REALTIME && (!error_file || access(error_file, F_OK) == 0))
        tp->tv_sec += error_seconds;
    return r;
}
