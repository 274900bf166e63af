/* Numbered runs of 32-bit words, end to end in one array. All zeros is empty. Not thread-safe. */
#pragma once

#include "base/array.h"

#include <string.h>

struct runs {
    ARRAY(uint32_t) words;
    ARRAY(size_t) ends;
};

struct run {
    uint32_t *words; /* until the next run is added */
    size_t count;
};

static inline void runs_done(struct runs *runs)
{
    array_free(&runs->words);
    array_free(&runs->ends);
}

static inline struct run runs_at(const struct runs *runs, size_t number)
{
    size_t first = number > 0 ? runs->ends.items[number - 1] : 0;

    return (struct run){runs->words.items + first, runs->ends.items[number] - first};
}

/* Makes a run of the words that were pushed since the last one. */
static inline void runs_close(struct runs *runs)
{
    array_push(&runs->ends, runs->words.count);
}

/* RUN is not empty, and is not one of RUNS. */
static inline void runs_add(struct runs *runs, struct run run)
{
    array_reserve(&runs->words, runs->words.count + run.count);
    memcpy(runs->words.items + runs->words.count, run.words, run.count * sizeof(uint32_t));
    runs->words.count += run.count;
    runs_close(runs);
}
