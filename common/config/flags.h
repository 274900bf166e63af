/*
 * Command lines, read by tables that also give --help and the suggestions for mistyped flags.
 * Flags and arguments may come in any order, and "--" ends the flags. Main thread only.
 *
 *     static const struct flag flags[] = {
 *         {"output", 'o', "FILE", "where to write", flag_text, offsetof(struct options, output)},
 *         {0},
 *     };
 *     const struct flag_group groups[] = {{.flags = flags, .target = &options}, {0}};
 */
#pragma once

#include "base/macros.h"

/*
 * Stores VALUE (NULL for a switch) in FIELD, once for each time that the flag is given. A bad
 * value is -EUSAGE; the flag's name is put before the message.
 */
typedef int flag_setter(void *field, const char *value);

struct flag {
    const char *name;  /* without dashes; NULL ends a table */
    char letter;       /* or 0 */
    const char *value; /* what --help calls the value; NULL for a switch */
    const char *help;
    flag_setter *set;
    size_t offset; /* of the field in the group's target */
};

/* As a flag's `value`: a switch that "yes" or "no" may follow. */
#define FLAG_YES_OR_NO "[yes|no]"

flag_setter flag_switch;   /* bool */
flag_setter flag_text;     /* const char *, borrowed from the caller's input, never empty */
flag_setter flag_count;    /* uint64_t, from 1 to UINT32_MAX */
flag_setter flag_size;     /* uint64_t bytes */
flag_setter flag_duration; /* uint64_t nanoseconds, above 0 */

struct flag_group {
    const char *title;        /* in --help; NULL for "Options" */
    const struct flag *flags; /* NULL ends a list of groups */
    void *target;
    /* If not NULL, this is called in place of each flag's own setter. */
    int (*set)(void *target, const struct flag *flag, const char *value);
};

/* Letter case and '_' for '-' make no difference. NULL if there is none. */
const struct flag *flag_find(const struct flag *flags, const char *name);
int flag_group_set(const struct flag_group *group, const struct flag *flag, const char *value);

struct usage {
    const char *program;  /* "perfctl" */
    const char *command;  /* "start", or NULL */
    const char *synopsis; /* "[NAME] [SETTINGS]" */
    const char *summary;  /* one line, without a full stop */
    const char *details;  /* for flags_print_text(), after the flags; or NULL */
    size_t max_arguments;
};

/* What was not a flag. It points into argv, which is reordered. */
struct arguments {
    char **items;
    size_t count;
};

enum {
    FLAGS_ANSWERED = 0, /* --help or --version was printed: exit with success */
    FLAGS_PARSED = 1,
};

/* Returns one of the above, or -EUSAGE. argv[0] is skipped. RET may be NULL. */
int flags_parse(const struct usage *usage, const struct flag_group *groups, int argc, char **argv,
                struct arguments *ret);

/* Lines of up to 80 columns. A narrower terminal has them wrapped anew, but for indented ones. */
void flags_print_text(const char *text);

/* One entry of a list: TERM, and TEXT from COLUMN on. Only a terminal has it wrapped. */
void flags_print_entry(const char *term, size_t column, const char *text);

/* Where the programs meet. FLAG_VALUE wins, then the environment. Borrowed. */
#define DEFAULT_SOCKET "/run/perfcomp/control.sock"
#define DEFAULT_STORE "/var/lib/perfcomp"
const char *flags_socket(const char *flag_value);

/* NULL if neither the flag nor the environment names a store. */
const char *flags_store(const char *flag_value);
