#include "fake_ring.h"

#include "base/file.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void fake_ring_open(struct ring *ring, uint64_t size)
{
    int memory = memfd_create("ring", MFD_CLOEXEC);
    uint64_t page = (uint64_t)getpagesize();
    struct perf_event_mmap_page control = {.data_offset = page, .data_size = MAX(size, page)};

    if (ftruncate(memory, (off_t)(page + control.data_size)) < 0 ||
        pwrite_all(memory, &control, sizeof(control), 0) < 0 || ring_map(ring, memory, size) < 0 ||
        doorbell_open(&ring->fd) < 0)
        abort();
    close_fd(&memory);
}

void fake_ring_put(struct ring *ring, size_t offset, const void *data, size_t size)
{
    size_t at = (ring->control->data_head + offset) & (ring->size - 1);
    size_t before_end = MIN(size, ring->size - at);

    memcpy((uint8_t *)ring->data + at, data, before_end);
    memcpy((uint8_t *)ring->data, (const uint8_t *)data + before_end, size - before_end);
}

void fake_ring_publish(struct ring *ring, size_t size)
{
    __atomic_store_n(&ring->control->data_head, ring->control->data_head + size, __ATOMIC_RELEASE);
}

bool fake_ring_write(struct ring *ring, const void *record, size_t size)
{
    if (ring_room(ring) < size)
        return false;
    fake_ring_put(ring, 0, record, size);
    fake_ring_publish(ring, size);
    return true;
}
