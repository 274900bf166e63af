#include "store/wait_ends.h"

void wait_ends_done(struct wait_ends *ends)
{
    map_for_each (slot, &ends->by_wait)
        free(slot->value);
    map_done(&ends->by_wait);
    *ends = (struct wait_ends){0};
}

static void add_notes(struct wait_ends *ends, struct cursor records, uint64_t before_ns)
{
    struct raw_record record;
    struct wait_end end;

    while (raw_record_next(&records, &record) > 0 && ends->by_wait.count < WAIT_ENDS_MAX) {
        struct wait_end *kept;

        if (!wait_end_decode(&record, &end) || end.began_ns >= before_ns)
            continue;
        kept = xnew(struct wait_end);
        *kept = end;
        free(map_put(&ends->by_wait, hash_pair(end.tid, end.began_ns), kept));
    }
}

void wait_ends_read(struct wait_ends *ends, const struct segment *segment, uint64_t before_ns)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    struct cursor records;

    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.kind == CHUNK_CONTEXT &&
            segment_read_records(segment, chunk, &decoder, &records) >= 0)
            add_notes(ends, records, before_ns);
}

void wait_ends_read_after(struct wait_ends *ends, const struct catalog *waits, size_t index,
                          size_t count)
{
    const struct span *span = &waits->entries.items[index].summary.span;

    for (size_t i = index + 1; i <= index + count && i < waits->entries.count; i++) {
        const struct catalog_entry *entry = &waits->entries.items[i];
        _cleanup_(segment_freep) struct segment *segment = NULL;

        if (boot_id_equal(&entry->summary.span.boot, &span->boot) &&
            catalog_open(entry, &segment) >= 0)
            wait_ends_read(ends, segment, span->end_ns);
    }
}

const struct waker *wait_ends_find(const struct wait_ends *ends, uint32_t tid, uint64_t began_ns)
{
    const struct wait_end *end = map_get(&ends->by_wait, hash_pair(tid, began_ns));

    return end && end->tid == tid && end->began_ns == began_ns ? &end->waker : NULL;
}
