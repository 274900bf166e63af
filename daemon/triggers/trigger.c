/*
 * A trigger fires by hand or on a threshold. Its incident is then pending: the segments are pinned,
 * the session is synced, and once the window has passed the file is written. Pending incidents, and
 * those whose cool-down may last, are on record in triggers.json, so that a restart forgets
 * neither.
 *
 * The work queue holds at most one write of the record and one incident. The record goes first,
 * since callers wait for it.
 */
#include "triggers/trigger.h"

#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "base/units.h"
#include "base/work_queue.h"
#include "kernel/loop.h"
#include "triggers/incident.h"
#include "triggers/rule.h"

#define RECORD_NAME "triggers.json"
#define RECORD_MAX_BYTES (4 * MiB)
#define RECORD_RETRY_NS NS_PER_SEC
#define PENDING_MAX 16

/* Saved incidents that are remembered for their cool-down: more than there are triggers. */
#define REMEMBERED_MAX 256
#define RETRY_NS (30 * NS_PER_SEC)
#define TRIES_MAX 20
#define PIN_RENEWAL_NS (DISK_MANAGER_PIN_MAX_NS / 2)

enum stage {
    STAGE_WAITING, /* for its window to end, or to be tried again */
    STAGE_ENDED,   /* to be saved, once no sync is under way and the queue is free */
    STAGE_SAVING,
    STAGE_OVER,
};

struct tracked_incident {
    struct triggers *triggers;
    struct incident incident;
    enum stage stage;
    unsigned syncs, tries;
    struct disk_manager_pin *pin;
    struct event *timer;
    /* Whoever fired it, until it is synced and on record. */
    trigger_done *done;
    void *argument;
    uint64_t ticket;
};

struct trigger {
    struct triggers *triggers;
    struct trigger_rule rule;
    struct watch watch;
    struct event *timer; /* NULL for a manual one */
    bool is_unreadable;  /* its source cannot be read, and that has been logged */
};

struct trigger_list {
    ARRAY(struct trigger *) list;
};

struct record_work {
    struct work work;
    struct triggers *triggers;
    char *text; /* NULL unless it is in the queue */
    uint64_t ticket;
};

struct save_work {
    struct work work;
    struct tracked_incident *item; /* NULL unless it is in the queue */
    struct incident_quota quota;
};

struct triggers {
    struct trigger_host host;
    struct trigger_list configured;
    struct incident_quota quota;
    ARRAY(struct tracked_incident *) items; /* oldest first */

    struct work_queue *queue;
    struct event *progress; /* the queue's doorbell; a finished sync activates it too */
    struct save_work saving;
    struct record_work writing;
    char *record_path, *record; /* the newest text */
    uint64_t tickets, tried;    /* the newest record's number, and that of the last write */
    int record_result;          /* of the last write */
    struct event *record_retry;
    bool is_stopping;
};

static void item_free(struct tracked_incident *item)
{
    disk_manager_unpinp(&item->pin);
    loop_event_free(item->timer);
    free(item);
}

static void on_synced(void *argument)
{
    struct tracked_incident *item = argument;

    item->syncs--;
    event_active(item->triggers->progress, EV_READ, 0);
}

static void sync_session(struct tracked_incident *item)
{
    const struct trigger_host *host = &item->triggers->host;

    item->syncs++;
    host->sync(host->context, item->incident.session, on_synced, item);
}

/* Pins the segments anew, and sets the timer to at most DELAY_NS. */
static void pin_and_wait(struct tracked_incident *item, uint64_t delay_ns)
{
    struct disk_manager_pin *old = item->pin;
    struct window window = incident_window(&item->incident);

    item->pin =
        disk_manager_pin(item->triggers->host.disk_manager, item->incident.session, &window, NULL);
    disk_manager_unpinp(&old);
    item->stage = STAGE_WAITING;
    loop_timer_set(item->timer, MIN(delay_ns, PIN_RENEWAL_NS));
}

/* After a reboot the wall clock decides, and that may have been set back. */
static uint64_t time_left_ns(const struct incident *incident)
{
    struct instant now = instant_now(), end = incident_window(incident).until;
    int64_t left_ns = instant_distance(&now, &end);

    return left_ns > 0 && (uint64_t)left_ns <= incident->after_ns ? (uint64_t)left_ns : 0;
}

static void on_timer(void *argument)
{
    struct tracked_incident *item = argument;
    uint64_t left_ns = time_left_ns(&item->incident);

    if (left_ns) {
        pin_and_wait(item, left_ns + NS_PER_MS);
        return;
    }
    item->stage = STAGE_ENDED;
    sync_session(item);
}

