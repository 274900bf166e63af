/* perfctl: finds the command, runs it, and reports its failure. */
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "commands/command.h"
#include "config.h"

#include <signal.h>
#include <stdio.h>

#define SUMMARY_COLUMN 13

/* Every command, in the order of --help. */
static const struct {
    const struct command *command;
    const char *heading; /* of the group that begins here */
} commands[] = {
    {&start_command, "Recording"}, {&stop_command, NULL},
    {&rotate_command, NULL},       {&status_command, NULL},
    {&remove_command, NULL},       {&reload_command, NULL},
    {&doctor_command, NULL},       {&list_command, "Stored data"},
    {&snapshot_command, NULL},     {&verify_command, NULL},
    {&convert_command, NULL},      {&why_command, "Analysis"},
    {&report_command, NULL},       {&top_command, NULL},
    {&timeline_command, NULL},     {&flame_command, NULL},
    {&diff_command, NULL},         {&serve_command, NULL},
    {&export_command, NULL},       {&metrics_command, "Monitoring"},
    {&trigger_command, NULL},
};

static void print_help(void)
{
    flags_print_text("Usage: perfctl COMMAND [NAME] [FLAGS]\n\n"
                     "Control perfcompd, and read what it recorded.\n"
                     "NAME is a session, 'default' if left out.\n");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (commands[i].heading)
            printf("\n%s:\n", commands[i].heading);
        flags_print_entry(commands[i].command->name, SUMMARY_COLUMN, commands[i].command->summary);
    }
    flags_print_text("\nEvery command takes --socket PATH and --store DIR.\n"
                     "See 'perfctl COMMAND --help' for the rest, and --version.\n");
}

/* Other tools' words, for which the nearest spelling would mislead. NULL if WORD is none. */
static const char *translate(const char *word)
{
    static const char *const pairs[][2] = {
        {"record", "start"},  {"script", "export"},     {"ls", "list"},      {"rm", "remove"},
        {"delete", "remove"}, {"version", "--version"}, {"-v", "--version"}, {"-V", "--version"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
        if (streq(pairs[i][0], word))
            return pairs[i][1];
    return NULL;
}

/* NEAREST is the command whose name is most like WORD, or NULL. */
static int fail_for_command(const char *word, const char *nearest)
{
    struct suggestion flag = {.typed = word + strspn(word, "-")};
    const char *meant = translate(word) ?: nearest;

    suggestion_offer(&flag, "help");
    suggestion_offer(&flag, "version");
    if (meant)
        return fail(-EUSAGE, "unknown command '%s'; did you mean '%s'?", word, meant);
    if (flag.nearest && flag.distance <= 1)
        return fail(-EUSAGE, "unknown command '%s'; did you mean '--%s'?", word, flag.nearest);
    if (word[0] == '-')
        return fail(-EUSAGE, "%s cannot come before the command; see 'perfctl --help'", word);
    return fail(-EUSAGE, "unknown command '%s'; see 'perfctl --help'", word);
}

static int find_command(const char *name, const struct command **ret)
{
    struct suggestion suggestion = {.typed = name};

    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        if (streq(commands[i].command->name, name)) {
            *ret = commands[i].command;
            return 0;
        }
        suggestion_offer(&suggestion, commands[i].command->name);
    }
    return fail_for_command(name, name[0] == '-' ? NULL : suggestion.nearest);
}

/* The common flags may come before the command. Returns the place of the first other word. */
static int skip_common_flags(int argc, char **argv)
{
    int at = 1;

    while (at < argc) {
        if (streq(argv[at], "--socket") || streq(argv[at], "--store"))
            at += 2;
        else if (text_after_prefix(argv[at], "--socket=") ||
                 text_after_prefix(argv[at], "--store=") || streq(argv[at], "--json"))
            at++;
        else
            break;
    }
    return at;
}

static int run_command(const char *name, int argc, char **argv)
{
    struct invocation call = {.argc = argc, .argv = argv};
    int r = find_command(name, &call.command);

    return r < 0 ? r : call.command->run(&call);
}

static int run(int argc, char **argv)
{
    int at = skip_common_flags(argc, argv);
    char *word = at < argc ? argv[at] : NULL;

    if (!word)
        return fail(-EUSAGE, "no command was given; try 'perfctl status', or see 'perfctl --help'");
    if (streq(word, "help") && at + 1 < argc && !streq(argv[at + 1], "help"))
        return run_command(argv[at + 1], 2, (char *[]){argv[0], "--help", NULL});
    if (streq(word, "help") || streq(word, "--help") || streq(word, "-h")) {
        print_help();
        return 0;
    }
    if (streq(word, "--version")) {
        printf("perfctl %s\n", PERFCOMP_VERSION);
        return 0;
    }

    memmove(argv + 2, argv + 1, (size_t)(at - 1) * sizeof(*argv));
    argv[1] = word;
    return run_command(word, argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
    int r;

    /* A file size limit must fail the write, so that the unfinished file is cleaned up. */
    signal(SIGXFSZ, SIG_IGN);
    r = run(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && r >= 0)
        r = fail_errno("cannot write to standard output");
    if (r >= 0)
        return r;
    log_error("%s", error_text(r));
    return error_exit_status(r);
}
