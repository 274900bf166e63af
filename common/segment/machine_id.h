/*
 * machine-id(5) asks that the machine id never leave the host. What perfcomp shows and stores in
 * its place is libsystemd's application-specific id: an HMAC, from which the id cannot be told.
 * Any thread.
 */
#pragma once

#define MACHINE_ID_LENGTH 32

/* This machine's, in hexadecimal, or NULL if it has none. The caller frees it. */
char *machine_id_current(void);

/* The same for the machine whose /etc/machine-id is RAW, or NULL if that is no id. */
char *machine_id_from_raw(const char *raw);
