/* Sorts a large ARRAY several times faster than qsort(), given memory for a copy. Any thread. */
#pragma once

#include "base/array.h"

#include <stdint.h>

#define RADIX_BITS 11
#define RADIX_VALUES (1U << RADIX_BITS)

/* One counting pass, from FROM to TO, by the digit at SHIFT. */
#define radix_sort_digit(from, to, count, member, shift)                                           \
    do {                                                                                           \
        size_t starts_[RADIX_VALUES + 1] = {0};                                                    \
        for (size_t i_ = 0; i_ < (count); i_++)                                                    \
            starts_[((uint64_t)(from)[i_].member >> (shift)) % RADIX_VALUES + 1]++;                \
        for (size_t i_ = 1; i_ < RADIX_VALUES; i_++)                                               \
            starts_[i_] += starts_[i_ - 1];                                                        \
        for (size_t i_ = 0; i_ < (count); i_++)                                                    \
            (to)[starts_[((uint64_t)(from)[i_].member >> (shift)) % RADIX_VALUES]++] = (from)[i_]; \
    } while (0)

/* By an unsigned MEMBER, lowest first. Equal items keep their order. The items may move. */
#define array_sort_by(array, member)                                          \
    do {                                                                      \
        __typeof__((array)->items) items_ = (array)->items, spare_ = NULL;    \
        uint64_t varying_ = 0;                                                \
        bool is_sorted_ = true;                                               \
        for (size_t i_ = 1; i_ < (array)->count; i_++) {                      \
            varying_ |= (uint64_t)items_[i_].member ^ items_[0].member;       \
            is_sorted_ &= items_[i_ - 1].member <= items_[i_].member;         \
        }                                                                     \
        if (is_sorted_)                                                       \
            break;                                                            \
        spare_ = xreallocarray(NULL, (array)->count, sizeof(*spare_));        \
        for (unsigned shift_ = 0; shift_ < 64; shift_ += RADIX_BITS) {        \
            if ((varying_ >> shift_) % RADIX_VALUES == 0)                     \
                continue;                                                     \
            radix_sort_digit(items_, spare_, (array)->count, member, shift_); \
            (array)->items = spare_;                                          \
            spare_ = items_;                                                  \
            items_ = (array)->items;                                          \
        }                                                                     \
        (array)->capacity = (array)->count;                                   \
        free(spare_);                                                         \
    } while (0)
