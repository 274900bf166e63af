/* The native extension of chains.py. */
#include "../spin.h"

void native_spin(double seconds);
void native_call(void (*callback)(double), double seconds);

FRAME void native_spin(double seconds)
{
    spin(seconds);
    __asm__ volatile("");
}

FRAME void native_call(void (*callback)(double), double seconds)
{
    callback(seconds);
    __asm__ volatile("");
}
