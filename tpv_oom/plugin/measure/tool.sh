# shellcheck shell=bash disable=SC2016,SC2154
# These functions run in the tool's own shell, and must not change what its command does. Under bash, they record each
# pipe at the command's top level that lost a stage. job_record.py reads that record.

# A command that shows or changes the shell's own state would notice a trap, so it gets none.
_tpv_oom_shell_state='(^|[^[:alnum:]_-])(trap *($|-p|[;&|)>`])|set ([^;&|]* )?-[[:alpha:]]*[aTv]|ulimit [^;&|]*-[HS]*u)'
_tpv_oom_shell_state="$_tpv_oom_shell_state|allexport|functrace|extdebug|-o verbose|BASH_XTRACEFD|CHLD"

# A call of a function would close an open `<(...)`, which has descriptor 63. The last word keeps `$_` as it was.
_tpv_oom_check='{ _tpv_oom_statuses=("${PIPESTATUS[@]}") _tpv_oom_last_word=$_;'
_tpv_oom_check=$_tpv_oom_check' [[ -e /dev/fd/63 ]] || _tpv_oom_step || trap - DEBUG; : "$_tpv_oom_last_word"; } 2> /dev/null'

_tpv_oom_begin_tool() {
    _tpv_oom_stop_watcher=
    _tpv_oom_watch_tool && _tpv_oom_stop_watcher='{ _tpv_oom_stop || :; } 2> /dev/null'
    grep -Eq -e "$_tpv_oom_shell_state" "$0"
    [ $? = 1 ] && [ -z "${BASH_XTRACEFD-}" ] || return
    if [ -n "${BASH_VERSION-}" ] && grep -Eq '(^|[^|])[|]([^|]|$)' "$0" && _tpv_oom_open_record; then
        _tpv_oom_trap_exit "$_tpv_oom_check; $_tpv_oom_stop_watcher"
        trap -- "$_tpv_oom_check" DEBUG
    elif [ -n "$_tpv_oom_stop_watcher" ]; then
        _tpv_oom_trap_exit "$_tpv_oom_stop_watcher"
    fi
}

# A container's first process is deaf to SIGTERM, and an EXIT trap would make bash yield to it.
_tpv_oom_trap_exit() { _tpv_oom_at_exit "$1" && [ $$ = 1 ] && [ -n "${BASH_VERSION-}" ] && trap : TERM; }

_tpv_oom_open_record() {
    _tpv_oom_pipes=$_tpv_oom_job/outputs/__instrument_tpv_oom_pipes
    _tpv_oom_stderr=$_tpv_oom_job/outputs/tool_stderr
    [ ! -f "$_tpv_oom_job/metadata/tool_stderr" ] || _tpv_oom_stderr=$_tpv_oom_job/metadata/tool_stderr # On Pulsar.
    _tpv_oom_steps=0 _tpv_oom_size_checks=0 _tpv_oom_children='' _tpv_oom_stderr_bytes=''
    _tpv_oom_measure_stderr
    rm -f "$_tpv_oom_pipes" && true >> "$_tpv_oom_pipes"
}

# Runs before each command. It fails after 2,000 of them, as a long loop of the shell's own would be slowed.
_tpv_oom_step() {
    local _tpv_oom_before=$_tpv_oom_stderr_bytes _tpv_oom_new_bytes=0
    if ! _tpv_oom_is_within_a_pipe; then
        _tpv_oom_measure_stderr
        # Under pipefail, the command itself has seen a failed stage, and may have gone another way.
        [[ -z $_tpv_oom_before || -z $_tpv_oom_stderr_bytes || -o pipefail ]] ||
            _tpv_oom_new_bytes=$((_tpv_oom_stderr_bytes - _tpv_oom_before))
    fi
    [ "${#_tpv_oom_statuses[@]}" -lt 2 ] || _tpv_oom_note_pipe "$_tpv_oom_new_bytes" "${_tpv_oom_statuses[@]}"
    [ $((_tpv_oom_steps += 1)) -lt 2000 ] || { _tpv_oom_stderr_bytes=; return 1; }
}

# The trap also runs between the stages of a pipe. The shell then has a new child that is not in the background.
_tpv_oom_is_within_a_pipe() {
    local _tpv_oom_known=" $_tpv_oom_children ${!:-} " _tpv_oom_newest
    read -r _tpv_oom_children < /proc/thread-self/children
    _tpv_oom_newest=${_tpv_oom_children% }
    _tpv_oom_newest=${_tpv_oom_newest##* }
    [[ -n $_tpv_oom_newest && $_tpv_oom_known != *" $_tpv_oom_newest "* ]]
}

# Each check starts a process, so the size is unknown after 100 of them.
_tpv_oom_measure_stderr() {
    _tpv_oom_stderr_bytes=0
    [ -s "$_tpv_oom_stderr" ] || return 0
    _tpv_oom_stderr_bytes=
    [ $((_tpv_oom_size_checks += 1)) -gt 100 ] || _tpv_oom_stderr_bytes=$(command -p stat -c %s "$_tpv_oom_stderr")
}

# Takes the number of bytes that a pipe added to stderr, and its statuses. A subshell writes, which a limit may kill.
_tpv_oom_note_pipe() {
    local _tpv_oom_bytes=$(($1 > 8192 ? 8192 : $1 < 0 ? 0 : $1)) IFS=' '
    shift
    case " $* " in
        *' 137 '* | *' 247 '*) ;;
        *[1-9]*' '?*) [ "$_tpv_oom_bytes" -gt 0 ] || return 0 ;;
        *) return 0 ;;
    esac
    [ -f "$_tpv_oom_pipes" ] && [ ! -L "$_tpv_oom_pipes" ] && (
        trap '' XFSZ
        echo "pipe $*"
        command -p tail -c "$_tpv_oom_bytes" "$_tpv_oom_stderr" | command -p sed 's/^/> /'
        echo
    ) >> "$_tpv_oom_pipes"
}
