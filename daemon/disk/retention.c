#include "disk/retention.h"

#define BLOCK_SIZE (4 * KiB)

/* Pins may hold a size up to this many times its limit, so that readers cannot fill the disk. */
#define PINNED_SIZE_FACTOR 2

struct tally {
    struct retention_session_dir *dir;
    uint64_t *ages;
    uint64_t footprint; /* of what is left */
};

struct decision {
    ARRAY(struct tally) tallies;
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

static bool can_expire(const struct tally *tally, enum spare spare)
{
    const struct retention_session_dir *dir = tally->dir;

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

static uint64_t oldest_age(const struct tally *tally)
{
    return tally->ages[tally->dir->n_expired];
}

static void expire_oldest(struct decision *decision, struct tally *tally, size_t *count)
{
    struct retention_session_dir *dir = tally->dir;
    uint64_t footprint = retention_footprint(dir->segments[dir->n_expired++].bytes);

    ++*count;
    tally->footprint -= footprint;
    decision->total -= footprint;
    decision->freed += footprint;
}

static void apply_session_limits(struct decision *decision, struct tally *tally)
{
    const struct retention *limits = &tally->dir->retention;

    while (limits->keep_time_ns && can_expire(tally, SPARE_PINNED) &&
           oldest_age(tally) >= limits->keep_time_ns)
        expire_oldest(decision, tally, &tally->dir->expired_by.by_time);
    while (limits->keep_size && tally->footprint > limits->keep_size &&
           can_expire(tally, spare_at(tally->footprint, limits->keep_size)))
        expire_oldest(decision, tally, &tally->dir->expired_by.by_size[LIMIT_KEEP_SIZE]);
}

static bool expire_oldest_of_all(struct decision *decision, enum spare spare, enum size_limit limit)
{
    struct tally *oldest = NULL;

    array_for_each (tally, &decision->tallies)
        if (can_expire(tally, spare) && (!oldest || oldest_age(tally) > oldest_age(oldest)))
            oldest = tally;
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

    array_for_each (tally, &decision->tallies) {
        const struct retention_session_dir *dir = tally->dir;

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

static void add_tally(struct decision *decision, struct retention_session_dir *dir,
                      const struct retention_input *input)
{
    struct tally tally = {dir, xcalloc(dir->count, sizeof(uint64_t)), dir->open_footprint};

    dir->n_expired = 0;
    dir->expired_by = (struct expiry){0};
    retention_ages(dir->segments, dir->count, input->boots, &input->now, tally.ages);
    for (size_t i = 0; i < dir->count; i++)
        tally.footprint += retention_footprint(dir->segments[i].bytes);
    decision->total += tally.footprint;
    array_push(&decision->tallies, tally);
}

struct retention_outcome retention_decide(const struct retention_input *input,
                                          struct retention_session_dir *dirs, size_t n_dirs)
{
    struct retention_outcome outcome = {.next_expiry_ns = UINT64_MAX};
    struct decision decision = {.total = input->other_bytes};
    uint64_t undeletable = input->other_bytes;

    for (size_t i = 0; i < n_dirs; i++) {
        add_tally(&decision, &dirs[i], input);
        undeletable += dirs[i].open_footprint;
    }
    array_for_each (tally, &decision.tallies)
        apply_session_limits(&decision, tally);
    outcome.exceeds_max_size = undeletable + input->extra_bytes > input->max_size;
    /* No history goes for what would not fit anyway. */
    if (!outcome.exceeds_max_size)
        decision.total += input->extra_bytes;
    apply_max_size(&decision, input->max_size);
    outcome.lacks_free_space = !apply_keep_free(&decision, input);
    outcome.freed_bytes = decision.freed;
    array_for_each (tally, &decision.tallies) {
        uint64_t keep_ns = tally->dir->retention.keep_time_ns;

        if (keep_ns && can_expire(tally, SPARE_PINNED) && oldest_age(tally) < keep_ns)
            outcome.next_expiry_ns = MIN(outcome.next_expiry_ns, keep_ns - oldest_age(tally));
        free(tally->ages);
    }
    array_free(&decision.tallies);
    return outcome;
}
