#include "symbols/runtime_symbols.h"

#include "base/text.h"
#include "perfdata/runtime_note.h"
#include "symbols/store.h"

struct function_name {
    uint64_t frame;
    char *name;
};

struct function_names {
    ARRAY(struct function_name) list;
    size_t saved; /* one more than were in the last file, or 0 */
    bool saved_is_partial;
    uint64_t saved_bytes;
};

void runtime_symbols_done(struct runtime_symbols *symbols)
{
    map_for_each (slot, &symbols->by_tag) {
        struct function_names *names = slot->value;

        array_for_each (function, &names->list)
            free(function->name);
        array_free(&names->list);
        free(names);
    }
    map_done(&symbols->by_tag);
    intern_done(&symbols->ids);
}

static struct function_names *names_of(struct runtime_symbols *symbols, uint32_t tag)
{
    if (!map_get(&symbols->by_tag, tag))
        map_put(&symbols->by_tag, tag, xnew(struct function_names));
    return map_get(&symbols->by_tag, tag);
}

void runtime_symbols_add(struct runtime_symbols *symbols, struct cursor records)
{
    struct runtime_note function;
    struct raw_record record;
    struct record_note note;
    struct parsed_mmap map;

    while (raw_record_next(&records, &record) > 0) {
        if (raw_record_map(&record, &map) && runtime_map_language(&map)) {
            intern_add(&symbols->ids, &map.id, sizeof(map.id));
            names_of(symbols, runtime_id_tag(&map.id));
        } else if (raw_record_note(&record, &note) && note.type == NOTE_RUNTIME_FUNCTION &&
                   runtime_note_parse(note.address, note.length, note.name, &function)) {
            struct function_names *names = names_of(symbols, function.tag);

            array_push(&names->list,
                       (struct function_name){function.frame,
                                              xstrndup(function.name, function.name_length)});
        }
    }
}

void runtime_symbols_add_segment(struct runtime_symbols *symbols, const struct segment *segment)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    struct cursor records;

    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.kind == CHUNK_CONTEXT &&
            segment_read_records(segment, chunk, &decoder, &records) >= 0)
            runtime_symbols_add(symbols, records);
}

bool runtime_symbols_have(const struct runtime_symbols *symbols, const struct build_id *id)
{
    return intern_find(&symbols->ids, id, sizeof(*id)) != INTERN_ABSENT;
}

static void add_symbol(struct symtab *table, uint64_t frame, const char *name)
{
    symtab_add_named(table, frame - RUNTIME_FRAMES_START, RUNTIME_FUNCTION_LENGTH, name,
                     SYMBOL_GLOBAL);
}

static void fill_table(struct symtab *table, const struct function_names *names)
{
    char unnamed[32];

    array_push(&table->code, (struct elf_segment){.address = RUNTIME_MAP_LENGTH,
                                                  .offset = RUNTIME_MAP_LENGTH,
                                                  .size = (LANGUAGE_COUNT - 1) * RUNTIME_MAP_LENGTH,
                                                  .executable = true});
    for (enum language language = LANGUAGE_NONE + 1; language < LANGUAGE_COUNT; language++) {
        add_symbol(table, runtime_frame_of(language, RUNTIME_FUNCTION_TRUNCATED),
                   TRUNCATED_MAP_NAME);
        add_symbol(
            table, runtime_frame_of(language, RUNTIME_FUNCTION_UNNAMED),
            text_format(unnamed, sizeof(unnamed), RUNTIME_UNNAMED_FORMAT, language_name(language)));
    }
    array_for_each (function, &names->list)
        add_symbol(table, function->frame, function->name);
    symtab_finish(table);
}

static struct stored_target target_of(const struct build_id *id, int store_fd, bool is_partial)
{
    return (struct stored_target){.store_fd = store_fd,
                                  .id = *id,
                                  .kind = SYMBOL_FILE_ELF,
                                  .machine = EM_NONE,
                                  .is_partial = is_partial,
                                  .max_bytes = UINT64_MAX};
}

int runtime_symbols_save(struct runtime_symbols *symbols, int store_fd, bool is_partial,
                         uint64_t room, uint64_t *ret_growth)
{
    *ret_growth = 0;
    for (uint32_t i = 0; i < intern_count(&symbols->ids); i++) {
        const struct build_id *id = intern_data(&symbols->ids, i);
        struct function_names *names = names_of(symbols, runtime_id_tag(id));
        struct stored_target target = target_of(id, store_fd, is_partial);
        _cleanup_(symtab_done) struct symtab table = {0};
        uint64_t bytes;
        int r;

        if (names->saved == names->list.count + 1 && names->saved_is_partial == is_partial)
            continue;
        fill_table(&table, names);
        target.max_bytes = names->saved_bytes + MIN(room - *ret_growth, SYMTAB_POSITION_MAX);
        r = stored_write(&table, &target, &bytes);
        if (r < 0)
            return r;
        *ret_growth += bytes - MIN(bytes, names->saved_bytes);
        names->saved_bytes = bytes;
        names->saved = names->list.count + 1;
        names->saved_is_partial = is_partial;
    }
    return 0;
}

int runtime_symbols_open(const struct runtime_symbols *symbols, const struct build_id *id,
                         int *ret_fd)
{
    struct stored_target target = target_of(id, -1, true);
    _cleanup_(symtab_done) struct symtab table = {0};

    fill_table(&table, map_get(&symbols->by_tag, runtime_id_tag(id)));
    return stored_write_to_memory(&table, &target, ret_fd);
}
