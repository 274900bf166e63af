#include "unwind/aarch64/instruction.h"
#include "unwind/makers.h"

#define ADRP_PAGE_BYTES 4096

static struct aarch64_code code_of(const uint8_t *bytes, struct elf_range range)
{
    return (struct aarch64_code){bytes, (range.end - range.start) / INSTRUCTION_BYTES, range.start};
}

/* By an instruction that adds to PAGE, or loads from the global offset table there; or 0. */
static uint64_t address_taken(const struct elf_file *file, uint32_t word, uint64_t page)
{
    uint64_t offset = word >> 10 & 0xfff, slot = page + 8 * offset, value;
    const struct elf_segment *segment = elf_file_segment_at(file, slot);

    if ((word & 0xffc00000) == 0x91000000)
        return page + offset;
    if ((word & 0xffc00000) != 0xf9400000 || !segment ||
        elf_file_read(file, segment->offset + (slot - segment->address), &value, sizeof(value)) < 0)
        return 0;
    return le64toh(value);
}

uint64_t aarch64_find_code_address(const struct elf_file *file, const uint8_t *bytes,
                                   struct elf_range range)
{
    struct aarch64_code code = code_of(bytes, range);
    uint64_t pages[REGISTERS_MAX] = {0};

    for (size_t at = 0; at < code.count; at++) {
        uint32_t word = instruction_at(&code, at);

        if ((word & 0x9f000000) == 0x90000000) {
            uint64_t distance = (word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3), sign = 1 << 20;

            pages[word & 31] = address_at(&code, at) / ADRP_PAGE_BYTES + (distance ^ sign) - sign;
        } else if (pages[word >> 5 & 31]) {
            uint64_t target = address_taken(file, word, pages[word >> 5 & 31] * ADRP_PAGE_BYTES);
            const struct elf_segment *segment = elf_file_segment_at(file, target);

            if (target && segment && segment->executable)
                return target;
        }
    }
    return 0;
}

void aarch64_find_calls(const uint8_t *bytes, struct elf_range range, uint64_t target,
                        struct glibc_entries *entries)
{
    struct aarch64_code code = code_of(bytes, range);

    for (size_t at = 0; at < code.count; at++) {
        struct operation operation = aarch64_decode(instruction_at(&code, at));

        if (operation.kind == OPERATION_CALL &&
            address_at(&code, at) + (uint64_t)operation.value == target)
            glibc_add_caller(entries, address_at(&code, at));
    }
}
