#include "config/flags.h"

#include "base/array.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "config.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The layout of --help. */
#define FLAG_COLUMN 32
#define NARROW_COLUMN 8
#define TEXT_WIDTH_MIN 36
#define WRITTEN_WIDTH 80 /* of the lines of notes in the source */

enum {
    OPTION_ARGUMENT = 1, /* what getopt returns for a word that is no flag */
    OPTION_HELP = 'h',
    OPTION_VERSION = 256,
    OPTION_FIRST_FLAG,
};

struct choice {
    const struct flag_group *group;
    const struct flag *flag;
};

struct parser {
    const struct usage *usage;
    char help_command[64];
    ARRAY(struct choice) choices; /* in the order of `options` */
    ARRAY(struct option) options;
    struct buffer letters;
    int argc;
    char **argv;
    size_t n_arguments;
};

int flag_switch(void *field, const char *value)
{
    if (value)
        return parse_boolean(value, field);
    *(bool *)field = true;
    return 0;
}

int flag_text(void *field, const char *value)
{
    if (!value[0])
        return fail(-EUSAGE, "the value is empty; give one, or leave it out");
    *(const char **)field = value;
    return 0;
}

int flag_count(void *field, const char *value)
{
    return parse_number(value, 1, UINT32_MAX, field);
}

int flag_size(void *field, const char *value)
{
    return parse_size(value, field);
}

int flag_duration(void *field, const char *value)
{
    uint64_t ns;
    int r = parse_duration(value, &ns);

    if (r < 0)
        return r;
    if (ns == 0)
        return fail(-EUSAGE, "'%s' is no time at all; give a duration such as 90s or 5m", value);
    *(uint64_t *)field = ns;
    return 0;
}

static bool names_match(const char *name, const char *typed)
{
    for (; *name; name++, typed++)
        if (*name != (*typed == '_' ? '-' : tolower((unsigned char)*typed)))
            return false;
    return !*typed;
}

const struct flag *flag_find(const struct flag *flags, const char *name)
{
    for (; flags->name; flags++)
        if (names_match(flags->name, name))
            return flags;
    return NULL;
}

int flag_group_set(const struct flag_group *group, const struct flag *flag, const char *value)
{
    if (group->set)
        return group->set(group->target, flag, value);
    return flag->set((char *)group->target + flag->offset, value);
}

static size_t help_width(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_col == 0)
        return SIZE_MAX; /* whole lines, for grep */
    return MIN(size.ws_col, 100U);
}

/* The cursor is at column AT. Further lines begin at INDENT. */
static void print_wrapped(const char *text, size_t at, size_t indent)
{
    _cleanup_(buffer_done) struct buffer lines = {0};

    text_append_wrapped(&lines, text, at, indent, help_width());
    puts(buffer_text(&lines));
}

static bool is_prose(const char *line)
{
    return line[0] != '\0' && line[0] != ' ' && line[0] != '\n';
}

void flags_print_text(const char *text)
{
    _cleanup_free_ char *copy = xstrdup(text);
    bool rewrap = help_width() < WRITTEN_WIDTH;

    for (char *rest = copy; rest && *rest;) {
        char *line = strsep(&rest, "\n");

        while (rewrap && is_prose(line) && rest && is_prose(rest))
            strsep(&rest, "\n")[-1] = ' ';
        if (is_prose(line))
            print_wrapped(line, 0, 0);
        else
            puts(line);
    }
}

void flags_print_entry(const char *term, size_t column, const char *text)
{
    size_t at = 2 + strlen(term);

    if (column + TEXT_WIDTH_MIN > help_width())
        column = NARROW_COLUMN;
    printf("  %s", term);
    if (at + 2 > column) {
        putchar('\n');
        at = 0;
    }
    printf("%*s", (int)(column - at), "");
    print_wrapped(text, column, column);
}

static void print_flag(const struct flag *flag)
{
    char letter[] = {'-', flag->letter, ',', 0}, term[96];

    text_format(term, sizeof(term), "%3s --%s%s%s", flag->letter ? letter : "", flag->name,
                flag->value ? " " : "", flag->value ? flag->value : "");
    flags_print_entry(term, FLAG_COLUMN, flag->help);
}

