#include "segment/archive.h"

#include "archive/parity.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"

#include <xxhash.h>

/* Samples have blocks of their own, so that context is read without them. */
enum block_class {
    BLOCKS_OF_CONTEXT,
    BLOCKS_OF_SAMPLES,
    N_BLOCK_CLASSES
};

struct stored_block {
    uint64_t offset, size; /* without its parity */
    uint32_t n_chunks;
};

struct kept_block {
    uint64_t offset; /* 0 if there is none */
    int result;
    char why[128];
    struct block block;
};

struct archive {
    int fd;
    uint64_t file_size;
    struct archive_header header;
    ARRAY(struct stored_block) blocks;
    uint64_t blocks_end;

    pthread_mutex_t lock;
    struct kept_block kept[N_BLOCK_CLASSES];
};

static enum block_class class_of(const struct segment_chunk *chunk)
{
    return chunk->info.kind == CHUNK_SAMPLES ? BLOCKS_OF_SAMPLES : BLOCKS_OF_CONTEXT;
}

static uint64_t header_checksum(const struct archive_header *header)
{
    return XXH3_64bits(header, offsetof(struct archive_header, checksum));
}

/* False if it is missing or damaged. Then *RET has zeros, or what was there. */
static bool read_header_at(int fd, uint64_t offset, struct archive_header *ret)
{
    *ret = (struct archive_header){0};
    return pread_all(fd, ret, sizeof(*ret), offset) >= 0 && ret->signature.magic == ARCHIVE_MAGIC &&
           ret->signature.version == ARCHIVE_FORMAT_VERSION &&
           ret->checksum == header_checksum(ret) && ret->n_spans > 0 &&
           ret->directory_size <= ARCHIVE_PART_MAX &&
           ret->summary.span.start_ns <= ret->summary.span.end_ns &&
           memchr(ret->summary.session, 0, sizeof(ret->summary.session));
}

int archive_read_header(int fd, uint64_t file_size, struct archive_header *ret)
{
    struct segment_signature first;

    if (read_header_at(fd, 0, ret))
        return 1;
    first = ret->signature;
    if (first.magic == PERF_FILE_MAGIC)
        return 0;
    if (file_size >= sizeof(*ret) && read_header_at(fd, file_size - sizeof(*ret), ret))
        return 1;
    if (first.magic != ARCHIVE_MAGIC)
        return 0;
    if (first.version > ARCHIVE_FORMAT_VERSION)
        return fail(-EPROTONOSUPPORT,
                    "it has archive version %u, and this perfcomp reads up to %d; upgrade perfcomp",
                    first.version, ARCHIVE_FORMAT_VERSION);
    return fail(-EBADMSG, "its header is damaged or cut short");
}

/* Returns its enum parity_verdict, which is not PARITY_LOST. */
static int read_part(const struct archive *archive, uint64_t offset, uint64_t size,
                     struct buffer *out)
{
    uint64_t stored_size = parity_stored_size(size);
    enum parity_verdict verdict;
    int r;

    if (offset > archive->file_size || stored_size > archive->file_size - offset)
        return fail(-EBADMSG, "the file is cut short");
    r = pread_into(archive->fd, stored_size, offset, out);
    if (r < 0)
        return r;
    verdict = parity_check(out->data, size);
    out->size = size;
    return verdict == PARITY_LOST ? fail(-EBADMSG, "its checksum is wrong") : (int)verdict;
}

static uint64_t last_directory_offset(const struct archive *archive)
{
    return archive->file_size - sizeof(archive->header) -
           parity_stored_size(archive->header.directory_size);
}

static bool take_bytes(struct cursor *in, struct buffer *out)
{
    _cleanup_(column_reader_done) struct column_reader column = column_open(in);

    buffer_append(out, column.tokens.at, column.tokens.left);
    return !in->overrun;
}

static bool take_blocks(struct archive *archive, struct cursor *in)
{
    _cleanup_(column_reader_done) struct column_reader sizes = column_open(in);

    archive->blocks_end =
        sizeof(archive->header) + parity_stored_size(archive->header.directory_size);
    while (sizes.tokens.left) {
        uint64_t size = column_get(&sizes);

        if (size > ARCHIVE_PART_MAX || archive->blocks.count == archive->header.n_chunks)
            return false;
        array_push(&archive->blocks, (struct stored_block){archive->blocks_end, size, 0});
        archive->blocks_end += parity_stored_size(size);
    }
    return column_is_spent(&sizes);
}

