# The tool may be in a container, which can write only to `outputs` and `working`, and may have a cgroup of its own.
_tpv_oom_begin_tool() {
    _tpv_oom_job=${PWD%/*}
    _tpv_oom_notes=$_tpv_oom_job/outputs/__instrument_tpv_oom_tool
    if [ "$(_tpv_oom_cgroup)" = "$(cat "$_tpv_oom_job/metadata/tpv_oom_cgroup")" ]; then
        echo "same 1" >> "$_tpv_oom_notes"
        [ -z "${BASH_VERSION-}" ] || _tpv_oom_at_exit "$_tpv_oom_check_pipe"
    else
        _tpv_oom_at_exit "${BASH_VERSION:+$_tpv_oom_check_pipe; }{ _tpv_oom_stop || :; } 2> /dev/null" && _tpv_oom_start
    fi
    [ -z "${BASH_VERSION-}" ] || _tpv_oom_check_pipes
}

# Record each pipe of the tool's script that had a stage fail. Only bash keeps the stages' statuses.

_tpv_oom_check_pipe='{ _tpv_oom_step "${PIPESTATUS[@]}" "$_" || : "$_"; } 2> /dev/null'

_tpv_oom_check_pipes() {
    _tpv_oom_trapped=$$ _tpv_oom_steps=0 _tpv_oom_noted=
    set -T
    trap -- "$_tpv_oom_check_pipe" DEBUG RETURN
}

# Takes the statuses of the last command's stages, and then `$_`, which the call thus leaves as it was.
_tpv_oom_step() {
    local IFS=' ' child=
    if [ $# -gt 2 ] && [ "${*:1:$#-1}" != "$_tpv_oom_noted" ]; then
        _tpv_oom_noted=${*:1:$#-1}
        case $_tpv_oom_noted in *[1-9]*) echo "pipe $_tpv_oom_noted" >> "$_tpv_oom_notes" ;; esac
    fi
    # A subshell may end on a pipe. It gets an EXIT trap only once it starts one, as the trap keeps it from an exec.
    if [ "${BASHPID-$$}" != "$_tpv_oom_trapped" ]; then
        read -r child < "/proc/$BASHPID/task/$BASHPID/children"
        case $BASH_COMMAND in
            *trap\ *) _tpv_oom_trapped=$BASHPID ;;
            *) [ -z "$child" ] || { _tpv_oom_trapped=$BASHPID; trap -- "$_tpv_oom_check_pipe" EXIT; } ;;
        esac
    fi
    # A long loop of the shell's own would be slowed.
    [ $((_tpv_oom_steps += 1)) -lt 2000 ] || trap - DEBUG RETURN
}
