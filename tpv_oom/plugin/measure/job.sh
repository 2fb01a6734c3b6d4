# shellcheck shell=dash
# Start and stop the watcher. These functions run in the job's own shells, whatever their kind and their options.
# The tool can replace the record, so the watcher keeps it open, and the script checks it before it writes.

# Takes the job's directory, and 1 if nothing later in the script sets a trap.
_tpv_oom_begin_job() {
    _tpv_oom_job=$1
    _tpv_oom_notes=$1/${_tpv_oom_folder-}/__instrument_tpv_oom_job
    mkdir -p "${_tpv_oom_notes%/*}"
    rm -f "$_tpv_oom_notes" "$1/metadata/tpv_oom_cgroup" "$1/outputs/__instrument_tpv_oom_tool" \
        "$1/outputs/__instrument_tpv_oom_pipes"
    _tpv_oom_cgroup >| "$1/metadata/tpv_oom_cgroup"
    # Bash runs this trap however it ends, except by SIGKILL. With it, the first process of a pod would yield to SIGTERM.
    if [ "$2" = 1 ] && [ -n "${BASH_VERSION-}" ] && [ $$ != 1 ] && _tpv_oom_at_exit '_tpv_oom stop'; then
        echo "trapped 1" >> "$_tpv_oom_notes"
    fi
    _tpv_oom_start
}

# Succeeds if the tool has a cgroup apart from the job's, as under Docker, and so got a watcher of its own.
_tpv_oom_watch_tool() {
    _tpv_oom_job=${PWD%/*} _tpv_oom_watcher=''
    _tpv_oom_notes=$_tpv_oom_job/outputs/__instrument_tpv_oom_tool
    if [ "$(_tpv_oom_cgroup)" = "$(cat "$_tpv_oom_job/metadata/tpv_oom_cgroup")" ]; then
        echo "same 1" >> "$_tpv_oom_notes"
        return 1
    fi
    _tpv_oom_start
}

# A subshell starts the watcher, so that `$!`, `jobs` and `wait` know nothing of it. When it is ready, it answers with
# its process id and the kernel's counts so far. An earlier watcher's answer may be passed on to it.
_tpv_oom_start() {
    set -- "$_tpv_oom_job/metadata/tpv_oom.sh" "${1-}"
    # shellcheck disable=SC2094 # Both only read the file.
    _tpv_oom_watcher=$(env -i PATH="/usr/bin:/bin:${PATH-}" /bin/sh "$1" --watch $$ "$_tpv_oom_job" \
        "${SLURM_JOB_ID-}" "${_CONDOR_SLOT-}" "$2" 3>&1 >> "$_tpv_oom_notes" 4< "$1" &)
    _tpv_oom_is_watching
}

# The kernel may have killed the watcher before it could count that kill. A new one then counts from the same start.
_tpv_oom_revive() {
    case ${_tpv_oom_watcher-} in *' '*) ;; *) return ;; esac
    if ! _tpv_oom_is_watching && ! { [ -f "$_tpv_oom_notes" ] && grep -qE '^(kills|shared) ' "$_tpv_oom_notes"; }; then
        rm -f "$_tpv_oom_notes" && _tpv_oom_start "$_tpv_oom_watcher"
    fi
    _tpv_oom_watcher=${_tpv_oom_watcher%% *}
}

_tpv_oom_begin_metadata() { _tpv_oom_signal USR1; }

_tpv_oom_stop() {
    # Even a watcher that misses the signal must not take the script for killed.
    if [ -f "$_tpv_oom_notes" ] && [ ! -h "$_tpv_oom_notes" ] && grep -qx 'trapped 1' "$_tpv_oom_notes"; then
        (echo "exited 1" >> "$_tpv_oom_notes")
    fi
    _tpv_oom_signal USR2 || return 0
    for _tpv_oom_pause in 0.01 0.01 0.02 0.05 0.1 0.2 0.5 1 1 2 2 4 4; do
        sleep "$_tpv_oom_pause"
        _tpv_oom_is_watching || return 0
    done
    _tpv_oom_signal KILL
}

# Pulsar sends back nothing of `outputs` but the datasets.
_tpv_oom_stop_remotely() {
    _tpv_oom_stop
    for _tpv_oom_name in __instrument_tpv_oom_tool __instrument_tpv_oom_pipes; do
        set -- "$_tpv_oom_job/outputs/$_tpv_oom_name" "${_tpv_oom_notes%/*}/$_tpv_oom_name"
        [ -f "$1" ] && rm -f "$2" && head -c 1048576 "$1" > "$2"
    done
}

_tpv_oom_cgroup() { cat /proc/self/cgroup; readlink /proc/self/ns/cgroup; }

# Leaves another's trap in place. Zsh would run ours at the end of this function.
_tpv_oom_at_exit() { case ${ZSH_VERSION:+EXIT}$(trap) in *EXIT*) return 1 ;; *) trap -- "$1" EXIT ;; esac; }

# The watcher is known by a file that it keeps open, as its process id may have passed to another job.
_tpv_oom_is_watching() { [ "/proc/${_tpv_oom_watcher%% *}/fd/4" -ef "$_tpv_oom_job/metadata/tpv_oom.sh" ]; }

_tpv_oom_signal() {
    _tpv_oom_revive
    [ -n "${_tpv_oom_watcher-}" ] && _tpv_oom_is_watching && kill -s "$1" "$_tpv_oom_watcher"
}
