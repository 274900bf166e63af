#include "input/pool.h"

#include <string.h>

void pool_done(struct pool *pool)
{
    intern_done(&pool->items);
}

const void *pool_bytes(struct pool *pool, const void *data, size_t size)
{
    SCOPED_LOCK(&pool->lock);
    return intern_data(&pool->items, intern_add(&pool->items, data, size));
}

const char *pool_text(struct pool *pool, const char *text)
{
    return pool_bytes(pool, text, strlen(text));
}

const struct code *pool_code(struct pool *pool, struct code code)
{
    code.path = pool_text(pool, code.path);
    if (code.symbol)
        code.symbol = pool_text(pool, code.symbol);
    return pool_bytes(pool, &code, sizeof(code));
}
