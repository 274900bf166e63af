/* Shows the library's warnings on standard error, and on a terminal the progress of long work. */
#pragma once

#include "base/progress.h"

/* For one piece of work at a time. */
struct observer progress_line_observer(bool shows_progress);
