#include "unwind/pages.h"

#include <string.h>

static uint32_t page_of(uint64_t file_offset)
{
    return (uint32_t)MIN(file_offset / UNWIND_PAGE_BYTES, UINT32_MAX);
}

/* Where the page is, or belongs. */
static uint32_t position(const struct unwind_pages *pages, uint32_t page)
{
    uint32_t low = 0;

    for (uint32_t high = pages->count; low < high;) {
        uint32_t middle = (low + high) / 2;

        if (pages->numbers[middle] < page)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool unwind_pages_add(struct unwind_pages *pages, uint64_t file_offset)
{
    uint32_t page = page_of(file_offset), at = position(pages, page);

    if (pages->count == UNWIND_PAGES_MAX || (at < pages->count && pages->numbers[at] == page))
        return false;
    memmove(pages->numbers + at + 1, pages->numbers + at, (pages->count++ - at) * sizeof(page));
    pages->numbers[at] = page;
    return true;
}

void unwind_pages_add_all(struct unwind_pages *pages, const struct unwind_pages *more)
{
    for (uint32_t i = 0; i < more->count; i++)
        unwind_pages_add(pages, (uint64_t)more->numbers[i] * UNWIND_PAGE_BYTES);
}

bool unwind_pages_meet(const struct unwind_pages *pages, uint64_t start, uint64_t end)
{
    uint32_t at = position(pages, page_of(start));

    return start < end && at < pages->count && pages->numbers[at] <= page_of(end - 1);
}
