# shellcheck shell=bash
# Bash completion for perfctl, perfcompd and perfcomp-ship. Commands, flags and the kinds of their
# values are read from --help, so they always match the installed program.

# Prints the candidates for the value of the flag $2, given the help text $1. Fails for a switch.
_perfcomp_values() {
    local kind
    kind=$(sed -nE "s/^ +(-., )?$2 ([^ ]+).*/\2/p; s/^ +$2, --[a-z-]+ ([^ ]+).*/\1/p" <<<"$1")
    case $kind in
    '' | \[*) return 1 ;;
    *\|*) compgen -W "${kind//|/ }" -- "$3" ;;
    KEY | KIND) compgen -W "$(sed -nE "/^$kind is/"',/\.$/{s/^[A-Z]+ is|\(.*\)|[,.]| or / /g; p}' <<<"$1")" -- "$3" ;;
    FILE* | PATH) compgen -f -- "$3" ;;
    DIR) compgen -d -- "$3" ;;
    esac
    return 0
}

# Prints the place of perfctl's command: the common flags, and `help`, may come before it.
_perfcomp_command_at() {
    local at=1
    while ((at < COMP_CWORD)); do
        case ${COMP_WORDS[at]} in
        --socket | --store)
            [[ ${COMP_WORDS[at + 1]} != = ]] || ((at++))
            ((at += 2))
            ;;
        --json | help) ((at++)) ;;
        *) break ;;
        esac
    done
    echo "$at"
}

_perfcomp() {
    local program=$1 word=$2 previous=$3 command=() at help candidates
    at=$(_perfcomp_command_at)
    if [[ ${program##*/} == perfctl ]] && ((COMP_CWORD != at)); then
        # Every command takes the common flags.
        ((COMP_CWORD > at)) && command=("${COMP_WORDS[at]}") || command=(status)
    fi
    help=$("$program" "${command[@]}" --help 2>/dev/null) || return 0

    # Bash cuts --flag=value into three words.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    if [[ $previous =~ ^--?[a-zA-Z][a-z-]*$ ]] &&
        candidates=$(_perfcomp_values "$help" "$previous" "$word"); then
        compopt -o filenames 2>/dev/null
        [[ -z $candidates ]] || mapfile -t COMPREPLY <<<"$candidates"
        return 0
    fi

    if [[ $word == -* || ${program##*/} != perfctl ]]; then
        candidates=$(sed -nE 's/^ {2,6}(-., )?(--[a-z-]+).*/\2/p' <<<"$help")
    elif ((COMP_CWORD == at)); then
        candidates=$(sed -nE 's/^  ([a-z]+)(  .*)?$/\1/p' <<<"$help")
    else
        # compgen expands its list, so only what is plainly a session's name may get into it.
        candidates=$(command ls "${PERFCOMP_STORE:-/var/lib/perfcomp}/sessions" 2>/dev/null |
            sed -n '/^[[:alnum:]_.-]*$/p')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$candidates" -- "$word")
}

complete -F _perfcomp perfctl perfcompd perfcomp-ship
