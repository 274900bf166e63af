/* Exports HotSpot's tables, with nothing but a VERSION. It spins for each number of seconds that it
 * reads. */
#include "../spin.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int version = VERSION;
static const struct {
    const char *type, *name, *field_type;
    int32_t is_static;
    uint64_t offset;
    const void *address;
} fields[2] = {{"Abstract_VM_Version", "_vm_major_version", "int", 1, 0, &version}};
static const char types[64];

const void *gHotSpotVMStructs = fields, *gHotSpotVMTypes = types;

int main(void)
{
    char line[32];

    while (fgets(line, sizeof(line), stdin)) {
        spin(strtod(line, NULL));
        puts("done");
        fflush(stdout);
    }
    return 0;
}
