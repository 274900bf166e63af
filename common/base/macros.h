/* Scoped clean-up and small helpers that every file uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define _cleanup_(function) __attribute__((cleanup(function)))
#define _printf_(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Defines FUNCTIONp, so that _cleanup_(FUNCTIONp) calls FUNCTION on a pointer that is not NULL. */
#define DEFINE_CLEANUP(type, function)                        \
    static inline void function##p(__typeof__(type) *pointer) \
    {                                                         \
        if (*pointer)                                         \
            (void)function(*pointer);                         \
    }

/* Hands over what a scoped variable owns. */
#define take_ptr(pointer)                           \
    ({                                              \
        __typeof__(*(pointer)) taken_ = *(pointer); \
        *(pointer) = NULL;                          \
        taken_;                                     \
    })

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* These evaluate their arguments twice. */
#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define ALIGN_UP(value, step) (((value) + (step)-1) / (step) * (step))

#define CACHE_LINE_BYTES 64

/* Without the empty statement, gcc drops the calls of a function that only prefetches. */
#define prefetch(...)                    \
    ({                                   \
        __builtin_prefetch(__VA_ARGS__); \
        __asm__ volatile("");            \
    })

#define KiB (1024ULL)
#define MiB (1024 * KiB)
#define GiB (1024 * MiB)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif
