perfcomp-ship(8) "perfcomp @VERSION@" "perfcomp manual"

# NAME

perfcomp-ship - send perfcomp's recordings to S3, Pyroscope and OTLP

# SYNOPSIS

*perfcomp-ship* [*--config* _FILE_] [*--once*]

# DESCRIPTION

*perfcomp-ship* sends what *perfcompd*(8) has recorded off the host: sealed
segments, incidents and symbols to S3, and profiles to Pyroscope and to
OpenTelemetry receivers. It only reads the store, and has no default
destination. After an outage it sends all that is still on disk. It usually runs
as _perfcomp-ship.service_, which is not enabled until you do so.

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
	The certificate authorities to trust, in place of *SSL_CERT_FILE* or the
	system's bundle. The file is read again after a certificate has failed.

*addressing* = *path*|*virtual*
	Whether the bucket's name goes after the endpoint, or before its host name
	(path).

*credentials-file* = _FILE_, *profile* = _NAME_
	Take the keys from this section (default) of a file in the form of
	_~/.aws/credentials_. It is read for each request.

*sts-endpoint* = _URL_
	Get the keys from this server, in exchange for a web-identity token, and
	again when half of their time is over. Without it, no STS is asked.

*role-arn* = _ARN_, *web-identity-token-file* = _FILE_
	The role and the token (*AWS_ROLE_ARN*, *AWS_WEB_IDENTITY_TOKEN_FILE*).

## [pyroscope]

*url* = _URL_
	The server.

*tenant* = _NAME_
	Sent as X-Scope-OrgID (not sent).

*max-profile-size* = _SIZE_
	Larger profiles are split, and a request holds no more (960K).

*max-age* = _DURATION_
	Older profiles are not sent (58m).

*ca-file* = _FILE_
	As under *[s3]*.

## [otlp]

*url* = _URL_
	The receiver, for OTLP over HTTP. If the URL has no path,
	_/v1development/profiles_ is added.

*max-age* = _DURATION_, *ca-file* = _FILE_
	As under *[pyroscope]*.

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
|  otlp-headers
:  OTEL_EXPORTER_OTLP_HEADERS

Headers are written as _NAME_=_VALUE_, with commas or new lines between them.
A value may be percent-encoded.

*https_proxy* and *no_proxy* are honoured.

# EXAMPLES

```
[s3]
endpoint = https://s3.example.com
bucket = profiles
```

# SEE ALSO

*perfctl*(1), *perfcompd*(8), *perfcompd.conf*(5)
