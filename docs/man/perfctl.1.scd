perfctl(1) "perfcomp @VERSION@" "perfcomp manual"

# NAME

perfctl - control the always-on profiler, and read what it recorded

# SYNOPSIS

*perfctl* _COMMAND_ [_NAME_] [_FLAGS_]

# DESCRIPTION

*perfctl* starts and stops the sessions of *perfcompd*(8), and answers questions
from their data. It reads the store itself, so every question can be answered
while the daemon is down, or from a copy on another machine.

_NAME_ is a session, *default* if left out. It has up to 32 letters, digits and
the signs \_ - and . and begins with a letter or digit. Up to 8 sessions run at
once. A session records into a series of files called segments. A sealed segment
is finished, and never changes again. It may later be packed into an archive:
see *--archive-after*.

Results go to standard output, and messages to standard error. An output file
appears whole or not at all, with mode 0600. *-o -* is standard output, and
_/dev/stderr_ and _/dev/fd/N_ are those descriptors. Any other symbolic link to
a file is replaced, not followed.

# OPTIONS

*--socket* _PATH_
	The daemon's socket, by default _/run/perfcomp/control.sock_.

*--store* _DIR_
	The store, by default the running daemon's, or else _/var/lib/perfcomp_.
	*start*, *stop*, *rotate* and *remove* refuse one that is not the daemon's.

*--json*
	Print one JSON object. Times in it are Unix microseconds, and their names
	end in *\_us*. All commands take it but *top* and *metrics*. *flame* and
	*export* print the *path* that they wrote, with its *samples*, *events* and
	*gaps*, so their result must go to a file.

*-h*, *--help*
	Show the commands or, after a command, its flags.

*--version*
	Show the version.

# COMMANDS

Repeating *start*, *stop* or *remove* changes nothing and succeeds.

## start [NAME] [SETTINGS]

Begin recording, and return once sampling runs. The session comes back after a
restart or a reboot, until *stop*. If no setting is given, the session's last
settings are used. If any is given, the others return to their defaults, except
that a *--keep-time* or *--keep-size* above the default is kept.

*--replace*
	Restart the session if it runs with other settings. Without this flag that
	is an error, which shows the difference.

*--wait*
	Return only once *--duration* or *--pid* has ended the session, and its last
	segment is sealed.

## stop [NAME]

End the recording, and return once its last segment is sealed. The data stays.

## rotate [NAME]

Seal the open segment and continue in a new one. No sample is lost.

## status [NAME]

Show every session, or the one named: its rate, compression and losses, how far
back its history reaches and will reach, and the daemon's own cost, with that of
its loader processes. Counts run from the session's start in this daemon to its
last flush.

*--check*
	For monitors: print one line, and exit with 1 if no session is recording, or
	if one that should be recording is not.

## remove NAME

Delete a stopped session and its data.

## reload

Reread *perfcompd.conf*(5), and touch only the sessions that have changed. A bad
configuration changes nothing, and the exit status is 2.

## doctor

Check the kernel, permissions, limits and disk, and say how to fix each problem.
Warnings alone leave the exit status at 0.

## snapshot [NAME] [WINDOW] [FILTER] [WAITS]

Write a window, up to the moment of the call, as one perf.data file that
*perf-report*(1) opens. A window over a reboot, or a change of event or of the
kernel's map, gives _FILE.1_, _FILE.2_ and so on. A filtered snapshot holds
nothing about other processes.

With *--waits* the file holds waits. With *--wall* they go beside _FILE.data_,
into _FILE.waits.data_.

*-o*, *--output* _FILE_
	By default _perf.data_; an existing one becomes _perf.data.old_, also when
	the snapshot has several parts. A pipe gets perf's pipe form, as in *perfctl
	snapshot -o - | perf report -i -*. If that stream is saved to a file, as
	through *ssh*(1), it has the same samples and gaps as an ordinary snapshot.
	perf shows no Children column for the pipe form, and *perf-buildid-list*(1)
	reads it only uncompressed. *convert* turns it into an ordinary file.

*--uncompressed*
	Write plain records. samply and Hotspot read nothing from compressed files.

*--bundle*
	Write one tar file with the samples and their symbols, to be read with *-i*
	on another machine. By default it is _perfcomp-HOST-TIME.tar.zst_. It has CPU
	time and all waits, unless WAITS chooses.

