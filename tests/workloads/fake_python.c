/*
 * fake_python FAULT [FOLDER]: exports what CPython 3.11 does, or with -DVERSION another,
 * and spins in what passes for its interpreter for the seconds on each line of its input. Its
 * frames are outer and inner, but for the FAULT. For "blocked" it mounts FOLDER, so it needs a
 * mount namespace of its own. Link with -rdynamic.
 */
#include "spin.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#ifndef VERSION
#define VERSION 0x030b07f0
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
extern const unsigned long Py_Version;
const unsigned long Py_Version = VERSION;
uintptr_t _PyRuntime[8], PyCode_Type[1], PyUnicode_Type[1], PyBytes_Type[1], PyEval_EvalFrameEx[1];
void _PyEval_EvalFrameDefault(double seconds);

FRAME void _PyEval_EvalFrameDefault(double seconds)
{
    spin(seconds);
    __asm__ volatile("");
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

/* Objects are arrays of words here. */
enum {
    TYPE = 1,
    LENGTH = 2,
    STRING_STATE = 4,
    STRING_DATA = 6,
    CODE_FILE = 14,
    CODE_NAME = 16,
    CODE_LINES = 17,
    FRAME_CODE = 4,
    FRAME_PREVIOUS = 6,
    FRAME_FLAGS = 8,
};

static uintptr_t *object(const void *type)
{
    uintptr_t *words = calloc(32, sizeof(*words));

    words[TYPE] = (uintptr_t)type;
    return words;
}

static uintptr_t *string(const char *text)
{
    uintptr_t *words = object(PyUnicode_Type);

    words[LENGTH] = strlen(text);
    words[STRING_STATE] = 0x64;
    memcpy(words + STRING_DATA, text, strlen(text) + 1);
    return words;
}

static uintptr_t *frame(const char *name, const uintptr_t *previous)
{
    uintptr_t *words = object(NULL), *code = object(PyCode_Type);

    code[CODE_NAME] = (uintptr_t)string(name);
    code[CODE_FILE] = (uintptr_t)string("fake.py");
    code[CODE_LINES] = (uintptr_t)object(PyBytes_Type);
    words[FRAME_CODE] = (uintptr_t)code;
    words[FRAME_PREVIOUS] = (uintptr_t)previous;
    words[FRAME_FLAGS] = (uintptr_t)!previous << 32;
    return words;
}

/* Serves one file until it has been opened and closed, and then answers nothing. */
static void *serve_files(void *argument)
{
    int fd = *(int *)argument;
    static uint64_t request[FUSE_MIN_READ_BUFFER];
    const struct fuse_in_header *in = (const void *)request;

    while (read(fd, request, sizeof(request)) > 0) {
        struct fuse_init_out init = {.major = FUSE_KERNEL_VERSION, .minor = 31, .max_write = 4096};
        struct fuse_entry_out entry = {.nodeid = 2,
                                       .entry_valid = 1000,
                                       .attr_valid = 1000,
                                       .attr = {.ino = 2, .size = 4096, .mode = S_IFREG | 0444}};
        struct fuse_open_out opened = {0};
        struct fuse_out_header out = {.unique = in->unique};
        struct iovec reply[2] = {{&out, sizeof(out)}};

        if (in->opcode == FUSE_INIT)
            reply[1] = (struct iovec){&init, sizeof(init)};
        else if (in->opcode == FUSE_LOOKUP)
            reply[1] = (struct iovec){&entry, sizeof(entry)};
        else if (in->opcode == FUSE_OPEN)
            reply[1] = (struct iovec){&opened, sizeof(opened)};
        out.len = (uint32_t)(sizeof(out) + reply[1].iov_len);
        if (writev(fd, reply, 2) < 0 || in->opcode == FUSE_FLUSH)
            break;
    }
    return NULL;
}

static void *blocking_memory(const char *folder)
{
    static int device;
    char options[96];
    pthread_t server;
    void *memory;
    int fd;

    device = open("/dev/fuse", O_RDWR);
    snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    if (mount("blocked", folder, "fuse", 0, options) < 0 ||
        pthread_create(&server, NULL, serve_files, &device) != 0 || chdir(folder) < 0)
        abort();
    fd = open("file", O_RDONLY);
    memory = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0);
    if (memory == MAP_FAILED)
        abort();
    close(fd);
    pthread_join(server, NULL);
    return memory;
}

static void erase_elf_header(void)
{
    size_t page = (size_t)getpagesize();
    char *header = (char *)(getauxval(AT_PHDR) & ~(page - 1));

    if (mprotect(header, page, PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
        abort();
    *header = 0;
}

int main(int argc, char **argv)
{
    uintptr_t *outer = frame("outer", NULL), *inner = frame("inner", outer);
    uintptr_t *code = (uintptr_t *)inner[FRAME_CODE], *name = (uintptr_t *)code[CODE_NAME];
    uintptr_t *interpreter = object(NULL), *thread = object(NULL), *link = object(inner);
    const char *fault = argv[1];

    if (strcmp(fault, "cycle") == 0)
        outer[FRAME_PREVIOUS] = (uintptr_t)inner;
    else if (strcmp(fault, "wild-frame") == 0)
        inner[FRAME_PREVIOUS] = 0xdead0000;
    else if (strcmp(fault, "huge") == 0)
        name[LENGTH] = UINTPTR_MAX / 2;
    else if (strcmp(fault, "data") == 0)
        name[TYPE] = (uintptr_t)PyBytes_Type;
    else if (strcmp(fault, "escapes") == 0)
        code[CODE_NAME] = (uintptr_t)string("a\033[2J;\nb");
    else if (strcmp(fault, "blocked") == 0 && argc > 2)
        code[CODE_NAME] = (uintptr_t)blocking_memory(argv[2]);
    else if (strcmp(fault, "thread-cycle") == 0)
        thread[1] = (uintptr_t)thread;
    else if (strcmp(fault, "no-header") == 0)
        erase_elf_header();
    thread[7] = (uintptr_t)link;
    thread[19] = thread[1] ? 0 : (uintptr_t)pthread_self();
    interpreter[2] = (uintptr_t)thread;
    _PyRuntime[5] = (uintptr_t)interpreter;
    for (char line[32]; fgets(line, sizeof(line), stdin); fflush(stdout)) {
        _PyEval_EvalFrameDefault(strtod(line, NULL));
        puts("done");
    }
    return 0;
}