static int write_record(const struct triggers *triggers, const char *text)
{
    return write_file_at(AT_FDCWD, triggers->record_path, STORE_FILE_MODE, text, strlen(text));
}

static void note_record_result(struct triggers *triggers, int result)
{
    if (result < 0 && triggers->record_result >= 0)
        log_warning("pending incidents would not survive a restart: %s", error_text(result));
    triggers->record_result = result;
}

static int run_record(struct work *work)
{
    const struct record_work *writing = (struct record_work *)work;

    return write_record(writing->triggers, writing->text);
}

static void begin_record(struct triggers *triggers);

static void finish_record(struct work *work, int result)
{
    struct record_work *writing = (struct record_work *)work;
    struct triggers *triggers = writing->triggers;

    free(take_ptr(&writing->text));
    if (triggers->is_stopping)
        return;
    note_record_result(triggers, result);
    triggers->tried = writing->ticket;
    if (triggers->tried < triggers->tickets)
        begin_record(triggers);
    else if (result < 0)
        loop_timer_set(triggers->record_retry, RECORD_RETRY_NS);
}

static void begin_record(struct triggers *triggers)
{
    if (triggers->writing.text || triggers->is_stopping)
        return;
    triggers->writing = (struct record_work){{.run = run_record, .finish = finish_record},
                                             triggers,
                                             xstrdup(triggers->record),
                                             triggers->tickets};
    (void)work_queue_add(triggers->queue, &triggers->writing.work);
}

static void retry_record(void *triggers)
{
    begin_record(triggers);
}

static bool is_superseded(const struct triggers *triggers, size_t index)
{
    const struct incident *incident = &triggers->items.items[index]->incident;

    /* A failed one stays, or whoever waits for it would take it for saved. */
    for (size_t i = index + 1; i < triggers->items.count && !incident->has_failed; i++)
        if (streq(triggers->items.items[i]->incident.trigger, incident->trigger))
            return true;
    return triggers->items.count - index > REMEMBERED_MAX;
}

/* Forgets what no cool-down depends on, and has the rest written down. */
static uint64_t update_record(struct triggers *triggers)
{
    _cleanup_json_ json_object *root = json_new_object();
    json_object *incidents = json_set(root, "incidents", json_new_array());
    size_t kept = 0;

    for (size_t i = 0; i < triggers->items.count; i++) {
        struct tracked_incident *item = triggers->items.items[i];

        if (item->stage == STAGE_OVER && !item->done && is_superseded(triggers, i)) {
            item_free(item);
            continue;
        }
        json_append(incidents, incident_to_json(&item->incident));
        triggers->items.items[kept++] = item;
    }
    triggers->items.count = kept;
    free(triggers->record);
    triggers->record = xasprintf("%s\n", json_format(root));
    triggers->tickets++;
    begin_record(triggers);
    return triggers->tickets;
}

static int run_save(struct work *work)
{
    const struct save_work *saving = (struct save_work *)work;
    const struct tracked_incident *item = saving->item;
    int r = incident_save(item->triggers->host.disk_manager, &item->incident, saving->quota);

    if (r < 0)
        log_error("cannot save the incident %s: %s", item->incident.stem, error_text(r));
    return r;
}

static void finish_save(struct work *work, int result)
{
    struct tracked_incident *item = take_ptr(&((struct save_work *)work)->item);

    if (result < 0 && item->triggers->is_stopping)
        return;
    if (result < 0 && result != -ERANGE && result != -EFBIG && ++item->tries < TRIES_MAX) {
        pin_and_wait(item, RETRY_NS);
        return;
    }
    item->stage = STAGE_OVER;
    item->incident.is_pending = false;
    item->incident.has_failed = result < 0;
    disk_manager_unpin(take_ptr(&item->pin));
    update_record(item->triggers);
}

static void begin_save(struct triggers *triggers, struct tracked_incident *item)
{
    if (triggers->saving.item || triggers->tried < triggers->tickets)
        return;
    item->stage = STAGE_SAVING;
    triggers->saving =
        (struct save_work){{.run = run_save, .finish = finish_save}, item, triggers->quota};
    (void)work_queue_add(triggers->queue, &triggers->saving.work);
}

static struct tracked_incident *find_caller_to_answer(const struct triggers *triggers)
{
    array_for_each (item, &triggers->items)
        if ((*item)->done && !(*item)->syncs && triggers->tried >= (*item)->ticket)
            return *item;
    return NULL;
}

/* The reply of the method Trigger. */
static json_object *make_reply(const struct triggers *triggers, const struct incident *incident,
                               bool changed)
{
    _cleanup_free_ char *path =
        incident_path(incident, disk_manager_store(triggers->host.disk_manager), 0);
    struct window window = incident_window(incident);
    json_object *reply = json_new_object();

    json_set_bool(reply, "changed", changed);
    json_set_text(reply, "path", path);
    json_set_int(reply, "start_us", window.since.wall_ns / (int64_t)NS_PER_US);
    json_set_int(reply, "end_us", window.until.wall_ns / (int64_t)NS_PER_US);
    return reply;
}

