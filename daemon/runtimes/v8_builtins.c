#include "runtimes/v8_builtins.h"

#include "base/text.h"

/* The part of an Isolate that generated code addresses. */
#define ISOLATE_DATA_BYTES (48 * KiB)
#define BLOCK_MAX_BYTES (8 * MiB)
#define BUILTIN_ALIGNMENT 16
#define BUILTINS_MIN 1000
#define BUILTIN_MAX_BYTES (128 * KiB)
/* Nothing says where the last one ends. It is a small handler. */
#define LAST_BUILTIN_BYTES 64

#define SEARCH_STEP_BYTES (64 * KiB)
#define SEARCHED_MAX 256

/* Makes a value of the map not NULL. */
#define RETURN_IS_KNOWN (1ULL << 32)
_Static_assert(sizeof(struct v8_return) == 4, "a return is kept in place of a pointer");

void v8_builtins_done(struct v8_builtins *builtins)
{
    array_free(&builtins->list);
    map_done(&builtins->searched);
    map_done(&builtins->returns);
}

size_t v8_builtins_bytes(const struct v8_builtins *builtins)
{
    return builtins->list.capacity * sizeof(struct v8_builtin) +
           (builtins->searched.capacity + builtins->returns.capacity) * sizeof(struct map_slot);
}

static int compare_builtins(const void *a, const void *b)
{
    uint32_t first = ((const struct v8_builtin *)a)->start;
    uint32_t second = ((const struct v8_builtin *)b)->start;

    return (first > second) - (first < second);
}

/* How many of WORDS could be addresses in a block that starts at the first. */
static size_t count_entries(const uint64_t *words, size_t most)
{
    size_t count = 1;

    while (count < most && words[count] % BUILTIN_ALIGNMENT == 0 && words[count] > words[0] &&
           words[count] - words[0] < BLOCK_MAX_BYTES)
        count++;
    return count;
}

static void find_table(struct v8_builtins *builtins, uint64_t isolate)
{
    const struct v8_layout *layout = builtins->layout;
    _cleanup_free_ uint64_t *words = xmalloc(ISOLATE_DATA_BYTES);
    size_t total = ISOLATE_DATA_BYTES / 8, first = 0, count = 0;

    runtime_read(builtins->process, isolate, words, ISOLATE_DATA_BYTES);
    /* The Code objects of the same builtins follow, which have a tag. */
    for (; first + BUILTINS_MIN < total; first++) {
        count = count_entries(words + first, total - first - 1);
        if (count >= BUILTINS_MIN && count <= layout->builtin_count &&
            v8_is_object(words[first + count]) && words[first + 1] - words[first] < 4 * KiB)
            break;
    }
    if (first + BUILTINS_MIN >= total ||
        !runtime_read(builtins->process, words[first], builtins->first_bytes,
                      sizeof(builtins->first_bytes)))
        return;
    array_reserve(&builtins->list, count);
    for (size_t id = 0; id < count; id++)
        array_push(&builtins->list,
                   (struct v8_builtin){.start = (uint32_t)(words[first + id] - words[first]),
                                       .id = (uint16_t)id,
                                       .kind = (uint8_t)layout->builtins[id].kind});
    array_sort(&builtins->list, compare_builtins);
    builtins->size = array_last(&builtins->list)->start + LAST_BUILTIN_BYTES;
    builtins->table = (uint32_t)(8 * first);
}

uint64_t v8_builtins_of_isolate(struct v8_builtins *builtins, uint64_t isolate)
{
    if (!builtins->list.count)
        find_table(builtins, isolate);
    return builtins->list.count ? runtime_read_word(builtins->process, isolate + builtins->table)
                                : 0;
}

/* If ADDRESS is in the original, that starts a little before it, and just as the copy does. */
static void find_original(struct v8_builtins *builtins, uint64_t address)
{
    _cleanup_free_ uint8_t *text = NULL;
    uint64_t end = address - address % SEARCH_STEP_BYTES + SEARCH_STEP_BYTES;

    if (builtins->searched.count >= SEARCHED_MAX || !map_add_key(&builtins->searched, end))
        return;
    text = xmalloc(SEARCH_STEP_BYTES);
    for (; end + builtins->size + SEARCH_STEP_BYTES > address && end > builtins->binary->text_start;
         end -= SEARCH_STEP_BYTES) {
        uint64_t start = end - SEARCH_STEP_BYTES;

        runtime_read(builtins->process, start, text, SEARCH_STEP_BYTES);
        for (size_t at = 0; at < SEARCH_STEP_BYTES; at += sizeof(builtins->first_bytes)) {
            if (memcmp(text + at, builtins->first_bytes, sizeof(builtins->first_bytes)) == 0 &&
                (!builtins->original || start + at < builtins->original))
                builtins->original = start + at;
        }
        /* The first few builtins begin alike. */
        if (builtins->original && builtins->original >= start + 4 * KiB)
            return;
    }
}

uint64_t v8_builtins_around(struct v8_builtins *builtins, uint64_t copy, uint64_t address)
{
    const struct runtime_binary *binary = builtins->binary;

    if (address - copy < builtins->size)
        return copy;
    if (address < binary->text_start || address >= binary->text_end)
        return 0;
    if (!builtins->original && (copy < binary->text_start || copy >= binary->text_end))
        find_original(builtins, address);
    return builtins->original && address - builtins->original < builtins->size ? builtins->original
                                                                               : 0;
}

struct v8_builtin *v8_builtin_at(struct v8_builtins *builtins, uint32_t offset)
{
    size_t low = 0, high = builtins->list.count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (builtins->list.items[middle].start <= offset)
            low = middle;
        else
            high = middle;
    }
    return &builtins->list.items[low];
}

uint64_t v8_builtin_frame(struct v8_builtins *builtins, struct v8_builtin *builtin)
{
    const struct v8_layout *layout = builtins->layout;
    char name[RUNTIME_NAME_MAX];

    if (!builtin->frame)
        builtin->frame =
            runtime_function(builtins->process,
                             text_format(name, sizeof(name), "Builtins_%s",
                                         layout->names + layout->builtins[builtin->id].name),
                             "");
    return builtin->frame;
}

struct v8_return v8_builtin_return(struct v8_builtins *builtins, const struct v8_builtin *builtin,
                                   uint64_t block, uint32_t offset)
{
    uint32_t end = builtin == array_last(&builtins->list) ? builtins->size : builtin[1].start;
    uint64_t known = (uintptr_t)map_get(&builtins->returns, offset);
    size_t size = MIN(end - builtin->start, BUILTIN_MAX_BYTES);
    _cleanup_free_ uint8_t *code = NULL;
    struct v8_return found = {0};

    if (known) {
        memcpy(&found, &known, sizeof(found));
        return found;
    }
    code = xmalloc(size + 1);
    if (!runtime_read(builtins->process, block + builtin->start, code, size))
        return found;
    found = v8_return_of_builtin(code, size, offset - builtin->start);
    /* It will not return, but throw or abort, and for that it has its frame. */
    if (found.place == V8_RETURN_UNKNOWN)
        found = (struct v8_return){.place = V8_RETURN_IN_FRAME, .is_guess = true};
    known = RETURN_IS_KNOWN;
    memcpy(&known, &found, sizeof(found));
    map_put(&builtins->returns, offset, (void *)(uintptr_t)known);
    return found;
}
