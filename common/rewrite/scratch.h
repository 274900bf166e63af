/* For a recording that was finished in a scratch file, because its output cannot seek. Any thread.
 */
#pragma once

/* Writes all of the file to TO_FD. */
int scratch_copy_out(int fd, int to_fd);
