#include "views/terminal.h"

#include "base/alloc.h"
#include "base/text.h"
#include "base/units.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#define ELLIPSIS "..."

static const char *setting(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static bool locale_is_utf8(void)
{
    const char *name = setting("LC_ALL") ?: setting("LC_CTYPE") ?: setting("LANG");

    return name && (strcasestr(name, "utf-8") || strcasestr(name, "utf8"));
}

struct terminal terminal_describe(FILE *out)
{
    struct terminal terminal = {.out = out, .unicode = locale_is_utf8()};
    const char *columns = setting("COLUMNS"), *type = setting("TERM");
    struct winsize size;
    uint64_t width;

    if (ioctl(fileno(out), TIOCGWINSZ, &size) == 0) {
        terminal.width = size.ws_col;
        terminal.height = size.ws_row;
        terminal.colour = !setting("NO_COLOR") && type && !streq(type, "dumb");
    }
    if (columns && parse_number(columns, 1, UINT16_MAX, &width) >= 0)
        terminal.width = width;
    return terminal;
}

void terminal_write(const struct terminal *terminal, enum style style, const char *text)
{
    static const char *const codes[] = {
        [STYLE_HEADING] = "1", [STYLE_FAINT] = "2",   [STYLE_KERNEL] = "36",  [STYLE_BAR] = "33",
        [STYLE_GREW] = "31",   [STYLE_SHRANK] = "34", [STYLE_WARNING] = "35",
    };

    if (terminal->colour && style != STYLE_PLAIN)
        fprintf(terminal->out, "\033[%sm%s\033[m", codes[style], text);
    else
        fputs(text, terminal->out);
}

static locale_t utf8_locale;

static void load_utf8_locale(void)
{
    utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The width of the character that begins at TEXT, or 0 for a byte inside one. */
static size_t width_at(const char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    mbstate_t state = {0};
    wchar_t character = 0;
    locale_t previous;
    int width = 1;

    if ((unsigned char)*text < 0x80)
        return 1;
    if (continues_character(*text))
        return 0;
    pthread_once(&once, load_utf8_locale);
    previous = uselocale(utf8_locale);
    if (mbrtowc(&character, text, MB_CUR_MAX, &state) <= MB_CUR_MAX)
        width = wcwidth(character);
    uselocale(previous);
    return width < 0 ? 1 : (size_t)width;
}

size_t terminal_text_width(const char *text)
{
    size_t width = 0;

    for (; *text; text++)
        width += width_at(text);
    return width;
}

static char *abbreviate(const char *text, size_t width, bool keep_tail)
{
    size_t room = width - MIN(width, strlen(ELLIPSIS)), used = 0;
    const char *head_end = text, *tail = text + strlen(text);

    if (terminal_text_width(text) <= width)
        return xstrdup(text);

    while (used + width_at(head_end) <= room - (keep_tail ? room / 3 : 0))
        used += width_at(head_end++);
    while (keep_tail && used + width_at(tail - 1) <= room)
        used += width_at(--tail);
    while (continues_character(*tail))
        tail++;
    return xasprintf("%.*s%.*s%s", (int)(head_end - text), text, (int)(width - room), ELLIPSIS,
                     tail);
}

/* The head of a C++ name has its namespace, and the tail has the function. */
char *terminal_shorten(const char *text, size_t width)
{
    return abbreviate(text, width, true);
}

char *terminal_cut(const char *text, size_t width)
{
    return abbreviate(text, width, false);
}

char *terminal_bar(const struct terminal *terminal, double share, size_t width)
{
    static const char *const parts[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
    size_t eighths = (size_t)lround(CLAMP(share, 0.0, 1.0) * (double)width * 8);
    struct buffer bar = {0};

    for (size_t i = 0; i < (terminal->unicode ? eighths : eighths + 4) / 8; i++)
        buffer_append_text(&bar, terminal->unicode ? "█" : "#");
    if (terminal->unicode)
        buffer_append_text(&bar, parts[eighths % 8]);
    return buffer_take_text(&bar);
}

void terminal_append_word(struct buffer *out, const char *flag, const char *word)
{
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
                                "+,-./:=@_";

    if (!word)
        return;
    if (word[strspn(word, plain)] == '\0') {
        buffer_printf(out, " %s%s", flag, word);
        return;
    }
    buffer_printf(out, " %s'", flag);
    for (; *word; word++)
        buffer_printf(out, *word == '\'' ? "%c\\''" : "%c", *word);
    buffer_append_text(out, "'");
}
