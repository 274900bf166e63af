/* Reading instructions, judged on the C library by objdump and by the compiler's own rules. */
#include "fixture.h"

#include "unwind/makers.h"
#include "unwind/x86_64/instruction.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>

static const char *c_library(void)
{
    Dl_info found;

    assert_true(dladdr(gnu_get_libc_version(), &found));
    return found.dli_fname;
}

/* "ADDRESS:\tBYTES\tTEXT" */
static size_t parse_bytes(const char *line, uint8_t *out, size_t room)
{
    const char *at = strstr(line, ":\t");
    size_t count = 0;

    for (at = at ? at + 2 : " "; *at != ' ' && *at != '\t' && count < room; at += 3)
        out[count++] = (uint8_t)strtoul(at, NULL, 16);
    return count;
}

DEFINE_CLEANUP(FILE *, pclose)

static void lengths_are_those_of_objdump(void **state)
{
    _cleanup_free_ char *command = xasprintf("objdump -d --insn-width=16 %s", c_library());
    _cleanup_(pclosep) FILE *listing = popen(command, "re");
    size_t checked = 0;
    char line[1024];

    (void)state;
    while (fgets(line, sizeof(line), listing)) {
        uint8_t code[32] = {0};
        size_t length = parse_bytes(line, code, sizeof(code));

        /* objdump shows `fwait` as a part of the next instruction. */
        if (!length || code[0] == 0x9b)
            continue;
        if (instruction_decode(code, sizeof(code)).length != length)
            fail_msg("%s", line);
        checked++;
    }
    assert_true(checked > 100000);
}

static void hide_rules(struct buffer *image)
{
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(image);
    GElf_Shdr header;

    assert_non_null(elf_file_section(file, ".eh_frame", &header));
    memset(image->data + header.sh_offset, 0, header.sh_size);
}

static void depths_are_those_of_the_compiler(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0};
    size_t agreed = 0, differed = 0;

    (void)state;
    read_binary(c_library(), &image);
    _cleanup_(unwind_table_freep) struct unwind_table *given = table_of_image(&image);
    hide_rules(&image);
    _cleanup_(unwind_table_freep) struct unwind_table *inferred = table_of_image(&image);
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(&image);
    GElf_Shdr text;

    assert_non_null(elf_file_section(file, ".text", &text));
    for (uint64_t at = text.sh_offset; at < text.sh_offset + text.sh_size;) {
        struct instruction instruction = instruction_decode(image.data + at, image.size - at);
        const struct unwind_rule *truth = unwind_table_find(given, at);
        const struct unwind_rule *ours = unwind_table_find(inferred, at);

        if (instruction.effect != EFFECT_PADDING && ours->kind == RULE_FRAMELESS &&
            truth->kind == RULE_OFFSET && truth->base == REGISTER_SP)
            ++*(ours->offset == truth->offset ? &agreed : &differed);
        at += instruction.length;
    }
    print_message("%zu instructions agree, %zu differ\n", agreed, differed);
    assert_true(agreed > 100000);
    assert_true(differed < agreed / 200);
}

/* The rules that are inferred for CODE as a stripped file's only section, a letter for each byte.
 */
static void expect_rules(const char *code, const char *expected, bool is_entry)
{
    static const char letters[RULE_KIND_COUNT] = {[RULE_NONE] = '?',
                                                  [RULE_ROOT] = 'R',
                                                  [RULE_SIGNAL] = 'S',
                                                  [RULE_FRAME_POINTER] = 'F',
                                                  [RULE_AFTER_CLONE] = 'C'};
    size_t size = strlen(expected);
    struct elf_file file = {
        .image = (uint8_t *)code, .size = size, .header.e_entry = is_entry ? 0x1000 : 0};
    struct inference_decoder decoder = {x86_64_add_inferred_rows, x86_64_add_padding_rows};
    _cleanup_(inference_done) struct inference inference = {.file = &file, .decoder = &decoder};
    _cleanup_(rows_done) struct rows rows = {.bias = 0x1000};
    char found[64] = {0};

    assert_int_equal(
        inference_add_rows(&inference, (struct elf_range){0x1000, 0x1000 + size}, false, &rows), 0);
    _cleanup_(unwind_table_freep) struct unwind_table *table = table_of_rows(&rows);
    for (size_t i = 0; i < size; i++) {
        const struct unwind_rule *rule = unwind_table_find(table, i);

        found[i] =
            (char)(rule->kind == RULE_FRAMELESS ? '0' + rule->offset / 8 - 1 : letters[rule->kind]);
    }
    assert_string_equal(found, expected);
}

/* A digit is a function without a frame, and counts the words that it has pushed. */
static void well_known_code_is_recognised(void **state)
{
    (void)state;
    /* push %rbp; mov %rsp, %rbp; call leaf; pop %rbp; ret; leaf: push %rbx; pop %rbx; ret */
    expect_rules("\x55\x48\x89\xe5\xe8\2\0\0\0\x5d\xc3\x53\x5b\xc3", "0111FFFFFF0010", false);
    /* push %rbx; jne 1f; pop %rbx; ret; 1: add $0, %ecx; call abort; next: push %rbx; pop; ret */
    expect_rules("\x53\x75\2\x5b\xc3\x81\xc1\0\0\0\0\xe8\0\1\0\0\x53\x5b\xc3",
                 "0111011111111111010", false);
    /* The same, but the call returns, and the push is of an argument: push %rbx; pop; pop; ret */
    expect_rules("\x53\x75\2\x5b\xc3\x81\xc1\0\0\0\0\xe8\0\1\0\0\x53\x5b\x5b\xc3",
                 "01110111111111111210", false);
    /* xor %ebp, %ebp; call *%rdx; hlt */
    expect_rules("\x31\xed\xff\xd2\xf4", "RRRRR", true);
    expect_rules("\x31\xed\xff\xd2\xf4", "?????", false);
    /* nop; mov $SYS_rt_sigreturn, %rax; syscall; hlt */
    expect_rules("\x90\x48\xc7\xc0\x0f\0\0\0\x0f\x05\xf4", "SSSSSSSSSS?", false);
    /* syscall; test %rax, %rax; jl; jz; ret */
    expect_rules("\x0f\x05\x48\x85\xc0\x7c\x13\x74\x01\xc3", "CCCCCCCCCC", false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lengths_are_those_of_objdump),
        cmocka_unit_test(depths_are_those_of_the_compiler),
        cmocka_unit_test(well_known_code_is_recognised),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
