/* C++ and Rust names as perf shows them, without parameter lists. Any thread. */
#pragma once

#include "base/buffer.h"

/* A short mangled name can stand for gigabytes of text. One that passes this stays mangled. */
#define DEMANGLED_MAX (64 * KiB)

/* Replaces OUT with SYMBOL demangled, or else as it is, and returns its text. */
const char *demangle(const char *symbol, struct buffer *out);
