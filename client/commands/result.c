#include "commands/analysis.h"

#include "base/error.h"
#include "base/text.h"

#include <unistd.h>

int result_open(struct output *output, const char *path, const char *what)
{
    if (what && output_is_stdout(path) && isatty(STDOUT_FILENO))
        return fail(-EUSAGE, "%s is not for a terminal; name a file with -o, or use a pipe", what);
    return command_open_output(output, path);
}

int result_commit(struct output *output, const char *path, struct summary *summary)
{
    struct terminal terminal = terminal_describe(output->direct ? stderr : stdout);
    _cleanup_free_ char *printable = text_printable(path);
    int r = output_commit(output);

    if (r < 0)
        return r;
    if (!streq(path, "-"))
        labels_set(&summary->facts, "Wrote", printable);
    summary_print(summary, &terminal);
    return 0;
}

int result_commit_json(struct output *output, const struct profile *profile)
{
    _cleanup_json_ json_object *object = json_new_object();
    int r = output_commit(output);

    if (r < 0)
        return r;
    json_set_text(object, "path", output->path);
    summary_set_json(object, profile);
    json_print(object);
    return 0;
}

int result_check_json(const char *path, bool json)
{
    if (json && output_is_stdout(path))
        return fail(-EUSAGE,
                    "--json and the result both need standard output; name a file with -o");
    return 0;
}

int result_check_page_path(const char *path)
{
    static const char *const pictures[] = {".svg", ".png", ".pdf"};

    for (size_t i = 0; i < ARRAY_SIZE(pictures); i++)
        if (text_has_suffix(path, pictures[i]))
            return fail(-EUSAGE,
                        "cannot write %s: the flame graph is a web page; name it FILE.html", path);
    return 0;
}
