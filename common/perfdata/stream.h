/*
 * The records of a recording in the order of the file: decompressed, and in this machine's byte
 * order. A folder's files come one after another, without their round markers. What pipe mode sends
 * in place of a header is left out. One thread at a time; a recording may have several streams.
 */
#pragma once

#include "perfdata/parse.h"
#include "perfdata/recording.h"

struct stream;

/* The recording must outlive the stream. */
struct stream *stream_new(const struct recording *recording);
void stream_free(struct stream *stream);
DEFINE_CLEANUP(struct stream *, stream_free)

/*
 * 1 and a record that lasts until the next call, or 0 at the end. A failure tells of damage and its
 * offset; the next call goes on with whatever can still be read. -EFBIG is a compression bomb, and
 * ends the stream.
 */
int stream_next(struct stream *stream, struct raw_record *ret);

/* Puts the place of the last record before the message of the failure CODE, and returns CODE. */
int stream_locate_failure(const struct stream *stream, int code);

/* How many bytes of the recording's files lie behind. */
uint64_t stream_progress(const struct stream *stream);

/* The bytes that follow the last record and belong to it: the trace of an AUXTRACE. */
struct stream_payload {
    int fd; /* borrowed until the next record */
    uint64_t offset, size;
};
struct stream_payload stream_payload(const struct stream *stream);
