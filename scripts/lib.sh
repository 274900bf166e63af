# shellcheck shell=bash
# What the scripts share. Sourcing it turns on strict mode and moves to the top of the tree.
set -euo pipefail
shopt -s inherit_errexit
script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/perfcomp
# The one that sees Debian's pytest, whatever comes first on the PATH.
# shellcheck disable=SC2034  # for the scripts that source this file
python=/usr/bin/python3

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${script##*/}" "$*" >&2
    exit 1
}

# Prints the comment at the top of the running script, and exits with the status $1.
usage() {
    sed -n '2,/^[^#]/{/^# shellcheck /d;s/^# \?//p}' "$script" >&$(($1 ? 2 : 1))
    exit "$1"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "this step needs root, and there is no sudo: $*"
        sudo "$@"
    fi
}

# Runs a command, and shows the end of its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        tail -n 200 <<<"$output" >&2
        return 1
    }
}

# configure FOLDER [MESON OPTION...]
configure() {
    if [[ -f $1/build.ninja ]]; then
        (($# == 1)) || quietly meson configure "$@"
    else
        quietly meson setup "$@"
    fi
}

# build FOLDER [MESON OPTION...]
build() {
    configure "$@"
    say "building in $1"
    quietly ninja -C "$1"
}

# cached NAME FUNCTION [KEY...]: prints the path of a folder that `FUNCTION FOLDER` has filled. It
# is made again when the text of the function or a KEY changes.
cached() {
    local folder
    folder=$cache/$1-$({ declare -f "$2" && echo "${@:3}"; } | sha256sum | cut -c1-8)
    mkdir -p "$cache"
    (
        flock 9
        [[ ! -e $folder.done ]] || exit 0
        say "preparing $1 in $cache"
        rm -rf --one-file-system "$folder"
        "$2" "$folder" >&2
        touch "$folder.done"
    ) 9>"$folder.lock"
    echo "$folder"
}

# from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
    command -v micromamba >/dev/null || die "needs micromamba, to fetch ${*:2} from conda-forge"
    quietly micromamba create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}
