/* The entries of .eh_frame or .debug_frame. For one thread at a time. */
#pragma once

#include "elf/elf.h"

enum elf_frame_section {
    ELF_EH_FRAME,
    ELF_DEBUG_FRAME,
};

/* What the functions that refer to one CIE have in common. */
struct frame_cie {
    struct cursor instructions;
    uint64_t code_alignment, return_register;
    int64_t data_alignment;
    uint8_t address_encoding; /* DW_EH_PE_omit if the CIE is damaged */
    bool has_augmentation_data, is_signal;
};

/* An FDE. Its bytes last as long as the file. */
struct frame_description {
    struct elf_range range;
    struct frame_cie cie;
    struct cursor instructions;
};

struct frame_entry {
    uint64_t start;
    uint32_t size, offset; /* of the code; of its FDE in the section */
};

/* All zeros is closed. */
struct elf_frames {
    const struct elf_file *file;
    Elf_Data *data; /* NULL if there is no such section */
    uint64_t address;
    bool is_eh_frame;
    ARRAY(struct frame_entry) entries; /* those that have been listed, in order */
    /* Neighbouring entries nearly always share their CIE. */
    uint64_t last_cie_offset;
    struct frame_cie last_cie;
};

/* HOLDER has the section for the code of FILE. It is FILE, or its debug file. */
void elf_frames_open(struct elf_frames *frames, const struct elf_file *file,
                     const struct elf_file *holder, enum elf_frame_section kind);
void elf_frames_done(struct elf_frames *frames);

/*
 * Replaces OUT with the code that the section describes, a range for each function or part of one:
 * sorted, disjoint, and inside executable segments. Damaged entries are left out.
 */
void elf_frames_list(struct elf_frames *frames, struct elf_ranges *out);

/*
 * The same for the functions in the sorted ranges WANTED and their neighbours on each side. All
 * that lies between those comes as one range, as if it were described. False if the file has no
 * sound .eh_frame_hdr.
 */
bool elf_frames_list_near(struct elf_frames *frames, const struct elf_ranges *wanted,
                          struct elf_ranges *out);

/* False unless a listed function holds ADDRESS. */
bool elf_frames_find(struct elf_frames *frames, uint64_t address, struct frame_description *ret);

/* Opens the file's own section, and lists it. */
void elf_file_frame_ranges(const struct elf_file *file, enum elf_frame_section kind,
                           struct elf_ranges *out);
