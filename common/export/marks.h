/* What every output calls the things that are not functions. */
#pragma once

#define MARK_TRUNCATED "[truncated]"
#define MARK_UNKNOWN "[unknown]"
#define MARK_KERNEL_SUFFIX "_[k]"
