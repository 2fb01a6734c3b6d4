# Read by the tool's script, which may be in a container. There it can write only to `outputs` and `working`.
_tpv_oom_job=${PWD%/*}
_tpv_oom_record=$_tpv_oom_job/outputs/@TOOL_RECORD@

# Takes the statuses of the last command's stages, and then `$_`, which the call thus leaves as it was.
_tpv_oom_step() {
    if [ $# -gt 2 ] && [ "${*:1:$#-1}" != "${_tpv_oom_noted-}" ]; then
        _tpv_oom_noted=${*:1:$#-1}
        case $_tpv_oom_noted in *[1-9]*) echo "pipe $_tpv_oom_noted" >> "$_tpv_oom_record" ;; esac
    fi
    # A subshell may end on a pipe. It gets an EXIT trap only once it starts one, as the trap keeps it from an exec.
    if [ "${BASHPID-$$}" != "$_tpv_oom_trapped" ]; then
        _tpv_oom_child=
        read -r _tpv_oom_child < "/proc/$BASHPID/task/$BASHPID/children"
        case $BASH_COMMAND in
            *trap\ *) _tpv_oom_trapped=$BASHPID ;;
            *) [ -z "$_tpv_oom_child" ] || { _tpv_oom_trapped=$BASHPID; trap -- "$_tpv_oom_check" EXIT; } ;;
        esac
    fi
    # A long loop of the shell's own would be slowed.
    [ $((_tpv_oom_steps += 1)) -lt 3000 ] || trap - DEBUG
}
_tpv_oom_check='{ _tpv_oom_step "${PIPESTATUS[@]}" "$_" || : "$_"; } 2> /dev/null'
_tpv_oom_trapped=$$ _tpv_oom_steps=0 _tpv_oom_at_exit=

if [ "$(_tpv_oom_cgroup)" = "$(cat "$_tpv_oom_job/tpv_oom_cgroup")" ]; then
    echo "same 1" >> "$_tpv_oom_record"
else
    _tpv_oom_start
    _tpv_oom_at_exit='{ _tpv_oom_stop || :; } 2> /dev/null'
fi
if [ -n "${BASH_VERSION-}" ] && ! _tpv_oom_has_trap DEBUG; then
    _tpv_oom_at_exit="$_tpv_oom_check; $_tpv_oom_at_exit"
    _tpv_oom_has_trap EXIT || trap -- "$_tpv_oom_at_exit" EXIT
    set -T
    trap -- "$_tpv_oom_check" DEBUG
elif [ -n "$_tpv_oom_at_exit" ]; then
    _tpv_oom_has_trap EXIT || trap -- "$_tpv_oom_at_exit" EXIT
fi
