/*
 * The failures that the courier tells apart. Any other code, a server's "not now" or a local
 * fault, is worth another try soon.
 */
#pragma once

#include "base/error.h"

/* This object will never be accepted as it is. Others may be. */
#define EOBJECT_REFUSED EREMOTEIO

/* Nothing will be accepted until someone mends the keys, the address, the clock or the like. */
#define ENEEDS_OPERATOR EKEYREJECTED

/* The server says that too much is being sent. */
#define ERATE_LIMITED ETOOMANYREFS
