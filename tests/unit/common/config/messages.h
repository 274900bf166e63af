/* cmocka, and assertions on messages. */
#pragma once

#include "base/error.h"

#include <string.h>

#include "check.h"

#define assert_mentions(text, part)                              \
    do {                                                         \
        const char *text_ = (text);                              \
        if (!strstr(text_, part))                                \
            fail_msg("'%s' does not mention '%s'", text_, part); \
    } while (0)

#define assert_refused(result, part)                \
    do {                                            \
        assert_int_equal(result, -EUSAGE);          \
        assert_mentions(error_text(-EUSAGE), part); \
    } while (0)
