#include "symbols/demangle.h"

#include "base/alloc.h"
#include "base/text.h"

/* Keeps out libiberty.h, which has its own xmalloc() and the like. */
#define LIBIBERTY_H
#include <libiberty/ansidecl.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

struct sink {
    struct buffer *out;
    jmp_buf overflow;
};

/* libiberty cannot be told to stop. These two demanglers keep their state on the stack. */
static void collect(const char *text, size_t size, void *opaque)
{
    struct sink *sink = opaque;

    if (sink->out->size + size > DEMANGLED_MAX)
        longjmp(sink->overflow, 1);
    buffer_append(sink->out, text, size);
}

static bool try_demanglers(const char *name, struct buffer *out)
{
    struct sink sink = {.out = out};

    if (setjmp(sink.overflow))
        return false;
    /* Rust's older scheme is valid C++ too, so it goes first. */
    out->size = 0;
    if (rust_demangle_callback(name, DMGL_NO_OPTS, collect, &sink))
        return true;
    out->size = 0;
    return cplus_demangle_v3_callback(name, DMGL_NO_OPTS, collect, &sink);
}

/*
 * libiberty counts up to the number of lifetimes that a Rust name binds, even with no output. The
 * letters of such a binder also occur in hashes and identifiers. Only there may the G be an H.
 */
static bool has_huge_binder(const char *name, struct buffer *scratch)
{
    static const char base62[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

    if (!text_after_prefix(name, "_R"))
        return false;

    _cleanup_free_ char *harmless = xstrdup(name);
    for (char *at = harmless + 1; (at = strchr(at + 1, 'G'));)
        if ((at[-1] == 'F' || at[-1] == 'D') && strspn(at + 1, base62) > 2)
            *at = 'H';
    return !streq(harmless, name) && !try_demanglers(harmless, scratch);
}

static bool is_version(const char *suffix)
{
    const char *version = suffix + strspn(suffix, "@");

    return !streq(version, "plt") && !strpbrk(version, "/()[]<> ");
}

bool may_be_mangled(const char *symbol)
{
    return symbol[0] == '_' || strchr(symbol, '@');
}

const char *demangle(const char *symbol, struct buffer *out)
{
    const char *start = text_after_prefix(symbol, "__GI_") ?: symbol;
    const char *suffix = strchrnul(start, '@');
    _cleanup_free_ char *name = xstrndup(start, (size_t)(suffix - start));

    if (name[0] != '_' || has_huge_binder(name, out) || !try_demanglers(name, out) || !out->size) {
        out->size = 0;
        /* Version 0.1.0 stored glibc's free under this alias alone. */
        buffer_append_text(out, text_after_prefix(symbol, "cfree@GLIBC_") ? "free" : name);
    }
    if (!*name || !is_version(suffix))
        buffer_append_text(out, *name ? suffix : symbol);
    return buffer_text(out);
}
