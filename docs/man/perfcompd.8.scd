perfcompd(8) "perfcomp @VERSION@" "perfcomp manual"

# NAME

perfcompd - always-on profiler of CPU time and waits

# SYNOPSIS

*perfcompd* [*--config* _FILE_] [*--socket* _PATH_] [*--store* _DIR_]

*perfcompd* *--check-config*|*--print-config* [_FILE_]

# DESCRIPTION

*perfcompd* samples what runs and what waits on the whole machine, unwinds the
stacks, and stores them with their symbols in rotating, compressed perf.data
files of bounded size. It records nothing until a session is started with
*perfctl*(1) or configured in *perfcompd.conf*(5).

It runs in the foreground, usually as _perfcompd.service_, and uses no network.
At its start it repairs the segments that a crash left open, and resumes the
sessions that were running. One daemon at a time may use a store or a socket.

Binaries are parsed by *perfcomp-loader*, a child without capabilities that ends
when it is idle. Even with no session, the daemon keeps one perf event on each
CPU that takes no samples, to learn the names of BPF programs.

# OPTIONS

*--config* _FILE_
	The configuration, by default _/etc/perfcomp/perfcompd.conf_.

*--check-config*
	Check the configuration, or the one file or drop-in given, and exit. It
	needs no privileges.

*--print-config*
	The same, and print the sessions with all their values.

*--socket* _PATH_
	Where to listen, by default *PERFCOMP_SOCKET* or
	_/run/perfcomp/control.sock_.

*--store* _DIR_
	Where to record, by default *PERFCOMP_STORE* or _/var/lib/perfcomp_.

*-h*, *--help*, *--version*
	Show the flags, or the version.

# ENVIRONMENT

*PERFCOMP_HOSTNAME*
	The host's name in recordings, for a daemon that runs in a container.

*PERFCOMP_RUNTIMES_NEED_FILTER*
	If set, a session that records the whole host behaves as with *runtimes* =
	no. The memory of an interpreter or virtual machine is then read only when a
	session chooses it by *pid*, *cgroup* or *unit*.

# SIGNALS

*SIGTERM*, *SIGINT*
	Seal every open segment and exit. No sample is lost, and the sessions resume
	at the next start.

*SIGHUP*
	Reread the configuration, as *perfctl reload* does.

# PRIVILEGES

The service runs as the user *perfcomp*. Members of the group *perfcomp* may
read the store and take snapshots. Controlling sessions needs root, the daemon's
user or the *admin-group*. _security.md_ says what each of the unit's
capabilities is for, and *perfctl doctor* which are missing.

# FILES

_STORE/sessions/NAME/TIME-NUMBER.perf.data_
	A sealed segment, which never changes again. It belongs to the daemon's
	user, so *perf*(1) wants *-f* for it.

_STORE/sessions/NAME/TIME-NUMBER.archive_
	An older segment, which *perfcomp-loader* has packed. *perfctl*(1) reads
	it, and its *snapshot* makes a file for *perf*(1).

_STORE/sessions/NAME/TIME-NUMBER.open_
	The segment that is being written.

_STORE/sessions/NAME/waits_
	The session's waits, in files of the same three kinds.

_STORE/symbols_
	The symbols of all that was sampled, as *perf --buildid-dir* reads them.

_STORE/incidents_
	Windows that triggers have saved.

_STORE/state_
	Each session's settings, and whether it should run.

_/run/perfcomp/control.sock_
	The Varlink socket, with the interface *io.perfcomp.Daemon*.

_/usr/share/doc/perfcomp_
	The guides, where the package is installed.

# EXIT STATUS

0 after a signal to end, 1 after a failure, and 2 for wrong usage or
configuration.

# SEE ALSO

*perfctl*(1), *perfcompd.conf*(5), *perfcomp-ship*(8), *perf_event_open*(2)
