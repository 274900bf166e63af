#include "query/tally.h"

size_t tally_bytes(const struct tally *tally)
{
    const size_t bytes_per_item = 64;

    return tally->caller_bytes +
           bytes_per_item * (tally->rows.count + intern_count(&tally->places) +
                             intern_count(&tally->callers) + intern_count(&tally->contexts));
}

void tally_done(struct tally *tally)
{
    intern_done(&tally->places);
    intern_done(&tally->callers);
    intern_done(&tally->contexts);
    row_table_done(&tally->rows);
    array_free(&tally->named_places);
    tally->caller_bytes = 0;
}
