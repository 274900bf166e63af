#include "sampling/queue.h"

#include "base/thread.h"

/* With the defaults this outlasts a disk that stalls for ten minutes. */
#define CAPACITY_BASE_BYTES (8 * MiB)
#define CAPACITY_PER_CPU_BYTES (512 * KiB)

/* A round is cut early at this share of the capacity, so the rest can fill while it is written. */
#define LARGE_ROUND_DIVISOR 8
#define LARGE_ROUND_MAX_BYTES (8 * MiB)

/* Gaps of one cause and CPU become one if they are this close, or once there are this many. */
#define GAP_JOIN_NS (100 * NS_PER_MS)
#define GAPS_APART_MAX 256

struct queue {
    int writer_doorbell;
    size_t capacity;

    pthread_mutex_t lock;
    struct round rounds[2]; /* by number: the one being cut, and the next */
    uint64_t round;         /* the oldest that the writer has not taken */
    bool is_cut, is_last;
    uint64_t deadline_ns; /* of the cut */
    size_t workers, workers_finished;
    size_t bytes; /* with the round that is being written */
    uint64_t disk_space;
    uint64_t lost_by_cause[GAP_CAUSES];
};

static uint64_t stored_time_now(void)
{
    return monotonic_ns() / STORED_TIME_STEP_NS * STORED_TIME_STEP_NS;
}

static struct round *round_at(struct queue *queue, uint64_t number)
{
    return &queue->rounds[number % ARRAY_SIZE(queue->rounds)];
}

uint64_t queue_capacity(uint32_t cpus)
{
    return CAPACITY_BASE_BYTES + cpus * CAPACITY_PER_CPU_BYTES;
}

struct queue *queue_new(uint32_t cpus, int writer_doorbell)
{
    struct queue *queue = xnew(struct queue);

    queue->writer_doorbell = writer_doorbell;
    queue->capacity = queue_capacity(cpus);
    queue->disk_space = UINT64_MAX;
    queue->rounds[0].start_ns = stored_time_now();
    pthread_mutex_init(&queue->lock, NULL);
    return queue;
}

static void round_done(struct round *round)
{
    while (round->batches) {
        struct batch *next = round->batches->next;

        batch_free(round->batches);
        round->batches = next;
    }
    array_free(&round->gaps);
}

void queue_free(struct queue *queue)
{
    if (!queue)
        return;
    round_done(&queue->rounds[0]);
    round_done(&queue->rounds[1]);
    free(queue);
}

struct queue_position queue_add_worker(struct queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    queue->workers++;
    return (struct queue_position){queue->round, round_at(queue, queue->round)->start_ns};
}

void queue_remove_worker(struct queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    queue->workers--;
}

struct queue_position queue_restart(struct queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    queue->rounds[0].start_ns = stored_time_now();
    return (struct queue_position){0, queue->rounds[0].start_ns};
}

struct round_limits queue_round_limits(struct queue *queue, const struct queue_position *position)
{
    SCOPED_LOCK(&queue->lock);
    bool is_cut = queue->is_cut && position->round == queue->round;

    return (struct round_limits){
        .limit_ns = stored_time_now(),
        .cut_ns = is_cut ? round_at(queue, queue->round)->end_ns : TIME_NEVER,
        .deadline_ns = is_cut ? queue->deadline_ns : TIME_NEVER,
        .is_last = is_cut && queue->is_last,
    };
}

static struct round_gap *gap_to_join(struct round *round, const struct round_gap *gap)
{
    for (size_t i = round->gaps.count; i-- > 0;) {
        struct round_gap *last = &round->gaps.items[i];

        if (last->cpu == gap->cpu && last->cause == gap->cause)
            return gap->start_ns <= last->end_ns + GAP_JOIN_NS ||
                           round->gaps.count >= GAPS_APART_MAX
                       ? last
                       : NULL;
    }
    return NULL;
}

static void add_gap(struct queue *queue, struct round *round, const struct round_gap *gap)
{
    struct round_gap *joined = gap_to_join(round, gap);

    queue->lost_by_cause[gap->cause] += gap->lost;
    if (!joined) {
        array_push(&round->gaps, *gap);
        return;
    }
    joined->start_ns = MIN(joined->start_ns, gap->start_ns);
    joined->end_ns = MAX(joined->end_ns, gap->end_ns);
    joined->lost += gap->lost;
}

