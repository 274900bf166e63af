#include "disk/retention.h"

#include "base/units.h"
#include "symbols/collector.h"

#define BLOCK_SIZE (4 * KiB)

/* Pins may hold a size up to this many times its limit, so that readers cannot fill the disk. */
#define PINNED_SIZE_FACTOR 2

struct session_totals {
    struct retention_session_dir *dir;
    uint64_t *ages;
    uint64_t footprint; /* of what is left */
};

struct decision {
    ARRAY(struct session_totals) sessions;
    uint64_t total, freed;
};

enum spare {
    SPARE_NOTHING,
    SPARE_PINNED,
    SPARE_NEWEST
};

uint64_t retention_footprint(uint64_t bytes)
{
    return ALIGN_UP(bytes, BLOCK_SIZE);
}

static uint64_t add_saturating(uint64_t a, uint64_t b)
{
    return a + MIN(b, UINT64_MAX - a);
}

/* No segment is younger than the beginning of the next, whatever is known of their boots. */
uint64_t retention_ages(const struct kept_segment *segments, size_t count, struct boots *boots,
                        const struct instant *now, uint64_t *ages)
{
    uint64_t age = 0;

    for (size_t i = count; i-- > 0;) {
        const struct span *span = &segments[i].span;
        struct instant end = instant_in_span(span, span->end_ns);
        uint64_t own_age = span->end_ns ? boots_age(boots, &end, now) : 0;

        age = MAX(age, own_age);
        if (ages)
            ages[i] = age;
        age = add_saturating(age, span->end_ns - span->start_ns);
    }
    return age;
}

static bool can_expire(const struct session_totals *session, enum spare spare)
{
    const struct retention_session_dir *dir = session->dir;

    if (dir->n_expired == dir->count)
        return false;
    if (spare == SPARE_PINNED)
        return dir->segments[dir->n_expired].name.sequence < dir->pinned_from;
    return spare == SPARE_NOTHING || !dir->is_recording || dir->n_expired + 1 < dir->count;
}

static enum spare spare_at(uint64_t size, uint64_t limit)
{
    return size / PINNED_SIZE_FACTOR > limit ? SPARE_NOTHING : SPARE_PINNED;
}

static uint64_t oldest_age(const struct session_totals *session)
{
    return session->ages[session->dir->n_expired];
}

static void expire_oldest(struct decision *decision, struct session_totals *session, size_t *count)
{
    struct retention_session_dir *dir = session->dir;
    uint64_t footprint = retention_footprint(dir->segments[dir->n_expired++].bytes);

    ++*count;
    session->footprint -= footprint;
    decision->total -= footprint;
    decision->freed += footprint;
}

static void apply_session_limits(struct decision *decision, struct session_totals *session)
{
    const struct retention *limits = &session->dir->retention;

    while (limits->keep_time_ns && can_expire(session, SPARE_PINNED) &&
           oldest_age(session) >= limits->keep_time_ns)
        expire_oldest(decision, session, &session->dir->expired_by.by_time);
    while (limits->keep_size && !session->dir->cpu_stream &&
           session->footprint > limits->keep_size &&
           can_expire(session, spare_at(session->footprint, limits->keep_size)))
        expire_oldest(decision, session, &session->dir->expired_by.by_size[LIMIT_KEEP_SIZE]);
}

/* Waits go before any CPU samples, but for a running session's last segment of them. */
static bool goes_first(const struct session_totals *session)
{
    return session->dir->cpu_stream && can_expire(session, SPARE_NEWEST);
}

static bool goes_before(const struct session_totals *a, const struct session_totals *b)
{
    return goes_first(a) != goes_first(b) ? goes_first(a) : oldest_age(a) > oldest_age(b);
}

static void apply_shared_size(struct decision *decision, struct session_totals *waits,
                              struct session_totals *cpu)
{
    uint64_t limit = waits->dir->retention.keep_size;

    while (limit && waits->footprint && waits->footprint + cpu->footprint > limit) {
        enum spare spare = spare_at(waits->footprint + cpu->footprint, limit);
        struct session_totals *next = can_expire(waits, spare) ? waits : cpu;

        if (!can_expire(next, spare))
            return;
        if (can_expire(cpu, spare) && goes_before(cpu, next))
            next = cpu;
        expire_oldest(decision, next, &next->dir->expired_by.by_size[LIMIT_KEEP_SIZE]);
    }
}

static bool expire_oldest_of_all(struct decision *decision, enum spare spare, enum size_limit limit)
{
    struct session_totals *oldest = NULL;

    array_for_each (session, &decision->sessions)
        if (can_expire(session, spare) && (!oldest || goes_before(session, oldest)))
            oldest = session;
    if (oldest)
        expire_oldest(decision, oldest, &oldest->dir->expired_by.by_size[limit]);
    return oldest != NULL;
}

static void apply_max_size(struct decision *decision, uint64_t max_size)
{
    while (decision->total > max_size &&
           expire_oldest_of_all(decision, spare_at(decision->total, max_size), LIMIT_MAX_SIZE))
        continue;
}

/* A running session's last segment stays: it shows what led up to a full disk, and the gap. */
static uint64_t recyclable_bytes(const struct decision *decision)
{
    uint64_t bytes = 0;

    array_for_each (session, &decision->sessions) {
        const struct retention_session_dir *dir = session->dir;

        for (size_t i = dir->n_expired; i + dir->is_recording < dir->count; i++)
            bytes += retention_footprint(dir->segments[i].bytes);
    }
    return bytes;
}

/*
 * On a disk that is short of keep-free the store stops growing, and new data takes the room of the
 * oldest. It does not shrink: whoever fills the disk would take that room too. False if there is no
 * room to be had, and then nothing goes.
 */
