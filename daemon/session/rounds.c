#include "session/session_private.h"

#include "base/log.h"
#include "base/thread.h"
#include "base/units.h"
#include "segment/gap.h"

#include <poll.h>

/* Whoever asks for a round will read it next, and wants names. */
#define SYMBOLS_WAIT_NS (10 * NS_PER_SEC)

/*
 * A round must be stored one flush interval after its start, so it is cut this much earlier, or by
 * half the interval. Its last samples then still have time to get their binaries.
 */
#define RESERVE_MAX_NS NS_PER_SEC

/* Losses are logged as a sum, at most this often. */
#define LOSS_LOG_INTERVAL_NS (10 * NS_PER_MIN)

/* Why a round ends, and what ends with it. */
struct turn {
    uint64_t ticket;      /* 0 if nobody asked */
    enum segment_end end; /* SEGMENT_UNFINISHED if the segment goes on */
    const char *stop_reason;
};

struct rounds {
    struct session *session;
    bool process_ended;
    /* The samples of this ticket are stored, but its names may not be. */
    uint64_t stored_ticket, ticket_deadline_ns;
    uint64_t unlogged_lost, losses_logged_ns;
};

static bool is_last(const struct turn *turn)
{
    return turn->end == SEGMENT_STOPPED || turn->end == SEGMENT_DAEMON_DOWN;
}

static void sleep_until(struct rounds *rounds, uint64_t deadline_ns)
{
    struct session *session = rounds->session;
    uint64_t now_ns = monotonic_ns();
    struct timespec timeout =
        timespec_from_ns(MIN(deadline_ns - MIN(now_ns, deadline_ns), NS_PER_DAY));
    struct pollfd sources[] = {
        {.fd = session->reader.doorbell, .events = POLLIN},
        {.fd = rounds->process_ended ? -1 : session->process_fd, .events = POLLIN},
    };

    (void)ppoll(sources, ARRAY_SIZE(sources), &timeout, NULL);
    if (sources[0].revents)
        doorbell_clear(session->reader.doorbell);
    rounds->process_ended |= sources[1].revents != 0;
}

static struct turn take_requests(const struct rounds *rounds)
{
    struct session *session = rounds->session;
    static const enum segment_end ends[] = {
        [SESSION_FLUSH] = SEGMENT_UNFINISHED,
        [SESSION_ROTATE] = SEGMENT_ROTATED,
        [SESSION_STOP] = SEGMENT_STOPPED,
        [SESSION_SHUTDOWN] = SEGMENT_DAEMON_DOWN,
    };
    SCOPED_LOCK(&session->lock);
    struct turn turn = {.end = ends[session->request]};

    if (session->last_ticket > rounds->stored_ticket)
        turn.ticket = session->last_ticket;
    session->request = SESSION_FLUSH;
    return turn;
}

static struct turn decide_turn(const struct rounds *rounds, uint64_t now_ns)
{
    struct session *session = rounds->session;
    struct turn turn = take_requests(rounds);
    enum segment_end clock_end = writer_check_clock(session->writer);

    if (rounds->process_ended || now_ns >= session->deadline_ns) {
        turn.end = SEGMENT_STOPPED;
        turn.stop_reason = rounds->process_ended ? "its process ended" : "its duration ended";
    }
    if (clock_end != SEGMENT_UNFINISHED && !is_last(&turn))
        turn.end = clock_end;
    if (turn.end == SEGMENT_UNFINISHED && now_ns >= writer_rotation_time(session->writer))
        turn.end = SEGMENT_ROTATED;
    return turn;
}

static uint64_t reserve_ns(const struct session *session)
{
    return MIN(session->plan.settings.flush_interval_ns / 2, RESERVE_MAX_NS);
}

/* The latest cut that gets the round's first sample stored in time. */
static uint64_t flush_time(const struct session *session)
{
    return queue_round_start(session->queue) + session->plan.settings.flush_interval_ns -
           reserve_ns(session);
}

static uint64_t next_cut(const struct session *session)
{
    return MIN(MIN(flush_time(session), session->deadline_ns),
               writer_rotation_time(session->writer));
}

static struct turn await_turn(struct rounds *rounds)
{
    struct session *session = rounds->session;
    uint64_t due_ns = next_cut(session);

    for (;;) {
        uint64_t now_ns = monotonic_ns();
        struct turn turn = decide_turn(rounds, now_ns);

        workers_follow_cpus(&session->workers);
        session->due_ns = now_ns;
        if (turn.ticket || turn.end != SEGMENT_UNFINISHED || now_ns >= due_ns ||
            queue_round_is_large(session->queue))
            return turn;
        session->due_ns = due_ns;
        sleep_until(rounds, due_ns);
    }
}

static struct round gather_round(struct rounds *rounds, bool is_last_round)
{
    struct session *session = rounds->session;
    /* If the disk or the scheduler has made the cut late, haste would only cut stacks. */
    uint64_t stored_ns = MAX(flush_time(session), monotonic_ns()) + reserve_ns(session);
    struct round round;

