/* Takes page faults at very different rates in two functions, so that sampling periods vary. */
#include "spin.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())
#define PAGES 20000

FRAME static void fault_slowly(volatile char *memory)
{
    for (size_t page = 0; page < 300; page++) {
        memory[page * PAGE] = 1;
        spin(0.0003);
    }
}

FRAME static void fault_quickly(volatile char *memory)
{
    for (size_t page = 300; page < PAGES; page++)
        memory[page * PAGE] = 1;
}

int main(void)
{
    size_t size = (size_t)PAGES * PAGE;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return 1;
    madvise(memory, size, MADV_NOHUGEPAGE);
    fault_slowly(memory);
    fault_quickly(memory);
    return 0;
}
