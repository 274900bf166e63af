/* What each architecture contributes to the making of a table. Private to this folder. */
#pragma once

#include "unwind/cfi.h"
#include "unwind/glibc.h"
#include "unwind/go.h"
#include "unwind/infer.h"

/* RANGE lies inside one of the listed functions. FILE holds the code. */
typedef void add_cfi_rows(const struct elf_file *file, struct elf_frames *frames,
                          struct elf_range range, struct rows *rows);
typedef void add_go_rows(const struct go_function *function, struct rows *rows);

add_cfi_rows x86_64_add_cfi_rows, aarch64_add_cfi_rows;
add_go_rows x86_64_add_go_rows, aarch64_add_go_rows;
add_inferred_rows x86_64_add_inferred_rows, aarch64_add_inferred_rows;
add_padding_rows x86_64_add_padding_rows;
find_code_address x86_64_find_code_address, aarch64_find_code_address;
find_calls x86_64_find_calls, aarch64_find_calls;
