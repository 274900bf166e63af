#include "runtimes/functions.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <xxhash.h>

/* Its slots in both maps, and what malloc adds. */
#define FUNCTION_OVERHEAD_BYTES 96

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map by_hash, by_number;
static uint32_t last_number;
static uint64_t seed; /* so that nobody can take another's function's hash */
static atomic_size_t total_bytes;

/* A number comes round again after 2^28 others, long after any segment that knew it. */
static uint32_t next_number(void)
{
    do
        last_number = (last_number + 1) % RUNTIME_FUNCTIONS_END;
    while (last_number < RUNTIME_FUNCTION_FIRST || map_get(&by_number, last_number));
    return last_number;
}

static struct runtime_function *add_new(enum language language, const char *name, const char *file,
                                        uint64_t hash)
{
    size_t size = sizeof(struct runtime_function) + strlen(name) + strlen(file) + 2;
    struct runtime_function *function = xmalloc(size);
    uint32_t number = next_number();

    *function = (struct runtime_function){.frame = runtime_frame_of(language, number),
                                          .hash = hash,
                                          .bytes = size + FUNCTION_OVERHEAD_BYTES};
    function->file =
        memcpy(mempcpy(function->name, name, strlen(name) + 1), file, strlen(file) + 1);
    map_put(&by_hash, hash, function);
    map_put(&by_number, number, function);
    total_bytes += function->bytes;
    return function;
}

struct runtime_function *runtime_functions_add(enum language language, const char *name,
                                               const char *file)
{
    SCOPED_LOCK(&lock);
    struct runtime_function *function;
    uint64_t hash;

    seed = seed ?: hash_pair(monotonic_ns(), (uintptr_t)&lock);
    hash = XXH3_64bits_withSeed(name, strlen(name),
                                XXH3_64bits_withSeed(file, strlen(file), seed + language));
    function = map_get(&by_hash, hash) ?: add_new(language, name, file, hash);
    if (runtime_frame_language(function->frame) != language || !streq(function->name, name) ||
        !streq(function->file, file))
        return NULL;
    function->references++;
    return function;
}

struct runtime_function *runtime_functions_find(uint64_t frame)
{
    SCOPED_LOCK(&lock);
    struct runtime_function *function = map_get(&by_number, runtime_frame_function(frame));

    if (function)
        function->references++;
    return function;
}

void runtime_function_unref(struct runtime_function *function)
{
    if (!function)
        return;

    SCOPED_LOCK(&lock);
    if (--function->references)
        return;
    map_remove(&by_hash, function->hash);
    map_remove(&by_number, runtime_frame_function(function->frame));
    total_bytes -= function->bytes;
    free(function);
    if (!by_hash.count) {
        map_done(&by_hash);
        map_done(&by_number);
    }
}

size_t runtime_functions_bytes(void)
{
    return total_bytes;
}
