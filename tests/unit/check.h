/* cmocka, with the headers that it needs first, and seeded random numbers. Include it last. */
#pragma once

#include "base/map.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka has its own. */
#undef fail
#include <cmocka.h>

/* The next of SEED's numbers below LIMIT. */
static inline uint64_t draw(uint64_t *seed, uint64_t limit)
{
    return hash_pair(++*seed, 7) % limit;
}
