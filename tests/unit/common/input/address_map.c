#include "input/address_map.h"

#include "base/map.h"

#include "check.h"

#define ADDRESSES 64
#define ADDRESS_MAP_MAX 200
#define NONE SIZE_MAX

static void check(const struct address_map *ranges, const struct code_range *added, size_t count,
                  uint64_t address, uint64_t time)
{
    struct range_match match = address_map_find(ranges, address, time);
    size_t current = NONE, next = NONE;

    for (size_t i = 0; i < count; i++) {
        if (address < added[i].start || address >= added[i].end)
            continue;
        if (added[i].time <= time)
            current = i;
        else if (next == NONE)
            next = i;
    }
    assert_int_equal(match.current ? match.current->offset : NONE, current);
    assert_int_equal(match.next ? match.next->offset : NONE, next);
}

static void test_the_tree_agrees_with_a_plain_search(void **state)
{
    uint64_t seed = 0;

    (void)state;
    for (size_t count = 0; count <= ADDRESS_MAP_MAX; count += 1 + count / 8) {
        _cleanup_(address_map_done) struct address_map ranges = {0};
        struct code_range added[ADDRESS_MAP_MAX];
        uint64_t time = 1;

        for (size_t i = 0; i < count; i++) {
            uint64_t start = draw(&seed, ADDRESSES), length = draw(&seed, i % 10 ? 4 : ADDRESSES);

            time += draw(&seed, 2);
            added[i] = (struct code_range){
                .start = start, .end = start + length, .offset = i, .time = time};
            address_map_add(&ranges, added[i]);
        }
        address_map_seal(&ranges);
        for (uint64_t address = 0; address < 2ULL * ADDRESSES; address++)
            for (uint64_t when = 0; when <= time; when++)
                check(&ranges, added, count, address, when);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_tree_agrees_with_a_plain_search)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
