/*
 * The bytes of a table. They pass from the loader to the daemon and are never stored.
 *
 *     header | rules | the file offset at which each block starts (u32) | blocks | zeros
 *
 * A block is a run of rows, padded with zeros, and a row is two LEB128 numbers: the index of a
 * rule, and how many bytes of code it covers. The commonest rules come first, so most rows take two
 * bytes. A look-up searches a few of the starts, then scans one block.
 */
#pragma once

#include "unwind/rule.h"

#define TABLE_BLOCK_BYTES 32
#define TABLE_NUMBER_MAX_BYTES 5
/* So that a row which overruns the last block stays inside the table. */
#define TABLE_TAIL_BYTES 16
#define TABLE_RULES_MAX 16384

struct table_header {
    uint32_t rule_count, block_count;
};
