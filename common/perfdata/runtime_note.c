#include "perfdata/runtime_note.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"

#include <sys/random.h>

/* The tag is in the path because perf before 6.12 takes maps with one path for one file. */
#define MAP_PATH_START "/perfcomp/"
#define MAP_PATH_FORMAT MAP_PATH_START "%08x/[%s]"

struct build_id runtime_id_new(void)
{
    uint64_t words[3] = {hash_u64((uint64_t)wall_ns()), monotonic_ns()};

    /* Early in a boot the clocks have to do. */
    if (getrandom(words, sizeof(words), GRND_NONBLOCK) < 0)
        words[2] = hash_pair(words[0], words[1]);
    return build_id_from(words, BUILD_ID_MAX);
}

uint32_t runtime_id_tag(const struct build_id *id)
{
    uint32_t tag;

    memcpy(&tag, id->bytes, sizeof(tag));
    return tag;
}

void runtime_map_append(struct buffer *out, uint32_t pid, enum language language,
                        const struct build_id *id, uint64_t time_ns)
{
    char path[64];
    struct record_map map = {
        .pid = pid,
        .start = runtime_frame_of(language, 0),
        .length = RUNTIME_MAP_LENGTH,
        .offset = runtime_frame_of(language, 0) - RUNTIME_FRAMES_START,
        .path = text_format(path, sizeof(path), MAP_PATH_FORMAT, runtime_id_tag(id),
                            language_name(language)),
        .id = *id,
    };

    record_append_map(out, &map, time_ns);
}

enum language runtime_map_language(const struct parsed_mmap *map)
{
    enum language language = runtime_frame_language(map->start);

    return map->start == runtime_frame_of(language, 0) && map->length == RUNTIME_MAP_LENGTH &&
                   map->id.size && text_after_prefix(map->path, MAP_PATH_START) &&
                   language < LANGUAGE_COUNT
               ? language
               : LANGUAGE_NONE;
}

/* The text is the name, a blank and the file. In place of a line, the address has the name's
 * length.
 */
void runtime_note_append(struct buffer *out, const struct runtime_note *note, uint64_t time_ns)
{
    _cleanup_free_ char *text =
        xasprintf("%.*s %s", (int)note->name_length, note->name, note->file);

    record_append_note(out, NOTE_RUNTIME_FUNCTION, 0, note->frame | note->name_length, note->tag,
                       text, time_ns);
}

bool runtime_note_parse(uint64_t address, uint32_t length, const char *text,
                        struct runtime_note *ret)
{
    size_t name_length = address % RUNTIME_FUNCTION_LENGTH;

    if (!is_runtime_frame(address) || !name_length || name_length >= strlen(text) ||
        runtime_frame_function(address) < RUNTIME_FUNCTION_FIRST)
        return false;
    *ret = (struct runtime_note){length, address - name_length, text, name_length,
                                 text + name_length + 1};
    return true;
}