## list [NAME]

Show the session's segments, archives, gaps and incidents, and what size limits
have deleted before its *keep-time*.

## verify [NAME]

Check every chunk and index, and the symbol files that they refer to. Exit with
1 on damage. Nothing is changed.

*-i*, *--input* _FILE_...
	Check these files, bundles or folders, not a session. *-* is standard input.

## convert -i FILE -o FILE

Turn any perf.data into an indexed, compressed one, or into a plain one.

*-i*, *--input* _FILE_
	A perf.data file, a folder from *perf record --threads*, or *-*.

*-o*, *--output* _FILE_
	Where to write.

*-z*, *--level* _N_
	The zstd level, as under SETTINGS.

*--uncompressed*
	Write plain records.

*--unwind*
	Replace the stack copies of *perf record --call-graph dwarf* by call chains.
	The binaries are looked for on this machine and in each *--symbol-dir*.

## why [SOURCE] [WINDOW] [FILTER] [WAITS]

Say what was different in the window, most important first. It compares each
service's CPU time and waits with the time before and after the window, and
finds short bursts by itself. A finding names the service, the function, when it
began and who held it up, and ends with a command that shows it. With
*--waits* it looks at waits alone.

*--base-since* _TIME_, *--base-until* _TIME_
	Compare with this time, of at most an hour, and not with the time around the
	window.

## report [SOURCE] [WINDOW] [FILTER] [WAITS]

Show a table. SELF is the time in a function itself, and TOTAL adds all that it
calls. Shares are weighted by period, as perf's are.

*--callers* _FUNCTION_
	Count only the samples with this function on their stack, and list what
	called it. If no function has that name, it is taken as a glob.

*--callees* _FUNCTION_
	The same, but list what it called. DIRECT is the time in the calls that it
	made itself, and the row *[self]* is its own time.

## top [NAME] [FILTER] [WAITS]

Show the same table, live. *q* quits, space pauses, *s* changes the order, and
*f*, *b*, *c*, *p*, *t* and *u* group by function, binary, comm, pid, thread and
unit; with waits, *w* and *k* group by wait and waker. While the daemon or the
session is down, *top* says so and waits for it.

*--last* _DURATION_
	The time that the table covers (10s).

*-d*, *--interval* _DURATION_
	The time between refreshes (2s).

*--count* _N_
	End after this many tables. In a pipe the default is 1.

## timeline [SOURCE] [WINDOW] [FILTER] [WAITS]

Show CPU use over time, who used it, and the gaps. *--by* is *comm* unless
given.

*--step* _DURATION_
	The time that a row covers. By default there are 40 rows or fewer.

## flame [SOURCE] [WINDOW] [FILTER] [WAITS]

Write a flame graph with a timeline, as one web page that needs no network.
Press *?* in the page for its keys. A window with too many distinct stacks is
drawn from a part of its samples, and the head says so.

*-o*, *--output* _FILE_
	By default _flame.html_.

## serve [SOURCE] [WINDOW] [FILTER] [WAITS]

Show all of the source in a browser: a timeline, flame graphs, tables of
functions, comparisons and the findings of *why*. The first line of standard
output is the URL, which holds a token that is new for each run; with *--json*
it is the member *url*. The server changes nothing, and runs until SIGINT or
SIGTERM. WINDOW and WAITS are what the page selects at first. FILTER limits all
that it shows.

*--listen* _ADDRESS_:_PORT_
	By default a free port on 127.0.0.1. A port alone is on that address too.
	The server speaks plain HTTP, so reach it from another machine through
	*ssh -L*.

## diff [SOURCE] [WINDOW] [FILTER] [WAITS]

Show what grew and shrank against a base: another recording, another window, or
both. Each side is averaged over its recorded time, so lengths and rates may
differ. Filters apply to both sides, and functions match by name across builds.

With no base, *--around* _TIME_ compares the half of the window after _TIME_
with the half before it.

*--base* _PATH_
	A file, bundle or folder to compare with. It may be repeated. _NAME_ applies
	to it only if it holds several sessions.

*--base-since* _TIME_, *--base-until* _TIME_
	The base's window. Without these flags, WINDOW applies to the base too; if
	the base recorded nothing in it, all of the base is used. If only one is
	given, *--span* sets the length.

*--relative*
	Compare shares of each side, not CPU cores.

