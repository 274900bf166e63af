/* Binary search in an ARRAY that is sorted by one member. Any thread. */
#pragma once

#include "base/array.h"

/* How many items have a MEMBER of at most VALUE. It has no branch on the comparison to mispredict.
 */
#define sorted_count_up_to(array, member, value)                                          \
    ({                                                                                    \
        size_t low_ = 0, count_ = (array)->count;                                         \
        for (; count_ > 1; count_ -= count_ / 2) {                                        \
            prefetch(&(array)->items[low_ + count_ / 4]);                                 \
            prefetch(&(array)->items[low_ + count_ / 2 + count_ / 4]);                    \
            low_ += (array)->items[low_ + count_ / 2].member <= (value) ? count_ / 2 : 0; \
        }                                                                                 \
        low_ + (count_ && (array)->items[low_].member <= (value));                        \
    })
