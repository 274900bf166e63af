/* Binary search in an ARRAY that is sorted by one member. Any thread. */
#pragma once

#include "base/array.h"

/* How many items have a MEMBER of at most VALUE. */
#define sorted_count_up_to(array, member, value)           \
    ({                                                     \
        size_t low_ = 0, high_ = (array)->count;           \
        while (low_ < high_) {                             \
            size_t middle_ = low_ + (high_ - low_) / 2;    \
            if ((array)->items[middle_].member <= (value)) \
                low_ = middle_ + 1;                        \
            else                                           \
                high_ = middle_;                           \
        }                                                  \
        low_;                                              \
    })
