/*
 * Packs the segments that the disk manager chooses, one at a time, on a thread of its own. A
 * perfcomp-loader does the work: it can run at idle priority without holding any lock of ours, and
 * its memory goes with it.
 */
#pragma once

#include "disk/disk_manager.h"

struct packer;

/* DISK must outlive it. PROGRAM is the path of perfcomp-loader. */
int packer_start(struct disk_manager *disk, const char *program, struct packer **ret);

/* Drops the archive that is being made. */
void packer_free(struct packer *packer);
DEFINE_CLEANUP(struct packer *, packer_free)
