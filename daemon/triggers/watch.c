#include "triggers/watch.h"

#define STEPS 5
/* CPU time is counted in hundredths of a second, so a shorter step would be mostly rounding. */
#define STEP_MIN_NS (200 * NS_PER_MS)
#define STEP_MAX_NS (5 * NS_PER_SEC)

uint64_t watch_step_ns(const struct trigger_rule *rule)
{
    return CLAMP(rule->for_ns / STEPS, STEP_MIN_NS, STEP_MAX_NS);
}

bool watch_update(struct watch *watch, const struct trigger_rule *rule,
                  struct gauge_reading reading, uint64_t now_ns)
{
    /* The sums can fall when a CPU goes offline. Such a step says nothing. */
    bool is_sound =
        watch->last_ns && reading.whole > watch->last.whole && reading.part >= watch->last.part;

    if (is_sound) {
        double share =
            (double)(reading.part - watch->last.part) / (double)(reading.whole - watch->last.whole);

        watch->share = MIN(share, 1);
        watch->above_ns = share > rule->above ? watch->above_ns + (now_ns - watch->last_ns) : 0;
        watch->is_answered &= watch->above_ns > 0;
    }
    watch->last = reading;
    watch->last_ns = now_ns;
    /* A timer that is a hair early must not cost a whole step. */
    return !watch->is_answered && watch->above_ns &&
           watch->above_ns + watch_step_ns(rule) / 10 >= rule->for_ns;
}
