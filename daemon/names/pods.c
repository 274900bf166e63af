#include "names/pods.h"

#include "base/file.h"
#include "base/text.h"

/* Several times what a node may run at once. */
#define PODS_MAX 2048

void pods_done(struct pods *pods)
{
    array_for_each (pod, &pods->known)
        free(pod->name);
    array_free(&pods->known);
}

static const char *find(const struct pods *pods, const char *uid)
{
    array_for_each (pod, &pods->known)
        if (streq(pod->uid, uid))
            return pod->name;
    return NULL;
}

/* A folder is called NAMESPACE_POD_UID, and none of the three may hold an underscore. */
static void learn(struct pods *pods, const char *folder_name)
{
    _cleanup_free_ char *name = xstrdup(folder_name);
    char *first = strchr(name, '_'), *last = strrchr(name, '_');

    if (first == last || find(pods, last + 1))
        return;
    *first = '/';
    *last = '\0';
    if (pods->known.count == PODS_MAX) {
        free(pods->known.items[0].name);
        memmove(pods->known.items, pods->known.items + 1, --pods->known.count * sizeof(struct pod));
    }
    array_push(&pods->known, (struct pod){.name = take_ptr(&name), .uid = last + 1});
}

static void list_folder(struct pods *pods)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(AT_FDCWD, pods->folder);
    struct dirent *item;

    for (size_t count = 0; folder && count < PODS_MAX && (item = directory_next(folder)); count++)
        learn(pods, item->d_name);
}

void pods_answer(struct pods *pods, struct name_request *name_request)
{
    bool listed = false;

    array_for_each (question, &name_request->pods) {
        const char *name = find(pods, question->uid);

        if (!name && !listed) {
            list_folder(pods);
            listed = true;
            name = find(pods, question->uid);
        }
        if (name)
            array_push(&name_request->answers.list, (struct fact){.kind = FACT_POD,
                                                                  .start = question->cgroup_id,
                                                                  .name = xstrdup(name)});
    }
}
