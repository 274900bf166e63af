/*
 * The lines are split here, not by an INI library: those cut long lines and headings in silence,
 * take an indented line to continue the one before, or do not report a section without keys.
 */
#include "config/conf.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "config.h"

#include <ctype.h>
#include <fcntl.h>
#include <unistd.h>

#define SECTIONS_MAX 1024
#define DROP_INS_MAX 1024
#define HEADING_MAX 48
#define BLANKS " \t\v\f"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct conf_reader {
    struct conf *conf;
    struct conf_place place;
    struct conf_section *section;
};

void conf_done(struct conf *conf)
{
    array_for_each (section, &conf->sections) {
        array_for_each (entry, &section->entries) {
            free(entry->key);
            free(entry->value);
        }
        array_free(&section->entries);
        free(section->kind);
        free(section->name);
    }
    array_free(&conf->sections);
    string_list_done(&conf->files);
}

int conf_fail_at(struct conf_place place, int code)
{
    _cleanup_free_ char *message = xstrdup(error_text(code));

    return fail(-EUSAGE, "%s:%u: %s", place.file, place.line, message);
}

static char *trim(char *text)
{
    size_t length;

    text += strspn(text, BLANKS);
    for (length = strlen(text); length > 0 && strchr(BLANKS, text[length - 1]);)
        text[--length] = 0;
    return text;
}

static bool is_comment_or_nothing(const char *text)
{
    return strchr("#;", text[strspn(text, BLANKS)]);
}

/* AT is inside a line, after its first character. */
static bool begins_comment(const char *at)
{
    return (*at == '#' || *at == ';') && strchr(BLANKS, at[-1]);
}

/* A value ends at its closing quote, or else where a comment begins. */
static int unquote(char **text)
{
    char *value = trim(*text), *end = value;

    if (*value == '"' || *value == '\'') {
        end = strchr(value + 1, *value);
        if (!end || !is_comment_or_nothing(end + 1))
            return fail(-EUSAGE, "the quotes in %.80s do not enclose the whole value", value);
        *end = 0;
        *text = value + 1;
        return 0;
    }
    while (end == value ? !is_comment_or_nothing(end) : *end && !begins_comment(end))
        end++;
    *end = 0;
    *text = trim(value);
    return 0;
}

static int enter_section(struct conf_reader *reader, const char *kind, const char *name)
{
    struct conf *conf = reader->conf;

    array_for_each (section, &conf->sections) {
        if (streq(section->kind, kind) && streq(section->name ? section->name : "", name)) {
            reader->section = section;
            return 0;
        }
    }
    if (conf->sections.count == SECTIONS_MAX)
        return fail(-EUSAGE, "there are over %d sections; remove some", SECTIONS_MAX);
    array_push(&conf->sections, (struct conf_section){.kind = xstrdup(kind),
                                                      .name = name[0] ? xstrdup(name) : NULL,
                                                      .place = reader->place});
    reader->section = array_last(&conf->sections);
    return 0;
}

static int take_heading(struct conf_reader *reader, char *line)
{
    char *close = strchr(line, ']'), *kind, *name;
    int r;

    if (!close || !is_comment_or_nothing(close + 1))
        return fail(-EUSAGE, "a heading stands alone on its line, in brackets, as [daemon] does");
    *close = 0;
    kind = trim(line + 1);
    if (strlen(kind) > HEADING_MAX)
        return fail(-EUSAGE, "the heading has over %d characters; shorten it", HEADING_MAX);
    name = kind + strcspn(kind, BLANKS);
    if (*name)
        *name++ = 0;
    for (char *at = kind; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    r = unquote(&name);
    return r < 0 ? r : enter_section(reader, kind, name);
}

static int take_entry(struct conf_reader *reader, char *line)
{
    char *value = line + strcspn(line, "=:");
    const char *key;
    int r;

    if (!*value)
        return fail(-EUSAGE, "the line is no [heading], 'key = value' or # comment");
    *value++ = 0;
    key = trim(line);
    if (!key[0])
        return fail(-EUSAGE, "there is no key before the '='");
    if (!reader->section)
        return fail(-EUSAGE, "'%.80s' is outside any section; put a [heading] above it", key);
    r = unquote(&value);
    if (r < 0)
        return r;
    array_push(&reader->section->entries,
               (struct conf_entry){xstrdup(key), xstrdup(value), reader->place});
    return 0;
}

/* Editors and web pages put these where a space was meant. */
static void replace_no_break_spaces(char *line)
{
    for (char *at = line; (at = strstr(at, "\xc2\xa0"));)
        memset(at, ' ', 2);
}

/* If so, cutting the line at the limit loses only comment, or a closing quote, which is noticed. */
static bool has_comment_within_limit(const char *line)
{
    for (size_t i = 1; i < CONF_LINE_MAX && line[i]; i++)
        if (begins_comment(line + i))
            return true;
    return false;
}

static int take_line(struct conf_reader *reader, char *line)
{
    replace_no_break_spaces(line);
    line = trim(line);
    if (is_comment_or_nothing(line))
        return 0;
    if (strlen(line) > CONF_LINE_MAX) {
        if (!has_comment_within_limit(line))
            return fail(-EUSAGE, "the line has over %d bytes; shorten it", CONF_LINE_MAX);
        line[CONF_LINE_MAX] = 0;
    }
    for (const char *at = line; *at; at++)
        if (iscntrl((unsigned char)*at) && !strchr(BLANKS, *at))
            return fail(-EUSAGE, "the line has a control character in it; remove it");
    return line[0] == '[' ? take_heading(reader, line) : take_entry(reader, line);
}

/* Ends the line at *REST, and moves *REST past it and its LF, CRLF or CR. */
static char *split_line(char **rest)
{
    char *line = *rest, *end = line + strcspn(line, "\r\n");

    *rest = end + (text_after_prefix(end, "\r\n") ? 2 : *end != 0);
    *end = 0;
    return line;
}

int conf_parse(struct conf *conf, const char *file, const char *text, size_t size)
{
    _cleanup_free_ char *copy = xstrndup(text, size);
    struct conf_reader reader = {.conf = conf};
    int r = 0;

    if (strlen(copy) != size)
        return fail(-EUSAGE, "%s:1: the file has NUL bytes, as UTF-16 does; save it as UTF-8",
                    file);
    string_list_add(&conf->files, file);
    reader.place.file = *array_last(&conf->files);

    for (char *rest = copy; r >= 0 && *rest;) {
        char *line = split_line(&rest);

        /* On any line, since files are joined with cat. */
        if (text_after_prefix(line, BYTE_ORDER_MARK))
            line += strlen(BYTE_ORDER_MARK);
        reader.place.line++;
        r = take_line(&reader, line);
    }
    return r < 0 ? conf_fail_at(reader.place, r) : 0;
}

static int read_one(struct conf *conf, const char *path, bool may_be_missing)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    /* O_NONBLOCK: opening a FIFO that nobody writes must not hang a reload. */
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    int r;

    if (fd < 0 && errno == ENOENT && may_be_missing)
        return 0;
    if (fd < 0 || fcntl(fd, F_SETFL, 0) < 0)
        return fail(-EUSAGE, "cannot read %s: %m; check its path and permissions", path);
    r = read_to_end(fd, CONF_FILE_MAX, &text);
    if (r == -EFBIG)
        return fail(-EUSAGE, "%s has over %llu bytes; is it a configuration file?", path,
                    CONF_FILE_MAX);
    if (r < 0)
        return fail(-EUSAGE, "cannot read %s: %s; name a configuration file", path, strerror(-r));
    return conf_parse(conf, path, buffer_text(&text), text.size);
}

