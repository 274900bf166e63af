/*
 * unmounter SOURCE FOLDER PROGRAM SECONDS...: for each of the times, mounts on FOLDER, runs a copy
 * of PROGRAM from there, and unmounts at once. It prints how often the mount was busy. SOURCE is
 * `tmpfs`, or a folder to bind.
 */
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

static int run_copy(const char *program, char *copy, char *seconds)
{
    int from = open(program, O_RDONLY), to, status;
    pid_t pid;

    unlink(copy);
    to = open(copy, O_WRONLY | O_CREAT, 0755);
    return from < 0 || to < 0 || sendfile(to, from, NULL, INT_MAX) <= 0 || close(from) ||
           close(to) ||
           posix_spawn(&pid, copy, NULL, NULL, (char *[]){copy, seconds, NULL}, NULL) ||
           waitpid(pid, &status, 0) < 0 || status;
}

int main(int argc, char **argv)
{
    char copy[PATH_MAX];
    int busy = 0;

    for (int i = 4; i < argc; i++) {
        snprintf(copy, sizeof(copy), "%s/program", argv[2]);
        if (mount(argv[1], argv[2], "tmpfs", strcmp(argv[1], "tmpfs") ? MS_BIND : 0, NULL) < 0 ||
            run_copy(argv[3], copy, argv[i]))
            return 1;
        if (umount(argv[2]) < 0) {
            busy++;
            umount2(argv[2], MNT_DETACH);
        }
    }
    printf("%d\n", busy);
    return 0;
}
