/*
 * Anyone can give a file any build id. So the first file that is seen with an id claims it, and a
 * later one shares it only if the stored names are right for it too. Otherwise the id is disputed,
 * and the later file goes by its content key. An impostor thus neither replaces the symbols of the
 * binary that it imitates nor, by coming first, lends it its own.
 *
 * Any thread or process. The functions that take a binary parse it, so they run in the loader.
 */
#pragma once

#include "elf/elf.h"

#include <sys/types.h>

/* 1 if BINARY may go by its build id; 0 if the id is disputed. STORE_FD is STORE/symbols. */
int symbol_claim_binary(int store_fd, const struct elf_file *binary);

/* The same, but another user's stripped copy may only borrow the names, and not supply them. */
int symbol_claim_to_save(int store_fd, const struct elf_file *binary);

/* The same for kernel code, which is known by a hash of its symbols and shares with no file. */
int symbol_claim_kernel_code(int store_fd, const struct build_id *id, uint64_t symbols_hash);

/*
 * Asks to name ID from a debug file of a user other than root. False if another user's binary
 * shares the id; after true, none will.
 */
bool symbol_claim_make_private(int store_fd, const struct build_id *id, uid_t user);
