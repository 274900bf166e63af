/* Lays out --help from the tables of flags. */
#include "control/flags.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define FLAG_COLUMN 32
#define NARROW_COLUMN 8
#define TEXT_WIDTH_MIN 36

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
    size_t width = help_width();

    for (bool first = true; *text; first = false) {
        size_t length = strcspn(text, " ");

        if (!first && at + 1 + length > width) {
            printf("\n%*s", (int)indent, "");
            at = indent;
        } else if (!first) {
            putchar(' ');
            at++;
        }
        printf("%.*s", (int)length, text);
        at += length;
        text += length + strspn(text + length, " ");
    }
    putchar('\n');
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

    text_format(line, sizeof(line), "Usage: %s %s %s", usage->program,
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
    if (usage->details)
        printf("\n%s%s", usage->details, text_has_suffix(usage->details, "\n") ? "" : "\n");
}