static int list_drop_ins(const char *path, struct string_list *ret)
{
    _cleanup_free_ char *folder = xasprintf("%s.d", path);
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);

    if (!directory && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    if (!directory)
        return fail(-EUSAGE, "cannot read %s: %m; check its permissions", folder);
    for (struct dirent *entry; (entry = directory_next(directory));) {
        if (entry->d_name[0] == '.' || !text_has_suffix(entry->d_name, ".conf"))
            continue;
        if (ret->count == DROP_INS_MAX)
            return fail(-EUSAGE, "%s has over %d files; remove some", folder, DROP_INS_MAX);
        array_push(ret, xasprintf("%s/%s", folder, entry->d_name));
    }
    string_list_sort(ret);
    return 0;
}

char *conf_default_path(const char *in_etc)
{
    _cleanup_free_ char *drop_ins = xasprintf("%s.d", in_etc);

    if (access(in_etc, F_OK) == 0 || errno != ENOENT || access(drop_ins, F_OK) == 0)
        return xstrdup(in_etc);
    return xasprintf(PERFCOMP_CONFDIR "/%s", basename(in_etc));
}

int conf_read(struct conf *conf, const char *path, bool may_be_missing)
{
    _cleanup_(string_list_done) struct string_list drop_ins = {0};
    int r = read_one(conf, path, may_be_missing);

    if (r >= 0)
        r = list_drop_ins(path, &drop_ins);
    for (size_t i = 0; r >= 0 && i < drop_ins.count; i++)
        r = read_one(conf, drop_ins.items[i], false);
    return r;
}

static int unknown_key(const struct conf_section *section, const struct flag *flags,
                       const char *key)
{
    _cleanup_(buffer_done) struct buffer keys = {0};
    struct suggestion suggestion = {.typed = key};

    for (const struct flag *flag = flags; flag->name; flag++) {
        suggestion_offer(&suggestion, flag->name);
        buffer_printf(&keys, "%s%s", flag == flags ? "" : ", ", flag->name);
    }
    if (suggestion.nearest)
        return fail(-EUSAGE, "unknown key '%.80s' in [%s]; did you mean %s?", key, section->kind,
                    suggestion.nearest);
    return fail(-EUSAGE, "unknown key '%.80s' in [%s]; the keys there are %s", key, section->kind,
                buffer_text(&keys));
}

int conf_section_apply(const struct conf_section *section, const struct flag_group *group)
{
    array_for_each (entry, &section->entries) {
        const struct flag *flag = flag_find(group->flags, entry->key);
        int r;

        if (!flag)
            return conf_fail_at(entry->place, unknown_key(section, group->flags, entry->key));
        r = flag_group_set(group, flag, entry->value);
        if (r < 0)
            return conf_fail_at(entry->place, fail_context(r, "%s", flag->name));
    }
    return 0;
}

int conf_section_unknown(const struct conf_section *section, const char *const *kinds)
{
    _cleanup_(buffer_done) struct buffer all = {0};
    struct suggestion suggestion = {.typed = section->kind};
    int r;

    for (const char *const *kind = kinds; *kind; kind++) {
        suggestion_offer(&suggestion, *kind);
        buffer_printf(&all, "%s[%s]", kind == kinds ? "" : ", ", *kind);
    }
    if (suggestion.nearest)
        r = fail(-EUSAGE, "unknown section [%s]; did you mean [%s]?", section->kind,
                 suggestion.nearest);
    else
        r = fail(-EUSAGE, "unknown section [%s]; the sections are %s", section->kind,
                 buffer_text(&all));
    return conf_fail_at(section->place, r);
}