/* Takes from GAP what lies after the cut, with its share of the lost samples. */
static struct round_gap split_gap(struct round_gap *gap, uint64_t cut_ns)
{
    struct round_gap rest = *gap;

    if (gap->start_ns < cut_ns) {
        rest.start_ns = cut_ns;
        rest.lost = (uint64_t)((double)gap->lost * (double)(gap->end_ns - cut_ns) /
                               (double)(gap->end_ns - gap->start_ns));
    }
    gap->end_ns = cut_ns;
    gap->lost -= rest.lost;
    return rest;
}

void queue_push_gap(struct queue *queue, const struct queue_position *position,
                    struct round_gap gap)
{
    SCOPED_LOCK(&queue->lock);
    struct round *round = round_at(queue, position->round);

    /* The session has ended, and this round will never be stored. */
    if (queue->is_last && !round->end_ns)
        return;
    /* A worker may run on for seconds before it can finish a round that has been cut. */
    if (round->end_ns && gap.end_ns > round->end_ns) {
        struct round_gap rest = split_gap(&gap, round->end_ns);

        if (!queue->is_last)
            add_gap(queue, round_at(queue, position->round + 1), &rest);
    }
    if (gap.start_ns < gap.end_ns || gap.lost)
        add_gap(queue, round, &gap);
}

static bool is_large(const struct queue *queue, const struct round *round)
{
    return round->bytes > MIN(queue->capacity / LARGE_ROUND_DIVISOR, LARGE_ROUND_MAX_BYTES) ||
           round->chunks_bytes > queue->disk_space;
}

void queue_push(struct queue *queue, const struct queue_position *position, struct batch *batch)
{
    SCOPED_LOCK(&queue->lock);
    struct round *round = round_at(queue, position->round);

    if (queue->bytes + batch_size(batch) > queue->capacity) {
        add_gap(queue, round,
                &(struct round_gap){GAP_QUEUE_FULL, batch->cpu, batch->first_ns,
                                    batch->last_ns + STORED_TIME_STEP_NS, batch->counts.samples});
        batch_free(batch);
        return;
    }
    *(round->batches ? &round->last_batch->next : &round->batches) = batch;
    round->last_batch = batch;
    round->bytes += batch_size(batch);
    round->chunks_bytes += batch->chunks_size;
    queue->bytes += batch_size(batch);
    if (!queue->is_cut && is_large(queue, round))
        doorbell_ring(queue->writer_doorbell);
}

void queue_finish_round(struct queue *queue, struct queue_position *position)
{
    SCOPED_LOCK(&queue->lock);

    position->start_ns = round_at(queue, position->round++)->end_ns;
    if (++queue->workers_finished == queue->workers)
        doorbell_ring(queue->writer_doorbell);
}

uint64_t queue_round_start(struct queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    return round_at(queue, queue->round)->start_ns;
}

void queue_set_disk_space(struct queue *queue, uint64_t bytes)
{
    SCOPED_LOCK(&queue->lock);

    queue->disk_space = bytes;
}

bool queue_round_is_large(struct queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    return is_large(queue, round_at(queue, queue->round));
}

void queue_cut(struct queue *queue, bool is_last, uint64_t deadline_ns)
{
    SCOPED_LOCK(&queue->lock);
    uint64_t cut_ns = stored_time_now();

    round_at(queue, queue->round)->end_ns = cut_ns;
    *round_at(queue, queue->round + 1) = (struct round){.start_ns = cut_ns};
    queue->is_cut = true;
    queue->is_last = is_last;
    queue->deadline_ns = deadline_ns;
}

bool queue_take_round(struct queue *queue, struct round *ret)
{
    SCOPED_LOCK(&queue->lock);

    if (!queue->is_cut || queue->workers_finished < queue->workers)
        return false;
    *ret = *round_at(queue, queue->round);
    *round_at(queue, queue->round++) = (struct round){0};
    queue->is_cut = false;
    queue->workers_finished = 0;
    return true;
}

void queue_release_round(struct queue *queue, struct round *round)
{
    round_done(round);

    SCOPED_LOCK(&queue->lock);
    queue->bytes -= round->bytes;
}

void queue_count_lost(struct queue *queue, uint64_t lost_by_cause[GAP_CAUSES])
{
    SCOPED_LOCK(&queue->lock);

    for (size_t i = 0; i < GAP_CAUSES; i++)
        lost_by_cause[i] += queue->lost_by_cause[i];
}
