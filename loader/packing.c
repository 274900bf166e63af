#include "packing.h"

#include "base/file.h"
#include "base/text.h"
#include "ipc/loader_protocol.h"
#include "sandbox.h"
#include "store/pack.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

static int pack(bool is_urgent)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    int r;

    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* The disk's priority follows. If it is refused, the packer's budget still holds. */
    if (!is_urgent)
        (void)sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
    r = sandbox_enter();
    if (r >= 0)
        r = segment_open_fd(PACK_FD_FIRST + PACK_FD_SEGMENT, "the segment", &segment);
    if (r == -ENOTSEGMENT)
        return fail(-EBADMSG, "its head is damaged");
    return r < 0 ? r : segment_pack(segment, PACK_FD_FIRST + PACK_FD_ARCHIVE);
}

int packing_run(bool is_urgent)
{
    struct pack_reply reply = {.error = pack(is_urgent)};

    if (reply.error < 0)
        text_copy(reply.why, sizeof(reply.why), error_text(reply.error));
    return write_all(PACK_FD_FIRST + PACK_FD_REPLY, &reply, sizeof(reply)) < 0;
}
