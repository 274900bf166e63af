/* Nameless files, for recordings that come from or go to something that cannot seek. Any thread. */
#pragma once

/* In TMPDIR, or else in /var/tmp: they may be too large for a /tmp that is kept in memory. */
int scratch_open(int *ret_fd);

/* Writes all of the file to TO_FD. */
int scratch_copy_out(int fd, int to_fd);
