# Sample a script's cgroup every few seconds until TERM or the script's end, and print the record. USR1 says that the tool
# has ended. This runs in a shell of its own, with an empty environment.
script=$2
page=$(getconf PAGESIZE) || page=4096
unlimited=$((1 << 60))
v1_kills=memory.oom_control
counters='(in)?active_(anon|file)|unevictable|kernel_stack|pagetables|slab_(un)?reclaimable|sock|file_mapped|mapped_file'
counters="$counters|swap(cached)?|pg(maj)?fault|workingset_refault(_file)?"
process_sizes='(RssFile|VmHWM|VmRSS|VmExe):'
up_to_children='\) [[:alpha:]]( -?[0-9]+){8}' # In /proc/PID/stat, from the state to the faults of ended children.
srun='^Name:[[:blank:]]srun$'

has() { case " $1 " in *" $2 "*) ;; *) return 1 ;; esac; }

inspect() {
    read -r line < "/proc/$1/stat" || return
    set -- ${line##*) }
    state=$1 parent=$2 group=$3 ticks=$((${12} + ${13} + ${14} + ${15})) born=${20}
}

find_cgroup() {
    while IFS=: read -r _ controllers path; do
        case ,$controllers, in *,memory,*) v1=$path ;; ,,) v2=$path ;; esac
    done < "/proc/$script/cgroup"
    # A container may see its own cgroup at the root.
    for leaf in "$_tpv_oom_cgroups/memory$v1" "$_tpv_oom_cgroups/memory" "$_tpv_oom_cgroups$v2" "$_tpv_oom_cgroups"; do
        # Slurm's limit covers all the steps of a job.
        cgroup=${leaf%/step_batch*}
        [ -r "$cgroup/memory.stat" ] && grep -qx "$script" "$leaf/cgroup.procs" || continue
        set -- "$leaf"/*/
        [ ! -d "$1" ] # Cgroups that are already below it are others'.
        return
    done
    return 1
}

is_ours() {
    inspect "$1" || { ! grep -qx "$1" "$leaf/cgroup.procs"; return; } # It has ended, or is hidden from us.
    # A wrapper starts with the script. What is ten seconds older is a server.
    [ "$born" -gt $((script_born - 1000)) ] || return
    has "$script $ancestors" "$1" || [ "$parent" -le 1 ] || [ "$group" = "$script" ] ||
        { has "$script $members" "$parent" && ! has "$ancestors" "$parent"; }
}

# Fails if the cgroup holds another's process.
check_members() {
    known=$members members=
    while read -r pid; do members="$members $pid"; done < "$leaf/cgroup.procs"
    [ "$members" != "$known" ] || return 0
    member_files=
    for pid in $members; do
        has "$known" "$pid" || is_ours "$pid" || return
        [ "$pid" = $$ ] || member_files="$member_files /proc/$pid/status /proc/$pid/stat"
    done
}

count_kills() {
    count=0 is_counted=
    # Version 1 counts a kill only in the victim's own cgroup.
    for file in "$cgroup/memory.events" "$cgroup/$v1_kills" "$cgroup"/*/"$v1_kills" "$cgroup"/*/*/"$v1_kills"; do
        [ -r "$file" ] && while read -r key value; do
            [ "$key" = oom_kill ] && count=$((count + value)) is_counted=1
        done < "$file"
    done
    : "${kills_before:=$count}"
    [ $((count - kills_before)) -gt "$kills" ] || return
    [ "$kills" = 0 ] && echo "${later}kills $((count - kills_before))"
    kills=$((count - kills_before))
}

# Kills after this are those of Galaxy's metadata step.
close_count() {
    # On version 1, a Slurm step that has ended took its count with it.
    [ -n "$total" ] && [ "$leaf" != "$cgroup" ] && [ "$need" -gt $((limit / 10 * 9)) ] && is_counted=
    [ -n "$is_counted" ] && printf '%s\n' "${later}kills $kills" "${later}counted 1"
    kills_before=$count kills=0 later=later_
}

