#include "query_context.h"

#include "base/thread.h"
#include "store/catalog.h"
#include "symbols/resolver.h"

#include <malloc.h>

/* Of records. If every stack in them differs, the profile takes about twice as much. */
#define SLICE_MAX_BYTES (6 * MiB)
#define SLICE_MIN_NS (100 * (int64_t)NS_PER_MS)

/* Symbols are forgotten when they fill this much, or now and then, to find new debug files. */
#define RESOLVER_MAX_BYTES (24 * MiB)
#define RESOLVER_MAX_AGE_NS (15 * NS_PER_MIN)

/* Up to this size, the heap stays for the next query: faulting it in again takes a fifth of one. */
#define HEAP_KEPT_BYTES (36 * MiB)
#define HEAP_BLOCK_MAX_BYTES (4 * MiB)

struct query_context {
    const char *store;

    /* Turns go in order of arrival: a mutex alone would let one backlog keep the others out. */
    pthread_mutex_t lock;
    pthread_cond_t turn_ended;
    uint64_t turns_given, turns_ended;

    struct resolver *resolver;
    uint64_t resolver_born_ns;
};

struct query_context *query_context_new(const char *store)
{
    struct query_context *query_context = xnew(struct query_context);

    *query_context = (struct query_context){
        .store = store, .lock = PTHREAD_MUTEX_INITIALIZER, .turn_ended = PTHREAD_COND_INITIALIZER};
    mallopt(M_TRIM_THRESHOLD, HEAP_KEPT_BYTES);
    mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_MAX_BYTES);
    return query_context;
}

void query_context_free(struct query_context *query_context)
{
    if (query_context)
        resolver_free(query_context->resolver);
    free(query_context);
}

/* Takes a chunk's samples to be spread evenly over its time. */
static double bytes_within(const struct segment *segment, struct slice slice)
{
    double bytes = 0;

    array_for_each (chunk, &segment->index.chunks) {
        int64_t first_ns = span_wall_ns(&segment->summary.span, chunk->info.first_ns);
        int64_t end_ns = span_wall_ns(&segment->summary.span, chunk->info.last_ns);
        double inside = (double)MIN(end_ns, slice.end_ns) - (double)MAX(first_ns, slice.start_ns);

        if (chunk->info.kind == CHUNK_SAMPLES && inside > 0)
            bytes += chunk->info.raw_size * inside / ((double)end_ns - (double)first_ns);
    }
    return bytes;
}

struct slice query_context_fit(const struct segment *segment, struct slice wanted)
{
    while (wanted.end_ns - wanted.start_ns >= 2 * SLICE_MIN_NS &&
           bytes_within(segment, wanted) > SLICE_MAX_BYTES)
        wanted.end_ns -= (wanted.end_ns - wanted.start_ns) / 8;
    return wanted;
}

static void renew_resolver(struct query_context *query_context)
{
    struct mallinfo2 heap = mallinfo2();

    if (query_context->resolver && heap.uordblks + heap.hblkhd < RESOLVER_MAX_BYTES &&
        monotonic_ns() - query_context->resolver_born_ns < RESOLVER_MAX_AGE_NS)
        return;
    resolver_free(query_context->resolver);
    query_context->resolver = resolver_new(RESOLVE_INLINED);
    resolver_spare_memory(query_context->resolver);
    query_context->resolver_born_ns = monotonic_ns();
}

/* The daemon may have saved its very first symbols since the last query. */
static void look_for_late_symbols(struct query_context *query_context)
{
    _cleanup_free_ char *symbols = xasprintf("%s/" STORE_SYMBOLS, query_context->store);

    /* A store without symbols still gives profiles. */
    (void)resolver_add_directory(query_context->resolver, symbols);
}

static void warn(void *context, const char *line)
{
    (void)context;
    log_warning("%s", line);
}

static int run_query(const struct selection *selection, const struct query_request *request,
                     struct profile **ret)
{
    _cleanup_(query_freep) struct query *query = NULL;
    int r = query_open(selection, &query);

    return r < 0 ? r : query_run(query, request, ret);
}

static void wait_for_turn(struct query_context *query_context)
{
    SCOPED_LOCK(&query_context->lock);

    for (uint64_t turn = query_context->turns_given++; query_context->turns_ended != turn;)
        pthread_cond_wait(&query_context->turn_ended, &query_context->lock);
}

static void end_turn(struct query_context *query_context)
{
    SCOPED_LOCK(&query_context->lock);

    query_context->turns_ended++;
    pthread_cond_broadcast(&query_context->turn_ended);
}

int query_context_run(struct query_context *query_context, const struct segment *segment,
                      struct slice slice, const struct query_request *request, profile_user *use,
                      void *argument)
{
    struct profile *profile = NULL;
    _cleanup_(selection_done) struct selection selection = {
        .jobs = 1,
        .waits.time = segment->summary.stream == STREAM_WAITS ? TIME_WAITS : TIME_CPU,
        .window = {.is_given = true,
                   .bounds = {instant_at_wall(slice.start_ns), instant_at_wall(slice.end_ns)},
                   .may_be_empty = true},
        .observer.warnings.take = warn,
        .quiet = true,
    };
    int r;

    wait_for_turn(query_context);
    renew_resolver(query_context);
    look_for_late_symbols(query_context);
    selection.resolver = query_context->resolver;
    array_push(&selection.inputs.list, segment->path);
    r = run_query(&selection, request, &profile);
    if (r >= 0)
        r = use(argument, profile);
    profile_free(profile);
    if (mallinfo2().arena > HEAP_KEPT_BYTES)
        malloc_trim(0);
    end_turn(query_context);
    return r;
}
