/* page_toucher PAGES: for each byte of input, causes that many page faults and prints a line. */
#include "spin.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())

FRAME static void touch_pages(volatile char *memory, size_t size)
{
    for (size_t at = 0; at < size; at += PAGE)
        memory[at] = 1;
}

int main(int argc, char **argv)
{
    size_t size = (argc > 1 ? strtoul(argv[1], NULL, 10) : 1) * PAGE;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise(memory, size, MADV_NOHUGEPAGE);
    do {
        touch_pages(memory, size);
        madvise(memory, size, MADV_DONTNEED);
    } while (puts("") >= 0 && fflush(stdout) == 0 && getchar() != EOF);
    return 0;
}
