#include "base/clock.h"

#include "base/file.h"
#include "base/text.h"

#define ANCHOR_ATTEMPTS 5

uint64_t clock_ns(clockid_t clock)
{
    struct timespec now = {0};

    (void)clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_SEC + (uint64_t)now.tv_nsec;
}

uint64_t monotonic_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

int64_t wall_ns(void)
{
    return (int64_t)clock_ns(CLOCK_REALTIME);
}

struct timespec timespec_from_ns(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / NS_PER_SEC),
                             .tv_nsec = (long)(ns % NS_PER_SEC)};
}

/* Reads CLOCK between two readings of the monotonic one, and keeps the least disturbed attempt. */
static int64_t offset_from_monotonic(clockid_t clock)
{
    uint64_t narrowest = UINT64_MAX;
    int64_t offset = 0;

    for (int i = 0; i < ANCHOR_ATTEMPTS; i++) {
        uint64_t before = monotonic_ns();
        uint64_t other = clock_ns(clock);
        uint64_t width = monotonic_ns() - before;

        if (width < narrowest) {
            narrowest = width;
            offset = (int64_t)(other - before - width / 2);
        }
    }
    return offset;
}

struct clock_anchor clock_anchor_now(void)
{
    int64_t suspended = offset_from_monotonic(CLOCK_BOOTTIME);

    return (struct clock_anchor){
        .wall_offset_ns = offset_from_monotonic(CLOCK_REALTIME),
        /* Less than this is the error of the measurement. */
        .suspended_ns = suspended < (int64_t)NS_PER_MS ? 0 : (uint64_t)suspended,
    };
}

struct boot_id boot_id_current(void)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    struct boot_id id = {{0}};
    const char *at;

    if (read_file_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64, &text) < 0)
        return id;
    at = buffer_text(&text);
    for (size_t i = 0; i < sizeof(id.bytes); i++, at += 2) {
        at += *at == '-';
        if (!text_hex_byte(at, &id.bytes[i]))
            return (struct boot_id){{0}};
    }
    return id;
}

bool boot_id_equal(const struct boot_id *a, const struct boot_id *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}
