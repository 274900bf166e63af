#include "common/symbols/harness.h"

#include "base/line_reader.h"
#include "base/text.h"
#include "names/jit_map.h"
#include "names/name_records.h"
#include "perfdata/record.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

struct fixture {
    struct jit_map *map;
    struct names_stats stats;
    char name[32];
};

static int set_up(void **state)
{
    struct fixture *fixture = xnew(struct fixture);

    fixture->map = jit_map_new(memfd_create("map", 0));
    *state = fixture;
    return 0;
}

static int tear_down(void **state)
{
    _cleanup_free_ struct fixture *fixture = *state;

    jit_map_free(fixture->map);
    return 0;
}

static void append(struct fixture *fixture, const char *text, uint64_t now_ns)
{
    assert_int_equal(write_all(fixture->map->fd, text, strlen(text)), 0);
    jit_map_read(fixture->map, now_ns, &fixture->stats);
}

static const char *name_at(struct fixture *fixture, uint64_t address, uint64_t time_ns)
{
    const struct jit_line *line = jit_map_find(fixture->map, address, time_ns);
    _cleanup_free_ char *name = line ? jit_map_name(fixture->map, line) : NULL;

    text_copy(fixture->name, sizeof(fixture->name), name ? name : "none");
    return fixture->name;
}

static void broken_lines_are_counted_and_a_half_line_waits(void **state)
{
    struct fixture *fixture = *state;
    _cleanup_free_ char *long_line = xasprintf("9000 10 %*d\n", (int)LINE_READER_LINE_MAX * 3, 1);

    append(fixture, "1000 10 first one\nrubbish\n2000 10\n\n3000 -1 negative\n", 1);
    append(fixture, "ffffffffffffffff 10 wraps\n10000000000004000 10 too_wide\n", 2);
    append(fixture, long_line, 3);
    append(fixture, "0x0000000000005000 0x0000000000000020 java\n6000 10 ha", 4);
    assert_string_equal(name_at(fixture, 0x100f, 9), "first one");
    assert_string_equal(name_at(fixture, 0x1010, 9), "none");
    assert_string_equal(name_at(fixture, 0x501f, 9), "java");
    assert_string_equal(name_at(fixture, 0x6000, 9), "none");
    append(fixture, "lf\n", 5);
    assert_string_equal(name_at(fixture, 0x6000, 9), "half");
    assert_int_equal(fixture->stats.jit_lines, 10);
    assert_int_equal(fixture->stats.jit_lines_broken, 7);
}

static void a_rewritten_map_is_read_again(void **state)
{
    struct fixture *fixture = *state;

    append(fixture, "1000 10 old\n2000 10 gone\n", 1);
    assert_int_equal(lseek(fixture->map->fd, 0, SEEK_SET), 0);
    append(fixture, "1000 10 new\n3000 10 a longer file\n", 2);
    assert_string_equal(name_at(fixture, 0x1000, 3), "new");
    assert_string_equal(name_at(fixture, 0x2000, 3), "none");
}

static void a_map_past_the_size_limit_names_nothing(void **state)
{
    struct fixture *fixture = *state;

    append(fixture, "1000 10 name\n", 1);
    assert_int_equal(ftruncate(fixture->map->fd, JIT_MAP_MAX_BYTES + 1), 0);
    append(fixture, "", 2);
    assert_string_equal(name_at(fixture, 0x1000, 3), "none");
    assert_int_equal(fixture->stats.jit_maps_refused, 1);
}

static void the_index_is_bounded_and_forgets_the_oldest(void **state)
{
    struct fixture *fixture = *state;
    _cleanup_(buffer_done) struct buffer text = {0};

    for (unsigned i = JIT_MAP_LINES_MAX + 100; i > 0; i--)
        buffer_printf(&text, "%x0 10 f%u\n", i, i);
    append(fixture, buffer_text(&text), 1);
    assert_true(fixture->map->lines.count <= JIT_MAP_LINES_MAX);
    assert_int_equal(fixture->map->lines.count + fixture->stats.jit_lines_dropped,
                     JIT_MAP_LINES_MAX + 100);
    assert_string_equal(name_at(fixture, 0x10, 2), "f1");
    assert_string_equal(name_at(fixture, JIT_MAP_LINES_MAX * 16ULL, 2), "none");
}

static uint64_t random_below(uint64_t *seed, uint64_t limit)
{
    return hash_u64(++*seed) % limit;
}

/* Line N is first seen at time N. */
static void a_line_takes_effect_when_first_seen(void **state)
{
    enum {
        LINES = 300,
        SPACE = 2000
    };
    struct fixture *fixture = *state;
    uint64_t starts[LINES], sizes[LINES], seed = 1;
    char text[64];

    for (uint64_t now = 0; now < LINES; now++) {
        starts[now] = random_below(&seed, SPACE);
        sizes[now] = 1 + random_below(&seed, 100);
        text_format(text, sizeof(text), "%" PRIx64 " %" PRIx64 " %" PRIu64 "\n", starts[now],
                    sizes[now], now);
        append(fixture, text, now);
        for (int probe = 0; probe < 10; probe++) {
            uint64_t address = random_below(&seed, SPACE), time = random_below(&seed, now + 1);

            text_copy(text, sizeof(text), "none");
            for (uint64_t n = 0; n <= now; n++)
                if (address - starts[n] < sizes[n] && (n <= time || streq(text, "none")))
                    text_format(text, sizeof(text), "%" PRIu64, n);
            assert_string_equal(name_at(fixture, address, time), text);
        }
    }
}

