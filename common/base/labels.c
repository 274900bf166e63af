#include "base/labels.h"

#include "base/text.h"

void labels_done(struct labels *labels)
{
    array_for_each (label, &labels->list) {
        free(label->name);
        free(label->value);
    }
    array_free(&labels->list);
}

static struct label *find(const struct labels *labels, const char *name)
{
    array_for_each (label, &labels->list)
        if (streq(label->name, name))
            return label;
    return NULL;
}

void labels_set(struct labels *labels, const char *name, const char *value)
{
    struct label *label = find(labels, name);
    char *copy = xstrdup(value);

    if (label) {
        free(label->value);
        label->value = copy;
        return;
    }
    array_push(&labels->list, (struct label){xstrdup(name), copy});
}

void labels_set_all(struct labels *labels, const struct labels *from)
{
    array_for_each (label, &from->list)
        labels_set(labels, label->name, label->value);
}

const char *labels_get(const struct labels *labels, const char *name)
{
    const struct label *label = find(labels, name);

    return label ? label->value : NULL;
}
