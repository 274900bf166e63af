/*
 * Steps through the records of one stretch of a file as they are stored, without decompressing or
 * swapping their bodies. It reads with pread, so a file that shrinks gives an error and no SIGBUS.
 * One thread at a time.
 */
#pragma once

#include "perfdata/parse.h"

struct record_reader {
    int fd; /* borrowed */
    bool swapped;
    uint64_t next, end;
    uint64_t offset; /* of the last record */
    /* TRACING_DATA and AUXTRACE are followed by bytes that their size does not count. */
    uint64_t payload_size;

    uint8_t *window;
    uint64_t window_offset;
    size_t window_size;
};

/* READER is all zeros, or was used before. */
void record_reader_start(struct record_reader *reader, int fd, uint64_t start, uint64_t end,
                         bool swapped);
void record_reader_done(struct record_reader *reader);

/*
 * 1 and a record that lasts until the next call, or 0 at the end. After a failure, whose message
 * has no offset, the reader is at its end.
 */
int record_reader_next(struct record_reader *reader, struct raw_record *ret);
