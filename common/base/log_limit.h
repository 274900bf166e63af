/* Keeps one kind of message from filling the log. All zeros to begin with. Not thread-safe. */
#pragma once

#include "base/macros.h"

struct log_limit {
    uint64_t quiet_until_ns;
};

/* True the first time, and then at most once in INTERVAL_NS. NOW_NS is monotonic. */
static inline bool log_limit_allows(struct log_limit *limit, uint64_t now_ns, uint64_t interval_ns)
{
    if (now_ns < limit->quiet_until_ns)
        return false;
    limit->quiet_until_ns = now_ns + interval_ns;
    return true;
}
