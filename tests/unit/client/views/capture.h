/* A terminal whose output a test can read. */
#pragma once

#include "views/terminal.h"

#include <stdlib.h>

struct capture {
    struct terminal terminal;
    char *text;
    size_t size;
};

static inline const struct terminal *capture_begin(struct capture *capture, size_t width)
{
    capture->terminal.out = open_memstream(&capture->text, &capture->size);
    capture->terminal.width = width;
    return &capture->terminal;
}

static inline const char *capture_text(struct capture *capture)
{
    fflush(capture->terminal.out);
    return capture->text;
}

static inline void capture_done(struct capture *capture)
{
    fclose(capture->terminal.out);
    free(capture->text);
}
