#include "disk/packing.h"

#include "config/settings.h"

/*
 * Packing begins when less than this share of a limit, and two segments, are left. So most of the
 * limit goes to perf.data, and a packer that is kept off the CPU has hours to catch up.
 */
#define SPARE_DIVISOR 16

/* An archive's size beside its segment's, until a session dir has some to go by. */
#define ASSUMED_RATIO 0.25

/* The newest sealed segment and the open one are never packed for want of room. */
#define RECENT_SEGMENTS 2

enum pressure {
    PRESSURE_NONE,
    PRESSURE_SOON,
    PRESSURE_URGENT
};

static uint64_t newest_footprint(const struct session_dir *dir)
{
    return dir->has_sink && dir->segments.list.count
               ? unpacked_footprint(array_last(&dir->segments.list))
               : 0;
}

/* On a session dir whose oldest segment began AGE_NS ago. */
static enum pressure pressure_of(const struct shared_limit *limit, uint64_t keep_time_ns,
                                 uint64_t age_ns)
{
    uint64_t used = 0, step = 0, left;
    double rate = 0, reach_ns;

    for (size_t i = 0; i < limit->count; i++) {
        used += limit->dirs[i]->footprint;
        step += newest_footprint(limit->dirs[i]);
        rate += session_dir_bytes_per_ns(limit->dirs[i]);
    }
    left = limit->bytes - MIN(used, limit->bytes);
    if (rate <= 0 || left >= limit->bytes / SPARE_DIVISOR + 2 * step)
        return PRESSURE_NONE;
    /* At the present rate, or with what is there from a busier time. */
    reach_ns = MIN((double)limit->bytes / rate, (double)age_ns + (double)left / rate);
    if (keep_time_ns && reach_ns >= (double)keep_time_ns)
        return PRESSURE_NONE;
    return left < limit->bytes / SPARE_DIVISOR / 2 + step ? PRESSURE_URGENT : PRESSURE_SOON;
}

static enum pressure pressure_on(const struct packing_input *input, struct session_dir *const *dir,
                                 uint64_t age_ns)
{
    enum pressure highest = PRESSURE_NONE;

    for (size_t i = 0; i < input->n_limits; i++) {
        const struct shared_limit *limit = &input->limits[i];
        enum pressure pressure = dir >= limit->dirs && dir < limit->dirs + limit->count
                                     ? pressure_of(limit, (*dir)->retention.keep_time_ns, age_ns)
                                     : PRESSURE_NONE;

        highest = MAX(highest, pressure);
    }
    return highest;
}

/* The oldest, or the count if there is none. */
static size_t first_packable(const struct session_dir *dir)
{
    size_t count = dir->segments.list.count;

    for (size_t i = dir->n_expiring; i < count; i++) {
        const struct kept_segment *segment = &dir->segments.list.items[i];
        bool is_recent = dir->has_sink && i + 1 == count;
        bool could_shrink = retention_footprint(segment->bytes) > retention_footprint(1);

        if (!segment->name.is_open && !segment->name.is_packed && segment->span.end_ns &&
            segment->packing_failures < PACKING_FAILURES_MAX &&
            (dir->archive_after_ns != ARCHIVE_AUTO || (could_shrink && !is_recent)))
            return i;
    }
    return count;
}

struct packing_choice packing_choose(const struct packing_input *input)
{
    const struct shared_limit *store = &input->limits[0];
    struct packing_choice choice = {.due_in_ns = UINT64_MAX};
    enum pressure chosen_pressure = PRESSURE_NONE;
    uint64_t chosen_age_ns = 0;

    for (size_t i = 0; i < store->count; i++) {
        const struct session_dir *dir = store->dirs[i];
        size_t at = first_packable(dir), count = dir->segments.list.count;
        _cleanup_free_ uint64_t *ages = NULL;
        enum pressure pressure;

        if (at == count || dir->archive_after_ns == ARCHIVE_NEVER)
            continue;
        ages = xcalloc(count, sizeof(*ages));
        pressure = pressure_on(
            input, &store->dirs[i],
            retention_ages(dir->segments.list.items, count, input->boots, &input->now, ages));
        if (dir->archive_after_ns == ARCHIVE_AUTO && pressure == PRESSURE_NONE)
            continue;
        if (dir->archive_after_ns != ARCHIVE_AUTO && ages[at] < dir->archive_after_ns) {
            choice.due_in_ns = MIN(choice.due_in_ns, dir->archive_after_ns - ages[at]);
            continue;
        }
        if (choice.dir &&
            (COMPARE(pressure, chosen_pressure) ?: COMPARE(ages[at], chosen_age_ns)) <= 0)
            continue;
        choice.dir = dir;
        choice.segment = &dir->segments.list.items[at];
        choice.is_urgent = pressure == PRESSURE_URGENT;
        chosen_pressure = pressure;
        chosen_age_ns = ages[at];
    }
    return choice;
}

/* How a session dir grows: at one rate for a time, and at a lower one beyond that. */
struct growth {
    double rate, unpacked_ns, ratio;
};

static struct growth growth_of(const struct session_dir *dir, bool is_packing)
{
    struct growth growth = {session_dir_bytes_per_ns(dir), (double)dir->archive_after_ns, 1};
    uint64_t before = 0, after = 0, length_ns = dir->open.span.end_ns - dir->open.span.start_ns;

    if (!is_packing || dir->archive_after_ns == ARCHIVE_NEVER)
        return growth;
    array_for_each (segment, &dir->segments.list) {
        length_ns = segment->span.end_ns - segment->span.start_ns;
        before += segment->name.is_packed ? unpacked_footprint(segment) : 0;
        after += segment->name.is_packed ? retention_footprint(segment->bytes) : 0;
    }
    growth.ratio = before ? (double)after / (double)before : ASSUMED_RATIO;
    /* No file takes less than a block. */
    if (dir->segments.list.count && growth.rate > 0 && length_ns)
        growth.ratio = CLAMP((double)retention_footprint(1) / (growth.rate * (double)length_ns),
                             growth.ratio, 1);
    if (dir->archive_after_ns == ARCHIVE_AUTO)
        growth.unpacked_ns = RECENT_SEGMENTS * (double)length_ns;
    return growth;
}

static int compare_growth(const void *left, const void *right)
{
    return COMPARE(((const struct growth *)left)->unpacked_ns,
                   ((const struct growth *)right)->unpacked_ns);
}

double packing_reach_ns(const struct shared_limit *limit, bool is_packing)
{
    _cleanup_(array_done) ARRAY(struct growth) growths = {0};
    double left = (double)limit->bytes, rate = 0, reach_ns = 0;

    for (size_t i = 0; i < limit->count; i++) {
        array_push(&growths, growth_of(limit->dirs[i], is_packing));
        rate += array_last(&growths)->rate;
    }
    array_sort(&growths, compare_growth);
    /* Going back in time, one after another slows down. */
    array_for_each (growth, &growths) {
        if (left <= rate * (growth->unpacked_ns - reach_ns))
            break;
        left -= rate * (growth->unpacked_ns - reach_ns);
        reach_ns = growth->unpacked_ns;
        rate -= growth->rate * (1 - growth->ratio);
    }
    return rate > 0 ? reach_ns + left / rate : (double)UINT64_MAX;
}
