#include "triggers/pending_incidents.h"

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "triggers/incident_saver.h"

#include <event2/event.h>

/* Saved incidents that are remembered for their cool-down: more than there are triggers. */
#define REMEMBERED_MAX 256
#define RETRY_NS (30 * NS_PER_SEC)
#define TRIES_MAX 20
#define PIN_RENEWAL_NS (DISK_MANAGER_PIN_MAX_NS / 2)

enum stage {
    STAGE_WAITING, /* for its window to end, or to be tried again */
    STAGE_ENDED,   /* to be saved, once no sync is under way and the incident saver is free */
    STAGE_SAVING,
    STAGE_OVER,
};

struct item {
    struct pending_incidents *pending_incidents;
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

struct pending_incidents {
    const struct trigger_host *host;
    struct incident_saver *incident_saver;
    struct event *progress;     /* the incident saver's doorbell, which a finished sync rings too */
    ARRAY(struct item *) items; /* oldest first */
};

static void item_free(struct item *item)
{
    disk_manager_unpinp(&item->pin);
    event_free(item->timer);
    free(item);
}

static void on_synced(void *argument)
{
    struct item *item = argument;

    item->syncs--;
    doorbell_ring(incident_saver_doorbell(item->pending_incidents->incident_saver));
}

static void sync_session(struct item *item)
{
    const struct trigger_host *host = item->pending_incidents->host;

    item->syncs++;
    host->sync(host->context, item->incident.session, on_synced, item);
}

/* Pins the segments anew, and sets the timer to at most DELAY_NS. */
static void hold(struct item *item, uint64_t delay_ns)
{
    struct disk_manager_pin *old = item->pin;
    struct window window = incident_window(&item->incident);
    uint64_t delay_us = MIN(delay_ns, PIN_RENEWAL_NS) / NS_PER_US;
    struct timeval delay = {(time_t)(delay_us / 1000000), (suseconds_t)(delay_us % 1000000)};

    item->pin = disk_manager_pin(item->pending_incidents->host->disk_manager,
                                 item->incident.session, &window, NULL);
    disk_manager_unpinp(&old);
    item->stage = STAGE_WAITING;
    evtimer_add(item->timer, &delay);
}

/* After a reboot the wall clock decides, and that may have been set back. */
static uint64_t time_left_ns(const struct incident *incident)
{
    struct instant now = instant_now(), end = incident_window(incident).until;
    int64_t left_ns = instant_distance(&now, &end);

    return left_ns > 0 && (uint64_t)left_ns <= incident->after_ns ? (uint64_t)left_ns : 0;
}

static void on_timer(__attribute__((unused)) evutil_socket_t fd,
                     __attribute__((unused)) short events, void *argument)
{
    struct item *item = argument;
    uint64_t left_ns = time_left_ns(&item->incident);

    if (left_ns) {
        hold(item, left_ns + NS_PER_MS);
        return;
    }
    item->stage = STAGE_ENDED;
    sync_session(item);
}

static bool is_superseded(const struct pending_incidents *pending_incidents, size_t index)
{
    const struct incident *incident = &pending_incidents->items.items[index]->incident;

    for (size_t i = index + 1; i < pending_incidents->items.count; i++)
        if (streq(pending_incidents->items.items[i]->incident.trigger, incident->trigger))
            return true;
    return pending_incidents->items.count - index > REMEMBERED_MAX;
}

/* Forgets what no cool-down depends on, and has the rest written down. */
static uint64_t record(struct pending_incidents *pending_incidents)
{
    _cleanup_json_ json_object *root = json_new_object();
    json_object *incidents = json_set(root, "incidents", json_new_array());
    size_t kept = 0;

    for (size_t i = 0; i < pending_incidents->items.count; i++) {
        struct item *item = pending_incidents->items.items[i];

        if (item->stage == STAGE_OVER && !item->done && is_superseded(pending_incidents, i)) {
            item_free(item);
            continue;
        }
        json_append(incidents, incident_to_json(&item->incident));
        pending_incidents->items.items[kept++] = item;
    }
    pending_incidents->items.count = kept;
    return incident_saver_record(pending_incidents->incident_saver, root);
}

static void end_saving(struct item *item, int result)
{
    if (result < 0 && result != -ERANGE && result != -EFBIG && ++item->tries < TRIES_MAX) {
        hold(item, RETRY_NS);
        return;
    }
    item->stage = STAGE_OVER;
    item->incident.is_pending = false;
    disk_manager_unpin(take_ptr(&item->pin));
}

static struct item *find_caller_to_answer(const struct pending_incidents *pending_incidents,
                                          int *ret_result)
{
    array_for_each (item, &pending_incidents->items)
        if ((*item)->done && !(*item)->syncs &&
            incident_saver_has_tried(pending_incidents->incident_saver, (*item)->ticket,
                                     ret_result))
            return *item;
    return NULL;
}

static void answer(struct item *item, int result)
{
    trigger_done *done = item->done;

    item->done = NULL;
    if (result >= 0) {
        done(item->argument, 0,
             pending_incidents_reply(item->pending_incidents, &item->incident, true));
        return;
    }
    done(item->argument,
         fail(-EIO,
              "the incident is not on record, and is lost if the daemon stops first: %s; "
              "check the store's disk",
              strerror(-result)),
         NULL);
}

static void on_progress(evutil_socket_t fd, __attribute__((unused)) short events, void *argument)
{
    struct pending_incidents *pending_incidents = argument;
    int result;

    doorbell_clear(fd);
    if (incident_saver_take_result(pending_incidents->incident_saver, &result)) {
        array_for_each (item, &pending_incidents->items)
            if ((*item)->stage == STAGE_SAVING)
                end_saving(*item, result);
        record(pending_incidents);
    }
    array_for_each (item, &pending_incidents->items)
        if ((*item)->stage == STAGE_ENDED && !(*item)->syncs &&
            incident_saver_save(pending_incidents->incident_saver, &(*item)->incident))
            (*item)->stage = STAGE_SAVING;
    /* An answer may lead straight to the caller's next request, which changes the list. */
    for (struct item *item; (item = find_caller_to_answer(pending_incidents, &result));)
        answer(item, result);
}

static struct item *add_item(struct pending_incidents *pending_incidents,
                             const struct incident *incident)
{
    struct item *item = xnew(struct item);

    *item = (struct item){
        .pending_incidents = pending_incidents, .incident = *incident, .stage = STAGE_OVER};
    item->timer = evtimer_new(pending_incidents->host->base, on_timer, item);
    if (!item->timer)
        out_of_memory();
    if (incident->is_pending)
        hold(item, time_left_ns(incident));
    array_push(&pending_incidents->items, item);
    return item;
}

int pending_incidents_new(const struct trigger_host *host, struct pending_incidents **ret)
{
    _cleanup_json_ json_object *root = NULL;
    struct pending_incidents *pending_incidents;
    json_object *incidents;
    struct incident_saver *incident_saver;
    int r = incident_saver_new(host->disk_manager, &incident_saver, &root);

    if (r < 0)
        return r;
    pending_incidents = xnew(struct pending_incidents);
    *pending_incidents = (struct pending_incidents){.host = host, .incident_saver = incident_saver};
    pending_incidents->progress = event_new(host->base, incident_saver_doorbell(incident_saver),
                                            EV_READ | EV_PERSIST, on_progress, pending_incidents);
    if (!pending_incidents->progress || event_add(pending_incidents->progress, NULL) < 0)
        out_of_memory();
    incidents = json_get(root, "incidents", json_type_array);
    for (size_t i = 0; i < json_count(incidents); i++) {
        struct incident incident;

        if (incident_from_json(json_object_array_get_idx(incidents, i), &incident))
            add_item(pending_incidents, &incident);
    }
    *ret = pending_incidents;
    return 0;
}

void pending_incidents_free(struct pending_incidents *pending_incidents)
{
    if (!pending_incidents)
        return;
    event_free(pending_incidents->progress);
    incident_saver_free(pending_incidents->incident_saver);
    array_for_each (item, &pending_incidents->items)
        item_free(*item);
    array_free(&pending_incidents->items);
    free(pending_incidents);
}

void pending_incidents_set_quota(struct pending_incidents *pending_incidents,
                                 struct incident_quota quota)
{
    incident_saver_set_quota(pending_incidents->incident_saver, quota);
}

const struct incident *pending_incidents_cooling(const struct pending_incidents *pending_incidents,
                                                 const struct trigger_rule *rule)
{
    struct instant now = instant_now();

    for (size_t i = pending_incidents->items.count; i-- > 0;) {
        const struct incident *incident = &pending_incidents->items.items[i]->incident;
        int64_t age_ns = instant_distance(&incident->fired, &now);

        if (streq(incident->trigger, rule->name))
            return age_ns >= 0 && (uint64_t)age_ns < rule->cool_down_ns ? incident : NULL;
    }
    return NULL;
}

int pending_incidents_add(struct pending_incidents *pending_incidents,
                          const struct incident *incident, trigger_done *done, void *argument)
{
    struct item *added;
    size_t pending = 0;

    array_for_each (item, &pending_incidents->items)
        pending += (*item)->incident.is_pending;
    if (pending >= PENDING_INCIDENTS_PENDING_MAX)
        return fail(-EBUSY, "%d incidents are waiting to be saved; try again when they are",
                    PENDING_INCIDENTS_PENDING_MAX);
    log_notice("trigger %s fired: %s", incident->trigger, incident->reason);
    added = add_item(pending_incidents, incident);
    added->done = done;
    added->argument = argument;
    added->ticket = record(pending_incidents);
    sync_session(added);
    return 0;
}

json_object *pending_incidents_reply(const struct pending_incidents *pending_incidents,
                                     const struct incident *incident, bool changed)
{
    _cleanup_free_ char *path =
        incident_path(incident, disk_manager_store(pending_incidents->host->disk_manager), 0);
    struct window window = incident_window(incident);
    json_object *reply = json_new_object();

    json_set_bool(reply, "changed", changed);
    json_set_text(reply, "path", path);
    json_set_int(reply, "start_us", window.since.wall_ns / (int64_t)NS_PER_US);
    json_set_int(reply, "end_us", window.until.wall_ns / (int64_t)NS_PER_US);
    return reply;
}
