#include "commands/analysis.h"

#include "web/flame.h"

static const struct flag flame_flags[] = {
    {"output", 'o', "FILE", "where to write the page (default: flame.html)", flag_text, 0},
    {0},
};

static int write_page(const struct selection *selection, enum path_root root, const char *path,
                      bool json)
{
    _cleanup_(profile_freep) struct profile *profile = NULL;
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_(output_done) struct output output = {0};
    _cleanup_free_ char *title = NULL;
    int r = result_open(&output, path, "a web page");

    if (r < 0)
        return r;
    r = analysis_query(
        selection,
        (struct query_request){.dimensions = FLAME_DIMENSIONS | path_root_dimensions(root)},
        flame_step_for, &profile);
    if (r < 0)
        return r;
    title = analysis_title(selection, profile);
    summary_add_profile(&summary, profile);
    flame_write(
        &(struct flame){.title = title, .summary = &summary, .profile = profile, .root = root},
        output.stream);
    return json ? result_commit_json(&output, profile) : result_commit(&output, path, &summary);
}

static int run_flame(struct invocation *call)
{
    _cleanup_(analysis_done) struct analysis analysis = {0};
    const char *path = "flame.html";
    enum path_root root = PATH_ROOT_THREAD;
    const struct flag_group groups[] = {
        {.flags = flame_flags, .target = &path}, {.flags = root_flags, .target = &root}, {0}};
    int r = analysis_parse(&analysis, call, groups);

    if (r <= 0)
        return r;
    r = result_check_page_path(path);
    if (r >= 0)
        r = result_check_json(path, call->json);
    if (r < 0)
        return r;
    selection_prepare_root(&analysis.selection, root);
    r = analysis_attach(&analysis, call);
    if (r < 0)
        return r;
    return write_page(&analysis.selection, root, path, call->json);
}

const struct command flame_command = {
    .name = "flame",
    .synopsis = "[NAME | -i PATH...] [WINDOW] [FILTER] [-o FILE.html]",
    .summary = "write a flame graph with a timeline, as one web page",
    .details = KINDS_HELP "The page needs no network. Press ? in it for its keys.\n"
                          "\n"
                          "Examples:\n"
                          "  perfctl flame --around 03:12\n"
                          "  perfctl flame -i perf.data -o build.html\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_flame,
};
