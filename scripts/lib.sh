# shellcheck shell=bash
# What the scripts share. Sourcing it turns on strict mode and moves to the top of the tree.
set -euo pipefail
shopt -s inherit_errexit
script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/perfcomp
# The one that sees Debian's pytest, whatever comes first on the PATH.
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

# run_pytest [ARGUMENT...]: first the tests that may run side by side, then those marked `alone`.
run_pytest() {
    local logs=$PERFCOMP_BUILD/meson-logs shared=0 alone=0
    # The tests wait a good deal, so one more than there are CPUs keeps the machine busy.
    PERFCOMP_ALONE=no "$python" -m pytest --quiet --dist loadfile \
        --numprocesses "$(($(nproc) < 8 ? $(nproc) + 1 : 8))" \
        --junitxml "$logs/pytest.junit.xml" "$@" || shared=$?
    PERFCOMP_ALONE=yes "$python" -m pytest --quiet --junitxml "$logs/pytest-alone.junit.xml" \
        "$@" --numprocesses 0 || alone=$?
    # 5 means that no test was chosen, which may be so of one of the two.
    [[ $shared,$alone == @(0,0|0,5|5,0) ]]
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

# Such as bookworm.
debian_release() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# apt_sources PATTERN: the lines for those of the host's Debian releases that match.
apt_sources() {
    # shellcheck disable=SC2016  # apt's own template syntax
    apt-get indextargets --no-release-info --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' |
        awk -v pattern="^$1\$" '$3 ~ pattern && $4 == "main" && !seen[$3]++'
}

# bootstrap FOLDER RELEASE [MMDEBSTRAP OPTION...]: a Debian tree, from the host's own mirror.
bootstrap() {
    local sources own
    own=$(debian_release)
    if [[ $2 == "$own" ]]; then
        sources=$(apt_sources "$own(-updates|-security)?")
    else
        sources=$(apt_sources "$own" | sed "s/ $own / $2 /")
    fi
    [[ $sources ]] || die "this needs a Debian host, on which apt-get update has been run"
    quietly unshare --mount mmdebstrap --aptopt='Acquire::Retries "3"' "${@:3}" "$2" "$1" - \
        <<<"$sources"
}

project_version() {
    sed -n "s/^  version: '\(.*\)',$/\1/p" meson.build
}

# Builds the programs for the image and the tarball, unless PERFCOMP_BUILD has them, and prints the
# folder.
release_build() {
    if [[ ! ${PERFCOMP_BUILD:-} ]]; then
        scripts/install-deps build
        build build-release --sysconfdir=/etc -Ddebug=false -Dtests=disabled \
            -D{bpf,debuginfod,man,ship}=enabled -Db_pie=true -Dc_link_args=-Wl,-z,relro,-z,now \
            -Dc_args='-fstack-protector-strong -D_FORTIFY_SOURCE=2'
    fi
    echo "${PERFCOMP_BUILD:-build-release}"
}

# programs_in FOLDER: the paths of those of a build.
programs_in() {
    printf '%s\n' "$1"/{client/perfctl,daemon/perfcompd,loader/perfcomp-loader,shipper/perfcomp-ship}
}

# libraries_of FOLDER: the paths of all that a build's programs load, with those loaded on demand.
libraries_of() {
    local linked on_demand
    mapfile -t linked < <(programs_in "$1")
    on_demand=("/usr/lib/$(gcc -print-multiarch)"/{libdebuginfod.so.1,libgcc_s.so.1})
    {
        printf '%s\n' "${on_demand[@]}"
        ldd "${linked[@]}" "${on_demand[@]}" | grep -oP '^\t(.* => )?\K/\S+'
    } | awk -F/ '!seen[$NF]++'
}

# owners_of <PATHS: the packages that hold these libraries.
owners_of() {
    sed "s|.*/|*/$(gcc -print-multiarch)/|" | xargs -d '\n' dpkg-query --search |
        grep -v '^diversion' | cut -d: -f1 | sort -u
}
