/* Names pods from the folders that the kubelet keeps their logs in. The names thread only. */
#pragma once

#include "names/name_request.h"

#define PODS_FOLDER "/var/log/pods"

struct pod {
    char *name;      /* NAMESPACE/POD */
    const char *uid; /* in the same allocation */
};

/* Set the folder, and zero the rest. */
struct pods {
    const char *folder;
    ARRAY(struct pod) known; /* oldest first; a pod's last samples may come after its folder went */
};

void pods_done(struct pods *pods);
void pods_answer(struct pods *pods, struct name_request *name_request);
