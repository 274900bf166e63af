/*
 * Decides when a rule's threshold has been exceeded for long enough. No I/O and no clock. One
 * thread.
 */
#pragma once

#include "triggers/gauge.h"

/* All zeros has had no reading. */
struct watch {
    struct gauge_reading last;
    uint64_t last_ns;
    uint64_t above_ns; /* how long every step has been above the threshold */
    double share;      /* in the last step */
    bool is_answered;  /* set by the caller: this stretch needs no further incident */
};

/* How often to take a reading. */
uint64_t watch_step_ns(const struct trigger_rule *rule);

/* True if an incident is due. It stays so until is_answered is set or the reading falls. */
bool watch_update(struct watch *watch, const struct trigger_rule *rule,
                  struct gauge_reading reading, uint64_t now_ns);
