/*
 * make-waits STORE: a made-up session "default" of two segments that ends now, with CPU samples
 * and waits. Each segment lasts 70 s, so a lock's wait is cut by a minute and by a rotation.
 */
#include "synthetic_waits.h"

#define ROUNDS 70

int main(int argc, char **argv)
{
    static const struct synthetic_wait waits[] = {
        {10, "reader", 1000, 1250, WAIT_DISK, .extra_weight = 3},
        {11, "client", 2000, 130000, WAIT_LOCK, .waker = {12, "holder"}},
        {13, "pool", 0, 139000, WAIT_POLL, .is_idle = true},
    };
    struct synthetic_segment shape = {
        .start_ns = SYNTHETIC_START_NS, .rounds = ROUNDS, .samples = 2, .end = SEGMENT_ROTATED};

    if (argc != 2)
        return 2;
    shape.wall_step_ns = wall_ns() - SYNTHETIC_WALL_OFFSET_NS -
                         (int64_t)(SYNTHETIC_START_NS + SYNTHETIC_ROUND_NS * 2 * ROUNDS);
    for (shape.sequence = 1; shape.sequence <= 2; shape.sequence++) {
        free(synthetic_write(argv[1], &shape));
        synthetic_write_waits(argv[1], &shape, waits, ARRAY_SIZE(waits));
        shape.earlier_end_wall_ns = synthetic_wall_end(&shape);
        shape.start_ns += ROUNDS * SYNTHETIC_ROUND_NS;
        shape.end = SEGMENT_STOPPED;
    }
    return 0;
}
