#include "runtimes/v8_translation.h"

#include "base/cursor.h"

/* The first opcodes are two for interpreted frames, and two for the frames of builtins. */
#define INTERPRETED_END 2
#define FUNCTIONS_END 4
#define OPERATIONS_MAX 8192

/* How many operands each opcode has. The last repeats operations of an earlier translation. */
static const char operands_12[] = "5333213432103311111111111111111101111121";
static const char operands_13[] = "643321343331003311101111111111111111101111121";

struct operation {
    size_t opcode;
    uint32_t operands[3]; /* the first of them */
};

static uint32_t read_operand(struct cursor *cursor)
{
    uint32_t value = 0;
    uint8_t byte = 0x80;

    for (unsigned shift = 0; byte & 0x80 && shift < 32; shift += 7) {
        byte = cursor_u8(cursor);
        value |= (uint32_t)(byte & 0x7f) << shift;
    }
    return value;
}

static int32_t signed_operand(uint32_t operand)
{
    return operand & 1 ? -(int32_t)(operand >> 1) : (int32_t)(operand >> 1);
}

/* A byte beyond the opcodes is the last one, with a small operand added to it. */
static struct operation read_operation(struct cursor *cursor, const char *operands, size_t opcodes)
{
    struct operation operation = {.opcode = cursor_u8(cursor)};

    if (operation.opcode >= opcodes)
        return (struct operation){opcodes - 1, {(uint32_t)(operation.opcode - opcodes)}};
    for (size_t i = 0; i < (size_t)(operands[operation.opcode] - '0'); i++) {
        uint32_t operand = read_operand(cursor);

        if (i < ARRAY_SIZE(operation.operands))
            operation.operands[i] = operand;
    }
    return operation;
}

size_t v8_translation_read(const struct buffer *table, size_t index, unsigned major,
                           struct v8_translated_frame ret[static V8_TRANSLATED_MAX])
{
    const char *operands = major >= 13 ? operands_13 : operands_12;
    size_t opcodes = strlen(operands), count = 0, repeats = 0;

    if (index >= table->size)
        return 0;

    struct cursor own = cursor_over(table->data + index, table->size - index);
    struct operation begin = read_operation(&own, operands, opcodes);
    size_t basis_index = index - MIN(begin.operands[0], index);
    struct cursor basis = cursor_over(table->data + basis_index, table->size - basis_index);
    int32_t left = signed_operand(begin.operands[2]);

    read_operation(&basis, operands, opcodes);
    for (size_t i = 0; left > 0 && i < OPERATIONS_MAX && !own.overrun; i++) {
        struct operation operation = read_operation(&basis, operands, opcodes);

        if (!repeats) {
            struct operation next = read_operation(&own, operands, opcodes);

            if (next.opcode == opcodes - 1)
                repeats = next.operands[0];
            else
                operation = next;
        }
        repeats -= repeats > 0;
        left -= operation.opcode < FUNCTIONS_END;
        if (operation.opcode >= INTERPRETED_END)
            continue;
        if (count == V8_TRANSLATED_MAX)
            return 0;
        ret[count++] = (struct v8_translated_frame){signed_operand(operation.operands[1]),
                                                    signed_operand(operation.operands[0])};
    }
    return left || own.overrun ? 0 : count;
}
