#include "manager/managed_session.h"

#include "base/log.h"
#include "base/text.h"

#include <semaphore.h>

/* A unit or cgroup may be only seconds behind the daemon at boot; other obstacles last longer. */
#define RETRY_FIRST_NS (2 * NS_PER_SEC)
#define RETRY_DOUBLINGS_MAX 5
#define SAVE_RETRY_NS (10 * NS_PER_SEC)

struct slot_chore {
    struct chore chore;
    struct slot *slot; /* only `name` and `host->keeper` are for the other thread */
    struct intent intent;
};

struct slot *slot_new(struct slot_host *host, const char *name)
{
    struct slot *slot = xnew(struct slot);

    slot->host = host;
    text_copy(slot->name, sizeof(slot->name), name);
    settings_init(&slot->intent.settings);
    slot->last.state = SESSION_STOPPED;
    return slot;
}

void slot_free(struct slot *slot)
{
    if (slot->session)
        session_free(slot->session);
    free(slot->reason);
    free(slot->removal_failure);
    free(slot);
}

static void set_reason(struct slot *slot, const char *reason)
{
    free(slot->reason);
    slot->reason = reason && reason[0] ? xstrdup(reason) : NULL;
}

void slot_load(struct slot *slot)
{
    struct intent intent;
    int r = intent_load(keeper_store(slot->host->keeper), slot->name, &intent);

    if (r >= 0) {
        slot->intent = intent;
        slot->has_settings = true;
        return;
    }
    slot->reason = xasprintf("%s; start the session again, with its settings", error_text(r));
    slot->intent.should_record = true;
    slot->tries = 1;
    slot->next_try_ns = UINT64_MAX;
    log_error("session %s cannot resume: %s", slot->name, slot->reason);
}

static void add_chore(struct slot *slot, struct chore steps)
{
    struct slot_chore *chore = xnew(struct slot_chore);

    *chore = (struct slot_chore){steps, slot, slot->intent};
    chores_add(slot->host->chores, &chore->chore);
}

static int run_save(struct chore *chore)
{
    const struct slot_chore *save = (struct slot_chore *)chore;

    return intent_save(keeper_store(save->slot->host->keeper), save->slot->name, &save->intent);
}

static void save_if_due(struct slot *slot);

static void finish_save(struct chore *chore, int result)
{
    struct slot *slot = ((struct slot_chore *)chore)->slot;
    bool changed_meanwhile = slot->is_unsaved;

    free(chore);
    if (result < 0 && slot->next_save_ns == 0)
        log_warning("a restart would forget the last change to session %s: %s; trying again",
                    slot->name, error_text(result));
    slot->is_saving = false;
    slot->is_unsaved = changed_meanwhile || result < 0;
    slot->next_save_ns = result >= 0 ? 0 : monotonic_ns() + (changed_meanwhile ? 0 : SAVE_RETRY_NS);
    save_if_due(slot);
    slot->host->progressed(slot->host->context);
}

static void save_if_due(struct slot *slot)
{
    if (!slot->is_unsaved || slot->is_saving || slot->removal != REMOVAL_NONE ||
        slot->next_save_ns > monotonic_ns())
        return;
    slot->is_unsaved = false;
    slot->is_saving = true;
    slot->save_began_ns = monotonic_ns();
    add_chore(slot, (struct chore){.run = run_save, .finish = finish_save});
}

void slot_save(struct slot *slot)
{
    slot->is_unsaved = true;
    if (slot->next_save_ns)
        slot->next_save_ns = monotonic_ns();
    save_if_due(slot);
}

static void adopt_intent(struct slot *slot, const struct intent *intent)
{
    slot->intent = *intent;
    slot->has_settings = true;
    slot->tries = 0;
    slot->next_try_ns = 0;
    set_reason(slot, NULL);
    slot_save(slot);
}

int slot_check(const struct slot_host *host, const struct settings *settings)
{
    int r = configuration_allows(host->configuration, settings);

    return r < 0 ? r : session_check(settings);
}

int slot_start(struct slot *slot, const struct intent *intent)
{
    struct slot_host *host = slot->host;
    const struct session_plan plan = {slot->name, &intent->settings, &host->configuration->labels,
                                      intent_time_left_ns(intent)};
    int r = configuration_allows(host->configuration, &intent->settings);

    if (r < 0)
        return r;
    if (host->running == SESSIONS_RUNNING_MAX)
        return fail(-ENOBUFS, "%d sessions are running, which is the limit; stop one",
                    SESSIONS_RUNNING_MAX);
    r = session_start(host->recorder, &plan, &slot->session);
    if (r < 0)
        return r;
    host->running++;
    slot->run = ++host->runs;
    adopt_intent(slot, intent);
    return 0;
}

