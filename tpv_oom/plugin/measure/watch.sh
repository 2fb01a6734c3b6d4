# The watcher samples a script's cgroup and prints the record, which job_record.py describes. It has a shell of its own.
# shellcheck shell=dash disable=SC2015,SC2086 # `a && b || continue` is meant, and lists are words in a string.

GRACE_MS=5000                    # After a kill, the tool has this long to write its error.
TOTALS_EVERY_MS=60000            # Or every hundredth of the job's age, so that the record stays small.
MOST_MS_PER_REREAD_PAGE=10       # A disk's seek. A job that rereads fewer pages is waiting for something else.
KERNEL_KB_PER_THREAD=32
KERNEL_KB_PER_FILE=64            # That of a full pipe.
BASH_FILE_SLOTS=256              # Bash has a table of this size for a few files.
MANY_PROCESSES=50                # Each adds to the cost of a sample, so the pauses are longer.
PROCESS_KEYS='(VmHWM|RssFile):'

has() { case " $1 " in *" $2 "*) ;; *) return 1 ;; esac; }

inspect() {
    local line
    read -r line < "/proc/$1/stat" || return
    set -- ${line##*) }
    state=$1 parent=$2 group=$3 threads=${18} born=${20}
}

# --- Whose cgroup is it? ---

# Sets `leaf`, which the script is in, and `cgroup`, which has the limit.
find_cgroup() {
    local controllers path v1 v2 root="${_tpv_oom_cgroups-}"
    while IFS=: read -r _ controllers path; do
        case ,$controllers, in *,memory,*) v1=${path%/} ;; ,,) v2=${path%/} ;; esac
    done < "/proc/$script/cgroup"
    # A container may see its own cgroup at the root.
    for leaf in "$root/memory$v1" "$root/memory" "$root$v2" "$root"; do
        cgroup=${leaf%/step_batch*} # Slurm's limit covers all the steps of a job.
        path=${leaf##*/}
        case ${leaf%/*} in *"/${path%.scope}.slice") cgroup=${leaf%/*} ;; esac # HTCondor since 24.8.
        [ -r "$cgroup/memory.stat" ] && grep -qx "$script" "$leaf/cgroup.procs" || continue
        if read -r limit_bytes < "$cgroup/memory.max"; then version=2; else
            version=1 limit_bytes=$(sed -n 's/^hierarchical_memory_limit //p' "$cgroup/memory.stat")
        fi
        case $limit_bytes in max | ???????????????????) limit_bytes=0 ;; esac
        set -- "$leaf"/*/
        # The node's root has no limit, or has this file. Cgroups that are already below the script's are others'.
        [ -n "$limit_bytes" ] && [ ! -e "$cgroup/release_agent" ] && [ ! -d "$1" ]
        return
    done
    return 1
}

# Sets `proof`, or fails. Takes Slurm's job id and HTCondor's slot.
prove_own() {
    local request="${_tpv_oom_request-0}"
    case $leaf in
        *"/job_$1/step_batch"* | *"_${2:-no slot}@"*) proof=name ;;
        "$_tpv_oom_cgroups" | "$_tpv_oom_cgroups/memory") grep -qx 1 "$leaf/cgroup.procs" && proof=container ;;
    esac
    [ -n "$proof" ] && return
    [ $((limit_bytes * 10)) -gt $((request * 9)) ] && [ $((limit_bytes * 10)) -lt $((request * 11)) ] && proof=size
}

is_ours() {
    [ "$1" != 0 ] || return # It is outside the script's container.
    if inspect "$1"; then
        # A wrapper has one thread. A server, such as Galaxy or Pulsar, has several, and starts other jobs too.
        has "$ancestors" "$1" && { [ "$threads" = 1 ] || grep -qx slurmstepd "/proc/$1/comm"; return; }
        has "$script $$" "$1" || [ "$group" = "$script" ] && return
        has "$members" "$parent" && ! has "$ancestors" "$parent" && return
        [ "$born" -ge "$script_born" ] || return
        # An orphan of the tool's still has the job's directory in its environment.
        grep -qF "$job_directory/" "/proc/$1/environ" "/proc/$1/cmdline" && return
        grep -qF /tpv_oom.sh "/proc/$1/cmdline" && return 1 # Another job's watcher.
    fi
    [ "$proof" != size ] || ! grep -qx "$1" "$leaf/cgroup.procs"
}