static void print_options(const struct flag_group *groups)
{
    printf("\nOptions:\n");
    for (const struct flag_group *group = groups; group && group->flags; group++)
        for (const struct flag *flag = group->flags; !group->title && flag->name; flag++)
            print_flag(flag);
    print_flag(&(struct flag){.name = "help", .letter = 'h', .help = "show this help"});
    print_flag(&(struct flag){.name = "version", .help = "show the version"});
}

static void print_help(const struct usage *usage, const struct flag_group *groups)
{
    char line[512];

    text_format(line, sizeof(line), "Usage: %s%s%s %s", usage->program, usage->command ? " " : "",
                usage->command ? usage->command : "", usage->synopsis ? usage->synopsis : "");
    print_wrapped(line, 0, NARROW_COLUMN);
    putchar('\n');
    text_format(line, sizeof(line), "%c%s.", toupper((unsigned char)usage->summary[0]),
                usage->summary + 1);
    print_wrapped(line, 0, 0);

    for (const struct flag_group *group = groups; group && group->flags; group++) {
        if (!group->title)
            continue;
        printf("\n%s:\n", group->title);
        for (const struct flag *flag = group->flags; flag->name; flag++)
            print_flag(flag);
    }
    print_options(groups);
    if (usage->details) {
        putchar('\n');
        flags_print_text(usage->details);
    }
}

static bool value_is_optional(const struct flag *flag)
{
    return flag->value && streq(flag->value, FLAG_YES_OR_NO);
}

static void parser_add(struct parser *parser, const struct flag_group *group,
                       const struct flag *flag)
{
    bool needs_value = flag->value && !value_is_optional(flag);

    array_push(&parser->options,
               (struct option){flag->name, needs_value ? required_argument : optional_argument,
                               NULL, OPTION_FIRST_FLAG + (int)parser->choices.count});
    array_push(&parser->choices, (struct choice){group, flag});
    if (flag->letter)
        buffer_printf(&parser->letters, "%c%s", flag->letter, needs_value ? ":" : "");
}

static void parser_init(struct parser *parser, const struct flag_group *groups)
{
    const struct usage *usage = parser->usage;

    text_format(parser->help_command, sizeof(parser->help_command), "%s%s%s --help", usage->program,
                usage->command ? " " : "", usage->command ? usage->command : "");
    /* Words come back in order, and a missing value is told apart from an unknown flag. */
    buffer_append_text(&parser->letters, "-:h");
    for (const struct flag_group *group = groups; group && group->flags; group++)
        for (const struct flag *flag = group->flags; flag->name; flag++)
            parser_add(parser, group, flag);
    array_push(&parser->options, (struct option){"help", no_argument, NULL, OPTION_HELP});
    array_push(&parser->options, (struct option){"version", no_argument, NULL, OPTION_VERSION});
    array_push(&parser->options, (struct option){0});
}

static void parser_done(struct parser *parser)
{
    array_free(&parser->choices);
    array_free(&parser->options);
    buffer_done(&parser->letters);
}

/* getopt takes abbreviations, which a later release's new flag would break; so they are refused. */
static int check_long_flag(const struct parser *parser, const char *word)
{
    _cleanup_free_ char *typed = xstrndup(word + 2, strcspn(word + 2, "="));
    struct suggestion suggestion = {.typed = typed};
    const char *completion = NULL;

    for (const struct option *option = parser->options.items; option && option->name; option++) {
        if (streq(option->name, typed))
            return 0;
        if (!completion && text_after_prefix(option->name, typed))
            completion = option->name;
        suggestion_offer(&suggestion, option->name);
    }
    if (suggestion.nearest || completion)
        return fail(-EUSAGE, "unknown flag --%s; did you mean --%s?", typed,
                    suggestion.nearest ? suggestion.nearest : completion);
    return fail(-EUSAGE, "unknown flag --%s; see '%s'", typed, parser->help_command);
}

/* getopt would take "-unit" for -u with the value "nit". */
static int check_short_flag(const struct parser *parser, const char *word)
{
    _cleanup_free_ char *typed = xstrndup(word + 1, strcspn(word + 1, "="));

    array_for_each (option, &parser->options)
        if (option->name && option->val != OPTION_HELP && streq(option->name, typed))
            return fail(-EUSAGE, "unknown flag -%s; did you mean --%s?", typed, typed);
    return 0;
}

