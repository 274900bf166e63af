/*
 * A layout is a string with a character for each field: '2', '4' or '8' for a number of that many
 * bytes, '.' for 8 bytes that stay as they are, and '*' for 64-bit numbers up to the end.
 */
#include "perfdata/swap.h"

static const char *const record_layouts[] = {
    [PERF_RECORD_MMAP] = "44888",
    [PERF_RECORD_LOST] = "*",
    [PERF_RECORD_COMM] = "44",
    [PERF_RECORD_EXIT] = "44448",
    [PERF_RECORD_THROTTLE] = "*",
    [PERF_RECORD_UNTHROTTLE] = "*",
    [PERF_RECORD_FORK] = "44448",
    [PERF_RECORD_READ] = "44*",
    [PERF_RECORD_MMAP2] = "44888448844",
    [PERF_RECORD_AUX] = "*",
    [PERF_RECORD_ITRACE_START] = "44",
    [PERF_RECORD_LOST_SAMPLES] = "*",
    [PERF_RECORD_SWITCH_CPU_WIDE] = "44",
    [PERF_RECORD_NAMESPACES] = "44*",
    [PERF_RECORD_KSYMBOL] = "8422",
    [PERF_RECORD_BPF_EVENT] = "224",
    [PERF_RECORD_CGROUP] = "8",
    [PERF_RECORD_TEXT_POKE] = "822",
    [PERF_RECORD_AUX_OUTPUT_HW_ID] = "*",
    [RECORD_CALLCHAIN_DEFERRED] = "*",
};
#define MMAP2_WITH_BUILD_ID "44888...44"
#define RECORD_HEAD "422"

static const char *const feature_layouts[] = {
    [FEATURE_TRACING_DATA] = "",  [FEATURE_HOSTNAME] = "4", [FEATURE_OSRELEASE] = "4",
    [FEATURE_VERSION] = "4",      [FEATURE_ARCH] = "4",     [FEATURE_NRCPUS] = "44",
    [FEATURE_CPUDESC] = "4",      [FEATURE_CPUID] = "4",    [FEATURE_TOTAL_MEM] = "8",
    [FEATURE_SAMPLE_TIME] = "88", [FEATURE_CLOCKID] = "8",  [FEATURE_CLOCK_DATA] = "4488",
};

static void reverse(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size / 2; i++) {
        uint8_t first = bytes[i];

        bytes[i] = bytes[size - 1 - i];
        bytes[size - 1 - i] = first;
    }
}

/* Fields that do not fit in SIZE bytes are left alone. */
static void swap_fields(uint8_t *bytes, size_t size, const char *layout)
{
    for (size_t at = 0; *layout; layout += *layout != '*') {
        size_t width = *layout == '*' || *layout == '.' ? 8 : (size_t)(*layout - '0');

        if (width > size - at)
            return;
        if (*layout != '.')
            reverse(bytes + at, width);
        at += width;
    }
}

/*
 * A big-endian compiler fills bit fields from the other end of the word. WORD is in this machine's
 * byte order already. The bits after the WIDTHS that are listed are single flags.
 */
static void mirror_bit_fields(uint8_t *word, const uint8_t *widths, size_t count)
{
    uint64_t from, to = 0;

    memcpy(&from, word, sizeof(from));
    for (unsigned i = 0, low = 0; low < 64; i++) {
        unsigned width = i < count ? widths[i] : 1, high = 64 - low - width;
        uint64_t mask = (1ULL << width) - 1;

        to |= (from >> high & mask) << low;
        low += width;
    }
    memcpy(word, &to, sizeof(to));
}

void swap_attr(struct perf_event_attr *attr)
{
    static const uint8_t widths[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2};
    uint8_t *bytes = (uint8_t *)attr;

    swap_fields(bytes, sizeof(*attr), "44888884488884484224488");
    mirror_bit_fields(bytes + offsetof(struct perf_event_attr, read_format) + 8, widths,
                      ARRAY_SIZE(widths));
}

/* Mends two 32-bit fields that were swapped as one word, which follows the fields in BEFORE. */
static void mend_pair(uint8_t *words, uint64_t before)
{
    uint8_t *pair = words + 8 * (size_t)__builtin_popcountll(before);

    reverse(pair, 8);
    swap_fields(pair, 8, "44");
}

