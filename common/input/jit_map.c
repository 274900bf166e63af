#include "input/jit_map.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/line_reader.h"
#include "base/safe_open.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_believable(int fd, int64_t recorded_ns)
{
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_UID | STATX_BTIME, &status) < 0 ||
        !S_ISREG(status.stx_mode) || (status.stx_uid != 0 && status.stx_uid != geteuid()))
        return false;
    /* One that was made later belongs to another process with the same pid. */
    return !(status.stx_mask & STATX_BTIME) ||
           status.stx_btime.tv_sec <= recorded_ns / (int64_t)NS_PER_SEC;
}

void jit_map_load(struct pool *pool, int32_t pid, int64_t recorded_ns, struct address_map *symbols)
{
    _cleanup_free_ char *path = xasprintf("/tmp/perf-%d.map", pid);
    _cleanup_close_ int path_fd = open(path, O_PATH | O_CLOEXEC | O_NOFOLLOW);
    _cleanup_close_ int fd = -1;
    _cleanup_free_ struct line_reader *reader = NULL;
    const char *line;

    if (path_fd < 0 || !is_believable(path_fd, recorded_ns) || safe_open_regular(path_fd, &fd) <= 0)
        return;
    reader = xnew(struct line_reader);
    reader->fd = fd;
    reader->limit = JIT_MAP_MAX_BYTES;
    while ((line = line_reader_next(reader))) {
        struct code code = {.path = JIT_NAME, .kind = CODE_SYMBOL};
        uint64_t start, size;

        if (!line_take_hex(&line, &start) || !line_take_hex(&line, &size) || !*line ||
            size > UINT64_MAX - start)
            continue;
        code.symbol = line;
        address_map_add(symbols, (struct code_range){.start = start,
                                                     .end = start + size,
                                                     .offset = start,
                                                     .code = pool_code(pool, code)});
    }
}
