/* Checks every byte of a segment against its checksums and its index. Any thread. */
#pragma once

#include "segment/segment.h"

/* Beyond this many, problems are only counted. */
#define VERIFY_PROBLEMS_MAX 100

/* All zeros is empty. */
struct verify_report {
    uint64_t samples; /* that can be read */
    uint64_t n_problems;
    ARRAY(char *) problems;
};

void verify_report_done(struct verify_report *report);
void verify_report_add(struct verify_report *report, const char *format, ...) _printf_(2, 3);

/* Adds an error's message, less the PATH that it may begin with. */
void verify_report_add_about(struct verify_report *report, const char *path, const char *message);

/* The preamble and the rounds. */
void verify_data(const struct segment *segment, struct verify_report *report);

/* The rest too. A file that was never sealed has no more, and is not damaged for that. */
void verify_segment(const struct segment *segment, struct verify_report *report);