# Fails if the cgroup holds another's process.
check_members() {
    local pid known="$members"
    members='' status_files='' stat_files=''
    while read -r pid; do
        members="$members $pid" status_files="$status_files /proc/$pid/status" stat_files="$stat_files /proc/$pid/stat"
    done < "$leaf/cgroup.procs"
    [ "$members" = "$known" ] || for pid in $members; do
        # A process has no environment while it starts a program, so it gets a second look.
        has "$known" "$pid" || is_ours "$pid" || { sleep 0.1 && is_ours "$pid"; } || return
    done
}

# --- Kills ---

# Adds the number after the word $1 in each of the files to `count`. Fails if there is none.
add_counts() {
    local wanted="$1" file key value status=1
    shift
    for file; do
        while read -r key value; do [ "$key" = "$wanted" ] && count=$((count + value)) status=0; done < "$file"
    done
    return $status
}

count_kills_v2() {
    count=0 && add_counts oom "$cgroup/memory.events"
    reached_limit=$((count > ${shortages_before:=$count}))
    read -r peak_bytes < "$cgroup/memory.peak"
    count=0 && add_counts oom_kill "$cgroup/memory.events"
}

# Version 1 counts a kill only in the victim's own cgroup, and a Slurm step that has ended took its count with it.
count_kills_v1() {
    local file=memory.oom_control on_node=0
    read -r peak_bytes < "$cgroup/memory.max_usage_in_bytes"
    reached_limit=$((limit_bytes && peak_bytes * 50 > limit_bytes * 49))
    [ "$leaf" = "$cgroup" ] || on_node=$(sed -n 's/^oom_kill //p' /proc/vmstat)
    on_node=$((on_node - ${shortages_before:=${on_node:-0}}))
    count=0 && add_counts oom_kill "$cgroup/$file" "$cgroup"/*/"$file" "$cgroup"/*/*/"$file" || return
    [ "$count" = "${kills_before:-$count}" ] && [ $((on_node && reached_limit)) = 1 ] && [ -z "$later" ] || return 0
    # The node has had a kill, which only its log can place.
    [ "$on_node" = "$last_on_node" ] || logged=$(dmesg | grep -cF "task_memcg=${cgroup#"$_tpv_oom_cgroups/memory"}/")
    count=$((count + logged)) last_on_node=$on_node
    [ "$logged" -gt 0 ]
}

count_kills() {
    is_certain=0
    "count_kills_v$version" && is_certain=1
    [ $((count - ${kills_before:=$count})) -gt "$kills" ] || return 0
    [ "$kills" = 0 ] && print_kills $((count - kills_before)) && killed_at_ms=$elapsed_ms
    kills=$((count - kills_before))
}

print_kills() { printf '%s\n' "${later}reached $reached_limit" "${later}kills $1"; }

# Kills after this are those of Galaxy's metadata step.
close_count() {
    print_kills "$kills"
    echo "${later}worked $elapsed_ms"
    [ "$is_certain" = 1 ] && echo "${later}counted 1"
    kills_before=$count kills=0 later=later_
}