/* The names, each with "?" before it if it is doubtful, in the order of the file. */
static void expect_turns(struct fixture *fixture, uint64_t address, uint64_t first_ns,
                         uint64_t last_ns, const char *expected)
{
    _cleanup_(buffer_done) struct buffer found = {0};
    struct jit_versions turns = {0};

    jit_map_trace(fixture->map, address, first_ns, last_ns, &turns);
    for (uint32_t offset = 0; offset < fixture->map->read_bytes; offset++) {
        array_for_each (turn, &turns.list) {
            _cleanup_free_ char *name =
                turn->line.offset == offset ? jit_map_name(fixture->map, &turn->line) : NULL;

            if (name)
                buffer_printf(&found, "%s%s", turn->is_doubtful ? "?" : "", name);
        }
    }
    array_free(&turns.list);
    assert_string_equal(buffer_text(&found), expected);
}

static void a_reused_address_is_in_doubt_between_two_polls(void **state)
{
    struct fixture *fixture = *state;

    append(fixture, "100 10 a\n300 10 same\n", 10);
    append(fixture, "", 20);
    append(fixture, "100 10 b\n200 10 x\n200 10 y\n300 10 same\n", 30);
    append(fixture, "f0 20 c\n", 40);
    expect_turns(fixture, 0x100, 11, 19, "a");
    expect_turns(fixture, 0x100, 11, 21, "a?b");
    expect_turns(fixture, 0x100, 11, 45, "a?b?c");
    expect_turns(fixture, 0x100, 41, 45, "c");
    expect_turns(fixture, 0x200, 25, 35, "?y");
    expect_turns(fixture, 0x200, 31, 35, "y");
    expect_turns(fixture, 0x300, 11, 35, "samesame");
    expect_turns(fixture, 0x400, 11, 35, "");
}

/* Describes the records that a result gives: "m" for a map and "k" for a KSYMBOL, with the time. */
static void expect_records(struct name_records *written, struct name_result result,
                           const char *expected)
{
    _cleanup_(buffer_done) struct buffer records = {0}, found = {0};
    struct jit_address sample = {.pid = 1, .image = result.image, .time_ns = 12};
    const struct names_round round = {
        .start_ns = 10, .end_ns = 20, .jit_addresses = {.items = &sample, .count = 1}};
    struct raw_record record;
    struct cursor cursor;

    name_records_append(written, &result, &round, &records);
    cursor = cursor_over(records.data, records.size);
    while (raw_record_next(&cursor, &record) > 0)
        buffer_printf(&found, "%c%" PRIu64, record.type == PERF_RECORD_MMAP2 ? 'm' : 'k',
                      raw_record_time(&record));
    assert_string_equal(buffer_text(&found), expected);
}

static void a_segment_is_told_each_name_once(void **state)
{
    struct name_result outer = {NAME_JIT_SYMBOL, 0x100, 0x100, "outer", .pid = 1, .since_ns = 15};
    struct name_result inner = {NAME_JIT_SYMBOL, 0x180, 0x10, "inner", .pid = 1, .since_ns = 99};
    _cleanup_(name_records_clear) struct name_records written = {0};

    (void)state;
    inner.asked_ns = outer.asked_ns = 12;
    expect_records(&written, inner, "k19");
    expect_records(&written, inner, "");
    expect_records(&written, outer, "k15");
    expect_records(&written, inner, "k19"); /* the record of `outer` had hidden it */
    inner.image++;
    expect_records(&written, inner, "k19");
    name_records_clear(&written);
    expect_records(&written, inner, "k19");
}

static void an_awaited_symbol_is_marked_and_follows_its_program(void **state)
{
    struct name_result late = {NAME_JIT_SYMBOL, 0x100,         0x10,         "late",
                               .pid = 1,        .since_ns = 3, .asked_ns = 3};
    _cleanup_(name_records_clear) struct name_records written = {0};

    (void)state;
    expect_records(&written, late, "k12k12");
    expect_records(&written, late, "");
    late.pid = 2; /* which the segment may be yet to introduce */
    expect_records(&written, late, "k10k10");
    expect_records(&written, late, "k10k10");
}

static void kernel_code_that_was_replaced_is_unnamed_for_the_round(void **state)
{
    struct name_result module = {
        .kind = NAME_MODULE, .start = 0x1000, .size = 0x1000, .name = "[a]"};
    struct name_result unknown = {.kind = NAME_UNKNOWN, .start = 0x1fff, .size = 1};
    _cleanup_(name_records_clear) struct name_records written = {0};

    (void)state;
    expect_records(&written, unknown, "");
    expect_records(&written, module, "m10");
    expect_records(&written, module, "");
    module.module_id.size = 20;
    expect_records(&written, module, "m10m19");
    expect_records(&written, unknown, "m10");
    expect_records(&written, unknown, "");
}

#define map_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        map_test(broken_lines_are_counted_and_a_half_line_waits),
        map_test(a_rewritten_map_is_read_again),
        map_test(a_map_past_the_size_limit_names_nothing),
        map_test(the_index_is_bounded_and_forgets_the_oldest),
        map_test(a_line_takes_effect_when_first_seen),
        map_test(a_reused_address_is_in_doubt_between_two_polls),
        cmocka_unit_test(a_segment_is_told_each_name_once),
        cmocka_unit_test(an_awaited_symbol_is_marked_and_follows_its_program),
        cmocka_unit_test(kernel_code_that_was_replaced_is_unnamed_for_the_round),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
