#include "names/bpf.h"
#include "base/clock.h"
#include "daemon/kernel/fake_ring.h"

#include "check.h"

static void announce(struct ring *ring, uint64_t start)
{
    struct {
        struct perf_event_header header;
        uint64_t start;
        uint32_t size;
        uint16_t type, flags;
        char name[16];
    } notice = {{PERF_RECORD_KSYMBOL, 0, sizeof(notice)},
                start,
                0x100,
                PERF_RECORD_KSYMBOL_TYPE_BPF,
                0,
                "bpf_prog_a"};

    assert_true(fake_ring_write(ring, &notice, sizeof(notice)));
}

static void after_lost_notices_a_new_program_names_no_earlier_sample(void **state)
{
    _cleanup_(bpf_programs_done) struct bpf_programs programs = {.epoll_fd = -1};
    struct {
        struct perf_event_header header;
        uint64_t id, count;
    } lost = {{PERF_RECORD_LOST, 0, sizeof(lost)}, 0, 2};
    struct ring first, second;
    uint64_t sample_ns = monotonic_ns();

    (void)state;
    fake_ring_open(&first, 0);
    fake_ring_open(&second, 0);
    array_push(&programs.rings, first);
    array_push(&programs.rings, second);
    announce(&programs.rings.items[0], 0x1000);
    bpf_programs_update(&programs);
    assert_non_null(bpf_programs_find(&programs, 0x1001, sample_ns, sample_ns));

    sample_ns = monotonic_ns();
    announce(&programs.rings.items[0], 0x2000);
    assert_true(fake_ring_write(&programs.rings.items[1], &lost, sizeof(lost)));
    bpf_programs_update(&programs);
    assert_non_null(bpf_programs_find(&programs, 0x1001, sample_ns, sample_ns));
    assert_null(bpf_programs_find(&programs, 0x2001, sample_ns, sample_ns));
    sample_ns = monotonic_ns();
    assert_non_null(bpf_programs_find(&programs, 0x2001, sample_ns, sample_ns));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(after_lost_notices_a_new_program_names_no_earlier_sample),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
