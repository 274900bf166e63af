/*
 * make-store STORE SEGMENTS ROUNDS SAMPLES FULL: a made-up session "default" that ends now. A round
 * lasts a second and, in the newest FULL segments, has SAMPLES on each of two CPUs.
 */
#include "synthetic.h"

int main(int argc, char **argv)
{
    struct synthetic_segment shape = {.start_ns = SYNTHETIC_START_NS, .end = SEGMENT_ROTATED};
    uint64_t count, full, length_ns;
    uint32_t samples;

    if (argc != 6)
        return 2;
    count = strtoull(argv[2], NULL, 10);
    shape.rounds = (uint32_t)strtoul(argv[3], NULL, 10);
    samples = (uint32_t)strtoul(argv[4], NULL, 10);
    full = strtoull(argv[5], NULL, 10);
    length_ns = shape.rounds * SYNTHETIC_ROUND_NS;
    shape.wall_step_ns = wall_ns() / (int64_t)NS_PER_SEC * (int64_t)NS_PER_SEC -
                         SYNTHETIC_WALL_OFFSET_NS -
                         (int64_t)(SYNTHETIC_START_NS + count * length_ns);
    for (shape.sequence = 1; shape.sequence <= count; shape.sequence++) {
        shape.samples = count - shape.sequence < full ? samples : 0;
        if (shape.sequence == count)
            shape.end = SEGMENT_STOPPED;
        free(synthetic_write(argv[1], &shape));
        shape.earlier_end_wall_ns = synthetic_wall_end(&shape);
        shape.start_ns += length_ns;
    }
    return 0;
}