static void answer(struct tracked_incident *item, int result)
{
    trigger_done *done = item->done;

    item->done = NULL;
    if (result >= 0) {
        done(item->argument, 0, make_reply(item->triggers, &item->incident, true));
        return;
    }
    done(item->argument,
         fail(-EIO,
              "the incident is not on record, and is lost if the daemon stops first: %s; "
              "check the store's disk",
              strerror(-result)),
         NULL);
}

static void make_progress(void *argument)
{
    struct triggers *triggers = argument;

    work_queue_finish(triggers->queue);
    array_for_each (item, &triggers->items)
        if ((*item)->stage == STAGE_ENDED && !(*item)->syncs)
            begin_save(triggers, *item);
    /* An answer may lead straight to the caller's next request, which changes the list. */
    for (struct tracked_incident *item; (item = find_caller_to_answer(triggers));)
        answer(item, triggers->record_result);
}

static struct tracked_incident *add_item(struct triggers *triggers, const struct incident *incident)
{
    struct tracked_incident *item = xnew(struct tracked_incident);

    *item =
        (struct tracked_incident){.triggers = triggers, .incident = *incident, .stage = STAGE_OVER};
    item->timer = loop_timer(triggers->host.base, on_timer, item);
    if (incident->is_pending)
        pin_and_wait(item, time_left_ns(incident));
    array_push(&triggers->items, item);
    return item;
}

/* The rule's last incident if its cool-down still lasts, or NULL. */
static const struct incident *find_cooling(const struct triggers *triggers,
                                           const struct trigger_rule *rule)
{
    struct instant now = instant_now();

    for (size_t i = triggers->items.count; i-- > 0;) {
        const struct incident *incident = &triggers->items.items[i]->incident;
        int64_t age_ns = instant_distance(&incident->fired, &now);

        if (streq(incident->trigger, rule->name))
            return age_ns >= 0 && (uint64_t)age_ns < rule->cool_down_ns ? incident : NULL;
    }
    return NULL;
}

static int add_pending(struct triggers *triggers, const struct incident *incident,
                       trigger_done *done, void *argument)
{
    struct tracked_incident *added;
    size_t pending = 0;

    array_for_each (item, &triggers->items)
        pending += (*item)->incident.is_pending;
    if (pending >= PENDING_MAX)
        return fail(-EBUSY, "%d incidents are waiting to be saved; try again when they are",
                    PENDING_MAX);
    log_notice("trigger %s fired: %s", incident->trigger, incident->reason);
    added = add_item(triggers, incident);
    added->done = done;
    added->argument = argument;
    added->ticket = update_record(triggers);
    sync_session(added);
    return 0;
}

static int fire(struct triggers *triggers, const struct trigger_rule *rule, const char *reason,
                trigger_done *done, void *argument)
{
    struct incident incident = incident_make(rule, reason);

    if (!triggers->host.is_recording(triggers->host.context, rule->session))
        return fail(-ESRCH, "session %s is not recording; start it with 'perfctl start %s'",
                    rule->session, rule->session);
    return add_pending(triggers, &incident, done, argument);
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

static void take_reading(void *argument)
{
    struct trigger *trigger = argument;
    struct gauge_reading reading;
    int r = gauge_read(trigger->rule.source, &reading);

    if (r < 0 && !trigger->is_unreadable)
        log_error("trigger %s cannot fire: %s", trigger->rule.name, error_text(r));
    trigger->is_unreadable = r < 0;
    if (r >= 0 && watch_update(&trigger->watch, &trigger->rule, reading, monotonic_ns()) &&
        !find_cooling(trigger->triggers, &trigger->rule))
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

    *trigger = (struct trigger){.triggers = triggers, .rule = *rule};
    if (rule->source == TRIGGER_MANUAL)
        return trigger;
    /* A reload in the middle of a spike must neither miss it nor save it twice. */
    if (old && old->rule.source == rule->source && old->rule.above == rule->above)
        trigger->watch = old->watch;
    trigger->timer = loop_every(triggers->host.base, watch_step_ns(rule), take_reading, trigger);
    return trigger;
}

static void trigger_list_done(struct trigger_list *triggers)
{
    array_for_each (trigger, &triggers->list) {
        loop_event_free((*trigger)->timer);
        free(*trigger);
    }
    array_free(&triggers->list);
}

/* A record that cannot be read must not keep the daemon from recording. */
static json_object *read_record(const char *path)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    json_object *record = NULL;
    int r = read_file_at(AT_FDCWD, path, RECORD_MAX_BYTES, &text);

    if (r >= 0)
        r = json_parse_object(buffer_text(&text), text.size, 8, &record);
    if (r < 0 && r != -ENOENT)
        log_warning("any pending incidents in %s are lost: %s", path, error_text(r));
    return record;
}

