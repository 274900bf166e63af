/*
 * Configuration files in INI form, as people type them: CRLF, a byte-order mark, any letter case,
 * quotes, and comments after values make no difference. Errors are -EUSAGE and begin with the
 * file and line. A struct conf owns all that it points to; all zeros is empty. One thread at a
 * time.
 */
#pragma once

#include "base/string_list.h"
#include "config/flags.h"

#define CONF_FILE_MAX (1 * MiB)
#define CONF_LINE_MAX 8192

struct conf_place {
    const char *file;
    unsigned line;
};

struct conf_entry {
    char *key; /* as typed */
    char *value;
    struct conf_place place;
};

/* [KIND] or [KIND NAME]. One that is written several times is one section, in order of reading. */
struct conf_section {
    char *kind; /* in lower case */
    char *name; /* or NULL */
    struct conf_place place;
    ARRAY(struct conf_entry) entries;
};

struct conf {
    ARRAY(struct conf_section) sections;
    struct string_list files;
};

void conf_done(struct conf *conf);

/*
 * The file to read when none is named: IN_ETC if it or its drop-ins exist, or else the one of that
 * name that was installed, which differs under a prefix such as /usr/local. The caller frees it.
 */
char *conf_default_path(const char *in_etc);

/* Adds PATH, then the files PATH.d/NAME.conf in name order. */
int conf_read(struct conf *conf, const char *path, bool may_be_missing);

/* Adds text that is in memory. FILE is for messages. */
int conf_parse(struct conf *conf, const char *file, const char *text, size_t size);

/*
 * Sets GROUP's flags from the section's keys, in order, so the last value wins. An unknown key gets
 * the nearest one suggested. What flag_text stores lasts as long as the struct conf.
 */
int conf_section_apply(const struct conf_section *section, const struct flag_group *group);

/* The failure for a section that is none of KINDS, a list that ends with NULL. */
int conf_section_unknown(const struct conf_section *section, const char *const *kinds);

/* Puts the place before the thread's message for CODE, and returns -EUSAGE. */
int conf_fail_at(struct conf_place place, int code);