# Kills the script's descendants, parents first. The script goes on, and writes the tool's exit code.
end_attempt() {
    local link links family=$script size=0
    links=$(grep '^PPid:' /proc/[0-9]*/status | tr -d '[:alpha:][:blank:]:') # As //PID/PARENT.
    while [ "$size" != ${#family} ]; do
        size=${#family}
        for link in $links; do
            link=${link#//}
            has "$family" "${link#*/}" && ! has "$family $$" "${link%/*}" && family="$family ${link%/*}"
        done
    done
    has_ended_it=1
    [ -n "$tool_ended$stopping" ] || kill -KILL ${family#"$script"}
}

# --- Samples: lines of a key and a number, as the kernel prints them ---

sample_v2() {
    local value keys='anon|shmem|file_mapped|sock|swapcached|kernel|kernel_stack|pagetables|slab_(un)?reclaimable'
    read -r value < "$cgroup/memory.current" && echo "usage $value"
    read -r value < "$cgroup/memory.swap.current" && echo "swap $value"
    read -r value < "$cgroup/memory.pressure" && echo "pressure ${value##*=}"
    exec grep -ohE "^($keys|workingset_refault(_anon|_file)?|pgmajfault|pgsteal|user_usec|$PROCESS_KEYS)[[:blank:]]+[0-9]+" \
        "$cgroup/memory.stat" "$cgroup/cpu.stat" $status_files
}

sample_v1() {
    local value keys='total_(rss|shmem|mapped_file|swap|workingset_refault_(anon|file)|pgmajfault|pgpgin)|(Threads|VmPTE|FDSize):'
    read -r value < "$cgroup/memory.usage_in_bytes" && echo "usage $value"
    read -r value < "$cgroup/memory.kmem.usage_in_bytes" && echo "kmem $value"
    exec grep -ohE "^($keys|$PROCESS_KEYS)[[:blank:]]+[0-9]+|\) [[:alpha:]]( -?[0-9]+){13}" \
        "$cgroup/memory.stat" $status_files $stat_files
}

# Adds a sample, and the time of it, to `need_bytes`, `pressure_ms` and `reread_ms`.
reduce() {
    local now_ms="$2" line anon='' shmem=0 mapped=0 swap=0 usage=0 kernel=0 kernel_parts=0 kmem=0 kmem_bound_kb=0
    local largest_kb=0 largest_mapped_kb=0 stall_us=0 refaults='' major_faults=0 loaded=0 user_ms=0 held IFS='
'
    for line in $1; do
        IFS=' 	' && set -- $line
        case $1 in
            VmHWM:) largest_kb=$(($2 > largest_kb ? $2 : largest_kb)) ;;
            RssFile:) largest_mapped_kb=$(($2 > largest_mapped_kb ? $2 : largest_mapped_kb)) ;;
            Threads:) kmem_bound_kb=$((kmem_bound_kb + $2 * KERNEL_KB_PER_THREAD)) ;;
            VmPTE:) kmem_bound_kb=$((kmem_bound_kb + $2)) ;;
            FDSize:) kmem_bound_kb=$((kmem_bound_kb + ($2 > BASH_FILE_SLOTS ? $2 * KERNEL_KB_PER_FILE : 0))) ;;
            ')') user_ms=$((user_ms + (${13} + ${15}) * 10)) ;; # The ticks of a process and of its ended children.
            user_usec) user_ms=$(($2 / 1000)) ;;
            anon | total_rss) anon=$2 ;;
            *shmem) shmem=$2 ;;
            *mapped*) mapped=$2 ;;
            sock) kernel=$((kernel + $2)) kernel_parts=$((kernel_parts + $2)) ;;
            kernel) kernel=$((kernel + $2)) ;;
            slab_reclaimable) kernel=$((kernel - $2)) ;;
            kernel_stack | pagetables | slab_unreclaimable) kernel_parts=$((kernel_parts + $2)) ;;
            kmem) kmem=$2 ;;
            *swap) swap=$((swap + $2)) ;;
            swapcached) swap=$((swap - $2)) ;;
            usage) usage=$2 ;;
            pressure) stall_us=$2 ;;
            *refault*) refaults=$((${refaults:-0} + $2)) ;;
            pgsteal | total_pgpgin) loaded=$2 ;; # At the limit, each page that is loaded displaces another.
            *pgmajfault) major_faults=$2 ;;
        esac
    done
    [ -n "$anon" ] || return 0
    # Before Linux 5.18 there are only the parts. Version 1 includes caches, so it counts as far as processes explain it.
    kernel=$(((kernel > kernel_parts ? kernel : kernel_parts) + (kmem < kmem_bound_kb * 1024 ? kmem : kmem_bound_kb * 1024)))
    # The cgroup's mapped pages include shared memory, and leave out a database that another job read first.
    mapped=$((mapped - shmem > largest_mapped_kb * 1024 ? mapped - shmem : largest_mapped_kb * 1024))
    held=$((anon + shmem + kernel + mapped + (swap > 0 ? swap : 0)))
    held=$((held > largest_kb * 1024 ? held : largest_kb * 1024))
    need_bytes=$((held > need_bytes ? held : need_bytes))
    need_bytes=$((limit_bytes && need_bytes > limit_bytes ? limit_bytes : need_bytes))

    # At its limit, the job loses the time in which it does not compute, by the share of its pages that it had before.
    : "${refaults:=$major_faults}"
    if [ -n "$last_ms" ] && [ $((limit_bytes && usage * 10 > limit_bytes * 9)) = 1 ]; then
        local reread=$((refaults - last_refaults)) idle_ms=$((now_ms - last_ms))
        idle_ms=$((idle_ms - (user_ms > last_user_ms ? user_ms - last_user_ms : 0)))
        [ $((loaded - last_loaded)) -le "$reread" ] || idle_ms=$((idle_ms * reread / (loaded - last_loaded)))
        [ "$idle_ms" -le $((reread * MOST_MS_PER_REREAD_PAGE)) ] || idle_ms=$((reread * MOST_MS_PER_REREAD_PAGE))
        reread_ms=$((reread_ms + (idle_ms > 0 ? idle_ms : 0)))
        pressure_ms=$((pressure_ms + (stall_us - last_stall_us) / 1000))
    fi
    last_ms=$now_ms last_user_ms=$user_ms last_refaults=$refaults last_loaded=$loaded last_stall_us=$stall_us
}