read_memory() {
    held=0 cache=0 slab=0 mapped=0 most_mapped=0 swap=0 freed=0 processes=$members
    # Only version 1's counters named total_ cover the cgroups below, and it counts huge pages only for the whole node.
    set -- $(grep -ohE "^($total($counters)|thp_fault_alloc|$process_sizes)[[:blank:]]+[0-9]+|$up_to_children|$srun" \
        "$cgroup/memory.stat" ${total:+/proc/vmstat} $member_files)
    while [ $# -gt 1 ]; do
        case ${1#total_} in
            *active_anon | unevictable | kernel_stack | pagetables | slab_unreclaimable | sock) held=$((held + $2)) ;;
            *active_file) cache=$((cache + $2)) ;;
            slab_reclaimable) slab=$2 ;;
            file_mapped | mapped_file) mapped=$2 ;;
            swap) swap=$2 ;;
            swapcached) swap_in_memory=$2 ;;
            pgfault) faults=$2 ;;
            pgmajfault) major_faults=$2 ;;
            workingset_refault*) refaults=$2 ;;
            thp_fault_alloc) huge=$2 ;;
            RssFile:) most_mapped=$(($2 * 1024 > most_mapped ? $2 * 1024 : most_mapped)) ;;
            VmHWM:) freed=$((freed + $2 * 1024)) ;;
            VmRSS:) freed=$((freed - $2 * 1024)) ;;
            # The size of a process's program changes with an exec, and its children's faults when one of them ends.
            VmExe:) processes="$processes $2" ;;
            ')') shift 8; processes="$processes $2" ;;
            # Processes in other cgroups, such as those of srun, are not seen. No two samples count as the same then.
            Name:) processes="$processes $samples" ;;
        esac
        shift 2
    done
    for below in "$leaf"/*/; do [ -d "$below" ] && processes="$processes $samples"; done
    if [ -n "$total" ]; then
        read -r usage < "$cgroup/memory.usage_in_bytes"
        read -r peak < "$cgroup/memory.max_usage_in_bytes"
        read -r slab < "$cgroup/memory.kmem.usage_in_bytes"
    else
        read -r usage < "$cgroup/memory.current"
        read -r peak < "$cgroup/memory.peak"
        read -r swap < "$cgroup/memory.swap.current"
        swap=$((swap > swap_in_memory ? swap - swap_in_memory : 0))
    fi
    # Mapped shared memory is among the anonymous pages already.
    mapped=$((mapped < cache ? mapped : cache))
    charged=$((held + swap + mapped))
    # A database that was already in the cache is charged to whoever read it first.
    most_mapped=$((mapped > most_mapped ? mapped : most_mapped))
    held=$((held + swap + most_mapped))
    # Not from `usage`: a process may have ended since memory.stat was read.
    spare=$((cache + slab - most_mapped - swap)) faulted=$((faults * page + huge * 2097152))
}

# A spike between two samples was no larger than the pages that were faulted in, nor than the peak less the idle cache,
# nor, if the same processes are still there, than their high-water marks.
update_need() {
    spike=$((last_held + faulted - last_faulted))
    room=$((${peak:-$limit} - (spare < last_spare ? spare : last_spare)))
    spike=$((spike < room ? spike : room))
    need=$((need > held ? need : held))
    [ "$spike" -gt $((held + freed)) ] && [ "$processes" = "$last_processes" ] && spike=$((held + freed))
    need=$((need > spike ? need : spike))
}

# It thrashes if it fetched pages back at its limit for a fifth of its time, or for most of the last minutes.
check_thrashing() {
    step=$((now - last_now))
    is_full=$((usage + swap > limit / 10 * 9 && charged > limit / 10 * 8))
    # A mapped file that is read in order comes back by read-ahead, with few major faults.
    is_rereading=$((mapped > limit / 4 && refaults - last_refaults > 250 * step))
    if [ $((is_full && (is_rereading || major_faults - last_major_faults > 5 * step))) = 1 ]; then
        stalled=$((stalled + step)) lately=$((lately < 120 ? lately + step : lately))
    else
        lately=$((lately > step ? lately - step : 0))
    fi
    verdict=$((lately >= 60 || (stalled >= 5 && stalled * 5 >= now - began)))
    [ "$verdict" = "$thrashed" ] || echo "thrashed $verdict"
    thrashed=$verdict
}

# It hangs if it writes nothing, waits for no disk, and uses under a second of CPU.
check_hanging() {
    workers= cpu=0 written=0
    for pid in $(find "$cgroup" -name cgroup.procs ! -path '*/step_extern/*' -exec cat {} +); do
        ! has "$$ $script $ancestors" "$pid" && inspect "$pid" && [ "$parent" != $$ ] || continue
        kill -0 "$pid" || continue # The scheduler's own.
        workers="$workers $pid" cpu=$((cpu + ticks))
        { read -r _ && read -r _ value; } < "/proc/$pid/io" && written=$((written + value))
        [ "$state" = D ] && idle_written=
    done
    if [ "$written" != "$idle_written" ] || [ $((cpu - idle_cpu)) -gt 100 ] || [ "$cpu" -lt "$idle_cpu" ]; then
        idle_since=$now idle_cpu=$cpu idle_written=$written
    elif [ $((now - idle_since)) -ge "$_tpv_oom_hang_seconds" ]; then
        echo "hung 1"
        idle_written=
        [ "$_tpv_oom_may_end" = 1 ] && kill -KILL $workers
    fi
}

sample() {
    [ -n "$cgroup" ] || return
    check_members || { echo "shared 1"; cgroup=; return 1; }
    last_now=$now last_held=$held last_spare=$spare last_processes=$processes
    last_faulted=$faulted last_major_faults=$major_faults last_refaults=$refaults
    IFS=. read -r now _ < /proc/uptime
    count_kills
    read_memory
    [ -z "$last_now" ] || update_need
}

is_running() { inspect "$script" && [ "$born" = "$script_born" ] && [ "$state" != Z ]; }

trap 'stopping=1; kill -KILL $sleeper' TERM
trap 'tool_ended=1; kill -KILL $sleeper' USR1
inspect "$script" || exit
script_born=$born
while [ "$parent" -gt 0 ]; do
    ancestors="$ancestors $parent"
    inspect "$parent" || break
done
find_cgroup || cgroup=
[ -r "$cgroup/memory.usage_in_bytes" ] && total=total_
read -r limit < "$cgroup/memory.max" || limit=$(sed -n 's/^hierarchical_memory_limit //p' "$cgroup/memory.stat")
case $limit in '' | max | ???????????????????) limit=$unlimited ;; esac
samples=0 kills=0 need=0 thrashed=0 stalled=0 lately=0 idle_cpu=0
sample && echo "limit $((limit % unlimited))"
began=$now first_peak=$peak
echo "began 1"

until [ -n "$stopping" ] || ! is_running; do
    # The pauses grow: a second is much of a short job, and each sample costs about 10 ms.
    if [ $((samples += 1)) -le 12 ]; then sleep 0.25 & else sleep $((samples > 17 ? 3 : 1)) & fi
    sleeper=$!
    [ -n "$stopping$tool_ended" ] && kill -KILL $sleeper
    wait $sleeper
    case $? in 126 | 127) exit ;; esac
    wait
    sleeper=
    closing=$tool_ended tool_ended=
    [ -z "$stopping" ] && sample || continue
    [ -z "$closing" ] || close_count
    check_thrashing
    [ "$kills" = 0 ] || check_hanging
done
is_running || echo "gone 1"
sample || exit
close_count
# A peak that has not risen may be an earlier job's.
[ "$peak" = "$first_peak" ] || echo "peak $peak"
printf '%s\n' "need $need" "complete 1"
