/* What recording needs of the kernel. Each error names its remedy. Any thread. */
#pragma once

/* The first with RESOLVE_CACHED, which finds a mapped file without waiting for its server. */
#define KERNEL_OLDEST "5.12"

/* RELEASE is uname's. */
int kernel_check_release(const char *release);

/* Whether a filter refuses this process a call without which stacks and names would be lost. */
int kernel_check_calls(void);