print_totals() {
    printf '%s\n' "need $need_bytes" "stall $elapsed_ms $pressure_ms $reread_ms"
    # While the need grows, the pauses are a second at most.
    [ $((need_bytes * 20 > printed_need_bytes * 21 && pauses > 12)) = 0 ] || pauses=12
    printed_need_bytes=$need_bytes
    totals_due_ms=$((elapsed_ms + (elapsed_ms / 100 > TOTALS_EVERY_MS ? elapsed_ms / 100 : TOTALS_EVERY_MS)))
}

take_sample() {
    local uptime
    [ -n "$proof" ] || return
    check_members || [ -n "$has_ended_it" ] || { echo "shared 1" && proof='' && return 1; }
    read -r uptime _ < /proc/uptime
    uptime=$((${uptime%.*} * 1000 + 1${uptime#*.}0 - 1000))
    elapsed_ms=$((uptime - ${began_ms:=$uptime}))
    count_kills
    reduce "$("sample_v$version")" "$elapsed_ms"
}

# --- The watcher's life ---

is_running() { inspect "$script" && [ "$born" = "$script_born" ] && [ "$state" != Z ]; }

# The pauses grow, as a second is much of a short job. A signal ends one.
pause() {
    pauses=$((pauses + 1))
    set -- $members
    if [ "$pauses" -le 12 ] && [ $# -lt "$MANY_PROCESSES" ]; then sleep 0.25 & else
        sleep $(($# >= MANY_PROCESSES ? 4 : pauses > 17 ? 3 : 1)) &
    fi
    sleeper=$!
    [ -z "$stopping$tool_ended" ] || kill -KILL "$sleeper"
    wait "$sleeper"
    case $? in 126 | 127) exit ;; esac
    wait
    sleeper=''
}

# Takes the script's process id, the job's directory, the arguments of `prove_own`, and an earlier watcher's answer.
watch_script() {
    script=$1 job_directory=$2 kills=0 need_bytes=0 pressure_ms=0 reread_ms=0 printed_need_bytes=0 totals_due_ms=0
    trap 'tool_ended=1; kill -KILL $sleeper' USR1
    trap 'stopping=1; kill -KILL $sleeper' USR2
    trap 'totals_due_ms=0; kill -KILL $sleeper' TERM # A scheduler's SIGKILL may follow.
    inspect "$script" || exit
    script_born=$born
    while [ "$parent" -gt 0 ]; do
        ancestors="$ancestors $parent"
        inspect "$parent" || break
    done
    find_cgroup && prove_own "$3" "$4"
    set -- $5
    kills_before=$2 shortages_before=$3
    [ $# = 0 ] || echo "revived 1"
    [ -z "$proof" ] || echo "limit $limit_bytes"
    take_sample
    first_peak_bytes=$peak_bytes
    echo "$$${proof:+ $kills_before $shortages_before}" >&3
    exec 3>&-

    until [ -n "$stopping" ] || ! is_running; do
        pause
        closing=$tool_ended tool_ended=''
        [ -n "$closing" ] || [ -z "$stopping" ] && take_sample || continue
        [ -z "$closing" ] || close_count
        [ $((elapsed_ms >= totals_due_ms || need_bytes * 20 > printed_need_bytes * 21)) = 0 ] || print_totals
        [ "${_tpv_oom_may_end-}" = 1 ] && [ -z "$later" ] && [ "$kills" -gt 0 ] || continue
        [ $((elapsed_ms - killed_at_ms)) -lt "$GRACE_MS" ] || end_attempt
    done
    [ -n "$stopping" ] || echo "gone 1"
    take_sample || exit
    close_count
    print_totals
    [ "$peak_bytes" = "$first_peak_bytes" ] || echo "peak $peak_bytes" # One that has not risen may be an earlier job's.
    echo "complete 1"
}
