/*
 * Saves and resolves symbols without a daemon, so that tests can ask about every byte of a binary.
 *
 *     symbols-tool save SYMBOLS FILE ROOT PATH [OFFSET...]
 *                                                 prints the id that FILE goes by; "#" marks a key
 *     symbols-tool save-inlines SYMBOLS FILE ROOT PATH [OFFSET...]
 *                                                 the same, with the inlined functions there
 *     symbols-tool names|inlined|lines ID PATH [DIR...]
 *                                                 reads offsets, and prints a JSON array for each
 */
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "symbols/claim.h"
#include "symbols/debug_file.h"
#include "symbols/resolver.h"
#include "symbols/save_inlines.h"

static int save_inlines(const struct symbol_save_request *request,
                        const struct sampled_offsets *offsets)
{
    struct inline_regions regions = {0};
    struct inlines_saved saved;

    for (uint32_t i = 0; i < offsets->count; i++)
        inline_regions_add(&regions, offsets->items[i] / INLINE_REGION_BYTES);
    if (!offsets->count)
        memset(&regions, 0xff, sizeof(regions));
    return inlines_save(request, &regions, &saved);
}

static int save(bool with_inlines, char **arguments)
{
    _cleanup_close_ int store_fd = open(arguments[0], O_RDONLY | O_DIRECTORY);
    _cleanup_close_ int root_fd = open(arguments[2], O_PATH | O_DIRECTORY);
    _cleanup_(opened_elf_done) struct opened_elf binary = {0};
    struct symbol_save_request request = {.store_fd = store_fd,
                                          .root_fd = root_fd,
                                          .host_root_fd = -1,
                                          .path = arguments[3],
                                          .max_bytes = GiB};
    struct sampled_offsets offsets = {0};
    struct symbols_saved saved;
    int r = 0;

    if (!opened_elf_adopt(&binary, open(arguments[1], O_RDONLY)))
        return fail(-ENOEXEC, "%s is no ELF file", arguments[1]);
    request.binary = binary.file;
    request.id = binary.file->build_id;
    if (request.id.size)
        r = symbol_claim_binary(store_fd, binary.file);
    if (r == 0)
        r = elf_file_content_key(binary.file, &request.id);
    if (r < 0)
        return r;
    printf("%s%s\n", request.id.is_content_key ? "#" : "", build_id_hex(&request.id).text);
    for (char **offset = arguments + 4; *offset && offsets.count < SAMPLED_OFFSETS_MAX; offset++)
        offsets.items[offsets.count++] = (uint32_t)strtoul(*offset, NULL, 0);
    request.offsets = offsets.count ? &offsets : NULL;
    r = symbols_save(&request, &saved);
    return r >= 0 && with_inlines ? save_inlines(&request, &offsets) : r;
}

static void print_frames(struct resolver_binary *binary, uint64_t offset)
{
    _cleanup_json_ json_object *list = json_new_array();
    struct resolved_frame frames[RESOLVER_FRAMES_MAX];
    size_t count = resolver_lookup(binary, offset, frames);

    for (size_t i = 0; i < count; i++) {
        json_object *frame = json_append(list, json_new_object());

        json_set_text(frame, "name", frames[i].name);
        json_set_text(frame, "file", frames[i].source_file);
        json_set_uint(frame, "line", frames[i].source_line);
    }
    json_print(list);
}

static int resolve(unsigned options, char **arguments)
{
    _cleanup_(resolver_freep) struct resolver *resolver = resolver_new(options);
    struct recorded_file file = {.path = arguments[1]};
    bool is_key = arguments[0][0] == '#';
    char line[32];

    if (!build_id_from_hex(arguments[0] + is_key, &file.id))
        return fail(-EUSAGE, "%s is no id", arguments[0]);
    file.id.is_content_key = is_key;
    for (char **directory = arguments + 2; *directory; directory++) {
        int r = resolver_add_directory(resolver, *directory);

        if (r < 0)
            return r;
    }
    while (fgets(line, sizeof(line), stdin))
        print_frames(resolver_binary(resolver, &file), strtoull(line, NULL, 0));
    return 0;
}

int main(int argc, char **argv)
{
    int r = -EUSAGE;

    if (argc >= 6 && text_after_prefix(argv[1], "save"))
        r = save(streq(argv[1], "save-inlines"), argv + 2);
    else if (argc >= 4)
        r = resolve(RESOLVE_FOR_PERSON | (streq(argv[1], "lines") ? RESOLVE_LINES : 0) |
                        (streq(argv[1], "names") ? 0 : RESOLVE_INLINED),
                    argv + 2);
    if (r < 0)
        log_error("%s", error_text(r));
    return error_exit_status(r);
}