/* As stored, a chunk has the number of its block, and times that count from the last. */
static bool place_chunks(struct archive *archive, uint8_t *table)
{
    struct segment_chunk chunk;
    uint64_t first_ns = 0;

    for (size_t i = 0; i < archive->header.n_chunks; i++, table += sizeof(chunk)) {
        struct stored_block *block;

        memcpy(&chunk, table, sizeof(chunk));
        if (chunk.offset >= archive->blocks.count)
            return false;
        block = &archive->blocks.items[chunk.offset];
        chunk.info.first_ns = first_ns += unzigzag(chunk.info.first_ns);
        chunk.info.last_ns += first_ns;
        chunk.offset = block->offset;
        chunk.number_in_block = block->n_chunks++;
        memcpy(table, &chunk, sizeof(chunk));
    }
    return true;
}

static int read_directory(struct archive *archive, struct buffer *head, struct buffer *tables)
{
    const struct archive_header *header = &archive->header;
    _cleanup_(buffer_done) struct buffer bytes = {0};
    int r = read_part(archive, sizeof(*header), header->directory_size, &bytes);
    struct cursor in;

    if (r < 0)
        r = read_part(archive, last_directory_offset(archive), header->directory_size, &bytes);
    if (r < 0)
        return fail_context(r, "its directory is damaged");
    in = cursor_over(bytes.data, bytes.size);
    if (!take_bytes(&in, head) || !take_bytes(&in, tables) ||
        tables->size !=
            index_tables_size(header->n_chunks, header->n_spans, header->n_gaps, header->n_ids) ||
        !take_blocks(archive, &in) || !place_chunks(archive, tables->data))
        return fail(-EBADMSG, "its directory is malformed");
    return 0;
}

int archive_open(int fd, uint64_t file_size, const struct archive_header *header,
                 struct buffer *head, struct buffer *tables, struct archive **ret)
{
    struct archive *archive = xnew(struct archive);
    int r;

    archive->fd = fd;
    archive->file_size = file_size;
    archive->header = *header;
    pthread_mutex_init(&archive->lock, NULL);
    r = read_directory(archive, head, tables);
    if (r < 0) {
        archive_close(archive);
        return r;
    }
    *ret = archive;
    return 0;
}

void archive_close(struct archive *archive)
{
    if (!archive)
        return;
    for (size_t i = 0; i < N_BLOCK_CLASSES; i++)
        block_done(&archive->kept[i].block);
    array_free(&archive->blocks);
    pthread_mutex_destroy(&archive->lock);
    free(archive);
}

const struct archive_header *archive_header(const struct archive *archive)
{
    return &archive->header;
}

static int compare_offset(const void *offset, const void *block)
{
    return COMPARE(*(const uint64_t *)offset, ((const struct stored_block *)block)->offset);
}

int archive_read_block(const struct archive *archive, const struct segment_chunk *chunk,
                       struct block *block)
{
    const struct stored_block *stored =
        bsearch(&chunk->offset, archive->blocks.items, archive->blocks.count, sizeof(*stored),
                compare_offset);
    _cleanup_(buffer_done) struct buffer bytes = {0};
    int r = read_part(archive, stored->offset, stored->size, &bytes);

    if (r >= 0)
        r = block_decode(block, bytes.data, bytes.size);
    if (r >= 0 && block->chunk_ends.count != stored->n_chunks)
        return fail(-EBADMSG, "its block differs from the index");
    return r;
}

int archive_read_chunk(struct archive *archive, const struct segment_chunk *chunk,
                       struct buffer *out)
{
    struct kept_block *kept = &archive->kept[class_of(chunk)];
    SCOPED_LOCK(&archive->lock);

    if (kept->offset != chunk->offset) {
        kept->offset = chunk->offset;
        kept->result = archive_read_block(archive, chunk, &kept->block);
        text_copy(kept->why, sizeof(kept->why), kept->result < 0 ? error_text(kept->result) : "");
    }
    if (kept->result < 0)
        return fail(kept->result, "%s", kept->why);
    out->size = 0;
    if (!block_append_chunk(&kept->block, chunk->number_in_block, out) ||
        out->size != chunk->info.raw_size)
        return fail(-EBADMSG, "its block differs from the index");
    return 0;
}

