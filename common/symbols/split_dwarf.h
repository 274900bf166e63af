/*
 * The half of a compilation unit that -gsplit-dwarf leaves in a .dwo file, or that dwp(1) moves
 * into a package. It describes the unit's inlined calls. One thread at a time.
 */
#pragma once

#include "elf/elf.h"

#include <elfutils/libdw.h>

/* No section of debug information is read if it is larger than this. */
#define DWARF_SECTION_MAX_BYTES (4 * GiB)

/* What the binary's own half of the unit says. */
struct skeleton_unit {
    uint64_t id;
    uint64_t base_address;
    uint8_t address_size;
    uint64_t addresses_start, addresses_end; /* its part of .debug_addr */
    uint64_t ranges_start;                   /* and, before DWARF 5, of .debug_ranges */
};

/* Addresses under `die` count from the skeleton's base address. */
struct split_unit {
    Dwarf_Die die;
    Dwarf *dwarf;
    Elf *view;
    uint8_t *addresses;
};

/* NULL unless PART holds the other half of SKELETON. BINARY and PART must outlive the result. */
struct split_unit *split_unit_open(const struct elf_file *binary,
                                   const struct skeleton_unit *skeleton,
                                   const struct elf_file *part);
void split_unit_free(struct split_unit *unit);
