/*
 * The file of a packed segment. docs/format.md has the layout:
 *
 *     header | directory | blocks | the directory again | the header again
 *
 * The directory holds the segment's head and index, and the blocks its chunks. segment.h opens an
 * archive as the segment that it was, so few callers need this.
 */
#pragma once

#include "archive/block.h"
#include "segment/layout.h"

#define ARCHIVE_FORMAT_VERSION 1
#define ARCHIVE_MAGIC 0x435241504d4f4350ULL /* "PCOMPARC" */
#define ARCHIVE_DIGEST_SIZE 32

/* Of the directory and of a block, each of which is read whole. */
#define ARCHIVE_PART_MAX (64 * MiB)

struct archive_header {
    struct segment_signature signature;
    struct segment_summary summary;
    uint64_t segment_size;
    uint8_t segment_sha256[ARCHIVE_DIGEST_SIZE];
    uint32_t n_chunks, n_spans, n_gaps, n_ids;
    uint64_t directory_size; /* without its parity */
    uint64_t checksum;       /* of all the above */
};
_Static_assert(sizeof(struct archive_header) == 304, "stored");

/* 1, or 0 if the file is no archive. A later version is -EPROTONOSUPPORT. */
int archive_read_header(int fd, uint64_t file_size, struct archive_header *ret);

/* Any number of threads may use one. */
struct archive;

/*
 * FD is borrowed for the archive's life. HEAD gets the segment's bytes up to the end of its
 * preamble, and TABLES its index, in which a chunk has its block's offset and its number there.
 */
int archive_open(int fd, uint64_t file_size, const struct archive_header *header,
                 struct buffer *head, struct buffer *tables, struct archive **ret);

/* Not archive_free(): libarchive has one, and its calls would come here. */
void archive_close(struct archive *archive);

const struct archive_header *archive_header(const struct archive *archive);

/* Decodes the block of a chunk of its index into BLOCK. Damage beyond mending is -EBADMSG. */
int archive_read_block(const struct archive *archive, const struct segment_chunk *chunk,
                       struct block *block);

/* Replaces the contents of OUT. The last blocks are kept, so reading in order is quick. */
int archive_read_chunk(struct archive *archive, const struct segment_chunk *chunk,
                       struct buffer *out);

/* Tells of each part that is damaged, but can be read all the same. */
void archive_find_mended(const struct archive *archive,
                         void (*report)(void *context, const char *part, uint64_t offset),
                         void *context);

/* Makes an archive in memory. One thread. */
struct archive_writer;

struct archive_writer *archive_writer_new(struct sample_layout layout);
void archive_writer_free(struct archive_writer *writer);
DEFINE_CLEANUP(struct archive_writer *, archive_writer_free)

/* Chunks come in the segment's order, and are not bare. */
void archive_writer_add(struct archive_writer *writer, const struct segment_chunk *chunk,
                        struct cursor records);

/* HEADER is filled in up to `n_ids`. TABLES are those of the index that follow the chunks. */
int archive_writer_finish(struct archive_writer *writer, struct archive_header header,
                          const struct buffer *head, const struct buffer *tables, int fd);
