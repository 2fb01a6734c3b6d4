# Starts and stops watch.sh. These functions run in the job's own shell, whatever its kind and its options.

_tpv_oom_cgroup() { cat /proc/self/cgroup; readlink /proc/self/ns/cgroup; }

# Asks by its output, as a process id alone may have passed to another job.
_tpv_oom_is_watching() { [ "/proc/${_tpv_oom_watcher-}/fd/1" -ef "$_tpv_oom_record" ]; }

_tpv_oom_is_starting() { ! grep -q '^began' "$_tpv_oom_record" && kill -0 "$_tpv_oom_watcher"; }

_tpv_oom_wait_while() {
    _tpv_oom_tries=0
    while "$1" && [ $((_tpv_oom_tries += 1)) -lt 500 ]; do sleep 0.01; done
}

_tpv_oom_start() {
    set -- "$_tpv_oom_job/tpv_oom_watch.sh" $$ @ARGUMENTS@
    # A bare `wait` must not wait for the watcher. Bash can forget a child and still reap it.
    if [ -n "${BASH_VERSION-}" ]; then
        /bin/sh "$@" < /dev/null >> "$_tpv_oom_record" &
        _tpv_oom_watcher=$!
        disown
    else
        _tpv_oom_watcher=$(/bin/sh "$@" < /dev/null >> "$_tpv_oom_record" & echo $!)
    fi
    _tpv_oom_wait_while _tpv_oom_is_starting
}

_tpv_oom_stop() {
    echo "exited 1" >> "$_tpv_oom_record"
    _tpv_oom_is_watching && kill "$_tpv_oom_watcher" && _tpv_oom_wait_while _tpv_oom_is_watching
    _tpv_oom_is_watching && kill -KILL "$_tpv_oom_watcher"
}

_tpv_oom_has_trap() { case $(trap) in *" $1"*) ;; *) return 1 ;; esac; }
