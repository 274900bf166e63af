#include "base/error.h"
#include "base/json.h"
#include "base/output.h"
#include "base/text.h"
#include "base/units.h"
#include "commands/command.h"
#include "commands/selection_flags.h"
#include "perfdata/chunk.h"
#include "query/inputs.h"
#include "rewrite/rewrite.h"
#include "views/progress_line.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_LEVEL 3
#define LEVEL_UNSET (-1)

struct options {
    const char *input, *output;
    int level;
    bool uncompressed, unwind;
    struct selection_paths symbol_dirs;
};

static void options_done(struct options *options)
{
    array_free(&options->symbol_dirs.list);
}

static int flag_level(void *field, const char *value)
{
    uint64_t level;
    int r = parse_number(value, 0, CHUNK_LEVEL_MAX, &level);

    if (r >= 0)
        *(int *)field = (int)level;
    return r;
}

static int flag_once(void *field, const char *value)
{
    if (*(const char **)field)
        return fail(-EUSAGE, "it is given twice; convert takes one recording at a time");
    return flag_text(field, value);
}

static const struct flag flags[] = {
    {"input", 'i', "FILE", "a perf.data, a `perf record --threads` folder, or -", flag_once,
     offsetof(struct options, input)},
    {"output", 'o', "FILE", "where to write, or -", flag_text, offsetof(struct options, output)},
    {"level", 'z', "N", "zstd level, 1 to 22; 0 stores chunks as they are (default: 3)", flag_level,
     offsetof(struct options, level)},
    {"uncompressed", 0, NULL, "plain records, for readers that know no compression", flag_switch,
     offsetof(struct options, uncompressed)},
    {"unwind", 0, NULL, "replace the stack copies of --call-graph dwarf by call chains",
     flag_switch, offsetof(struct options, unwind)},
    {"symbol-dir", 0, "DIR", "where else --unwind looks for binaries (may be repeated)",
     flag_path_list, offsetof(struct options, symbol_dirs)},
    {0},
};

static bool names_open_file(const char *path, int fd)
{
    struct stat named, open;

    return stat(path, &named) == 0 && fstat(fd, &open) == 0 && named.st_dev == open.st_dev &&
           named.st_ino == open.st_ino;
}

/* Also by another name, such as /dev/stdout. */
static bool goes_to_stdout(const char *path)
{
    return streq(path, "-") || (!streq(path, "/dev/null") && names_open_file(path, STDOUT_FILENO));
}

static int check_options(const struct invocation *call, const struct options *options)
{
    if (!options->input || !options->output)
        return fail(-EUSAGE, "convert needs an input and an output; give -i FILE and -o FILE");
    if (options->uncompressed && options->level != LEVEL_UNSET)
        return fail(-EUSAGE, "--level and --uncompressed contradict each other; give one");
    if (goes_to_stdout(options->output) && (call->json || isatty(STDOUT_FILENO)))
        return fail(-EUSAGE, "the recording cannot go to standard output %s; give -o FILE",
                    call->json ? "beside --json" : "on a terminal");
    array_for_each (folder, &options->symbol_dirs.list)
        if (access(*folder, X_OK) < 0)
            return fail_errno("cannot use --symbol-dir %s", *folder);
    return 0;
}

/* perf's header is completed last, so what cannot seek is fed from a finished file. */
static int convert(int input_fd, const char *name, struct output *output,
                   const struct rewrite_options *options, struct rewrite_result *ret)
{
    _cleanup_close_ int scratch_fd = -1;
    int r;

    if (!output->direct)
        return rewrite_recording(input_fd, name, output->fd, options, ret);
    r = scratch_file_open(&scratch_fd);
    if (r >= 0)
        r = rewrite_recording(input_fd, name, scratch_fd, options, ret);
    if (r < 0)
        return r;
    return rewrite_copy_out(scratch_fd, output->fd);
}

static void print_json(const struct options *options, const struct rewrite_result *result)
{
    _cleanup_json_ json_object *root = json_new_object();

    json_set_text(root, "path", options->output);
    json_set_uint(root, "samples", result->samples);
    json_set_uint(root, "bytes", result->bytes);
    json_set_uint(root, "stacks_unwound", result->unwound);
    json_set_uint(root, "stacks_truncated", result->truncated);
    json_set_uint(root, "damaged", result->damaged);
    json_print(root);
}

static void print_summary(const struct options *options, const struct rewrite_result *result)
{
    _cleanup_free_ char *path = text_printable(options->output);

    printf("Wrote %s: %s samples, %s", path, format_count(result->samples).text,
           format_size(result->bytes).text);
    if (options->unwind && result->unwound == 0)
        printf("; there was no stack copy to unwind");
    else if (options->unwind)
        printf("; %s stacks unwound, %s of them truncated", format_count(result->unwound).text,
               format_count(result->truncated).text);
    printf(".\n");
}

static int write_output(struct options *options, struct rewrite_result *ret)
{
    _cleanup_(output_done) struct output output = {0};
    _cleanup_close_ int fd = -1;
    int r = input_open(options->input, &fd);

    array_push(&options->symbol_dirs.list, NULL);
    if (r >= 0)
        r = command_open_output(&output, options->output);
    if (r >= 0)
        r = convert(fd, input_name(options->input), &output,
                    &(struct rewrite_options){
                        .observer = progress_line_observer(true),
                        .level = options->level == LEVEL_UNSET ? DEFAULT_LEVEL : options->level,
                        .uncompressed = options->uncompressed,
                        .unwind = options->unwind,
                        .symbol_dirs = options->symbol_dirs.list.items,
                    },
                    ret);
    if (r < 0)
        return r;
    if (ret->damaged > 0 && names_open_file(options->output, fd))
        return fail(-EEXIST,
                    "%s is damaged, and replacing it would lose what could not be read; give -o "
                    "another name",
                    options->output);
    return output_commit(&output);
}

static int run_convert(struct invocation *call)
{
    _cleanup_(options_done) struct options options = {.level = LEVEL_UNSET};
    struct rewrite_result result;
    bool is_piped;
    int r =
        command_parse(call, (const struct flag_group[]){{.flags = flags, .target = &options}, {0}});

    if (r <= 0)
        return r;
    r = check_options(call, &options);
    if (r < 0)
        return r;
    is_piped = goes_to_stdout(options.output);
    r = write_output(&options, &result);
    if (r < 0)
        return r;
    if (call->json)
        print_json(&options, &result);
    else if (!is_piped)
        print_summary(&options, &result);
    return 0;
}

const struct command convert_command = {
    .name = "convert",
    .synopsis = "-i FILE -o FILE [--level N | --uncompressed] [--unwind]",
    .summary = "compress and index any perf.data, or decompress it",
    .details = "`perf script` prints the same for the output as for the input. Examples:\n"
               "  perfctl convert -i perf.data -o small.data --level 19\n"
               "  perfctl convert -i small.data -o plain.data --uncompressed\n"
               "  perf record --call-graph dwarf -o - -- make |\n"
               "      perfctl convert -i - -o make.data --unwind\n",
    .has_json = true,
    .run = run_convert,
};
