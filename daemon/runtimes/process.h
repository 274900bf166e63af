/* The core's side of a struct runtime_process. One thread at a time. */
#pragma once

#include "runtimes/walker.h"

/* What the names of one process's functions may take. Further ones are unnamed. */
#define RUNTIME_PROCESS_NAMES_MAX_BYTES (24 * MiB)

void runtime_process_set_language(struct runtime_process *process, enum language language);

/* Makes all frames from runtime_function() invalid. */
void runtime_process_forget_functions(struct runtime_process *process);

/* What its functions take, though others may share them; and what it takes alone. */
size_t runtime_process_name_bytes(const struct runtime_process *process);
size_t runtime_process_own_bytes(const struct runtime_process *process);
