#include "unwind/makers.h"
#include "unwind/x86_64/instruction.h"

#include <string.h>

#define CALL_OPCODE 0xe8
#define CALL_BYTES 5
#define LEA_BYTES 7

/* Of an instruction that ends, at END in CODE, with a 32-bit distance. */
static uint64_t target_of(const uint8_t *code, uint64_t code_address, size_t end)
{
    int32_t distance;

    memcpy(&distance, code + end - sizeof(distance), sizeof(distance));
    return code_address + end + (uint64_t)distance;
}

uint64_t x86_64_find_code_address(const struct elf_file *file, const uint8_t *code,
                                  struct elf_range range)
{
    size_t size = range.end - range.start;

    for (size_t at = 0, length; at < size; at += length) {
        length = instruction_decode(code + at, size - at).length;
        /* lea DISTANCE(%rip), REGISTER */
        if (length != LEA_BYTES || code[at + 1] != 0x8d || (code[at + 2] & 0xc7) != 0x05)
            continue;

        uint64_t target = target_of(code, range.start, at + length);
        const struct elf_segment *segment = elf_file_segment_at(file, target);
        if (segment && segment->executable)
            return target;
    }
    return 0;
}

void x86_64_find_calls(const uint8_t *code, struct elf_range range, uint64_t target,
                       struct glibc_entries *entries)
{
    for (size_t at = 0; at + CALL_BYTES <= range.end - range.start; at++)
        if (code[at] == CALL_OPCODE && target_of(code, range.start, at + CALL_BYTES) == target)
            glibc_add_caller(entries, range.start + at);
}
