#include "kernel/bpf_image.h"

#include "base/error.h"

#include <bpf/libbpf.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KERNEL_BTF_PATH "/sys/kernel/btf/vmlinux"

static void silence_libbpf(void)
{
    if (!getenv("PERFCOMP_BPF_LOG"))
        libbpf_set_print(NULL);
}

int bpf_image_open(const struct bpf_image *image, struct bpf_object **ret)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct bpf_object_open_opts options = {.sz = sizeof(options), .object_name = "perfcomp"};

    if (!image->size)
        return fail(-EOPNOTSUPP, "this build has no BPF programs; install clang, and build again");
    if (access(KERNEL_BTF_PATH, R_OK) < 0)
        return fail(-EOPNOTSUPP, "there is no " KERNEL_BTF_PATH
                                 "; use a kernel with CONFIG_DEBUG_INFO_BTF, and mount /sys");
    pthread_once(&once, silence_libbpf);
    *ret = bpf_object__open_mem(image->bytes, image->size, &options);
    return *ret ? 0 : fail_errno("cannot open a BPF program");
}

int bpf_image_load(struct bpf_object *object, const void *constants, size_t size)
{
    struct bpf_map *map = bpf_object__find_map_by_name(object, ".rodata");
    int r = constants ? bpf_map__set_initial_value(map, constants, size) : 0;

    if (r >= 0)
        r = bpf_object__load(object);
    /* libbpf has read the kernel's BTF, which takes megabytes, and freed it. */
    (void)malloc_trim(0);
    if (r == -EPERM)
        return fail(r, "no permission to load BPF programs; grant CAP_BPF and CAP_PERFMON, and "
                       "allow bpf in the system-call filter");
    if (r < 0)
        return fail(r,
                    "the kernel refuses a BPF program (%s); it takes Linux 6.1 or later, with "
                    "net.core.bpf_jit_enable=1",
                    strerror(-r));
    return 0;
}

void bpf_image_close(struct bpf_object *object)
{
    bpf_object__close(object);
}
