/* pack-segments FILE...: replaces each sealed segment by its archive, as the daemon would. */
#include "common/store/synthetic.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        synthetic_pack(argv[i]);
    return 0;
}
