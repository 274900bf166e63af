#include "unwind/aarch64/instruction.h"
#include "unwind/makers.h"

#define ADRP_PAGE_BYTES 4096

static struct aarch64_code code_of(const uint8_t *bytes, struct elf_range range)
{
    return (struct aarch64_code){bytes, (range.end - range.start) / INSTRUCTION_BYTES, range.start};
}

/* adrp REGISTER, PAGE; add OTHER, REGISTER, #OFFSET */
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
        } else if ((word & 0xffc00000) == 0x91000000 && pages[word >> 5 & 31]) {
            uint64_t target = pages[word >> 5 & 31] * ADRP_PAGE_BYTES + (word >> 10 & 0xfff);
            const struct elf_segment *segment = elf_file_segment_at(file, target);

            if (segment && segment->executable)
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
