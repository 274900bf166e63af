/* Finds some of a file's functions by .eh_frame_hdr, without going through all. It needs libdw. */
#pragma once

#include "elf/elf.h"

/*
 * As elf_file_frame_ranges() for .eh_frame, for the functions in the sorted ranges WANTED and their
 * neighbours on each side. All that lies between those comes as one range, as if it were described.
 * False if the file has no sound index.
 */
bool elf_file_frame_ranges_near(const struct elf_file *file, const struct elf_ranges *wanted,
                                struct elf_ranges *out);
