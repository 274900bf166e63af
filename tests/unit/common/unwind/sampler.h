/* Samples all threads of a command, and keeps registers and stacks in memory. */
#pragma once

#include "space.h"

#define SAMPLER_STACK_BYTES 65528
#define SAMPLER_REGISTERS 17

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