static int check_spelling(const struct parser *parser, const char *word)
{
    if (text_after_prefix(word, "--"))
        return check_long_flag(parser, word);
    return word[0] == '-' ? check_short_flag(parser, word) : 0;
}

static const struct choice *find_choice(const struct parser *parser, int option)
{
    array_for_each (choice, &parser->choices)
        if (option == choice->flag->letter ||
            option == OPTION_FIRST_FLAG + (choice - parser->choices.items))
            return choice;
    return NULL;
}

static int take_flag(struct parser *parser, const struct choice *choice, const char *value)
{
    const struct flag *flag = choice->flag;
    bool ignored;
    int r;

    if (value && !flag->value && flag->set != flag_switch)
        return fail(-EUSAGE, "--%s takes no value; leave out '=%s'", flag->name, value);
    /* Otherwise "--idle no" would switch idle on, for a session named "no". */
    if (!value && value_is_optional(flag) && optind < parser->argc &&
        parse_boolean(parser->argv[optind], &ignored) >= 0)
        value = parser->argv[optind++];

    r = flag_group_set(choice->group, flag, value);
    return r < 0 ? fail_context(r, "--%s", flag->name) : 0;
}

static int take_argument(struct parser *parser, char *word)
{
    if (parser->n_arguments == parser->usage->max_arguments)
        return fail(-EUSAGE, "unexpected argument '%s'; see '%s'", word, parser->help_command);
    /* getopt has passed this place already. */
    parser->argv[1 + parser->n_arguments++] = word;
    return 0;
}

static int take_option(struct parser *parser, int option, const char *word)
{
    const struct choice *choice = find_choice(parser, option == ':' ? optopt : option);

    if (option == OPTION_ARGUMENT)
        return take_argument(parser, optarg);
    if (!choice && word[1] != '-')
        return fail(-EUSAGE, "unknown flag -%c; see '%s'", optopt, parser->help_command);
    if (!choice)
        return fail(-EUSAGE, "cannot understand '%s'; see '%s'", word, parser->help_command);
    if (option == ':')
        return fail(-EUSAGE, "--%s needs a value; write --%s %s", choice->flag->name,
                    choice->flag->name, choice->flag->value);
    return take_flag(parser, choice, optarg);
}

static int parser_run(struct parser *parser, const struct flag_group *groups)
{
    int r = 0;

    optind = 0; /* makes getopt begin anew */
    while (r >= 0 && MAX(optind, 1) < parser->argc) {
        const char *word = parser->argv[MAX(optind, 1)];
        int option = getopt_long(parser->argc, parser->argv, buffer_text(&parser->letters),
                                 parser->options.items, NULL);

        if (option < 0)
            break;
        r = check_spelling(parser, word);
        if (r < 0)
            return r;
        if (option == OPTION_HELP)
            print_help(parser->usage, groups);
        else if (option == OPTION_VERSION)
            printf("%s %s\n", parser->usage->program, PERFCOMP_VERSION);
        if (option == OPTION_HELP || option == OPTION_VERSION)
            return FLAGS_ANSWERED;
        r = take_option(parser, option, word);
    }
    for (int i = MAX(optind, 1); r >= 0 && i < parser->argc; i++)
        r = take_argument(parser, parser->argv[i]);
    return r < 0 ? r : FLAGS_PARSED;
}

int flags_parse(const struct usage *usage, const struct flag_group *groups, int argc, char **argv,
                struct arguments *ret)
{
    _cleanup_(parser_done) struct parser parser = {.usage = usage, .argc = argc, .argv = argv};
    int r;

    parser_init(&parser, groups);
    r = parser_run(&parser, groups);
    if (ret)
        *ret = (struct arguments){.items = argv + 1, .count = parser.n_arguments};
    return r;
}

static const char *flag_or_environment(const char *flag_value, const char *variable)
{
    const char *value = flag_value ? flag_value : getenv(variable);

    return value && value[0] ? value : NULL;
}

const char *flags_socket(const char *flag_value)
{
    const char *path = flag_or_environment(flag_value, "PERFCOMP_SOCKET");

    return path ? path : DEFAULT_SOCKET;
}

const char *flags_store(const char *flag_value)
{
    return flag_or_environment(flag_value, "PERFCOMP_STORE");
}
