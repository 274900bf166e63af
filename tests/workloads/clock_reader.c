/* Spins in time(), which the vdso holds whole under an exported name. */
#include "spin.h"

int main(void)
{
    while (thread_cpu_seconds() < 0.2)
        for (int i = 0; i < 100000; i++)
            time(NULL);
    return 0;
}