*-o*, *--output* _FILE_
	Write a flame graph of the difference, not a table.

## export [SOURCE] [WINDOW] [FILTER] [WAITS] --format FORMAT

Write the profile for other tools.

*--format* *folded*|*pprof*|*otlp*|*jsonl*
	A folded line is _THREAD_;_outermost_;...;_innermost_ _COUNT_. Kernel frames
	end in *\_[k]*, and a stack that stops short of its root has *[truncated]*
	after _THREAD_. In names, ; becomes : and a control byte becomes \\xNN. Spaces
	in _THREAD_ become \_. _COUNT_ is samples or, with waits, microseconds.

	*pprof* is gzipped. *otlp* is one OpenTelemetry ExportProfilesServiceRequest,
	as binary protobuf. *jsonl* has a row for each minute, session, process and
	stack.

*-o*, *--output* _FILE_
	By default standard output.

## metrics

Print metrics in Prometheus's text format. With the daemon down,
*perfcomp_up* is 0 and the rest comes from the store. _perfcomp-metrics.timer_
runs this every minute.

*-o*, *--output* _FILE_
	Replace this file, with mode 0644, for node_exporter's textfile collector.

*--listen* _ADDRESS_:_PORT_
	Keep running, and serve them at _/metrics_ to anyone who can connect.
	It holds up to 256 connections, and closes one only after 30 s of silence.
	Clients that keep sending, however slowly, can so keep scrapes out. On a
	network that you do not trust, use a firewall or the textfile collector.

*--ship-state* _DIR_
	Where *perfcomp-ship*(8) keeps its progress.

## trigger [NAME]

Save the time around now as an incident, which outlives ordinary retention.
_NAME_ is a *[trigger]* of *perfcompd.conf*(5), or else a session. Within a
minute of the last incident, or the trigger's *cool-down*, nothing new is saved.

*--reason* _TEXT_
	Kept with the incident.

*--before* _DURATION_, *--after* _DURATION_
	How much of the past (5m), and of what follows (10s), to save.

*--wait*
	Return only when the file has been written.

# SETTINGS

Each is a flag of *start* and, without its dashes, a key under *[session]* in
*perfcompd.conf*(5). Defaults are in parentheses.

*-z*, *--level* _N_
	The zstd level, 1 to 22; 0 stores uncompressed (3).

*-F*, *--frequency* _HZ_
	Samples a second on each CPU (99).

*-c*, *--period* _N_
	Take a sample every _N_ events, in place of a frequency. Clocks count
	nanoseconds.

*-e*, *--event* _NAME_
	A software or hardware event by perf's name, such as *page-faults*,
	*context-switches*, *cycles* or *cache-misses* (*cpu-clock*).

*--stacks* *unwind*|*fp*|*none*
	*unwind*, the default, follows each binary's unwind tables, and needs no
	frame pointers. It exists for x86-64 and arm64; elsewhere it acts as *fp*,
	and says so. *fp* stores the kernel's walk of the frame pointers, and on those
	two marks it as cut where a function keeps none.

*--stack-size* _SIZE_
	How much of the user stack to unwind from, up to 65528 (32K). Deeper stacks
	are marked as truncated. These bytes never reach the disk.

*--call-graph* *dwarf*[,_SIZE_]|*fp*
	perf's words for the two settings above.

*-C*, *--cpus* _LIST_
	Sample only these CPUs, such as 0,2-3.

*--cgroup* _PATH_
	Keep only this cgroup and those beneath it.

*-u*, *--unit* _UNIT_
	Keep only this systemd unit, across its restarts. One inside a container
	is _CONTAINER_/_UNIT_.

*-p*, *--pid* _PID_
	Keep only this process with all its threads, and end with it. A session
	takes only one of *--cgroup*, *--unit* and *--pid*.

*--idle* [*yes*|*no*]
	Keep the samples of halted CPUs (no). Interrupt work on an idle CPU is
	always kept.

*--waits* [*yes*|*no*]
	Record the time that threads spend off the CPU (yes). It needs BPF; without
	that the session records CPU samples only, and *status* says why.

*--runtimes* [*yes*|*no*]
	Record the frames of Python, Java, JavaScript and PHP among the native
	ones (yes).

*--duration* _DURATION_
	Stop after this long. The deadline survives restarts.

