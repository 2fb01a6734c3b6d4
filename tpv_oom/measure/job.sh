# Start and stop the watcher. These functions run in the job's own shells, whatever their kind and their options.

# Takes the job's directory, and 1 if nothing later in the script sets a trap.
_tpv_oom_begin_job() {
    _tpv_oom_job=$1
    _tpv_oom_notes=$1/$_tpv_oom_folder/__instrument_tpv_oom_job
    mkdir -p "$1/$_tpv_oom_folder"
    rm -f "$_tpv_oom_notes" "$1/outputs/__instrument_tpv_oom_tool"
    _tpv_oom_cgroup >| "$1/metadata/tpv_oom_cgroup"
    _tpv_oom_start
    # Bash runs this trap however it ends, except by SIGKILL. With it, the first process of a pod would yield to SIGTERM.
    [ "$2" = 1 ] && [ -n "${BASH_VERSION-}" ] && [ $$ != 1 ] || return
    _tpv_oom_at_exit '_tpv_oom stop' && echo "trapped 1" >> "$_tpv_oom_notes"
}

# Succeeds if the tool has a cgroup apart from the job's, as under Docker, and so got a watcher of its own.
_tpv_oom_watch_tool() {
    _tpv_oom_job=${PWD%/*}
    _tpv_oom_notes=$_tpv_oom_job/outputs/__instrument_tpv_oom_tool
    if [ "$(_tpv_oom_cgroup)" = "$(cat "$_tpv_oom_job/metadata/tpv_oom_cgroup")" ]; then
        echo "same 1" >> "$_tpv_oom_notes"
        return 1
    fi
    _tpv_oom_start
}

_tpv_oom_start() {
    set -- env -i PATH="/usr/bin:/bin:${PATH-}" /bin/sh "$_tpv_oom_job/metadata/tpv_oom.sh" --watch $$
    # A bare `wait` must not wait for the watcher. Bash can forget a child, and still reaps it.
    if [ -n "${BASH_VERSION-}" ]; then
        "$@" < /dev/null >> "$_tpv_oom_notes" &
        _tpv_oom_watcher=$!
        disown
    else
        _tpv_oom_watcher=$("$@" < /dev/null >> "$_tpv_oom_notes" & echo $!)
    fi
    _tpv_oom_wait_while _tpv_oom_is_starting
}

_tpv_oom_begin_metadata() { _tpv_oom_signal USR1; }

_tpv_oom_stop() {
    echo "exited 1" >> "$_tpv_oom_notes"
    _tpv_oom_signal TERM && _tpv_oom_wait_while _tpv_oom_is_watching
    _tpv_oom_signal KILL
}

# Pulsar sends back nothing of `outputs` but the datasets.
_tpv_oom_stop_remotely() {
    _tpv_oom_stop
    set -- __instrument_tpv_oom_tool
    [ -f "$_tpv_oom_job/outputs/$1" ] && head -c 1048576 "$_tpv_oom_job/outputs/$1" >| "${_tpv_oom_notes%/*}/$1"
}

_tpv_oom_cgroup() { cat /proc/self/cgroup; readlink /proc/self/ns/cgroup; }

# Leaves another's trap in place. Zsh would run ours at the end of this function.
_tpv_oom_at_exit() { case ${ZSH_VERSION:+EXIT}$(trap) in *EXIT*) return 1 ;; *) trap -- "$1" EXIT ;; esac; }

# It is known by its output, as its process id may have passed to another job.
_tpv_oom_is_watching() { [ "/proc/${_tpv_oom_watcher-}/fd/1" -ef "$_tpv_oom_notes" ]; }

_tpv_oom_is_starting() { ! grep -q '^began' "$_tpv_oom_notes" && kill -0 "$_tpv_oom_watcher"; }

_tpv_oom_signal() { _tpv_oom_is_watching && kill -s "$1" "$_tpv_oom_watcher"; }

# The pauses grow, as the pages of each `sleep` look like a spike to the watcher.
_tpv_oom_wait_while() {
    for _tpv_oom_pause in 0.01 0.01 0.02 0.05 0.1 0.2 0.5 1 1 2 2 4 4 8 8; do
        "$1" || return 0
        sleep "$_tpv_oom_pause"
    done
}