int triggers_new(const struct trigger_host *host, struct triggers **ret)
{
    const struct work_queue_options options = {.name = "incidents", .max = 2, .has_doorbell = true};
    _cleanup_json_ json_object *root = NULL;
    struct triggers *triggers;
    struct work_queue *queue;
    json_object *incidents;
    int r = work_queue_new(&options, &queue);

    if (r < 0)
        return r;
    triggers = xnew(struct triggers);
    *triggers = (struct triggers){
        .host = *host,
        .queue = queue,
        .progress =
            loop_on_readable(host->base, work_queue_doorbell(queue), make_progress, triggers),
        .record_path = xasprintf("%s/" RECORD_NAME, disk_manager_store(host->disk_manager)),
        .record_retry = loop_timer(host->base, retry_record, triggers),
    };
    root = read_record(triggers->record_path);
    incidents = json_get(root, "incidents", json_type_array);
    for (size_t i = 0; i < json_count(incidents); i++) {
        struct incident incident;

        if (incident_from_json(json_object_array_get_idx(incidents, i), &incident))
            add_item(triggers, &incident);
    }
    *ret = triggers;
    return 0;
}

void triggers_free(struct triggers *triggers)
{
    if (!triggers)
        return;
    triggers->is_stopping = true;
    trigger_list_done(&triggers->configured);
    loop_event_free(triggers->progress);
    loop_event_free(triggers->record_retry);
    work_queue_free(triggers->queue);
    if (triggers->tried < triggers->tickets || triggers->record_result < 0)
        note_record_result(triggers, write_record(triggers, triggers->record));
    array_for_each (item, &triggers->items)
        item_free(*item);
    array_free(&triggers->items);
    free(triggers->record);
    free(triggers->record_path);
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
    triggers->quota = quota;
    disk_manager_set_incident_quota(triggers->host.disk_manager, quota);
}

static int get_duration(const json_object *parameters, const char *key, uint64_t min_ns,
                        uint64_t max_ns, uint64_t *ret_ns)
{
    int64_t us = json_get_int(parameters, key);

    if (!json_object_object_get(parameters, key))
        return 0;
    if (us < (int64_t)(min_ns / NS_PER_US) || us > (int64_t)(max_ns / NS_PER_US))
        return fail(-EUSAGE, "the time %.*s the event must be from %s to %s",
                    (int)strcspn(key, "_"), key, format_duration_exact(min_ns).text,
                    format_duration_exact(max_ns).text);
    *ret_ns = (uint64_t)us * NS_PER_US;
    return 0;
}

int triggers_fire(struct triggers *triggers, const char *name, const json_object *parameters,
                  trigger_done *done, void *argument)
{
    const struct trigger *trigger = find_trigger(&triggers->configured, name);
    struct trigger_rule rule = trigger ? trigger->rule : trigger_rule_for_session(name);
    const char *reason = json_get_text(parameters, "reason") ?: "manual";
    const struct incident *earlier;
    int r = get_duration(parameters, "before_us", TRIGGER_BEFORE_MIN_NS, TRIGGER_BEFORE_MAX_NS,
                         &rule.before_ns);

    if (r >= 0)
        r = get_duration(parameters, "after_us", 0, TRIGGER_AFTER_MAX_NS, &rule.after_ns);
    if (r < 0)
        return r;
    if (strlen(reason) > TRIGGER_REASON_MAX)
        return fail(-EUSAGE, "the reason is longer than %d bytes; shorten it", TRIGGER_REASON_MAX);
    earlier = find_cooling(triggers, &rule);
    if (!earlier)
        return fire(triggers, &rule, reason, done, argument);
    done(argument, 0, make_reply(triggers, earlier, false));
    return 0;
}

json_object *triggers_list_unsaved(const struct triggers *triggers)
{
    const char *store = disk_manager_store(triggers->host.disk_manager);
    json_object *list = json_new_array();

    array_for_each (item, &triggers->items) {
        const struct incident *incident = &(*item)->incident;
        _cleanup_free_ char *path = NULL;
        json_object *entry;

        if (!incident->is_pending && !incident->has_failed)
            continue;
        path = incident_path(incident, store, 0);
        entry = json_append(list, json_new_object());
        json_set_text(entry, "path", path);
        json_set_bool(entry, "pending", incident->is_pending);
    }
    return list;
}
