#include "input/scratch_folder.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/file.h"

#include <ftw.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static int remove_item(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    (void)remove(path);
    return 0;
}

static void remove_tree(const char *path)
{
    (void)nftw(path, remove_item, 8, FTW_DEPTH | FTW_PHYS);
}

/* It keeps no other descriptor, or a pipeline would wait for it. */
static _Noreturn void run_cleaner(int pipe_fd, const char *path)
{
    char byte;

    (void)setsid();
    if (dup2(pipe_fd, STDIN_FILENO) < 0)
        _exit(1);
    closefrom(STDIN_FILENO + 1);
    if (read(STDIN_FILENO, &byte, 1) == 0)
        remove_tree(path);
    _exit(0);
}

/* Without a cleaner the folder still goes at an orderly end. */
static void start_cleaner(struct scratch_folder *folder)
{
    sigset_t all, before;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    folder->cleaner = fork();
    if (folder->cleaner == 0)
        run_cleaner(ends[0], folder->path);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close_fd(&ends[0]);
    if (folder->cleaner < 0)
        close_fd(&ends[1]);
    folder->pipe_fd = ends[1];
}

int scratch_folder_make(struct scratch_folder *folder, const char *parent, const char *prefix)
{
    _cleanup_free_ char *path = xasprintf("%s/%s-XXXXXX", parent, prefix);

    if (!mkdtemp(path))
        return fail_errno("cannot make a folder in %s", parent);
    *folder = (struct scratch_folder){.path = take_ptr(&path)};
    start_cleaner(folder);
    return 0;
}

void scratch_folder_done(struct scratch_folder *folder)
{
    if (folder->path)
        remove_tree(folder->path);
    if (folder->cleaner > 0) {
        close_fd(&folder->pipe_fd);
        (void)waitpid(folder->cleaner, NULL, 0);
    }
    free(folder->path);
    *folder = (struct scratch_folder){0};
}
