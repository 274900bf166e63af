/*
 * Triggers: they watch the host, and save the time around an event as an incident. Everything here
 * runs on the control thread and waits for no disk; a thread of their own writes the files.
 */
#pragma once

#include "base/json.h"
#include "disk/incident_dir.h"
#include "triggers/rule.h"

#define INCIDENT_KEEP_TIME_DEFAULT_NS (30 * NS_PER_DAY)
#define INCIDENT_KEEP_SIZE_DEFAULT (256 * MiB)

struct event_base;
struct disk_manager;
struct triggers;

/* What triggers need of the daemon. All of it outlives them. */
struct trigger_host {
    struct event_base *base;
    struct disk_manager *disk_manager;
    void *context;
    bool (*is_recording)(void *context, const char *session);
    /*
     * Ends the session's round, and calls DONE(ARGUMENT) exactly once, when that is on disk or has
     * failed; before returning, if the session is not recording. Never after triggers_free().
     */
    void (*sync)(void *context, const char *session, void (*done)(void *), void *argument);
};

/* Takes up the incidents that were pending when the daemon last ran. Call it after the repair. */
int triggers_new(const struct trigger_host *host, struct triggers **ret);

/* Pending incidents stay on record. Call it before the disk manager closes. No trigger_done
 * follows. */
void triggers_free(struct triggers *triggers);
DEFINE_CLEANUP(struct triggers *, triggers_free)

/* At start and at each reload. It copies its arguments. */
void triggers_configure(struct triggers *triggers, const struct trigger_rules *rules,
                        struct incident_quota quota);

/*
 * RESULT is 0 or a failure with error_text(). On success the callee owns REPLY:
 * (changed: bool, path: string, start_us: int, end_us: int). `changed` is false during the
 * cool-down; the other fields then describe the incident that began it.
 */
typedef void trigger_done(void *argument, int result, json_object *reply);

/*
 * The method Trigger(name: ?string, reason: ?string, before_us: ?int, after_us: ?int), with its
 * PARAMETERS borrowed. The caller has checked NAME and their types. A failure is -EUSAGE, -ESRCH or
 * -EBUSY. Otherwise DONE is called exactly once, maybe before this returns, when the incident would
 * survive a crash.
 */
int triggers_fire(struct triggers *triggers, const char *name, const json_object *parameters,
                  trigger_done *done, void *argument);

/* The field `unsaved_incidents` of the method Status. The caller owns it. */
json_object *triggers_list_unsaved(const struct triggers *triggers);
