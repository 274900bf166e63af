/* The terminal as a screen that is redrawn, with its keys and signals. One at a time. */
#pragma once

#include "base/macros.h"

#include <signal.h>
#include <termios.h>

/* All zeros is closed. */
struct screen {
    bool is_open;
    bool interactive; /* false in a pipe: nothing is cleared, and no key is read */
    bool has_keys;
    struct termios saved_mode;
    sigset_t saved_mask;
    int signal_fd;
};

/* Results of screen_wait() that are no keys. */
enum {
    SCREEN_TIMEOUT = 0x100,
    SCREEN_REDRAW,
    SCREEN_QUIT,
};

/* Blocks the signals that would leave the terminal in disorder, so call it before any thread. */
int screen_open(struct screen *screen);

/* Puts the terminal back as it was. */
void screen_done(struct screen *screen);

/* Replaces what is shown by TEXT. */
void screen_show(const struct screen *screen, const char *text);

/* Returns a key or one of the above, at the latest when CLOCK_MONOTONIC reaches DEADLINE_NS. */
int screen_wait(struct screen *screen, uint64_t deadline_ns);
