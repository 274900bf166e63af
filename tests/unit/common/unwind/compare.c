/*
 * unwind-compare SAMPLES COMMAND...
 * unwind-compare --aarch64 PERF_DATA ROOT PROCESS_NAME
 *
 * Samples a command, or reads a recording, and unwinds the same registers and stack bytes with our
 * unwinder and with libdwfl. Prints as JSON how often they agree, what each takes for a frame, and
 * how many stacks are whole at each size of the copy. Disagreements go to standard error.
 */
#include "sampler.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "elf/elf.h"

#include <elfutils/libdwfl.h>
#include <err.h>
#include <fcntl.h>
#include <string.h>

#define FRAMES_MAX 1024
#define REPORTS_MAX 10
#define BATCH_SAMPLES 200
/* libdwfl is timed on one batch in this many. */
#define JUDGE_STRIDE 8
#define JUDGE_TID 1

/* Indexes of a sample's registers. */
#define X86_64_SP 7
#define AARCH64_SP 31
#define AARCH64_PC 32
#define AARCH64_ADDRESS_MASK ((1ULL << 48) - 1)
#define RED_ZONE_BYTES 128

struct judge {
    Dwfl *dwfl;
    const struct unwind_sample *sample;
    uint64_t frames[FRAMES_MAX];
    size_t count;
    bool read_below_sp;
};

static pid_t next_thread(Dwfl *dwfl, void *judge, void **thread)
{
    (void)dwfl;
    if (*thread)
        return 0;
    *thread = judge;
    return JUDGE_TID;
}

static bool read_memory(Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *ret, void *argument)
{
    struct judge *judge = argument;
    bool is_aarch64 = judge->sample->arch == UNWIND_ARCH_AARCH64;
    uint64_t offset = address - judge->sample->registers[is_aarch64 ? AARCH64_SP : X86_64_SP];

    (void)dwfl;
    judge->read_below_sp |= -offset - 1 < RED_ZONE_BYTES;
    if (offset >= judge->sample->stack_size || judge->sample->stack_size - offset < sizeof(*ret))
        return false;
    memcpy(ret, (const uint8_t *)judge->sample->stack + offset, sizeof(*ret));
    /* libdwfl 0.188 does not take signatures off return addresses. */
    if (is_aarch64)
        *ret &= AARCH64_ADDRESS_MASK;
    return true;
}

static bool set_registers(Dwfl_Thread *thread, void *argument)
{
    const struct unwind_sample *sample = ((struct judge *)argument)->sample;
    const uint64_t *r = sample->registers;

    if (sample->arch == UNWIND_ARCH_AARCH64) {
        Dwarf_Word unsigned_registers[AARCH64_PC];

        for (size_t i = 0; i < AARCH64_PC; i++)
            unsigned_registers[i] = r[i] & AARCH64_ADDRESS_MASK;
        dwfl_thread_state_register_pc(thread, r[AARCH64_PC]);
        return dwfl_thread_state_registers(thread, 0, AARCH64_PC, unsigned_registers);
    }

    const Dwarf_Word by_dwarf_number[] = {r[0],  r[3],  r[2],  r[1],  r[4],  r[5],
                                          r[6],  r[7],  r[9],  r[10], r[11], r[12],
                                          r[13], r[14], r[15], r[16], r[8]};

    return dwfl_thread_state_registers(thread, 0, ARRAY_SIZE(by_dwarf_number), by_dwarf_number);
}

static int take_frame(Dwfl_Frame *frame, void *argument)
{
    struct judge *judge = argument;
    Dwarf_Addr address;
    bool is_exact;

    if (judge->count == FRAMES_MAX || !dwfl_frame_pc(frame, &address, &is_exact))
        return DWARF_CB_ABORT;
    judge->frames[judge->count++] = address - !is_exact;
    return DWARF_CB_OK;
}

static void report_module(Dwfl *dwfl, const struct space_mapping *entry)
{
    _cleanup_close_ int fd = open(entry->path, O_RDONLY | O_CLOEXEC);
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    uint64_t mapped_bias = entry->mapping.start - entry->mapping.file_offset;

    if (elf_file_open(fd, &file) < 0)
        return;
    array_for_each (segment, &file->segments)
        if (segment->executable && segment->offset + segment->size > entry->mapping.file_offset) {
            dwfl_report_elf(dwfl, entry->path, entry->path, -1,
                            mapped_bias + segment->offset - segment->address, true);
            return;
        }
}

static bool is_first_of_its_file(const struct space *space, const struct space_mapping *entry)
{
    for (const struct space_mapping *other = space->mappings.items; other < entry; other++)
        if (other->path && strcmp(other->path, entry->path) == 0)
            return false;
    return true;
}

static void judge_open(struct judge *judge, const struct space *space)
{
    static char *no_folders = (char *)"/nonexistent";
    static const Dwfl_Callbacks files = {.find_debuginfo = dwfl_standard_find_debuginfo,
                                         .debuginfo_path = &no_folders};
    static const Dwfl_Thread_Callbacks threads = {.next_thread = next_thread,
                                                  .memory_read = read_memory,
                                                  .set_initial_registers = set_registers};

    unsetenv("DEBUGINFOD_URLS");
    judge->dwfl = dwfl_begin(&files);
    array_for_each (entry, &space->mappings)
        if (entry->path && is_first_of_its_file(space, entry))
            report_module(judge->dwfl, entry);
    dwfl_report_end(judge->dwfl, NULL, NULL);
    if (!dwfl_attach_state(judge->dwfl, NULL, JUDGE_TID, &threads, judge))
        errx(1, "libdwfl: %s", dwfl_errmsg(-1));
}

