#include "runtimes/process.h"

#include "base/map.h"
#include "base/text.h"
#include "runtimes/functions.h"

/* The smallest that there is. A text may end just before a page that cannot be read. */
#define PAGE_BYTES 4096

struct runtime_process {
    enum language language;
    runtime_memory_reader *read;
    void *context;
    size_t reads_left, bytes_left;
    struct map functions; /* a reference to each, by number */
    size_t name_bytes;
};

struct runtime_process *runtime_process_over(enum language language, runtime_memory_reader *read,
                                             void *context)
{
    struct runtime_process *process = xnew(struct runtime_process);

    *process = (struct runtime_process){.language = language, .read = read, .context = context};
    runtime_process_begin_call(process);
    return process;
}

void runtime_process_forget_functions(struct runtime_process *process)
{
    map_for_each (slot, &process->functions)
        runtime_function_unref(slot->value);
    map_done(&process->functions);
    process->name_bytes = 0;
}

void runtime_process_free(struct runtime_process *process)
{
    if (!process)
        return;
    runtime_process_forget_functions(process);
    free(process);
}

void runtime_process_set_language(struct runtime_process *process, enum language language)
{
    process->language = language;
}

void runtime_process_begin_call(struct runtime_process *process)
{
    process->reads_left = RUNTIME_READS_MAX;
    process->bytes_left = RUNTIME_READ_BYTES_MAX;
}

size_t runtime_process_name_bytes(const struct runtime_process *process)
{
    return process->name_bytes;
}

size_t runtime_process_own_bytes(const struct runtime_process *process)
{
    return sizeof(*process) + process->functions.capacity * sizeof(struct map_slot);
}

bool runtime_read(struct runtime_process *process, uint64_t address, void *out, size_t size)
{
    if (!size)
        return true;
    if (process->reads_left && size <= process->bytes_left && address >= PAGE_BYTES &&
        address <= INT64_MAX - size) {
        process->reads_left--;
        process->bytes_left -= size;
        if (process->read(process->context, address, out, size))
            return true;
    }
    memset(out, 0, size);
    return false;
}

uint64_t runtime_read_word(struct runtime_process *process, uint64_t address)
{
    uint64_t word;

    runtime_read(process, address, &word, sizeof(word));
    return word;
}

bool runtime_read_text(struct runtime_process *process, uint64_t address, char *out, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, PAGE_BYTES - (address + done) % PAGE_BYTES);
        if (!runtime_read(process, address + done, out + done, part))
            break;
        if (memchr(out + done, 0, part))
            return true;
    }
    memset(out, 0, size);
    return false;
}

/* Between characters. */
static void copy_cut(char out[static RUNTIME_NAME_MAX + 1], const char *text)
{
    size_t length = strnlen(text, RUNTIME_NAME_MAX);

    while (length && (text[length] & 0xc0) == 0x80)
        length--;
    *(char *)mempcpy(out, text, length) = 0;
}

uint64_t runtime_function(struct runtime_process *process, const char *name, const char *file)
{
    char cut_name[RUNTIME_NAME_MAX + 1], cut_file[RUNTIME_NAME_MAX + 1];
    struct runtime_function *function = NULL;

    copy_cut(cut_name, name);
    copy_cut(cut_file, file);
    if (*cut_name && process->name_bytes < RUNTIME_PROCESS_NAMES_MAX_BYTES)
        function = runtime_functions_add(process->language, cut_name, cut_file);
    if (!function)
        return runtime_frame_of(process->language, RUNTIME_FUNCTION_UNNAMED);

    uint64_t frame = function->frame;
    if (map_put(&process->functions, runtime_frame_function(frame), function))
        runtime_function_unref(function);
    else
        process->name_bytes += function->bytes;
    return frame;
}

const char *runtime_function_name(struct runtime_process *process, uint64_t frame)
{
    const struct runtime_function *function =
        is_runtime_frame(frame) ? map_get(&process->functions, runtime_frame_function(frame))
                                : NULL;

    return function ? function->name : "";
}