/* The payload is bytes, so its words are turned back. */
static void mend_raw(uint8_t *raw, size_t left)
{
    uint32_t size;

    if (left < 8)
        return;
    reverse(raw, 8);
    reverse(raw, sizeof(size));
    memcpy(&size, raw, sizeof(size));
    swap_fields(raw + 8, MIN(left - 8, (size_t)size - sizeof(size)), "*");
}

static void swap_sample(const struct events *events, const struct raw_record *record,
                        uint8_t *bytes)
{
    static const uint8_t branch_widths[] = {1, 1, 1, 1, 16, 4, 2, 4, 3};
    const uint64_t before_task = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP;
    const uint64_t before_cpu = before_task | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID;
    uint8_t *body = bytes + RECORD_HEAD_SIZE;
    struct parsed_sample sample;
    uint64_t type;

    swap_fields(body, record->size - RECORD_HEAD_SIZE, "*");
    if (parse_sample_front(events, record, &sample) < 0)
        return; /* whoever parses it next says why */
    type = sample.event->attr.sample_type;
    if (type & PERF_SAMPLE_TID)
        mend_pair(body, type & before_task);
    if (type & PERF_SAMPLE_CPU)
        mend_pair(body, type & before_cpu);
    if (type & PERF_SAMPLE_RAW)
        mend_raw(bytes + sample.chain_end, (size_t)(record->size - sample.chain_end));
    if (!(type & PERF_SAMPLE_BRANCH_STACK) || parse_sample(events, record, &sample) < 0)
        return;
    for (size_t i = BRANCH_WORDS - 1; i < sample.branches.count; i += BRANCH_WORDS)
        mirror_bit_fields(bytes + (sample.branches.data - record->data) + 8 * i, branch_widths,
                          ARRAY_SIZE(branch_widths));
}

static void swap_context(const struct events *events, const struct raw_record *record,
                         uint8_t *bytes)
{
    const struct event *event = parse_context_event(events, record, true);
    const char *layout =
        record->type < ARRAY_SIZE(record_layouts) ? record_layouts[record->type] : NULL;
    size_t size = record->size - RECORD_HEAD_SIZE, trailer_size = parse_trailer_size(event);
    uint64_t type = event->attr.sample_type;
    uint8_t *trailer;

    if (trailer_size > size)
        trailer_size = 0;
    if (record->type == PERF_RECORD_MMAP2 && (record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID))
        layout = MMAP2_WITH_BUILD_ID;
    swap_fields(bytes + RECORD_HEAD_SIZE, size - trailer_size, layout ? layout : "");
    if (trailer_size == 0)
        return;
    trailer = bytes + record->size - trailer_size;
    swap_fields(trailer, trailer_size, "*");
    if (type & PERF_SAMPLE_TID)
        mend_pair(trailer, 0);
    if (type & PERF_SAMPLE_CPU)
        mend_pair(trailer, type & (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
                                   PERF_SAMPLE_STREAM_ID));
}

void swap_record(const struct events *events, const struct raw_record *record, uint8_t *bytes)
{
    swap_fields(bytes, record->size, RECORD_HEAD);
    if (record->type == PERF_RECORD_SAMPLE)
        swap_sample(events, record, bytes);
    else if (record->type < RECORD_USER_FIRST && events->list.count > 0)
        swap_context(events, record, bytes);
}

static bool swap_build_ids(uint8_t *body, size_t size)
{
    struct cursor entries = cursor_over(body, size);
    struct raw_record entry;
    int r;

    do {
        swap_fields(body + (size - entries.left), entries.left, RECORD_HEAD "4");
        r = raw_record_next(&entries, &entry);
    } while (r > 0);
    return r == 0;
}

bool swap_feature(unsigned bit, uint8_t *body, size_t size)
{
    if (bit == FEATURE_BUILD_ID)
        return swap_build_ids(body, size);
    if (bit >= ARRAY_SIZE(feature_layouts) || !feature_layouts[bit])
        return false;
    swap_fields(body, size, feature_layouts[bit]);
    return true;
}
