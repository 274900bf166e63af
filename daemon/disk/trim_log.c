#include "disk/trim_log.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

#define LOG_PERIOD_NS (10 * NS_PER_MIN)

struct trim_log {
    const char *store;
    int result; /* of the last load or save */
    bool must_retry;

    pthread_mutex_t lock; /* guards the rest */
    struct trims trims, unlogged;
    uint64_t next_log_ns;
    bool is_changed;
};

void log_new_failure(int *last, int r)
{
    if (r < 0 && r != *last)
        log_warning("%s", error_text(r));
    *last = r;
}

struct trim_log *trim_log_load(const char *store)
{
    struct trim_log *log = xnew(struct trim_log);

    *log = (struct trim_log){.store = store, .lock = PTHREAD_MUTEX_INITIALIZER};
    log_new_failure(&log->result, trims_load(store, &log->trims));
    log->must_retry = log->result == -EBADMSG;
    return log;
}

void trim_log_free(struct trim_log *log)
{
    if (!log)
        return;
    array_free(&log->trims.list);
    array_free(&log->unlogged.list);
    free(log);
}

void trim_log_add(struct trim_log *log, const struct trim *trim)
{
    SCOPED_LOCK(&log->lock);
    size_t known = log->trims.list.count;

    trims_add(&log->trims, trim);
    trims_add(&log->unlogged, trim);
    /* The first loss of its kind does not wait for the next sum. */
    if (log->trims.list.count > known)
        log->next_log_ns = 0;
    log->is_changed = true;
}

void trim_log_forget(struct trim_log *log, const char *session, bool of_incidents)
{
    SCOPED_LOCK(&log->lock);
    log->is_changed |= trims_forget(&log->trims, session, of_incidents);
}

/* False if the file is up to date. */
static bool copy_unsaved_trims(struct trim_log *log, struct trims *ret)
{
    SCOPED_LOCK(&log->lock);

    if (!log->is_changed && !log->must_retry)
        return false;
    log->is_changed = false;
    array_for_each (trim, &log->trims.list)
        array_push(&ret->list, *trim);
    return true;
}

static void take_unlogged_trims(struct trim_log *log, bool is_last, struct trims *ret)
{
    SCOPED_LOCK(&log->lock);

    if (!log->unlogged.list.count || (!is_last && monotonic_ns() < log->next_log_ns))
        return;
    *ret = log->unlogged;
    log->unlogged = (struct trims){0};
    log->next_log_ns = monotonic_ns() + LOG_PERIOD_NS;
}

void trim_log_flush(struct trim_log *log, bool is_last)
{
    _cleanup_(array_done) struct trims unsaved = {0};
    _cleanup_(array_done) struct trims unlogged = {0};

    if (copy_unsaved_trims(log, &unsaved)) {
        log_new_failure(&log->result, trims_save(log->store, &unsaved));
        log->must_retry = log->result < 0;
    }
    take_unlogged_trims(log, is_last, &unlogged);
    array_for_each (trim, &unlogged.list) {
        _cleanup_free_ char *line = trim_describe(trim);

        log_warning("%s", line);
    }
}
