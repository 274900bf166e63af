#include "triggers/incident_saver.h"

#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "base/thread.h"
#include "triggers/incident_file.h"

#define RECORD_NAME "triggers.json"
#define RECORD_MAX_BYTES (4 * MiB)
#define RECORD_RETRY_NS NS_PER_SEC
#define PRUNE_INTERVAL_MIN_NS NS_PER_SEC
#define PRUNE_INTERVAL_MAX_NS NS_PER_HOUR

enum save_state {
    SAVE_NONE,
    SAVE_WANTED,
    SAVE_ENDED,
};

struct incident_saver {
    struct disk_manager *disk_manager;
    char *record_path;
    int doorbell;
    pthread_t thread;
    bool is_started;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wake;
    bool is_stopping;
    struct incident_quota quota;
    uint64_t prune_ns;  /* monotonic */
    char *record;       /* not written yet, or NULL */
    uint64_t record_ns; /* monotonic; when to write it, or UINT64_MAX */
    uint64_t tickets, tried;
    int record_result; /* of the last try */
    enum save_state save;
    struct incident incident; /* does not change while the save is wanted */
    int result;
};

/* These three are called with the lock, and let go of it for their work. */

static void write_record(struct incident_saver *incident_saver)
{
    _cleanup_free_ char *record = take_ptr(&incident_saver->record);
    uint64_t ticket = incident_saver->tickets;
    int r;

    incident_saver->record_ns = UINT64_MAX;
    pthread_mutex_unlock(&incident_saver->lock);
    r = write_file_at(AT_FDCWD, incident_saver->record_path, STORE_FILE_MODE, record,
                      strlen(record));
    /* Only this thread changes the result. */
    if (r < 0 && incident_saver->record_result >= 0)
        log_warning("pending incidents would not survive a restart: %s", error_text(r));
    pthread_mutex_lock(&incident_saver->lock);
    incident_saver->tried = ticket;
    incident_saver->record_result = r;
    if (!incident_saver->record && r < 0 && !incident_saver->is_stopping) {
        incident_saver->record = take_ptr(&record);
        incident_saver->record_ns = monotonic_ns() + RECORD_RETRY_NS;
    }
    doorbell_ring(incident_saver->doorbell);
}

static void save_incident(struct incident_saver *incident_saver)
{
    struct incident_quota quota = incident_saver->quota;
    int r;

    pthread_mutex_unlock(&incident_saver->lock);
    r = incident_file_save(incident_saver->disk_manager, &incident_saver->incident, quota);
    if (r < 0)
        log_error("cannot save the incident %s: %s", incident_saver->incident.stem, error_text(r));
    pthread_mutex_lock(&incident_saver->lock);
    incident_saver->result = r;
    incident_saver->save = SAVE_ENDED;
    doorbell_ring(incident_saver->doorbell);
}

static void *run_incident_saver(void *argument)
{
    struct incident_saver *incident_saver = argument;
    SCOPED_LOCK(&incident_saver->lock);

    while (incident_saver->record || !incident_saver->is_stopping) {
        if (incident_saver->record &&
            (incident_saver->is_stopping || monotonic_ns() >= incident_saver->record_ns))
            write_record(incident_saver);
        else if (incident_saver->save == SAVE_WANTED)
            save_incident(incident_saver);
        else
            cond_wait_until(&incident_saver->wake, &incident_saver->lock,
                            incident_saver->record_ns);
    }
    return NULL;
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

DEFINE_CLEANUP(struct incident_saver *, incident_saver_free)

int incident_saver_new(struct disk_manager *disk_manager, struct incident_saver **ret,
                       json_object **ret_record)
{
    _cleanup_(incident_saver_freep) struct incident_saver *incident_saver =
        xnew(struct incident_saver);
    int r;

    *incident_saver = (struct incident_saver){
        .disk_manager = disk_manager,
        .record_path = xasprintf("%s/" RECORD_NAME, disk_manager_store(disk_manager)),
        .doorbell = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
        .quota = {INT64_MAX, INT64_MAX},
        .prune_ns = UINT64_MAX,
        .record_ns = UINT64_MAX,
    };
    r = doorbell_open(&incident_saver->doorbell);
    if (r >= 0)
        r = thread_start(&incident_saver->thread, "incidents", run_incident_saver, incident_saver);
    if (r < 0)
        return r;
    incident_saver->is_started = true;
    *ret_record = read_record(incident_saver->record_path);
    *ret = take_ptr(&incident_saver);
    return 0;
}

static void ask_to_stop(struct incident_saver *incident_saver)
{
    SCOPED_LOCK(&incident_saver->lock);

    incident_saver->is_stopping = true;
    pthread_cond_signal(&incident_saver->wake);
}

void incident_saver_free(struct incident_saver *incident_saver)
{
    if (!incident_saver)
        return;
    ask_to_stop(incident_saver);
    if (incident_saver->is_started)
        pthread_join(incident_saver->thread, NULL);
    close_fd(&incident_saver->doorbell);
    free(incident_saver->record_path);
    free(incident_saver);
}

int incident_saver_doorbell(const struct incident_saver *incident_saver)
{
    return incident_saver->doorbell;
}

void incident_saver_set_quota(struct incident_saver *incident_saver, struct incident_quota quota)
{
    SCOPED_LOCK(&incident_saver->lock);

    incident_saver->quota = quota;
    disk_manager_set_incident_quota(incident_saver->disk_manager, quota);
}

uint64_t incident_saver_record(struct incident_saver *incident_saver, json_object *record)
{
    SCOPED_LOCK(&incident_saver->lock);

    free(incident_saver->record);
    incident_saver->record = xasprintf("%s\n", json_format(record));
    incident_saver->record_ns = 0;
    pthread_cond_signal(&incident_saver->wake);
    return ++incident_saver->tickets;
}

bool incident_saver_has_tried(struct incident_saver *incident_saver, uint64_t ticket,
                              int *ret_result)
{
    SCOPED_LOCK(&incident_saver->lock);

    *ret_result = incident_saver->record_result;
    return incident_saver->tried >= ticket;
}

bool incident_saver_save(struct incident_saver *incident_saver, const struct incident *incident)
{
    SCOPED_LOCK(&incident_saver->lock);

    if (incident_saver->save != SAVE_NONE)
        return false;
    incident_saver->incident = *incident;
    incident_saver->save = SAVE_WANTED;
    pthread_cond_signal(&incident_saver->wake);
    return true;
}

bool incident_saver_take_result(struct incident_saver *incident_saver, int *ret_result)
{
    SCOPED_LOCK(&incident_saver->lock);

    if (incident_saver->save != SAVE_ENDED)
        return false;
    incident_saver->save = SAVE_NONE;
    *ret_result = incident_saver->result;
    return true;
}
