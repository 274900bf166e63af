#include "triggers/trigger.h"

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "triggers/pending_incidents.h"
#include "triggers/watch.h"

#include <event2/event.h>

struct trigger {
    struct triggers *triggers;
    struct trigger_rule rule;
    struct watch watch;
    struct event *timer; /* NULL for a manual one */
    bool is_blind;       /* its source cannot be read, and that has been logged */
};

struct trigger_list {
    ARRAY(struct trigger *) list;
};

struct triggers {
    struct trigger_host host;
    struct pending_incidents *pending_incidents;
    struct trigger_list configured;
};

static int fire(struct triggers *triggers, const struct trigger_rule *rule, const char *reason,
                trigger_done *done, void *argument)
{
    struct incident incident = incident_make(rule, reason);

    if (!triggers->host.is_recording(triggers->host.context, rule->session))
        return fail(-ESRCH, "session %s is not recording; start it with 'perfctl start %s'",
                    rule->session, rule->session);
    return pending_incidents_add(triggers->pending_incidents, &incident, done, argument);
}

static void fire_on_threshold(struct trigger *trigger)
{
    struct trigger_rule rule = trigger->rule;
    _cleanup_free_ char *reason = xasprintf(
        "%s above %g%% for %s (now %.0f%%)", trigger_source_name(rule.source), rule.above * 100,
        format_duration_exact(rule.for_ns).text, trigger->watch.share * 100);
    int r;

    /* `before` counts from the beginning, which lies somewhere in the step before the first. */
    rule.before_ns += MIN(trigger->watch.above_ns, TRIGGER_BEFORE_MAX_NS) + watch_step_ns(&rule);
    r = fire(trigger->triggers, &rule, reason, NULL, NULL);
    if (r < 0)
        log_warning("trigger %s saves no incident: %s", rule.name, error_text(r));
    trigger->watch.is_answered = true;
}

static void take_reading(__attribute__((unused)) evutil_socket_t fd,
                         __attribute__((unused)) short events, void *argument)
{
    struct trigger *trigger = argument;
    struct gauge_reading reading;
    int r = gauge_read(trigger->rule.source, &reading);

    if (r < 0 && !trigger->is_blind)
        log_error("trigger %s cannot fire: %s", trigger->rule.name, error_text(r));
    trigger->is_blind = r < 0;
    if (r >= 0 && watch_update(&trigger->watch, &trigger->rule, reading, monotonic_ns()) &&
        !pending_incidents_cooling(trigger->triggers->pending_incidents, &trigger->rule))
        fire_on_threshold(trigger);
}

static struct trigger *find_trigger(const struct trigger_list *triggers, const char *name)
{
    array_for_each (trigger, &triggers->list)
        if (streq((*trigger)->rule.name, name))
            return *trigger;
    return NULL;
}

static struct trigger *trigger_new(struct triggers *triggers, const struct trigger_rule *rule)
{
    const struct trigger *old = find_trigger(&triggers->configured, rule->name);
    struct trigger *trigger = xnew(struct trigger);
    uint64_t step_us = watch_step_ns(rule) / NS_PER_US;
    struct timeval step = {(time_t)(step_us / 1000000), (suseconds_t)(step_us % 1000000)};

    *trigger = (struct trigger){.triggers = triggers, .rule = *rule};
    if (rule->source == TRIGGER_MANUAL)
        return trigger;
    /* A reload in the middle of a spike must neither miss it nor save it twice. */
    if (old && old->rule.source == rule->source && old->rule.above == rule->above)
        trigger->watch = old->watch;
    trigger->timer = event_new(triggers->host.base, -1, EV_PERSIST, take_reading, trigger);
    if (!trigger->timer || event_add(trigger->timer, &step) < 0)
        out_of_memory();
    return trigger;
}

