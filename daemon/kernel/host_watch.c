#include "kernel/host_watch.h"

#include "base/error.h"
#include "base/file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define CLOCK_TOLERANCE_NS (10 * NS_PER_MS)

/* The timer never fires; the kernel cancels it when the clock is set. */
static void arm_clock_timer(const struct host_watch *watch)
{
    struct itimerspec never = {.it_value.tv_sec = (time_t)(INT64_MAX / NS_PER_SEC)};

    (void)timerfd_settime(watch->clock_fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never,
                          NULL);
}

int host_watch_init(struct host_watch *watch)
{
    /* The count of device events also betrays a CPU that went and came back between two looks. */
    *watch = (struct host_watch){
        .devices_fd = open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC),
        .anchor = clock_anchor_now(),
    };
    if (watch->devices_fd < 0)
        watch->devices_fd = open("/sys/devices/system/cpu/online", O_RDONLY | O_CLOEXEC);
    host_watch_devices_changed(watch);
    watch->clock_fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
    if (watch->clock_fd < 0)
        return fail_errno("cannot create a timer");
    arm_clock_timer(watch);
    return 0;
}

void host_watch_done(struct host_watch *watch)
{
    close_fd(&watch->devices_fd);
    close_fd(&watch->clock_fd);
}

bool host_watch_devices_changed(struct host_watch *watch)
{
    char now[sizeof(watch->devices)] = {0};

    if (pread(watch->devices_fd, now, sizeof(now), 0) < 0 ||
        memcmp(now, watch->devices, sizeof(now)) == 0)
        return false;
    memcpy(watch->devices, now, sizeof(now));
    return true;
}

bool clock_has_stepped(const struct clock_anchor *before, const struct clock_anchor *now)
{
    return llabs(now->wall_offset_ns - before->wall_offset_ns) > (int64_t)CLOCK_TOLERANCE_NS;
}

bool clock_has_slept(const struct clock_anchor *before, const struct clock_anchor *now)
{
    return now->suspended_ns > before->suspended_ns + CLOCK_TOLERANCE_NS;
}

bool host_watch_clock_changed(struct host_watch *watch)
{
    struct clock_anchor now;
    uint64_t expirations;

    if (read(watch->clock_fd, &expirations, sizeof(expirations)) >= 0 || errno != EAGAIN)
        arm_clock_timer(watch);
    now = clock_anchor_now();
    if (!clock_has_stepped(&watch->anchor, &now) && !clock_has_slept(&watch->anchor, &now))
        return false;
    watch->anchor = now;
    return true;
}
