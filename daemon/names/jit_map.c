#include "names/jit_map.h"

#include "base/file.h"
#include "base/line_reader.h"
#include "base/text.h"
#include "symbols/sorted.h"

#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define SYMBOL_MAX_BYTES (64 * MiB)
#define END_BYTES 256

/* Bounds the search for lines that start earlier and still cover an address. */
#define SEARCH_STEPS_MAX 4096

struct jit_map *jit_map_new(int fd)
{
    struct jit_map *map = xnew(struct jit_map);

    map->fd = fd;
    return map;
}

void jit_map_free(struct jit_map *map)
{
    if (!map)
        return;
    close_fd(&map->fd);
    array_free(&map->lines);
    free(map);
}

/* Gives the name, or NULL for a broken line. */
static const char *parse_line(const char *text, struct jit_line *line)
{
    uint64_t size;

    if (!line_take_hex(&text, &line->start) || !line_take_hex(&text, &size) || !*text ||
        size > SYMBOL_MAX_BYTES || line->start > UINT64_MAX - size)
        return NULL;
    line->size = (uint32_t)size;
    return text;
}

static int compare_lines(const void *left, const void *right)
{
    const struct jit_line *a = left, *b = right;

    return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(a->offset, b->offset);
}

/* Sorts the new lines alone, and merges them in from the back. */
static void sort_lines(struct jit_map *map)
{
    size_t old = map->sorted_count, fresh = map->lines.count - old;
    struct jit_line *lines = map->lines.items;
    _cleanup_free_ struct jit_line *aside = NULL;

    if (!fresh)
        return;
    qsort(lines + old, fresh, sizeof(*lines), compare_lines);
    map->sorted_count = map->lines.count;
    if (!old)
        return;
    aside = xmemdup(lines + old, fresh * sizeof(*lines));
    for (size_t place = map->lines.count; fresh;)
        lines[--place] = old && compare_lines(&lines[old - 1], &aside[fresh - 1]) > 0
                             ? lines[--old]
                             : aside[--fresh];
}

static void drop_replaced_lines(struct jit_map *map)
{
    size_t kept = 0;

    array_for_each (line, &map->lines)
        if (line == array_last(&map->lines) || line[1].start != line->start)
            map->lines.items[kept++] = *line;
    map->lines.count = kept;
}

