/*
 * The BPF programs that are built into the daemon. For each NAME in `bpf_images` of meson.build,
 * NAME.bpf.c becomes `const struct bpf_image NAME_image`. Any thread.
 *
 *     bpf_image_open(), size the maps, bpf_image_load(), attach with libbpf
 */
#pragma once

#include "base/macros.h"

struct bpf_image {
    const uint8_t *bytes;
    size_t size; /* 0 in a build without clang */
};

struct bpf_object;

/* Failures here say what the build, the kernel or the daemon's rights lack. */
int bpf_image_open(const struct bpf_image *image, struct bpf_object **ret);

/*
 * CONSTANTS, unless NULL, is the value of the image's one `const volatile` variable. With
 * PERFCOMP_BPF_LOG in the environment, libbpf and the verifier write to standard error.
 */
int bpf_image_load(struct bpf_object *object, const void *constants, size_t size);

void bpf_image_close(struct bpf_object *object);
DEFINE_CLEANUP(struct bpf_object *, bpf_image_close)
