/*
 * Numbers, sizes and durations as people type and read them. Parse errors are -EUSAGE. Any thread.
 */
#pragma once

#include "base/macros.h"

int parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *ret);
int parse_boolean(const char *text, bool *ret);

/* 512K, 64MB, 500Mi, 1.5GiB: powers of 1024. A bare number is bytes. */
int parse_size(const char *text, uint64_t *ret_bytes);

/* 500ms, 90s, 5min, 1h30m, 7d, 6months, 1y. A bare number is seconds. The result fits an int64_t.
 */
int parse_duration(const char *text, uint64_t *ret_ns);

/*
 * The same for a limit beyond which data is deleted. They refuse what can be read in two ways, such
 * as "7", "6M" for a time, or "2.048G", and give both readings.
 */
int parse_size_limit(const char *text, uint64_t *ret_bytes);
int parse_duration_limit(const char *text, uint64_t *ret_ns);

/* 99, 99Hz, 1kHz: whole hertz, from 1 to UINT32_MAX. */
int parse_frequency(const char *text, uint64_t *ret_hz);

/* Returned by value: format_size(n).text lasts to the end of the full expression. */
struct short_text {
    char text[48];
};

/* Rounded, for reading: "1.5 MiB", "2h 5m", "1,234,567". */
struct short_text format_size(uint64_t bytes);
struct short_text format_duration(uint64_t ns);
struct short_text format_count(uint64_t count);

/* Exact, so that parsing gives the same value: "64M", "90s". */
struct short_text format_size_exact(uint64_t bytes);
struct short_text format_size_limit(uint64_t bytes);
struct short_text format_duration_exact(uint64_t ns);

/* Local time with its zone: "2026-03-01 03:12:00 CET". */
struct short_text format_time(int64_t wall_ns);
