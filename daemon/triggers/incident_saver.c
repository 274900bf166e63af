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

struct clerk {
    struct keeper *keeper;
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

static void write_record(struct clerk *clerk)
{
    _cleanup_free_ char *record = take_ptr(&clerk->record);
    uint64_t ticket = clerk->tickets;
    int r;

    clerk->record_ns = UINT64_MAX;
    pthread_mutex_unlock(&clerk->lock);
    r = write_file_at(AT_FDCWD, clerk->record_path, STORE_FILE_MODE, record, strlen(record));
    /* Only this thread changes the result. */
    if (r < 0 && clerk->record_result >= 0)
        log_warning("pending incidents would not survive a restart: %s", error_text(r));
    pthread_mutex_lock(&clerk->lock);
    clerk->tried = ticket;
    clerk->record_result = r;
    if (!clerk->record && r < 0 && !clerk->is_stopping) {
        clerk->record = take_ptr(&record);
        clerk->record_ns = monotonic_ns() + RECORD_RETRY_NS;
    }
    doorbell_ring(clerk->doorbell);
}

static void save_incident(struct clerk *clerk)
{
    struct incident_quota quota = clerk->quota;
    int r;

    pthread_mutex_unlock(&clerk->lock);
    r = archive_save(clerk->keeper, &clerk->incident, quota);
    if (r < 0)
        log_error("cannot save the incident %s: %s", clerk->incident.stem, error_text(r));
    pthread_mutex_lock(&clerk->lock);
    clerk->result = r;
    clerk->save = SAVE_ENDED;
    doorbell_ring(clerk->doorbell);
}

static void prune(struct clerk *clerk)
{
    struct incident_quota quota = clerk->quota;

    clerk->prune_ns =
        monotonic_ns() + CLAMP(quota.keep_ns / 10, PRUNE_INTERVAL_MIN_NS, PRUNE_INTERVAL_MAX_NS);
    pthread_mutex_unlock(&clerk->lock);
    archive_prune(clerk->keeper, quota, 0);
    pthread_mutex_lock(&clerk->lock);
}

static void *run_clerk(void *argument)
{
    struct clerk *clerk = argument;
    SCOPED_LOCK(&clerk->lock);

    while (clerk->record || !clerk->is_stopping) {
        if (clerk->record && (clerk->is_stopping || monotonic_ns() >= clerk->record_ns))
            write_record(clerk);
        else if (clerk->save == SAVE_WANTED)
            save_incident(clerk);
        else if (monotonic_ns() >= clerk->prune_ns)
            prune(clerk);
        else
            cond_wait_until(&clerk->wake, &clerk->lock, MIN(clerk->prune_ns, clerk->record_ns));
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

DEFINE_CLEANUP(struct clerk *, clerk_free)

int clerk_new(struct keeper *keeper, struct clerk **ret, json_object **ret_record)
{
    _cleanup_(clerk_freep) struct clerk *clerk = xnew(struct clerk);
    int r;

    *clerk = (struct clerk){
        .keeper = keeper,
        .record_path = xasprintf("%s/" RECORD_NAME, keeper_store(keeper)),
        .doorbell = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
        .quota = {INT64_MAX, INT64_MAX},
        .prune_ns = UINT64_MAX,
        .record_ns = UINT64_MAX,
    };
    r = doorbell_open(&clerk->doorbell);
    if (r >= 0)
        r = thread_start(&clerk->thread, "incidents", run_clerk, clerk);
    if (r < 0)
        return r;
    clerk->is_started = true;
    *ret_record = read_record(clerk->record_path);
    *ret = take_ptr(&clerk);
    return 0;
}

static void ask_to_stop(struct clerk *clerk)
{
    SCOPED_LOCK(&clerk->lock);

    clerk->is_stopping = true;
    pthread_cond_signal(&clerk->wake);
}

void clerk_free(struct clerk *clerk)
{
    if (!clerk)
        return;
    ask_to_stop(clerk);
    if (clerk->is_started)
        pthread_join(clerk->thread, NULL);
    close_fd(&clerk->doorbell);
    free(clerk->record_path);
    free(clerk);
}

int clerk_doorbell(const struct clerk *clerk)
{
    return clerk->doorbell;
}

void clerk_set_quota(struct clerk *clerk, struct incident_quota quota)
{
    SCOPED_LOCK(&clerk->lock);

    clerk->quota = quota;
    clerk->prune_ns = 0;
    pthread_cond_signal(&clerk->wake);
}

uint64_t clerk_record(struct clerk *clerk, json_object *record)
{
    SCOPED_LOCK(&clerk->lock);

    free(clerk->record);
    clerk->record = xasprintf("%s\n", json_format(record));
    clerk->record_ns = 0;
    pthread_cond_signal(&clerk->wake);
    return ++clerk->tickets;
}

bool clerk_has_tried(struct clerk *clerk, uint64_t ticket, int *ret_result)
{
    SCOPED_LOCK(&clerk->lock);

    *ret_result = clerk->record_result;
    return clerk->tried >= ticket;
}

bool clerk_save(struct clerk *clerk, const struct incident *incident)
{
    SCOPED_LOCK(&clerk->lock);

    if (clerk->save != SAVE_NONE)
        return false;
    clerk->incident = *incident;
    clerk->save = SAVE_WANTED;
    pthread_cond_signal(&clerk->wake);
    return true;
}

bool clerk_take_result(struct clerk *clerk, int *ret_result)
{
    SCOPED_LOCK(&clerk->lock);

    if (clerk->save != SAVE_ENDED)
        return false;
    clerk->save = SAVE_NONE;
    *ret_result = clerk->result;
    return true;
}
