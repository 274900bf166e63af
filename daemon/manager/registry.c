#include "manager/registry.h"

#include "base/text.h"

#define SECTION_GONE "its section is no longer in the configuration"

struct slot *registry_find(const struct registry *registry, const char *name)
{
    array_for_each (slot, &registry->slots)
        if (streq((*slot)->name, name))
            return *slot;
    return NULL;
}

int registry_get(const struct registry *registry, const char *name, struct slot **ret)
{
    struct suggestion suggestion = {.typed = name};

    *ret = registry_find(registry, name);
    if (*ret)
        return 0;
    array_for_each (slot, &registry->slots)
        suggestion_offer(&suggestion, (*slot)->name);
    if (suggestion.nearest)
        return fail(-ESRCH, "there is no session '%s'; did you mean '%s'?", name,
                    suggestion.nearest);
    return fail(
        -ESRCH,
        "there is no session '%s'; 'perfctl start' begins one, and 'perfctl status' lists them",
        name);
}

static int compare_slots(const void *a, const void *b)
{
    return strcmp((*(struct slot *const *)a)->name, (*(struct slot *const *)b)->name);
}

static struct slot *add_slot(struct registry *registry, struct slot *slot)
{
    array_push(&registry->slots, slot);
    array_sort(&registry->slots, compare_slots);
    return slot;
}

static struct slot *find_or_add(struct registry *registry, const char *name)
{
    struct slot *slot = registry_find(registry, name);

    return slot ? slot : add_slot(registry, slot_new(&registry->host, name));
}

int registry_start_new(struct registry *registry, const char *name, const struct settings *settings)
{
    struct intent intent = intent_to_record(settings, false);
    struct slot *slot;
    int r;

    if (registry->slots.count >= SLOTS_MAX)
        return fail(-ENOBUFS, "there are %d sessions, which is the limit; use 'perfctl remove'",
                    SLOTS_MAX);
    slot = slot_new(&registry->host, name);
    r = slot_start(slot, &intent);
    if (r < 0)
        slot_free(slot);
    else
        add_slot(registry, slot);
    return r;
}

int registry_check_configuration(const struct registry *registry, const struct configuration *next)
{
    array_for_each (session, &next->sessions) {
        const struct slot *slot = registry_find(registry, session->name);
        _cleanup_free_ char *why = NULL;
        int r;

        if (!slot || !slot->session || settings_equal(&slot->intent.settings, &session->settings))
            continue;
        r = session_check(&session->settings);
        if (r >= 0)
            continue;
        why = xstrdup(error_text(r));
        return fail(-EUSAGE, "%s: [session %s]: %s", session->place, session->name, why);
    }
    return 0;
}

/* Returns the kind of change, or NULL if no recording begins or ends. */
static const char *release_slot(struct slot *slot)
{
    bool was_recording = slot->intent.should_record;

    slot->intent.is_configured = false;
    slot_stop(slot, SECTION_GONE);
    return was_recording ? "stopped" : NULL;
}

static const char *configure_slot(struct slot *slot, const struct settings *settings)
{
    struct intent intent = intent_to_record(settings, true);
    bool is_same = slot->has_settings && settings_equal(&slot->intent.settings, settings);
    bool had_session = slot->session && !slot->is_stopping;

    if (is_same && slot->intent.is_configured)
        return NULL;
    if (is_same && had_session)
        intent.began = slot->intent.began;
    /* A stop lasts until a start, or the daemon's next. */
    if (slot->intent.is_configured)
        intent.should_record = slot->intent.should_record;
    slot_set_intent(slot, &intent);
    if (!intent.should_record || (is_same && had_session))
        return NULL;
    return had_session ? "restarted" : "started";
}

void registry_configure(struct registry *registry, json_object *changes)
{
    const struct configuration *configuration = registry->host.configuration;

    json_set(changes, "started", json_new_array());
    json_set(changes, "restarted", json_new_array());
    json_set(changes, "stopped", json_new_array());
    array_for_each (session, &configuration->sessions)
        find_or_add(registry, session->name);

    array_for_each (item, &registry->slots) {
        struct slot *slot = *item;
        const struct settings *settings = configuration_session(configuration, slot->name);
        const char *change = NULL;

        if (settings)
            change = configure_slot(slot, settings);
        else if (slot->intent.is_configured)
            change = release_slot(slot);
        if (change)
            json_append(json_get(changes, change, json_type_array), json_new_text(slot->name));
        /* What kept it from starting may just have been mended. */
        if (slot->has_settings)
            slot->next_try_ns = 0;
        if (slot->session && !slot->is_stopping)
            session_set_labels(slot->session, &configuration->labels);
    }
}

/* A configured session starts afresh with the daemon, unless a duration of it is still running. */
static void load_slot(struct registry *registry, const char *name)
{
    struct slot *slot = find_or_add(registry, name);

    slot_load(slot);
    if (configuration_session(registry->host.configuration, name) &&
        (!slot->intent.should_record || intent_why_over(&slot->intent)))
        slot->intent.is_configured = false;
}

void registry_load(struct registry *registry)
{
    _cleanup_(session_names_done) struct session_names saved = {0};
    _cleanup_(session_names_done) struct session_names stored = {0};
    _cleanup_json_ json_object *changes = json_new_object();

    intent_list(keeper_store(registry->host.keeper), &saved);
    array_for_each (name, &saved.list)
        if (registry->slots.count < SLOTS_MAX)
            load_slot(registry, *name);
    keeper_list_sessions(registry->host.keeper, &stored);
    array_for_each (name, &stored.list)
        if (registry->slots.count < SLOTS_MAX && session_name_check(*name) >= 0)
            find_or_add(registry, *name);
    registry_configure(registry, changes);
}

void registry_done(struct registry *registry)
{
    array_for_each (slot, &registry->slots) {
        slot_reap(*slot);
        /* Somebody may have emptied the store since it was saved. */
        if ((*slot)->session || (*slot)->is_unsaved)
            slot_save(*slot);
        slot_interrupt(*slot, SESSION_SHUTDOWN);
    }
    if (registry->host.chores)
        chores_drain(registry->host.chores);
    array_for_each (slot, &registry->slots)
        slot_free(*slot);
    array_free(&registry->slots);
}

void registry_reap(struct registry *registry)
{
    size_t kept = 0;

    array_for_each (slot, &registry->slots) {
        slot_reap(*slot);
        if ((*slot)->removal == REMOVAL_DONE)
            slot_free(*slot);
        else
            registry->slots.items[kept++] = *slot;
    }
    registry->slots.count = kept;
}

uint64_t registry_resume(struct registry *registry)
{
    uint64_t next_ns = UINT64_MAX;

    array_for_each (slot, &registry->slots) {
        uint64_t due_ns = slot_resume(*slot);

        next_ns = MIN(next_ns, due_ns);
    }
    return next_ns;
}

bool registry_has_reached(const struct registry *registry, const char *name, uint64_t run,
                          uint64_t ticket)
{
    const struct slot *slot = registry_find(registry, name);

    return !slot || !slot->session || slot->run != run ||
           session_has_reached(slot->session, ticket);
}

const char *registry_find_stuck(const struct registry *registry, uint64_t patience_ns)
{
    array_for_each (slot, &registry->slots)
        if ((*slot)->session && !session_is_healthy((*slot)->session, patience_ns))
            return (*slot)->name;
    return NULL;
}
