/* pack-segments FILE...: replaces each sealed segment by its archive, as the daemon would. */
#include "base/output.h"
#include "common/store/synthetic.h"
#include "store/pack.h"

#include <unistd.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        _cleanup_(segment_freep) struct segment *segment = NULL;
        _cleanup_(output_done) struct output output = {0};
        _cleanup_free_ char *path = next_path_of(argv[i]);

        must(segment_open(argv[i], &segment));
        must(output_open(&output, AT_FDCWD, path, STORE_FILE_MODE));
        must(segment_pack(segment, output.fd));
        must(output_commit(&output));
        must(unlink(argv[i]));
    }
    return 0;
}
