/*
 * A symbol as people know it: C++ and Rust names as perf shows them, without parameter lists, and
 * any name without its version and glibc's mark of an internal alias. Any thread.
 */
#pragma once

#include "base/buffer.h"

/* A short mangled name can stand for gigabytes of text. One that passes this stays mangled. */
#define DEMANGLED_MAX (64 * KiB)

/* False if demangle() is sure to change nothing. */
bool may_be_mangled(const char *symbol);

/* Replaces OUT with the name, and returns its text. */
const char *demangle(const char *symbol, struct buffer *out);
