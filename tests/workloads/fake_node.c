/*
 * Exports what Node 20 does, with -DMAJOR=N as another version. For each line of input it spins
 * that many seconds in generated code, under frames whose pointers lead to nonsense and then to
 * themselves.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#ifndef MAJOR
#define MAJOR 11
#endif

#define PAGE_BYTES (256 * 1024)

#define EXPORT(name, value) int name = value
#define TYPE(class, name, value) EXPORT(v8dbg_type_##class##__##name##_TYPE, value)

EXPORT(_ZN2v88internal7Version6major_E, MAJOR);
EXPORT(_ZN2v88internal7Version6minor_E, 3);
EXPORT(nodedbg_const_BaseObject__kInternalFieldCount__int, 0);
EXPORT(v8dbg_off_fp_function, -16);
EXPORT(v8dbg_TaggedSize, 8);
EXPORT(v8dbg_CodeKindBaseline, 11);
EXPORT(v8dbg_class_JSFunction__shared__SharedFunctionInfo, 24);
EXPORT(v8dbg_class_BytecodeArray__data__uintptr_t, 54);
TYPE(Map, MAP, 130);
TYPE(SharedFunctionInfo, SHARED_FUNCTION_INFO, 131);
TYPE(ScopeInfo, SCOPE_INFO, 132);
TYPE(Script, SCRIPT, 133);
TYPE(DebugInfo, DEBUG_INFO, 134);
TYPE(FeedbackVector, FEEDBACK_VECTOR, 135);
TYPE(BytecodeArray, BYTECODE_ARRAY, 136);
TYPE(InterpreterData, INTERPRETER_DATA, 137);
TYPE(Code, CODE, 138);
TYPE(ByteArray, BYTE_ARRAY, 139);
TYPE(FixedArray, FIXED_ARRAY, 140);
TYPE(WeakArrayList, WEAK_ARRAY_LIST, 141);

/* The table of builtins is sought just before this variable. */
struct {
    char start[32 * 1024];
    struct {
        const char *name;
        uint64_t kind, data;
    } builtins[1200];
    char end[32 * 1024];
} tables __attribute__((used)) = {
    .builtins = {{"DeoptimizationEntry_Eager", 6, 0}, [1 ... 1199] = {"Fake", 6, 0}}};
__asm__(".globl _ZN2v88internal7Version15version_string_E\n"
        ".set _ZN2v88internal7Version15version_string_E, tables + 32 * 1024 + 1200 * 24");

static uint64_t page[PAGE_BYTES / 8] __attribute__((aligned(PAGE_BYTES)));
static uint64_t isolate[16 * 1024];

/* Takes an object for its frame, and a count. Meanwhile its caller seems to be itself. */
static const uint8_t code[] = {
    0x55, 0x48, 0x89, 0xe5,             /* push %rbp; mov %rsp, %rbp */
    0x57, 0x57, 0x57, 0x57,             /* push %rdi, four times */
    0x48, 0x87, 0x4d, 0x08,             /* xchg %rcx, 8(%rbp) */
    0x48, 0x8b, 0x55, 0x00,             /* mov (%rbp), %rdx */
    0x48, 0x89, 0x6d, 0x00,             /* mov %rbp, (%rbp) */
    0x48, 0xff, 0xce, 0x75, 0xfb,       /* 1: dec %rsi; jnz 1b */
    0x48, 0x89, 0x4d, 0x08,             /* mov %rcx, 8(%rbp) */
    0x48, 0x89, 0x55, 0x00, 0xc9, 0xc3, /* mov %rdx, (%rbp); leave; ret */
};

int main(void)
{
    uint8_t *text =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void (*spin)(uint64_t, uint64_t, uint64_t, void *) = memcpy(text + 64, code, sizeof(code));
    uint64_t *heap = isolate + 6 * 1024, object = (uintptr_t)(page + 64) + 1;
    double seconds;

    /* This tells the daemon that the table of builtins has been relocated. */
    nodedbg_const_BaseObject__kInternalFieldCount__int = 2;
    for (size_t i = 0; i < PAGE_BYTES / 8; i++)
        page[i] = object;
    page[2] = (uintptr_t)heap;
    heap[0] = (uintptr_t)isolate;
    for (size_t i = 0; i < 1100; i++)
        isolate[i] = (uintptr_t)page + 16 * i;
    isolate[1100] = object;
    while (scanf("%lf", &seconds) == 1) {
        for (clock_t end = clock() + (clock_t)(seconds * CLOCKS_PER_SEC); clock() < end;)
            spin(object, 1000000, 0, text + 80);
        puts("done");
        fflush(stdout);
    }
    return 0;
}
