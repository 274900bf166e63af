perfcompd.conf(5) "perfcomp @VERSION@" "perfcomp manual"

# NAME

perfcompd.conf - configuration of the always-on profiler

# SYNOPSIS

_/etc/perfcomp/perfcompd.conf_++
_/etc/perfcomp/perfcompd.conf.d/\*.conf_

# DESCRIPTION

*perfcompd*(8) reads the first file, then the others in name order. None need
exist. They are in INI form, with comments after # or ;. Sections of one name
add up, and the last value of a key wins. Durations and sizes are written as in
*perfctl*(1), and defaults are in parentheses below.

*perfcompd --check-config* checks the files, and *perfctl reload* applies them.

# SECTIONS

## [daemon]

*max-size* = _SIZE_
	The most that the store may hold, with symbols and incidents (10% of its
	file system). The oldest segments go first.

*keep-free* = _SIZE_|_PERCENT_%
	With less than this free on that file system, the store stops growing: new
	segments take the place of the oldest (the smaller of 5% and 2G).

*max-frequency* = _HZ_
	No session may sample faster (the kernel's limit).

*admin-group* = _GROUP_
	Its members may control sessions, as root may (none). To read the store they
	must also be in the group *perfcomp*.

*incident-keep-time* = _DURATION_, *incident-keep-size* = _SIZE_
	How long incidents are kept (30d), and how much room they may take (256M).

## [labels]

Up to 64 lines of _NAME_ = _VALUE_, which go with all data from this host.

## [session NAME]

A session that starts with the daemon. Its keys are the SETTINGS of
*perfctl*(1).

The configuration owns such a session: *perfctl start --replace* and *perfctl
remove* refuse it, and *perfctl stop* lasts until *perfctl start* or the
daemon's next start. Deleting the section and reloading stops the session, and
keeps its data.

## [trigger NAME]

When to save an incident. There may be 32.

*on* = *cpu-use*|*cpu-pressure*|*memory-pressure*|*io-pressure*|*manual*
	What to watch: the busy share of all CPUs, or the share of time in which
	some task was stalled. *manual* watches nothing, and holds settings for
	*perfctl trigger* _NAME_. This key is required.

*above* = _PERCENT_
	The threshold, with its % sign.

*for* = _DURATION_
	How long the value must stay above the threshold (10s).

*session* = _NAME_
	Whose samples to save (default).

*before* = _DURATION_, *after* = _DURATION_
	How much to save from before the threshold was passed (5m), and from after
	the firing (10s).

*cool-down* = _DURATION_
	The least time between two incidents (10m).

# EXAMPLES

```
[daemon]
max-size = 20G

[session default]
keep-time = 14d

[trigger thrashing]
on = memory-pressure
above = 10%
```

# SEE ALSO

*perfctl*(1), *perfcompd*(8)