*--ring-size* _SIZE_
	The ring buffer of each CPU, rounded up to a power of two (chosen to suit
	the sampling rate).

*--flush-size* _SIZE_
	Read a ring buffer once it holds this many bytes, at most half of its size
	(chosen to suit the sampling rate).

*--flush-interval* _DURATION_
	Each sample is synced to disk within this time, so it is the most that a
	crash can lose (10s).

*--rotate-interval* _DURATION_, *--rotate-size* _SIZE_
	Seal a segment after this long (5m) or at this size (64M), whichever comes
	first.

*--keep-time* _DURATION_, *--keep-size* _SIZE_
	Delete the session's oldest segments beyond this age (7d) or this size (512M
	for each CPU, at least 2G), whichever comes first. The time between two
	boots does not count towards the age. Waits share a size that is given, and
	may add half to the default one; they expire first.

*--archive-after* _DURATION_|*auto*|*never*
	Pack sealed segments into archives once they are this old. An archive has
	the same samples in about a quarter of the space; every command reads it,
	and *snapshot* turns it into a perf.data. With *auto*, the default, only
	what a size limit would otherwise delete before *--keep-time* is packed,
	the oldest first.

# SOURCE

The source is the session _NAME_, or what *-i* names. A sample that is in
several files counts once. A folder with several sessions needs _NAME_ too,
unless one of them is *default*.

*-i*, *--input* _PATH_
	A perf.data file from perfcomp or perf, a bundle, a folder, or *-* for
	standard input. It may be repeated; each path needs its own *-i*.

*--host* _GLOB_
	Only the recordings of these hosts, in upper or lower case. It may be
	repeated.

*--event* _NAME_
	The event to show, if there are several. Events are never added together.

*--symbol-dir* _DIR_
	Where else to look for names: a store's _symbols_, perf's build-id cache, a
	_.build-id_ tree, or any folder of binaries and debug files. It may be
	repeated.

*--lines*
	Add source lines from debug files.

*--no-inline*
	Leave inlined functions out, so that their time goes to the function that
	holds their code.

*--frames* *all*|*runtime*|*native*
	Which frames to show of a stack that has those of Python, Java,
	JavaScript or PHP: all of them (the default), only the language's, or only
	the native ones. Other stacks are shown whole.

*-j*, *--jobs* _N_
	Threads to read with (one for each CPU).

# WAITS

Commands show CPU time unless they are given one of these flags. A file that
holds only waits needs none. Where a CPU profile has cores, these have threads:
how many were waiting, on average. A wait is cut to the window, and shared out
among the rows of a timeline. Where no waits were recorded, the exit status is 1,
and the message says why.

*--waits*
	Time spent off the CPU. Idle waits are left out, and the head says how much.

*--wall*
	CPU time and waits together: where the threads' time went. Idle waits are
	left out here too.