    /* Of the reserve's last quarter, half is for names and half for the disk. */
    queue_cut(session->queue, is_last_round, stored_ns - reserve_ns(session) / 4);
    workers_wake(&session->workers);
    while (!queue_take_round(session->queue, &round))
        sleep_until(rounds, TIME_NEVER);
    round.deadline_ns = stored_ns - reserve_ns(session) / 8;
    return round;
}

static void log_losses(struct rounds *rounds, const struct round *round)
{
    enum gap_cause cause = GAP_NONE;

    array_for_each (gap, &round->gaps) {
        rounds->unlogged_lost += gap->lost;
        cause = gap->lost ? gap->cause : cause;
    }
    if (cause == GAP_NONE || (rounds->losses_logged_ns &&
                              round->end_ns < rounds->losses_logged_ns + LOSS_LOG_INTERVAL_NS))
        return;
    log_warning("session %s lost %s samples (%s); `perfctl list %s` shows when",
                rounds->session->name, format_count(rounds->unlogged_lost).text,
                gap_cause_name(cause), rounds->session->name);
    rounds->unlogged_lost = 0;
    rounds->losses_logged_ns = round->end_ns;
}

/* Waits between rounds never put off a cut. */
static uint64_t spare_until(const struct session *session, const struct turn *turn)
{
    return is_last(turn) ? TIME_NEVER : MIN(flush_time(session), session->deadline_ns);
}

static void store_late_names(struct session *session, const struct round *round,
                             uint64_t deadline_ns)
{
    struct round empty = {
        .start_ns = round->start_ns, .end_ns = round->end_ns, .deadline_ns = deadline_ns};

    if (writer_expects_names(session->writer))
        writer_store(session->writer, &empty);
}

static void store_round(struct rounds *rounds, struct turn *turn)
{
    struct session *session = rounds->session;
    struct round round = gather_round(rounds, is_last(turn));

    writer_store(session->writer, &round);
    log_losses(rounds, &round);
    queue_release_round(session->queue, &round);
    if (turn->end == SEGMENT_UNFINISHED && !writer_segment_room(session->writer))
        turn->end = SEGMENT_ROTATED;
    if (turn->ticket || rounds->ticket_deadline_ns || turn->end != SEGMENT_UNFINISHED)
        store_late_names(session, &round, spare_until(session, turn));
    if (turn->end != SEGMENT_UNFINISHED)
        writer_seal(session->writer, turn->end);
    if (!is_last(turn))
        writer_prepare(session->writer, round.end_ns);
    rounds->stored_ticket = MAX(rounds->stored_ticket, turn->ticket);
    if (is_last(turn)) {
        binaries_finish_symbols(tracker_binaries(session->recorder->tracker));
        rounds->ticket_deadline_ns = monotonic_ns();
    } else if (turn->ticket && !rounds->ticket_deadline_ns) {
        rounds->ticket_deadline_ns = monotonic_ns() + SYMBOLS_WAIT_NS;
    }
}

/* The ticket that can be answered, or 0. One that must wait longer is tried after the next round.
 */
static uint64_t await_names(struct rounds *rounds, const struct turn *turn)
{
    struct session *session = rounds->session;
    uint64_t deadline_ns = rounds->ticket_deadline_ns;
    bool has_names;

    if (!deadline_ns)
        return 0;
    has_names = binaries_await_symbols(tracker_binaries(session->recorder->tracker),
                                       MIN(deadline_ns, spare_until(session, turn))) &&
                !writer_expects_names(session->writer);
    if (!has_names && monotonic_ns() < deadline_ns)
        return 0;
    rounds->ticket_deadline_ns = 0;
    return rounds->stored_ticket;
}

static void announce(struct session *session, const struct turn *turn, uint64_t ticket)
{
    SCOPED_LOCK(&session->lock);

    session->reached_ticket = MAX(session->reached_ticket, ticket);
    if (is_last(turn)) {
        session->stopped_ns = monotonic_ns();
        session->stop_reason = turn->stop_reason;
    }
    doorbell_ring(session->recorder->doorbell);
}

static bool is_paused(struct session *session)
{
    struct writer_status status;

    writer_get_status(session->writer, &status);
    return status.paused;
}

void *rounds_run(void *argument)
{
    struct session *session = argument;
    struct rounds rounds = {.session = session};
    bool was_paused = false;
    struct turn turn;

    writer_prepare(session->writer, queue_round_start(session->queue));
    do {
        uint64_t ticket;

        queue_set_disk_room(session->queue, writer_segment_room(session->writer));
        turn = await_turn(&rounds);
        store_round(&rounds, &turn);
        ticket = await_names(&rounds, &turn);
        if (ticket || is_last(&turn) || is_paused(session) != was_paused)
            announce(session, &turn, ticket);
        was_paused = is_paused(session);
    } while (!is_last(&turn));
    session->due_ns = TIME_NEVER;
    return NULL;
}
