/* Replays days of recording against the rules for packing and expiry, with no disk. */
#include "disk/packing.h"

#include "config/settings.h"

#include "check.h"

#define SEGMENT_NS (5 * NS_PER_MIN)
#define WEEK_NS (7 * NS_PER_DAY)

/* Bytes of a 5-minute segment for each busy CPU; docs/performance.md has the measurement. */
static const uint64_t plain_bytes[STREAM_COUNT] = {847000, 342000};
static const uint64_t packed_bytes[STREAM_COUNT] = {156000, 131000};

struct host {
    uint64_t cpus, load_percent;
    struct session_dir *dirs[STREAM_COUNT];
    struct boots boots;
    struct instant now;
    size_t deleted_early;
};

static void host_done(struct host *host)
{
    for (size_t i = 0; i < STREAM_COUNT; i++)
        session_dir_free(host->dirs[i]);
    array_free(&host->boots.list);
}

static uint64_t scaled(const struct host *host, uint64_t bytes)
{
    return bytes * host->cpus * host->load_percent / 100;
}

static void pack_what_is_due(struct host *host)
{
    struct shared_limit limits[] = {
        {host->dirs[STREAM_WAITS]->retention.keep_size, host->dirs, STREAM_COUNT},
        {host->dirs[STREAM_CPU]->retention.keep_size, host->dirs, 1},
    };
    struct packing_input input = {host->now, &host->boots, limits, ARRAY_SIZE(limits)};

    for (struct packing_choice choice; (choice = packing_choose(&input)).dir;) {
        struct session_dir *dir = host->dirs[choice.dir->stream];

        session_dir_note_packed(dir, session_dir_find(dir, &choice.segment->name),
                                scaled(host, packed_bytes[dir->stream]));
    }
}

static void expire(struct host *host)
{
    struct retention_input input = {
        .now = host->now, .boots = &host->boots, .max_size = UINT64_MAX};
    struct retention_session_dir views[STREAM_COUNT];

    for (size_t i = 0; i < STREAM_COUNT; i++)
        views[i] = (struct retention_session_dir){
            .segments = host->dirs[i]->segments.list.items,
            .count = host->dirs[i]->segments.list.count,
            .retention = host->dirs[i]->retention,
            .pinned_from = UINT64_MAX,
            .is_recording = true,
            .cpu_stream = i == STREAM_WAITS ? views : NULL,
        };
    retention_decide(&input, views, STREAM_COUNT);
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        host->deleted_early += views[i].expired_by.by_size[LIMIT_KEEP_SIZE];
        host->dirs[i]->n_expiring = views[i].n_expired;
        session_dir_drop_expiring(host->dirs[i]);
    }
}

/* Eight days, with the default limits. */
static struct host replay(uint64_t cpus, uint64_t load_percent, uint64_t archive_after_ns)
{
    struct host host = {.cpus = cpus, .load_percent = load_percent};
    uint64_t keep_size = MAX(cpus, 4) * 512 * MiB;

    for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
        struct session_dir *dir = host.dirs[stream] = session_dir_new("store", "default", stream);

        dir->has_sink = true;
        dir->archive_after_ns = archive_after_ns;
        dir->retention = (struct retention){
            WEEK_NS, stream == STREAM_WAITS ? retention_size_with_waits(keep_size) : keep_size};
    }
    for (uint64_t i = 1; i * SEGMENT_NS <= WEEK_NS + NS_PER_DAY; i++) {
        struct kept_segment segment = {
            .name.sequence = i, .span = {{{1}}, {0, 0}, i * SEGMENT_NS, (i + 1) * SEGMENT_NS}};

        host.now = instant_in_span(&segment.span, segment.span.end_ns);
        for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
            segment.bytes = scaled(&host, plain_bytes[stream]);
            session_dir_note_segment(host.dirs[stream], SEGMENT_STEP_CLOSED, &segment);
        }
        expire(&host);
        pack_what_is_due(&host);
    }
    return host;
}

static size_t count_packed(const struct host *host, enum stream_kind stream)
{
    size_t count = 0;

    array_for_each (segment, &host->dirs[stream]->segments.list)
        count += segment->name.is_packed;
    return count;
}

static void a_week_at_full_load_fits_the_defaults(void **state)
{
    (void)state;
    for (uint64_t cpus = 2; cpus <= 64; cpus *= 32) {
        _cleanup_(host_done) struct host host = replay(cpus, 100, ARCHIVE_AUTO);
        struct shared_limit limit = {host.dirs[STREAM_CPU]->retention.keep_size, host.dirs, 1};

        assert_int_equal(host.deleted_early, 0);
        for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
            assert_int_equal(host.dirs[stream]->segments.list.count, WEEK_NS / SEGMENT_NS);
            assert_in_range(count_packed(&host, stream), 1, WEEK_NS / SEGMENT_NS - 1);
        }
        assert_true(packing_reach_ns(&limit, true) > (double)WEEK_NS);
        assert_true(packing_reach_ns(&limit, false) < (double)WEEK_NS);
    }
}

static void what_would_last_anyway_is_not_packed(void **state)
{
    _cleanup_(host_done) struct host host = replay(64, 24, ARCHIVE_AUTO);

    (void)state;
    assert_int_equal(host.deleted_early, 0);
    assert_int_equal(count_packed(&host, STREAM_CPU) + count_packed(&host, STREAM_WAITS), 0);
}

static void an_age_and_never_are_kept_to(void **state)
{
    _cleanup_(host_done) struct host aged = replay(2, 10, NS_PER_HOUR);
    _cleanup_(host_done) struct host never = replay(64, 100, ARCHIVE_NEVER);

    (void)state;
    assert_int_equal(count_packed(&aged, STREAM_CPU), (WEEK_NS - NS_PER_HOUR) / SEGMENT_NS);
    assert_int_equal(count_packed(&never, STREAM_CPU), 0);
    assert_true(never.deleted_early > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_week_at_full_load_fits_the_defaults),
        cmocka_unit_test(what_would_last_anyway_is_not_packed),
        cmocka_unit_test(an_age_and_never_are_kept_to),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