static void trigger_list_done(struct trigger_list *triggers)
{
    array_for_each (trigger, &triggers->list) {
        if ((*trigger)->timer)
            event_free((*trigger)->timer);
        free(*trigger);
    }
    array_free(&triggers->list);
}

int triggers_new(const struct trigger_host *host, struct triggers **ret)
{
    _cleanup_(triggers_freep) struct triggers *triggers = xnew(struct triggers);
    int r;

    triggers->host = *host;
    r = pending_incidents_new(&triggers->host, &triggers->pending_incidents);
    if (r < 0)
        return r;
    *ret = take_ptr(&triggers);
    return 0;
}

void triggers_free(struct triggers *triggers)
{
    if (!triggers)
        return;
    trigger_list_done(&triggers->configured);
    pending_incidents_free(triggers->pending_incidents);
    free(triggers);
}

void triggers_configure(struct triggers *triggers, const struct trigger_rules *rules,
                        struct incident_quota quota)
{
    struct trigger_list fresh = {0};

    array_for_each (rule, &rules->list)
        array_push(&fresh.list, trigger_new(triggers, rule));
    trigger_list_done(&triggers->configured);
    triggers->configured = fresh;
    pending_incidents_set_quota(triggers->pending_incidents, quota);
}

/* Leaves *RET alone if the parameter is absent or null. */
static int get_text(const json_object *parameters, const char *key, const char **ret)
{
    json_object *value = json_object_object_get(parameters, key);

    if (value && !json_get_text(parameters, key))
        return fail(-EUSAGE, "%s must be a string", key);
    *ret = value ? json_get_text(parameters, key) : *ret;
    return 0;
}

static int get_duration(const json_object *parameters, const char *key, uint64_t min_ns,
                        uint64_t max_ns, uint64_t *ret_ns)
{
    int64_t us = json_get_int(parameters, key);

    if (!json_object_object_get(parameters, key))
        return 0;
    if (!json_get(parameters, key, json_type_int) || us < (int64_t)(min_ns / NS_PER_US) ||
        us > (int64_t)(max_ns / NS_PER_US))
        return fail(-EUSAGE, "the time %.*s the event must be from %s to %s",
                    (int)strcspn(key, "_"), key, format_duration_exact(min_ns).text,
                    format_duration_exact(max_ns).text);
    *ret_ns = (uint64_t)us * NS_PER_US;
    return 0;
}

static int get_rule(const struct triggers *triggers, const json_object *parameters,
                    struct trigger_rule *ret)
{
    const char *name = SESSION_DEFAULT;
    const struct trigger *trigger;
    int r = get_text(parameters, "name", &name);

    if (r >= 0)
        r = session_name_check(name);
    if (r < 0)
        return r;
    trigger = find_trigger(&triggers->configured, name);
    *ret = trigger ? trigger->rule : trigger_rule_for_session(name);
    r = get_duration(parameters, "before_us", TRIGGER_BEFORE_MIN_NS, TRIGGER_BEFORE_MAX_NS,
                     &ret->before_ns);
    return r < 0 ? r
                 : get_duration(parameters, "after_us", 0, TRIGGER_AFTER_MAX_NS, &ret->after_ns);
}

int triggers_fire(struct triggers *triggers, const json_object *parameters, trigger_done *done,
                  void *argument)
{
    const char *reason = "manual";
    const struct incident *earlier;
    struct trigger_rule rule;
    int r = get_rule(triggers, parameters, &rule);

    if (r >= 0)
        r = get_text(parameters, "reason", &reason);
    if (r < 0)
        return r;
    if (strlen(reason) > TRIGGER_REASON_MAX)
        return fail(-EUSAGE, "the reason is longer than %d bytes; shorten it", TRIGGER_REASON_MAX);
    earlier = pending_incidents_cooling(triggers->pending_incidents, &rule);
    if (!earlier)
        return fire(triggers, &rule, reason, done, argument);
    done(argument, 0, pending_incidents_reply(triggers->pending_incidents, earlier, false));
    return 0;
}