void archive_find_mended(const struct archive *archive,
                         void (*report)(void *context, const char *part, uint64_t offset),
                         void *context)
{
    uint64_t directory_size = archive->header.directory_size;
    uint64_t directories[] = {sizeof(archive->header), archive->blocks_end};
    uint64_t headers[] = {0, archive->blocks_end + parity_stored_size(directory_size)};
    _cleanup_(buffer_done) struct buffer bytes = {0};
    struct archive_header header;

    for (size_t i = 0; i < ARRAY_SIZE(headers); i++) {
        if (!read_header_at(archive->fd, headers[i], &header))
            report(context, "header", headers[i]);
        if (read_part(archive, directories[i], directory_size, &bytes) != PARITY_SOUND)
            report(context, "directory", directories[i]);
    }
    array_for_each (block, &archive->blocks)
        if (read_part(archive, block->offset, block->size, &bytes) == PARITY_MENDED)
            report(context, "block", block->offset);
    if (archive->file_size > headers[1] + sizeof(header))
        report(context, "end", headers[1] + sizeof(header));
}

/* Writing. */

struct open_block {
    struct block_builder builder;
    size_t number;
};

struct written_block {
    struct buffer bytes; /* with the parity */
    size_t size;
};

struct archive_writer {
    struct open_block open[N_BLOCK_CLASSES];
    ARRAY(struct written_block) blocks;
    struct column_writer tables;
    uint64_t first_ns; /* of the last chunk */
};

struct archive_writer *archive_writer_new(struct sample_layout layout)
{
    struct archive_writer *writer = xnew(struct archive_writer);

    writer->open[BLOCKS_OF_SAMPLES].builder.block.layout = layout;
    return writer;
}

void archive_writer_free(struct archive_writer *writer)
{
    for (size_t i = 0; i < N_BLOCK_CLASSES; i++)
        block_builder_done(&writer->open[i].builder);
    array_for_each (block, &writer->blocks)
        buffer_done(&block->bytes);
    array_free(&writer->blocks);
    column_writer_done(&writer->tables);
    free(writer);
}

static void close_block(struct archive_writer *writer, struct open_block *open)
{
    struct written_block *block;

    if (!open->builder.block.chunk_ends.count)
        return;
    block = &writer->blocks.items[open->number];
    block_builder_finish(&open->builder, &block->bytes);
    block->size = block->bytes.size;
    parity_append(&block->bytes, 0);
}

void archive_writer_add(struct archive_writer *writer, const struct segment_chunk *chunk,
                        struct cursor records)
{
    struct open_block *open = &writer->open[class_of(chunk)];
    struct segment_chunk entry = {.info = chunk->info, .round = chunk->round};

    if (block_builder_is_full(&open->builder))
        close_block(writer, open);
    if (!open->builder.block.chunk_ends.count) {
        open->number = writer->blocks.count;
        array_push(&writer->blocks, (struct written_block){0});
    }
    block_builder_add(&open->builder, records);
    entry.offset = open->number;
    entry.info.first_ns = zigzag(chunk->info.first_ns - writer->first_ns);
    entry.info.last_ns -= chunk->info.first_ns;
    writer->first_ns = chunk->info.first_ns;
    buffer_append(&writer->tables.tokens, &entry, sizeof(entry));
}

static void make_directory(struct archive_writer *writer, const struct buffer *head,
                           const struct buffer *tables, struct buffer *out)
{
    struct column_writer column = {0};

    buffer_append(&column.tokens, head->data, head->size);
    column_finish(&column, out);
    buffer_append(&writer->tables.tokens, tables->data, tables->size);
    column_finish(&writer->tables, out);
    array_for_each (block, &writer->blocks)
        column_put(&column, block->size);
    column_finish(&column, out);
}

int archive_writer_finish(struct archive_writer *writer, struct archive_header header,
                          const struct buffer *head, const struct buffer *tables, int fd)
{
    _cleanup_(buffer_done) struct buffer directory = {0};
    int r;

    for (size_t i = 0; i < N_BLOCK_CLASSES; i++)
        close_block(writer, &writer->open[i]);
    make_directory(writer, head, tables, &directory);
    header.signature = (struct segment_signature){ARCHIVE_MAGIC, ARCHIVE_FORMAT_VERSION, 0};
    header.directory_size = directory.size;
    header.checksum = header_checksum(&header);
    parity_append(&directory, 0);

    r = write_all(fd, &header, sizeof(header)) ?: write_all(fd, directory.data, directory.size);
    array_for_each (block, &writer->blocks)
        r = r ?: write_all(fd, block->bytes.data, block->bytes.size);
    return r ?: write_all(fd, directory.data, directory.size) ?: write_all(fd, &header, sizeof(header));
}
