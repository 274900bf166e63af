/* The kernel's end of a ring, over plain memory. One thread writes, and one reads `ring`. */
#pragma once

#include "kernel/ring.h"

/* Close it with ring_close(). Its descriptor is a doorbell. */
void fake_ring_open(struct ring *ring, uint64_t size);

/* Writes at OFFSET in the record that is being made. */
void fake_ring_put(struct ring *ring, size_t offset, const void *data, size_t size);
void fake_ring_publish(struct ring *ring, size_t size);

/* Both steps, for a whole record; false if there is no room. */
bool fake_ring_write(struct ring *ring, const void *record, size_t size);