/* The lowest file offset from which at most KEEP lines are left. */
static uint32_t oldest_offset_to_keep(const struct jit_map *map, size_t keep)
{
    uint32_t low = 0, high = JIT_MAP_MAX_BYTES;

    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        size_t count = 0;

        array_for_each (line, &map->lines)
            count += line->offset >= middle;
        if (count > keep)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void jit_map_trim(struct jit_map *map, size_t keep, struct names_stats *stats)
{
    uint32_t oldest;
    size_t kept = 0;

    sort_lines(map);
    drop_replaced_lines(map);
    oldest = map->lines.count > keep ? oldest_offset_to_keep(map, keep) : 0;
    array_for_each (line, &map->lines)
        if (line->offset >= oldest)
            map->lines.items[kept++] = *line;
    stats->jit_lines_dropped += map->lines.count - kept;
    map->sorted_count = map->lines.count = kept;
    map->lines.capacity = kept + 1;
    map->lines.items = xreallocarray(map->lines.items, kept + 1, sizeof(struct jit_line));
}

static uint64_t hash_ends(const struct jit_map *map)
{
    uint8_t ends[2][END_BYTES] = {0};
    size_t size = (size_t)MIN(END_BYTES, map->read_bytes);

    if (pread_all(map->fd, ends[0], size, 0) < 0 ||
        pread_all(map->fd, ends[1], size, map->read_bytes - size) < 0)
        return 0;
    return XXH3_64bits(ends, sizeof(ends));
}

static void forget_lines(struct jit_map *map)
{
    array_free(&map->lines);
    map->sorted_count = map->read_bytes = map->largest_size = 0;
}

static void read_new_lines(struct jit_map *map, uint64_t unseen_ns, uint64_t seen_ns,
                           struct names_stats *stats)
{
    struct line_reader reader = {.fd = map->fd, .offset = map->read_bytes, .limit = map->file_size};

    for (char *text; (text = line_reader_next(&reader)); map->read_bytes = reader.offset) {
        struct jit_line line = {
            .offset = (uint32_t)map->read_bytes, .unseen_ns = unseen_ns, .seen_ns = seen_ns};

        stats->jit_lines++;
        if (!parse_line(text, &line)) {
            stats->jit_lines_broken++;
            continue;
        }
        if (map->lines.count == JIT_MAP_LINES_MAX)
            jit_map_trim(map, JIT_MAP_LINES_MAX / 4 * 3, stats);
        if (line.size)
            array_push(&map->lines, line);
        map->largest_size = MAX(map->largest_size, line.size);
    }
}

void jit_map_read(struct jit_map *map, uint64_t now_ns, struct names_stats *stats)
{
    uint64_t unseen_ns = map->looked_ns;
    struct stat status;

    map->looked_ns = now_ns;
    if (fstat(map->fd, &status) < 0 ||
        ((uint64_t)status.st_size == map->file_size &&
         memcmp(&status.st_mtim, &map->modified, sizeof(map->modified)) == 0))
        return;
    map->file_size = (uint64_t)status.st_size;
    map->modified = status.st_mtim;
    /* The lines that go unread could replace any of those that were read. */
    if (map->file_size > JIT_MAP_MAX_BYTES) {
        stats->jit_maps_refused += !map->is_too_large;
        map->is_too_large = true;
        forget_lines(map);
        return;
    }
    map->is_too_large = false;
    if (map->read_bytes && hash_ends(map) != map->ends_hash)
        forget_lines(map);
    read_new_lines(map, unseen_ns, map->was_read ? now_ns : 0, stats);
    map->ends_hash = hash_ends(map);
    map->was_read = true;
}

static bool is_better_line(const struct jit_line *a, const struct jit_line *b, uint64_t time_ns)
{
    if (a->seen_ns != b->seen_ns && MAX(a->seen_ns, b->seen_ns) > time_ns)
        return a->seen_ns < b->seen_ns;
    return a->offset > b->offset;
}

const struct jit_line *jit_map_find(struct jit_map *map, uint64_t address, uint64_t time_ns)
{
    const struct jit_line *best = NULL;
    size_t after;

    sort_lines(map);
    after = sorted_count_up_to(&map->lines, start, address);
    for (size_t back = 1; back <= MIN(after, SEARCH_STEPS_MAX); back++) {
        const struct jit_line *line = &map->lines.items[after - back];

        if (address - line->start >= map->largest_size)
            break;
        if (address - line->start < line->size && (!best || is_better_line(line, best, time_ns)))
            best = line;
    }
    return best;
}

/* Runtimes announce some code twice. */
static bool say_the_same(const struct jit_map *map, const struct jit_line *a,
                         const struct jit_line *b)
{
    _cleanup_free_ char *one = jit_map_name(map, a);
    _cleanup_free_ char *other = jit_map_name(map, b);

    return one && other && streq(one, other);
}

void jit_map_trace(struct jit_map *map, uint64_t address, uint64_t first_ns, uint64_t last_ns,
                   struct jit_versions *versions)
{
    const struct jit_line *first = jit_map_find(map, address, first_ns);
    size_t after = sorted_count_up_to(&map->lines, start, address);

    versions->list.count = 0;
    if (!first)
        return;
    array_push(&versions->list, (struct jit_version){*first, false});
    for (size_t back = 1; back <= MIN(after, SEARCH_STEPS_MAX); back++) {
        const struct jit_line *line = &map->lines.items[after - back];

        if (address - line->start >= map->largest_size)
            break;
        if (line == first || address - line->start >= line->size || line->seen_ns <= first_ns)
            continue;
        if (line->offset < first->offset)
            versions->list.items[0].is_doubtful |= !say_the_same(map, line, first);
        else if (line->unseen_ns < last_ns)
            array_push(&versions->list, (struct jit_version){*line, true});
    }
    if (versions->list.count == 2)
        versions->list.items[1].is_doubtful =
            versions->list.items[0].is_doubtful ||
            !say_the_same(map, &versions->list.items[1].line, first);
}

char *jit_map_name(const struct jit_map *map, const struct jit_line *line)
{
    struct line_reader reader = {.fd = map->fd, .offset = line->offset, .limit = map->read_bytes};
    const char *text = line_reader_next(&reader), *name;
    struct jit_line again;

    name = text ? parse_line(text, &again) : NULL;
    return name && again.start == line->start && again.size == line->size ? xstrdup(name) : NULL;
}
