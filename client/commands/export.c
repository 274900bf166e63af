#include "commands/analysis.h"

#include "base/error.h"
#include "base/text.h"
#include "export/folded.h"
#include "export/jsonl.h"
#include "export/otlp.h"
#include "export/pprof.h"

#include <limits.h>

#define FORMAT_NAMES "folded, pprof, otlp or jsonl"

struct format {
    const char *name;
    const char *binary; /* what to call it if it is no text */
    struct query_request request;
    int (*write)(const struct profile *profile, FILE *out);
};

struct export_options {
    const struct format *format;
    const char *path;
    enum path_root root;
};

static int write_folded(const struct profile *profile, FILE *out)
{
    folded_write(profile, out);
    return 0;
}

static int write_jsonl(const struct profile *profile, FILE *out)
{
    jsonl_write(profile, out);
    return 0;
}

/* A failed write shows when the output is committed. */
static int write_pprof_part(void *out, const struct buffer *gzipped,
                            __attribute__((unused)) size_t uncompressed_size)
{
    fwrite(gzipped->data, 1, gzipped->size, out);
    return 0;
}

static int write_pprof(const struct profile *profile, FILE *out)
{
    return pprof_encode(profile, &(struct pprof_options){0}, write_pprof_part, out);
}

static int write_otlp(const struct profile *profile, FILE *out)
{
    _cleanup_(buffer_done) struct buffer request = {0};

    otlp_encode_all(profile, &request);
    if (request.size > INT_MAX)
        return fail(-EFBIG, "the profile is too large for OTLP's format; narrow the window");
    fwrite(request.data, 1, request.size, out);
    return 0;
}

static const struct format formats[] = {
    {"folded", NULL, {.dimensions = FOLDED_DIMENSIONS}, write_folded},
    {"jsonl", NULL, {.dimensions = JSONL_DIMENSIONS, .step_ns = JSONL_STEP_NS}, write_jsonl},
    {"pprof", "gzipped pprof", {.dimensions = PPROF_DIMENSIONS}, write_pprof},
    {"otlp",
     "binary OTLP",
     {.dimensions = PROFILE_ADDRESSES | PROFILE_BY_PID | PROFILE_BY_PROCESS_NAME |
                    PROFILE_BY_THREAD_NAME | PROFILE_BY_CGROUP | PROFILE_BY_HOST |
                    PROFILE_BY_SESSION | PROFILE_BY_WAIT | PROFILE_BY_WAKER | PROFILE_TOTALS},
     write_otlp},
};

static int set_format(void *field, const char *value)
{
    struct suggestion suggestion = {.typed = value};

    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        if (streq(formats[i].name, value)) {
            *(const struct format **)field = &formats[i];
            return 0;
        }
        suggestion_offer(&suggestion, formats[i].name);
    }
    if (suggestion.nearest)
        return fail(-EUSAGE, "unknown format '%s'; did you mean '%s'?", value, suggestion.nearest);
    return fail(-EUSAGE, "unknown format '%s'; use " FORMAT_NAMES, value);
}

static const struct flag export_flags[] = {
    {"format", 0, "folded|pprof|otlp|jsonl", "what to write", set_format,
     offsetof(struct export_options, format)},
    {"output", 'o', "FILE", "where to write (default: standard output)", flag_text,
     offsetof(struct export_options, path)},
    {0},
};

static int write_export(const struct selection *selection, const struct export_options *options,
                        bool json)
{
    _cleanup_(profile_freep) struct profile *profile = NULL;
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_(output_done) struct output output = {0};
    struct query_request request = options->format->request;
    int r = result_open(&output, options->path, options->format->binary);

    if (r < 0)
        return r;
    request.dimensions |= path_root_dimensions(options->root);
    r = analysis_query(selection, request, NULL, &profile);
    if (r < 0)
        return r;
    r = options->format->write(profile, output.stream);
    if (r < 0)
        return r;
    if (json)
        return result_commit_json(&output, profile);
    analysis_summarise(&summary, selection, profile);
    return result_commit(&output, options->path, &summary);
}

static int run_export(struct invocation *call)
{
    _cleanup_(analysis_done) struct analysis analysis = {0};
    struct export_options options = {.path = "-"};
    const struct flag_group groups[] = {{.flags = export_flags, .target = &options},
                                        {.flags = root_flags, .target = &options.root},
                                        {0}};
    int r = analysis_parse(&analysis, call, groups);

    if (r <= 0)
        return r;
    if (!options.format)
        return fail(-EUSAGE, "export needs a format; add --format " FORMAT_NAMES);
    selection_prepare_root(&analysis.selection, options.root);
    r = result_check_json(options.path, call->json);
    if (r >= 0)
        r = analysis_attach(&analysis, call);
    if (r < 0)
        return r;
    return write_export(&analysis.selection, &options, call->json);
}

const struct command export_command = {
    .name = "export",
    .synopsis = "[NAME | -i PATH...] [WINDOW] [FILTER] --format FORMAT [-o FILE]",
    .summary = "write folded stacks, pprof, OTLP or JSON Lines",
    .details = KINDS_HELP "Examples:\n"
                          "  perfctl export --last 1h --format pprof -o cpu.pb.gz\n"
                          "  perfctl export --unit nginx --format folded > nginx.folded\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_export,
};