*--wait-kind* _KIND_
	Only these waits, idle or not. It implies *--waits*, unless *--wall* is
	given, and may be repeated or be a list with commas. _KIND_ is *cpu* (for a
	CPU, while runnable), *throttled* (for the cgroup's CPU quota), *disk*,
	*memory*, *lock*, *network*, *pipe*, *poll*, *sleep*, *child*, *other* or
	*all*.

*--by* *wait*|*waker*
	By kind, or by the process that ended the wait; for *cpu* and *throttled*,
	one that ran meanwhile. *[none]* is a timer or an interrupt, or a wait that
	has not ended. This implies *--waits*, unless *--wall* is given. In *flame*,
	*diff -o* and folded stacks, it comes first in each stack.

A wait's self time belongs to its site: the innermost function that is not the
kernel's, the C library's, or one through which a known runtime does all its
waiting. Each row of a table names the kind and the waker that took most of it.

# WINDOW

With no window, a session gives its last 5 recorded minutes, and an *-i* source
all that it has. A recorded window in which the machine was idle is a valid,
empty result.

*-S*, *--since* _TIME_
	From this time on. Alone, it runs to now; with *--span*, for that long.

*-U*, *--until* _TIME_
	Up to, but not including, this time. Alone, it covers 5 minutes, or
	*--span*.

*--last* _DURATION_
	Up to now or, with *-i*, up to the end of the input. This is elapsed time,
	whatever the wall clock did.

*--around* _TIME_, *--span* _DURATION_
	Before and after this time, 5m in all unless a span is given.

*--all*
	All that is recorded.

# FILTER

A sample must match every kind of filter given. If a filter is repeated, any of
its values may match. If nothing matches, the exit status is 1.

*-p*, *--pid* _PID_, *--tid* _TID_
	This process or thread, or a list with commas.

*--comm* _GLOB_
	Processes of this name, with all their threads. A name always matches itself,
	so _job[1]_ needs no escapes. The kernel keeps 15 bytes of a name.

*-C*, *--cpus* _LIST_
	These CPUs.

*-u*, *--unit* _GLOB_
	These systemd units; _.service_ is implied. One inside a container is
	_CONTAINER_/_UNIT_, or just _UNIT_ together with *--container*.

*--cgroup* _PATH_
	This cgroup, or those that match it as a glob, and those beneath.

*--container* _NAME_|_ID_
	The container of this name, or whose id begins so.

*--pod* _NAMESPACE_/_GLOB_
	These Kubernetes pods.

# TABLES

*--by* _KEY_
	What a row stands for: *function* (the default), *binary*, *line*, *comm*,
	*pid*, *thread*, *thread-name*, *cpu*, *unit*, *container*, *pod*, *cgroup*
	or *host*; or for waits *wait*, *waker* or *waker-pid*. *comm* is the
	process's name; what perf calls comm is *thread-name*.

*--sort* *self*|*total*
	The order of the rows (self).

*-n*, *--limit* _N_
	The most rows to show, or 0 for all. By default *report* shows 30, and
	*--json* has all.

# VALUES

_DURATION_
	500ms, 90s, 5m, 5min, 1h30m, 7d, 6months, 1y. A limit that deletes data,
	such as *--keep-time*, refuses ambiguous values such as 7 or 6M.

_SIZE_
	512K, 64M, 64MB, 500Mi, 1.5GiB. All are powers of 1024. Below 1M, a limit
	such as *--keep-size* needs its unit.

_HZ_
	99, 99Hz, 1kHz.

_TIME_
	"2026-03-01 03:12", 03:12 or 3:12am (the latest one past), "yesterday
	03:12", "Friday 03:12", -10m, now-10m, "10m ago" or now.

	A time may also be pasted as logs and dashboards print it: RFC 3339, RFC
	2822, *date*(1), syslog, web servers, Redis, Go, Java, Kubernetes, and Unix
	time in seconds, milliseconds, microseconds or nanoseconds. Without a year
	it is the latest such date.

	It is local time unless a zone is given. An ambiguous time is refused, such
	as a local time that occurs twice, 01/02/2026, or CST on a host in another
	zone.

# EXIT STATUS

0 when done, 1 after a failure, and 2 for wrong usage or configuration.

# ENVIRONMENT

*PERFCOMP_SOCKET*, *PERFCOMP_STORE*, *PERFCOMP_SHIP_STATE*
	The defaults of *--socket*, *--store* and *--ship-state*.

*DEBUGINFOD_URLS*
	Servers to fetch missing debug files from. If none answers within 10 s, or
	within *DEBUGINFOD_TIMEOUT* if that is set, the command goes on without them.

*TMPDIR*
	Where bundles are unpacked, and piped input is kept.

*NO_COLOR*, *COLUMNS*, *TZ*
	Turn colour off, set the width of tables, and set the time zone.

# EXAMPLES

Record from now on, and open the last five minutes in perf:

```
perfctl start
perfctl snapshot
perf report
```

Find out what happened at 03:12, and where nginx spent its time:

```
perfctl why --around 03:12
perfctl timeline --around 03:12 --by unit
perfctl report --around 03:12 --unit nginx --sort total
perfctl flame --around 03:12 --unit nginx -o nginx.html
```

Take a closer look at one service, beside the standing recording, and compare:

```
perfctl start burst --frequency 999 --unit nginx --duration 1s --wait
perfctl snapshot burst -o burst.data
perfctl diff -i burst.data --base perf.data --unit nginx --relative
perfctl remove burst
```

Hand the last hour to someone on another machine:

```
perfctl snapshot --last 1h --bundle -o slow.tar.zst
perfctl report -i slow.tar.zst
```

# SEE ALSO

*perfcompd*(8), *perfcompd.conf*(5), *perfcomp-ship*(8), *perf-report*(1)
