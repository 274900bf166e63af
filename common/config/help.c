/* Lays out --help from the tables of flags. */
#include "config/flags.h"

#include "base/alloc.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define FLAG_COLUMN 32
#define NARROW_COLUMN 8
#define TEXT_WIDTH_MIN 36
#define WRITTEN_WIDTH 80 /* of the lines of notes in the source */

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

void flags_print_help(const struct usage *usage, const struct flag_group *groups)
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
