/* Python as a shared library, in a program of another name. */
#include "../spin.h"

int Py_BytesMain(int argc, char **argv);

FRAME static int embed(int argc, char **argv)
{
    return Py_BytesMain(argc, argv) != 0;
}

int main(int argc, char **argv)
{
    return embed(argc, argv);
}