static bool apply_keep_free(struct decision *decision, const struct retention_input *input)
{
    uint64_t total = decision->total + decision->freed;
    uint64_t wanted = MIN(input->missing_bytes, total - MIN(total, input->held_bytes));

    if (decision->freed < wanted && decision->freed + recyclable_bytes(decision) < wanted)
        return false;
    while (decision->freed < wanted &&
           expire_oldest_of_all(decision, SPARE_NEWEST, LIMIT_KEEP_FREE))
        continue;
    return true;
}

static void add_session(struct decision *decision, struct retention_session_dir *dir,
                        const struct retention_input *input)
{
    struct session_totals session = {dir, xcalloc(dir->count, sizeof(uint64_t)),
                                     dir->open_footprint};

    dir->n_expired = 0;
    dir->expired_by = (struct expiry){0};
    retention_ages(dir->segments, dir->count, input->boots, &input->now, session.ages);
    for (size_t i = 0; i < dir->count; i++)
        session.footprint += retention_footprint(dir->segments[i].bytes);
    decision->total += session.footprint;
    array_push(&decision->sessions, session);
}

struct retention_outcome retention_decide(const struct retention_input *input,
                                          struct retention_session_dir *dirs, size_t n_dirs)
{
    struct retention_outcome outcome = {.next_expiry_ns = UINT64_MAX};
    struct decision decision = {.total = input->other_bytes};
    uint64_t undeletable = input->other_bytes;

    for (size_t i = 0; i < n_dirs; i++) {
        add_session(&decision, &dirs[i], input);
        undeletable += dirs[i].open_footprint;
    }
    array_for_each (session, &decision.sessions)
        apply_session_limits(&decision, session);
    array_for_each (session, &decision.sessions)
        if (session->dir->cpu_stream)
            apply_shared_size(&decision, session,
                              &decision.sessions.items[session->dir->cpu_stream - dirs]);
    outcome.exceeds_max_size = undeletable + input->extra_bytes > input->max_size;
    /* No history goes for what would not fit anyway. */
    if (!outcome.exceeds_max_size)
        decision.total += input->extra_bytes;
    apply_max_size(&decision, input->max_size);
    outcome.lacks_free_space = !apply_keep_free(&decision, input);
    outcome.freed_bytes = decision.freed;
    array_for_each (session, &decision.sessions) {
        uint64_t keep_ns = session->dir->retention.keep_time_ns;

        if (keep_ns && can_expire(session, SPARE_PINNED) && oldest_age(session) < keep_ns)
            outcome.next_expiry_ns = MIN(outcome.next_expiry_ns, keep_ns - oldest_age(session));
        free(session->ages);
    }
    array_free(&decision.sessions);
    return outcome;
}

/* Sharing the store's limits */

#define DEFAULT_MAX_SIZE_PERCENT 10
#define DEFAULT_KEEP_FREE_PERCENT 5
#define DEFAULT_KEEP_FREE_MAX (2 * GiB)

/* Shares of max-size. */
#define SYMBOLS_LEAVE_DIVISOR 8 /* what symbols never take */
#define FREE_DIVISOR 32         /* what they leave free once they are beyond their quota */
#define HEADROOM_DIVISOR 16     /* what is kept ready for new ones */

void space_apply_limits(struct store_space *space)
{
    uint64_t percent = space->disk_bytes / 100;

    space->limits = space->configured;
    if (space->limits.max_size == DISK_MANAGER_LIMIT_DEFAULT && space->disk_bytes)
        space->limits.max_size = percent * DEFAULT_MAX_SIZE_PERCENT;
    if (space->limits.keep_free_percent)
        space->limits.keep_free = percent * space->limits.keep_free_percent;
    else if (space->limits.keep_free == DISK_MANAGER_LIMIT_DEFAULT)
        space->limits.keep_free = MIN(percent * DEFAULT_KEEP_FREE_PERCENT, DEFAULT_KEEP_FREE_MAX);
}

static uint64_t less(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

static uint64_t most_symbol_bytes(const struct store_space *space)
{
    return space->limits.max_size - space->limits.max_size / SYMBOLS_LEAVE_DIVISOR;
}

uint64_t space_other_bytes(const struct store_space *space)
{
    return MIN(space->symbol_bytes, most_symbol_bytes(space)) + space->incident_bytes;
}

/*
 * Within their quota, symbols push out old segments as new segments do. Beyond it they take only
 * what is unused: a segment may be tiny beside its symbols, which go only when they are collected,
 * so making room on the spot could cost all of them.
 */
uint64_t space_symbol_room(const struct store_space *space, uint64_t footprint)
{
    uint64_t max_size = space->limits.max_size;
    uint64_t room = MAX(less(symbol_store_quota(max_size), space->symbol_bytes),
                        less(less(max_size, footprint), max_size / FREE_DIVISOR));

    return MIN(room, less(most_symbol_bytes(space), space->symbol_bytes));
}

uint64_t space_missing_symbol_room(const struct store_space *space, uint64_t footprint)
{
    return less(space->limits.max_size / HEADROOM_DIVISOR, space_symbol_room(space, footprint)) +
           less(space->symbol_bytes, most_symbol_bytes(space));
}

struct segment_budgets space_budgets(const struct store_space *space, uint64_t footprint)
{
    uint64_t others = space->symbol_bytes + space->incident_bytes;
    uint64_t usable = footprint - others + space->free_bytes;
    uint64_t spare = usable - MIN(space->limits.keep_free, usable);
    uint64_t held = space->held_bytes - MIN(others, space->held_bytes);

    return (struct segment_budgets){
        .by_max_size = space->limits.max_size - MIN(others, space->limits.max_size),
        .by_keep_free = MAX(spare, held),
    };
}
