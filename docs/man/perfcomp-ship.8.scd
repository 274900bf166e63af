perfcomp-ship(8) "perfcomp @VERSION@" "perfcomp manual"

# NAME

perfcomp-ship - send perfcomp's recordings to S3 and Pyroscope

# SYNOPSIS

*perfcomp-ship* [*--config* _FILE_] [*--once*]

# DESCRIPTION

*perfcomp-ship* sends what *perfcompd*(8) has recorded off the host: sealed
segments, incidents and symbols to S3, and profiles to Pyroscope. It only reads
the store, and has no default destination. After an outage it sends all that is
still on disk. It usually runs as _perfcomp-ship.service_, which is not enabled
until you do so.

# OPTIONS

*--config* _FILE_
	The configuration, by default _/etc/perfcomp/ship.conf_. Until that or its
	drop-ins exist, an installation under another prefix reads its own copy,
	such as _/usr/local/etc/perfcomp/ship.conf_.

*--check-config*
	Check it and exit.

*--once*
	Catch up and exit, with status 1 if anything is left.

*--state* _DIR_
	Where to keep progress, by default *PERFCOMP_SHIP_STATE* or
	_/var/lib/perfcomp-ship_.

*--store* _DIR_, *--socket* _PATH_
	As for *perfctl*(1).

*-h*, *--help*, *--version*
	Show the flags, or the version.

# CONFIGURATION

_ship.conf_ is read first, then _ship.conf.d/\*.conf_ beside it. The form is
that of *perfcompd.conf*(5). Defaults are in parentheses.

## [ship]

*interval* = _DURATION_
	How often to look at the store (10s).

*timeout* = _DURATION_
	How long a server may stay silent (30s).

*retry-delay* = _DURATION_
	The first delay after a failure (1s). It doubles, up to 5m.

*bandwidth-limit* = _SIZE_
	Bytes a second, for all destinations together (0, for no limit).

## [s3]

*endpoint* = _URL_, *bucket* = _NAME_
	The server, and a bucket that exists.

*region* = _NAME_
	The region to sign for (us-east-1).

*prefix* = _PATH_
	What all keys begin with (nothing).

*tables* = *yes*|*no*
	Also send each segment as JSON Lines, for SQL engines (yes).

*ca-file* = _FILE_
	The certificate authorities to trust, in place of the system's bundle. The
	file is read again after a certificate has failed.

## [pyroscope]

*url* = _URL_
	The server.

*tenant* = _NAME_
	Sent as X-Scope-OrgID (not sent).

*max-profile-size* = _SIZE_
	Larger profiles are split (960K).

*max-age* = _DURATION_
	Older profiles are not sent (58m).

*ca-file* = _FILE_
	As under *[s3]*.

# CREDENTIALS

Each comes from a systemd credential, which is a file of that name in
_/etc/credstore_, or else from the environment.

[[ *credential*
:[ *variable*
|  aws-access-key-id
:  AWS_ACCESS_KEY_ID
|  aws-secret-access-key
:  AWS_SECRET_ACCESS_KEY
|  aws-session-token
:  AWS_SESSION_TOKEN
|  pyroscope-user
:  PYROSCOPE_USER
|  pyroscope-password
:  PYROSCOPE_PASSWORD

*https_proxy* and *no_proxy* are honoured.

# EXAMPLES

```
[s3]
endpoint = https://s3.example.com
bucket = profiles
```

# SEE ALSO

*perfctl*(1), *perfcompd*(8), *perfcompd.conf*(5)
