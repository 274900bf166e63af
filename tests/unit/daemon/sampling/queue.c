#include "sampling/queue.h"

#include "base/thread.h"

#include <sched.h>

#include "check.h"

#define WORKERS 4
#define ROUNDS 50

static struct batch *batch_of(uint64_t first_ns, uint64_t last_ns, size_t size)
{
    return xmemdup(&(struct batch){.first_ns = first_ns,
                                   .last_ns = last_ns,
                                   .chunks_size = size,
                                   .counts.samples = last_ns - first_ns},
                   sizeof(struct batch));
}

static void a_full_queue_counts_what_it_drops_and_recovers(void **state)
{
    struct queue *queue = queue_new(1, -1);
    struct queue_position position = queue_add_worker(queue);
    uint64_t lost[GAP_CAUSES] = {0}, kept = 0;
    struct round round;

    (void)state;
    for (uint64_t i = 0; i < 100; i++)
        queue_push(queue, &position, batch_of(i, i + 1, MiB));
    assert_true(queue_round_is_large(queue));
    queue_cut(queue, false, TIME_NEVER);
    assert_false(queue_take_round(queue, &round));
    queue_finish_round(queue, &position);
    assert_true(queue_take_round(queue, &round));
    for (const struct batch *batch = round.batches; batch; batch = batch->next)
        kept++;
    assert_int_equal(kept, 8);
    assert_int_equal(round.gaps.count, 1);
    assert_int_equal(round.gaps.items[0].start_ns, kept);
    queue_release_round(queue, &round);
    queue_push(queue, &position, batch_of(0, 1, MiB));
    queue_count_lost(queue, lost);
    assert_int_equal(lost[GAP_QUEUE_FULL], 100 - kept);
    queue_free(queue);
}

static struct round finish_round(struct queue *queue, struct queue_position *position)
{
    struct round round;

    queue_finish_round(queue, position);
    assert_true(queue_take_round(queue, &round));
    assert_int_equal(round.gaps.count, 1);
    return round;
}

static void a_gap_across_a_cut_is_on_record_in_both_rounds(void **state)
{
    struct queue *queue = queue_new(1, -1);
    struct queue_position position = queue_add_worker(queue);
    struct round before, after;
    uint64_t cut_ns;

    (void)state;
    queue_cut(queue, false, TIME_NEVER);
    cut_ns = queue_round_limits(queue, &position).cut_ns;
    queue_push_gap(queue, &position,
                   (struct round_gap){GAP_RING_OVERFLOW, 0, cut_ns - 100, cut_ns + 300, 40});
    before = finish_round(queue, &position);
    queue_cut(queue, true, TIME_NEVER);
    after = finish_round(queue, &position);
    assert_int_equal(before.gaps.items[0].lost, 10);
    assert_int_equal(after.gaps.items[0].lost, 30);
    assert_int_equal(after.gaps.items[0].start_ns, before.gaps.items[0].end_ns);
    assert_int_equal(after.gaps.items[0].end_ns, cut_ns + 300);
    queue_release_round(queue, &before);
    queue_release_round(queue, &after);
    queue_free(queue);
}

static void a_gap_after_the_last_round_is_not_counted(void **state)
{
    struct queue *queue = queue_new(1, -1);
    struct queue_position position = queue_add_worker(queue);
    uint64_t cut_ns, lost[GAP_CAUSES] = {0};
    struct round last;

    (void)state;
    queue_cut(queue, true, TIME_NEVER);
    cut_ns = queue_round_limits(queue, &position).cut_ns;
    queue_push_gap(queue, &position,
                   (struct round_gap){GAP_RING_OVERFLOW, 0, cut_ns - 100, cut_ns, 40});
    last = finish_round(queue, &position);
    queue_push_gap(queue, &position,
                   (struct round_gap){GAP_RING_OVERFLOW, 0, cut_ns, cut_ns + 100, 3});
    queue_count_lost(queue, lost);
    assert_int_equal(lost[GAP_RING_OVERFLOW], 40);
    queue_release_round(queue, &last);
    queue_free(queue);
}

struct runner {
    struct queue *queue;
    struct queue_position position;
    pthread_t thread;
};

/* Takes a "sample" in every nanosecond, as far as its orders allow. */
static void *run_worker(void *argument)
{
    struct runner *runner = argument;
    uint64_t taken_ns = runner->position.start_ns, pushed_ns = taken_ns;
    struct round_limits orders;

    do {
        orders = queue_round_limits(runner->queue, &runner->position);
        taken_ns = MAX(taken_ns, MIN(orders.limit_ns, orders.cut_ns));
        if (orders.cut_ns != TIME_NEVER) {
            queue_push(runner->queue, &runner->position, batch_of(pushed_ns, taken_ns, 0));
            queue_finish_round(runner->queue, &runner->position);
            pushed_ns = taken_ns;
        }
        sched_yield();
    } while (!orders.is_last);
    return NULL;
}

static void a_round_is_exactly_all_samples_between_two_cuts(void **state)
{
    struct queue *queue = queue_new(WORKERS, -1);
    uint64_t start_ns = queue_round_start(queue);
    struct runner runners[WORKERS];
    struct round round;

    (void)state;
    for (size_t i = 0; i < WORKERS; i++) {
        runners[i] = (struct runner){queue, queue_add_worker(queue), 0};
        assert_int_equal(thread_start(&runners[i].thread, "worker", run_worker, &runners[i]), 0);
    }
    for (unsigned number = 1; number <= ROUNDS; number++) {
        size_t batches = 0;

        queue_cut(queue, number == ROUNDS, TIME_NEVER);
        while (!queue_take_round(queue, &round))
            sched_yield();
        for (const struct batch *batch = round.batches; batch; batch = batch->next, batches++) {
            assert_int_equal(batch->first_ns, start_ns);
            assert_int_equal(batch->last_ns, round.end_ns);
        }
        assert_int_equal(batches, WORKERS);
        start_ns = round.end_ns;
        queue_release_round(queue, &round);
    }
    for (size_t i = 0; i < WORKERS; i++)
        pthread_join(runners[i].thread, NULL);
    queue_free(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_queue_counts_what_it_drops_and_recovers),
        cmocka_unit_test(a_gap_across_a_cut_is_on_record_in_both_rounds),
        cmocka_unit_test(a_gap_after_the_last_round_is_not_counted),
        cmocka_unit_test(a_round_is_exactly_all_samples_between_two_cuts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
