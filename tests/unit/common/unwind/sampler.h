/* Samples all threads of a command, and keeps registers and stacks in memory. */
#pragma once

#include "space.h"

#define SAMPLER_STACK_BYTES 65528

struct kept_sample {
    struct unwind_sample sample; /* it points into `record` */
    void *record;
};

/* All zeros is empty. */
struct sampler {
    struct space space;
    ARRAY(struct kept_sample) samples;
};

void sampler_done(struct sampler *sampler);

/* Kills the command once it has given WANTED samples. Exits the program on failure. */
void sampler_run(struct sampler *sampler, char **command, size_t wanted);

/*
 * Takes the samples of the last process called NAME out of a recording of aarch64 with stack
 * copies. Its binaries are under ROOT, and the vdso is ROOT/vdso. Exits the program on failure.
 */
void sampler_read(struct sampler *sampler, const char *path, const char *root, const char *name);
