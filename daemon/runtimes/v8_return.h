/*
 * Finds the return address of x86-64 code that has no unwind rules, by following its instructions
 * to where it returns, calls in its own place, or sets up or leaves its frame. Any thread.
 */
#pragma once

#include "base/macros.h"

struct v8_return {
    enum {
        V8_RETURN_UNKNOWN,
        V8_RETURN_IN_FRAME,    /* the frame pointer is this code's */
        V8_RETURN_ON_STACK,    /* `where` words above the stack pointer */
        V8_RETURN_IN_REGISTER, /* `where` is DWARF's number */
    } place : 8;
    /* The code ends in a computed jump, which may as well stay within a frame. */
    bool is_guess;
    uint16_t where;
};

/* CODE is all of a builtin, and AT an instruction in it. */
struct v8_return v8_return_of_builtin(const uint8_t *code, size_t size, size_t at);

/* CODE begins with an instruction of a function that has a frame whenever it calls. */
struct v8_return v8_return_of_function(const uint8_t *code, size_t size);
