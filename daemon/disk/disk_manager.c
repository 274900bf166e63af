#include "disk/disk_manager.h"

#include "base/file.h"
#include "base/text.h"
#include "disk/state.h"

struct session_dir *disk_manager_find_session_dir(struct disk_manager *disk_manager,
                                                  const char *session)
{
    array_for_each (session_dir, &disk_manager->session_dirs)
        if (streq((*session_dir)->session, session))
            return *session_dir;
    return NULL;
}

struct session_dir *disk_manager_get_session_dir(struct disk_manager *disk_manager,
                                                 const char *session)
{
    struct session_dir *session_dir = disk_manager_find_session_dir(disk_manager, session);

    if (!session_dir) {
        session_dir = session_dir_new(disk_manager->store, session);
        array_push(&disk_manager->session_dirs, session_dir);
    }
    return session_dir;
}

void disk_manager_ring(struct disk_manager *disk_manager)
{
    disk_manager->is_woken = true;
    pthread_cond_signal(&disk_manager->wake);
}

uint64_t disk_manager_footprint(const struct disk_manager *disk_manager)
{
    uint64_t total = disk_manager_counted_symbol_bytes(disk_manager) + disk_manager->incident_bytes;

    array_for_each (session_dir, &disk_manager->session_dirs)
        total += (*session_dir)->footprint + (*session_dir)->open_footprint;
    return total;
}

static struct disk_manager *disk_manager_new(const struct disk_manager_limits *limits)
{
    struct disk_manager *disk_manager = xnew(struct disk_manager);

    pthread_mutex_init(&disk_manager->disk, NULL);
    pthread_mutex_init(&disk_manager->state, NULL);
    pthread_cond_init(&disk_manager->wake, NULL);
    disk_manager->lock_fd = -1;
    disk_manager->configured = disk_manager->limits = *limits;
    disk_manager->has_garbage = true;
    return disk_manager;
}

int disk_manager_open(const char *store, const struct disk_manager_limits *limits,
                      struct disk_manager **ret)
{
    _cleanup_(disk_manager_freep) struct disk_manager *disk_manager = disk_manager_new(limits);
    int r = make_directories_at(AT_FDCWD, store, STORE_DIRECTORY_MODE);

    if (r < 0)
        return fail_context(r, "cannot use the store (name another with --store)");
    disk_manager->store = realpath(store, NULL);
    if (!disk_manager->store)
        return fail_errno("cannot use the store %s", store);
    r = disk_manager_take_stock(disk_manager);
    if (r >= 0)
        r = thread_start(&disk_manager->thread, "keeper", disk_manager_run_chores, disk_manager);
    if (r < 0)
        return r;
    disk_manager->has_thread = true;
    *ret = take_ptr(&disk_manager);
    return 0;
}

static void ask_to_close(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    disk_manager->is_closing = true;
    disk_manager_ring(disk_manager);
}

void disk_manager_free(struct disk_manager *disk_manager)
{
    if (!disk_manager)
        return;
    if (disk_manager->has_thread) {
        ask_to_close(disk_manager);
        pthread_join(disk_manager->thread, NULL);
    }
    array_for_each (session_dir, &disk_manager->session_dirs)
        session_dir_free(*session_dir);
    array_free(&disk_manager->session_dirs);
    array_free(&disk_manager->pins);
    array_free(&disk_manager->boots.list);
    array_free(&disk_manager->trims.list);
    array_free(&disk_manager->unlogged_trims.list);
    array_free(&disk_manager->removals);
    close_fd(&disk_manager->lock_fd);
    pthread_cond_destroy(&disk_manager->wake);
    pthread_mutex_destroy(&disk_manager->state);
    pthread_mutex_destroy(&disk_manager->disk);
    free(disk_manager->store);
    free(disk_manager);
}

const char *disk_manager_store(const struct disk_manager *disk_manager)
{
    return disk_manager->store;
}

void disk_manager_set_limits(struct disk_manager *disk_manager,
                             const struct disk_manager_limits *limits)
{
    SCOPED_LOCK(&disk_manager->state);
    disk_manager->configured = *limits;
    disk_manager->has_garbage = true;
    disk_manager_apply_limits(disk_manager);
    disk_manager_ring(disk_manager);
}

void disk_manager_wake(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    disk_manager->must_list = true;
    disk_manager_ring(disk_manager);
}

void disk_manager_remove(struct disk_manager *disk_manager, const char *session,
                         disk_manager_removed *done, void *context)
{
    SCOPED_LOCK(&disk_manager->state);
    array_push(&disk_manager->removals, (struct removal){xstrdup(session), done, context});
    disk_manager_ring(disk_manager);
}

void disk_manager_list_sessions(struct disk_manager *disk_manager, struct session_names *ret)
{
    SCOPED_LOCK(&disk_manager->state);
    *ret = (struct session_names){0};
    array_for_each (session_dir, &disk_manager->session_dirs)
        if ((*session_dir)->has_segment_sink || (*session_dir)->segments.list.count)
            array_push(&ret->list, xstrdup((*session_dir)->session));
    session_names_sort(ret);
}

static void pin_if_covering(struct disk_manager_pin *pin, const struct session_dir *session_dir,
                            const struct kept_segment *segment, const struct window *window,
                            struct catalog *covering)
{
    struct catalog_entry entry = {
        .bytes = segment->bytes,
        .is_open = segment->name.is_open,
        .is_live = segment == &session_dir->open,
        .summary = {.span = segment->span,
                    .end_anchor = segment->span.anchor,
                    .sequence = segment->name.sequence,
                    .samples = segment->samples},
    };

    if (!window_clip(window, &segment->span, NULL))
        return;
    pin->from_sequence = MIN(pin->from_sequence, segment->name.sequence);
    if (covering && segment->span.end_ns) {
        entry.path = segment_name_path(session_dir->folder, &segment->name);
        array_push(&covering->entries, entry);
    }
}

struct disk_manager_pin *disk_manager_pin(struct disk_manager *disk_manager, const char *session,
                                          const struct window *window, struct catalog *covering)
{
    struct disk_manager_pin *pin = xnew(struct disk_manager_pin);
    SCOPED_LOCK(&disk_manager->state);
    const struct session_dir *session_dir = disk_manager_find_session_dir(disk_manager, session);

    *pin = (struct disk_manager_pin){disk_manager, xstrdup(session), 1,
                                     monotonic_ns() + DISK_MANAGER_PIN_MAX_NS};
    array_push(&disk_manager->pins, pin);
    if (!session_dir)
        return pin;
    pin->from_sequence =
        session_dir->has_open ? session_dir->open.name.sequence : session_dir->next_sequence;
    for (size_t i = session_dir->n_expiring; i < session_dir->segments.list.count; i++)
        pin_if_covering(pin, session_dir, &session_dir->segments.list.items[i], window, covering);
    if (session_dir->has_open)
        pin_if_covering(pin, session_dir, &session_dir->open, window, covering);
    return pin;
}

void disk_manager_unpin(struct disk_manager_pin *pin)
{
    struct disk_manager *disk_manager = pin->disk_manager;
    SCOPED_LOCK(&disk_manager->state);

    array_for_each (slot, &disk_manager->pins) {
        if (*slot == pin) {
            *slot = disk_manager->pins.items[--disk_manager->pins.count];
            break;
        }
    }
    disk_manager_ring(disk_manager);
    free(pin->session);
    free(pin);
}
