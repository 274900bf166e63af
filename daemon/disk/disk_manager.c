#include "disk/disk_manager.h"

#include "base/file.h"
#include "base/text.h"
#include "disk/state.h"

struct shelf *keeper_find_shelf(struct keeper *keeper, const char *session)
{
    array_for_each (shelf, &keeper->shelves)
        if (streq((*shelf)->session, session))
            return *shelf;
    return NULL;
}

struct shelf *keeper_get_shelf(struct keeper *keeper, const char *session)
{
    struct shelf *shelf = keeper_find_shelf(keeper, session);

    if (!shelf) {
        shelf = shelf_new(keeper->store, session);
        array_push(&keeper->shelves, shelf);
    }
    return shelf;
}

void keeper_ring(struct keeper *keeper)
{
    keeper->is_woken = true;
    pthread_cond_signal(&keeper->wake);
}

uint64_t keeper_footprint(const struct keeper *keeper)
{
    uint64_t total = keeper_counted_symbol_bytes(keeper) + keeper->incident_bytes;

    array_for_each (shelf, &keeper->shelves)
        total += (*shelf)->footprint + (*shelf)->open_footprint;
    return total;
}

static struct keeper *keeper_new(const struct keeper_limits *limits)
{
    struct keeper *keeper = xnew(struct keeper);

    pthread_mutex_init(&keeper->disk, NULL);
    pthread_mutex_init(&keeper->state, NULL);
    pthread_cond_init(&keeper->wake, NULL);
    keeper->lock_fd = -1;
    keeper->configured = keeper->limits = *limits;
    keeper->has_garbage = true;
    return keeper;
}

int keeper_open(const char *store, const struct keeper_limits *limits, struct keeper **ret)
{
    _cleanup_(keeper_freep) struct keeper *keeper = keeper_new(limits);
    int r = make_directories_at(AT_FDCWD, store, STORE_DIRECTORY_MODE);

    if (r < 0)
        return fail_context(r, "cannot use the store (name another with --store)");
    keeper->store = realpath(store, NULL);
    if (!keeper->store)
        return fail_errno("cannot use the store %s", store);
    r = keeper_take_stock(keeper);
    if (r >= 0)
        r = thread_start(&keeper->thread, "keeper", keeper_run_chores, keeper);
    if (r < 0)
        return r;
    keeper->has_thread = true;
    *ret = take_ptr(&keeper);
    return 0;
}

static void ask_to_close(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    keeper->is_closing = true;
    keeper_ring(keeper);
}

void keeper_free(struct keeper *keeper)
{
    if (!keeper)
        return;
    if (keeper->has_thread) {
        ask_to_close(keeper);
        pthread_join(keeper->thread, NULL);
    }
    array_for_each (shelf, &keeper->shelves)
        shelf_free(*shelf);
    array_free(&keeper->shelves);
    array_free(&keeper->pins);
    array_free(&keeper->boots.list);
    array_free(&keeper->trims.list);
    array_free(&keeper->unlogged_trims.list);
    array_free(&keeper->removals);
    close_fd(&keeper->lock_fd);
    pthread_cond_destroy(&keeper->wake);
    pthread_mutex_destroy(&keeper->state);
    pthread_mutex_destroy(&keeper->disk);
    free(keeper->store);
    free(keeper);
}

const char *keeper_store(const struct keeper *keeper)
{
    return keeper->store;
}

void keeper_set_limits(struct keeper *keeper, const struct keeper_limits *limits)
{
    SCOPED_LOCK(&keeper->state);
    keeper->configured = *limits;
    keeper->has_garbage = true;
    keeper_apply_limits(keeper);
    keeper_ring(keeper);
}

void keeper_wake(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    keeper->must_list = true;
    keeper_ring(keeper);
}

void keeper_remove(struct keeper *keeper, const char *session, keeper_removed *done, void *context)
{
    SCOPED_LOCK(&keeper->state);
    array_push(&keeper->removals, (struct removal){xstrdup(session), done, context});
    keeper_ring(keeper);
}

void keeper_list_sessions(struct keeper *keeper, struct session_names *ret)
{
    SCOPED_LOCK(&keeper->state);
    *ret = (struct session_names){0};
    array_for_each (shelf, &keeper->shelves)
        if ((*shelf)->has_series || (*shelf)->segments.list.count)
            array_push(&ret->list, xstrdup((*shelf)->session));
    session_names_sort(ret);
}

static void pin_if_covering(struct keeper_pin *pin, const struct shelf *shelf,
                            const struct kept_segment *segment, const struct window *window,
                            struct catalog *covering)
{
    struct catalog_entry entry = {
        .bytes = segment->bytes,
        .is_open = segment->name.is_open,
        .is_live = segment == &shelf->open,
        .summary = {.span = segment->span,
                    .end_anchor = segment->span.anchor,
                    .sequence = segment->name.sequence,
                    .samples = segment->samples},
    };

    if (!window_clip(window, &segment->span, NULL))
        return;
    pin->from_sequence = MIN(pin->from_sequence, segment->name.sequence);
    if (covering && segment->span.end_ns) {
        entry.path = segment_name_path(shelf->folder, &segment->name);
        array_push(&covering->entries, entry);
    }
}

struct keeper_pin *keeper_pin(struct keeper *keeper, const char *session,
                              const struct window *window, struct catalog *covering)
{
    struct keeper_pin *pin = xnew(struct keeper_pin);
    SCOPED_LOCK(&keeper->state);
    const struct shelf *shelf = keeper_find_shelf(keeper, session);

    *pin = (struct keeper_pin){keeper, xstrdup(session), 1, monotonic_ns() + KEEPER_PIN_MAX_NS};
    array_push(&keeper->pins, pin);
    if (!shelf)
        return pin;
    pin->from_sequence = shelf->has_open ? shelf->open.name.sequence : shelf->next_sequence;
    for (size_t i = shelf->n_doomed; i < shelf->segments.list.count; i++)
        pin_if_covering(pin, shelf, &shelf->segments.list.items[i], window, covering);
    if (shelf->has_open)
        pin_if_covering(pin, shelf, &shelf->open, window, covering);
    return pin;
}

void keeper_unpin(struct keeper_pin *pin)
{
    struct keeper *keeper = pin->keeper;
    SCOPED_LOCK(&keeper->state);

    array_for_each (slot, &keeper->pins) {
        if (*slot == pin) {
            *slot = keeper->pins.items[--keeper->pins.count];
            break;
        }
    }
    keeper_ring(keeper);
    free(pin->session);
    free(pin);
}