static size_t judge_unwind(struct judge *judge, const struct unwind_sample *sample)
{
    judge->sample = sample;
    judge->count = 0;
    judge->read_below_sp = false;
    dwfl_getthread_frames(judge->dwfl, JUDGE_TID, take_frame, judge);
    return judge->count;
}

static struct unwind_result unwind(struct sampler *sampler, struct unwind_sample sample,
                                   size_t stack_size, uint64_t *frames)
{
    sample.stack_size = MIN(sample.stack_size, stack_size);
    return unwind_stack(&sample, space_find_code, &sampler->space, frames, FRAMES_MAX);
}

enum verdict {
    SAME,
    JUDGE_LOST_IN_EPILOGUE,
    JUDGE_WITHOUT_RULES,
    DIFFERENT,
    VERDICTS
};

static enum verdict weigh(const struct judge *judge, struct unwind_result ours,
                          const uint64_t *frames)
{
    bool same_start = memcmp(frames, judge->frames, 8 * MIN(ours.count, judge->count)) == 0;

    if (same_start && ours.count == judge->count)
        return SAME;
    if (ours.end != UNWIND_END_ROOT)
        return DIFFERENT;
    if (same_start && ours.count > judge->count && judge->read_below_sp)
        return JUDGE_LOST_IN_EPILOGUE;
    return ours.guessed ? JUDGE_WITHOUT_RULES : DIFFERENT;
}

static void print_agreement(struct sampler *sampler, struct judge *judge)
{
    size_t verdicts[VERDICTS] = {0};
    uint64_t frames[FRAMES_MAX];

    array_for_each (kept, &sampler->samples) {
        struct unwind_sample without_chain = kept->sample;

        without_chain.chain_length = 0;
        struct unwind_result ours = unwind(sampler, without_chain, SIZE_MAX, frames);
        judge_unwind(judge, &kept->sample);
        enum verdict verdict = weigh(judge, ours, frames);
        if (++verdicts[verdict] > REPORTS_MAX || verdict != DIFFERENT)
            continue;
        fprintf(stderr, "different, ending with %s\n", unwind_end_name(ours.end));
        space_print_frames(&sampler->space, "ours   ", frames, ours.count);
        space_print_frames(&sampler->space, "libdwfl", judge->frames, judge->count);
    }
    printf("\"same\": %zu, \"judge_lost_in_epilogue\": %zu, \"judge_without_rules\": %zu, "
           "\"different\": %zu, ",
           verdicts[SAME], verdicts[JUDGE_LOST_IN_EPILOGUE], verdicts[JUDGE_WITHOUT_RULES],
           verdicts[DIFFERENT]);
}

static void print_wholeness(struct sampler *sampler)
{
    uint64_t frames[FRAMES_MAX];

    printf("\"whole\": {");
    for (size_t size = 8 * KiB; size <= 64 * KiB; size *= 2) {
        size_t whole = 0;

        array_for_each (kept, &sampler->samples)
            whole += unwind(sampler, kept->sample, size, frames).end == UNWIND_END_ROOT;
        printf("\"%zu\": %zu%s", size, whole, size < 64 * KiB ? ", " : "}, ");
    }
}

/* Each batch is unwound once to bring its stacks into the cache, as reading the ring does. */
static double time_frames(struct sampler *sampler, struct judge *judge, size_t stride)
{
    uint64_t frames[FRAMES_MAX], count = 0, elapsed = 0;

    for (size_t first = 0; first < sampler->samples.count; first += BATCH_SAMPLES * stride) {
        size_t end = MIN(first + BATCH_SAMPLES, sampler->samples.count);

        for (int timed = 0; timed <= 1; timed++) {
            uint64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID), found = 0;

            for (size_t i = first; i < end; i++) {
                const struct unwind_sample *sample = &sampler->samples.items[i].sample;

                found += judge ? judge_unwind(judge, sample)
                               : unwind(sampler, *sample, SIZE_MAX, frames).count;
            }
            elapsed += timed ? clock_ns(CLOCK_THREAD_CPUTIME_ID) - began : 0;
            count += timed ? found : 0;
        }
    }
    return (double)elapsed / (double)count;
}

int main(int argc, char **argv)
{
    _cleanup_(sampler_done) struct sampler sampler = {0};
    static struct judge judge;

    if (argc < 3)
        errx(2, "usage: unwind-compare SAMPLES COMMAND...");
    if (argc == 5 && streq(argv[1], "--aarch64"))
        sampler_read(&sampler, argv[2], argv[3], argv[4]);
    else
        sampler_run(&sampler, argv + 2, strtoul(argv[1], NULL, 10));
    if (!sampler.samples.count)
        errx(1, "%s gave no samples", argv[2]);
    judge_open(&judge, &sampler.space);
    printf("{");
    print_agreement(&sampler, &judge);
    print_wholeness(&sampler);
    printf("\"frame_ns\": %.1f, ", time_frames(&sampler, NULL, 1));
    printf("\"judge_frame_ns\": %.1f, ", time_frames(&sampler, &judge, JUDGE_STRIDE));
    printf("\"samples\": %zu}\n", sampler.samples.count);
    dwfl_end(judge.dwfl);
    return 0;
}