void slot_interrupt(struct slot *slot, enum session_request how)
{
    if (!slot->session || slot->is_stopping)
        return;
    slot->is_stopping = true;
    (void)session_request(slot->session, how);
}

void slot_set_intent(struct slot *slot, const struct intent *intent)
{
    if (!intent->should_record || !settings_equal(&slot->intent.settings, &intent->settings))
        slot_interrupt(slot, SESSION_STOP);
    adopt_intent(slot, intent);
}

void slot_stop(struct slot *slot, const char *reason)
{
    struct intent intent = slot->intent;

    intent.should_record = false;
    slot_set_intent(slot, &intent);
    set_reason(slot, reason);
}

struct removal_outcome {
    sem_t known;
    int result;
    char message[ERROR_TEXT_MAX];
};

/* On the keeper's thread. */
static void note_removal(int result, void *context)
{
    struct removal_outcome *outcome = context;

    outcome->result = result;
    text_copy(outcome->message, sizeof(outcome->message), result < 0 ? error_text(result) : "");
    sem_post(&outcome->known);
}

static int run_removal(struct chore *chore)
{
    const struct slot *slot = ((struct slot_chore *)chore)->slot;
    struct removal_outcome outcome;
    int r = intent_delete(keeper_store(slot->host->keeper), slot->name);

    if (r < 0)
        return r;
    sem_init(&outcome.known, 0, 0);
    keeper_remove(slot->host->keeper, slot->name, note_removal, &outcome);
    while (sem_wait(&outcome.known) < 0 && errno == EINTR)
        continue;
    sem_destroy(&outcome.known);
    return outcome.result < 0 ? fail(outcome.result, "%s", outcome.message) : 0;
}

static void finish_removal(struct chore *chore, int result)
{
    struct slot *slot = ((struct slot_chore *)chore)->slot;

    free(chore);
    slot->removal_failure = result < 0 ? xstrdup(error_text(result)) : NULL;
    slot->removal = result < 0 ? REMOVAL_NONE : REMOVAL_DONE;
    slot->host->progressed(slot->host->context);
}

void slot_remove(struct slot *slot)
{
    free(take_ptr(&slot->removal_failure));
    slot->intent.should_record = false;
    slot->removal = REMOVAL_BEGUN;
    add_chore(slot, (struct chore){.run = run_removal, .finish = finish_removal});
}

static void end_by_itself(struct slot *slot, const char *reason)
{
    log_notice("session %s has stopped: %s", slot->name, reason);
    slot_stop(slot, reason);
}

void slot_reap(struct slot *slot)
{
    bool was_asked = slot->is_stopping;

    /* A reload has claimed the name in the meantime. */
    if (slot->removal == REMOVAL_DONE && slot->intent.is_configured)
        slot->removal = REMOVAL_NONE;
    if (!slot->session)
        return;
    session_get_status(slot->session, &slot->last);
    if (slot->last.state != SESSION_STOPPED)
        return;
    session_free(take_ptr(&slot->session));
    slot->host->running--;
    slot->is_stopping = false;
    if (!was_asked)
        end_by_itself(slot, slot->last.reason);
}

static void try_to_start(struct slot *slot)
{
    const char *why_over = intent_why_over(&slot->intent);
    int r;

    if (why_over) {
        end_by_itself(slot, why_over);
        return;
    }
    r = slot_start(slot, &slot->intent);
    if (r >= 0) {
        log_info("session %s is recording", slot->name);
        return;
    }
    if (!slot->reason || !streq(slot->reason, error_text(r)))
        log_error("cannot start session %s: %s", slot->name, error_text(r));
    set_reason(slot, error_text(r));
    slot->next_try_ns = monotonic_ns() + (RETRY_FIRST_NS << MIN(slot->tries, RETRY_DOUBLINGS_MAX));
    slot->tries++;
}

static bool awaits_start(const struct slot *slot)
{
    return slot->intent.should_record && !slot->session && slot->removal == REMOVAL_NONE;
}

uint64_t slot_resume(struct slot *slot)
{
    uint64_t next_ns = UINT64_MAX;

    if (awaits_start(slot) && slot->next_try_ns <= monotonic_ns())
        try_to_start(slot);
    save_if_due(slot);

    if (awaits_start(slot))
        next_ns = slot->next_try_ns;
    if (slot->is_unsaved && !slot->is_saving && slot->removal == REMOVAL_NONE)
        next_ns = MIN(next_ns, slot->next_save_ns);
    return next_ns;
}

bool slot_is_settling(const struct slot *slot)
{
    return slot->is_stopping || (awaits_start(slot) && slot->next_try_ns == 0);
}

bool slot_has_failed(const struct slot *slot)
{
    return awaits_start(slot) && slot->tries > 0;
}

void slot_get_status(const struct slot *slot, struct session_status *ret)
{
    if (slot->session)
        session_get_status(slot->session, ret);
    else
        *ret = slot->last;
}
