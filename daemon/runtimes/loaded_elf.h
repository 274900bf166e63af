/*
 * A binary as it lies in a process's memory: just enough of ELF to find its dynamic symbols. No
 * file is opened, so it works in any container, and after the file is deleted.
 */
#pragma once

#include "runtimes/walker.h"

/*
 * For the binary that has OFFSET of its file mapped, executable, at START. Fills all of RET but the
 * path, and a hash of its headers and build id. -ENOEXEC if there is no such binary of this
 * architecture with dynamic symbols; -EAGAIN if it may not be loaded in full yet.
 */
int loaded_elf_open(struct runtime_process *process, uint64_t start, uint64_t offset,
                    struct runtime_binary *ret, uint64_t *ret_hash);

/*
 * The dynamic linker first maps the file over the binary's whole range. Until it has mapped each
 * segment in its place, a variable reads as some other part of the file.
 */
bool loaded_elf_is_mapped(struct runtime_process *process, const struct runtime_binary *binary);
