# Sample a script's cgroup once a second until TERM or the script's end, and print the record. USR1 says that the tool
# has ended. This runs in a shell of its own, with an empty environment.
script=$2
page=$(getconf PAGESIZE) || page=4096
unlimited=$((1 << 60))
v1_kills=memory.oom_control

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

# Fails if the cgroup holds another's process. Also finds the most that a process has mapped of files, as a database
# that was already in the cache is charged to whoever read it first.
check_members() {
    known=$members members= most_mapped=0
    while read -r pid; do members="$members $pid"; done < "$leaf/cgroup.procs"
    for pid in $members; do
        has "$known" "$pid" || is_ours "$pid" || return
        [ "$pid" != "$script" ] && read -r _ _ pages _ < "/proc/$pid/statm" || continue
        most_mapped=$((pages * page > most_mapped ? pages * page : most_mapped))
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
    held=0 mapped=0 swap=0 huge=
    # Version 1 counts huge pages only for the whole node.
    [ -z "$total" ] || huge=$(grep '^thp_fault_alloc ' /proc/vmstat)
    while read -r key value; do
        case ${key#"$total"} in
            "${total:+$key}") ;; # On version 1, only the counters named total_ cover the cgroups below.
            active_anon | inactive_anon | unevictable) held=$((held + value)) ;;
            kernel_stack | pagetables | slab_unreclaimable | sock) held=$((held + value)) ;;
            file_mapped | mapped_file) mapped=$value ;;
            swap) swap=$value ;;
            swapcached) swap_in_memory=$value ;;
            pgfault) faults=$value ;;
            pgmajfault) major_faults=$value ;;
            workingset_refault | workingset_refault_file) refaults=$value ;;
            thp_fault_alloc) huge=$value ;;
        esac
    done < "$cgroup/memory.stat"
    if [ -n "$total" ]; then
        read -r usage < "$cgroup/memory.usage_in_bytes"
        read -r peak < "$cgroup/memory.max_usage_in_bytes"
    else
        read -r usage < "$cgroup/memory.current"
        read -r peak < "$cgroup/memory.peak"
        read -r swap < "$cgroup/memory.swap.current"
        swap=$((swap > swap_in_memory ? swap - swap_in_memory : 0))
    fi
    huge=${huge#* }
    charged=$((held + swap + mapped))
    held=$((held + swap + (mapped > most_mapped ? mapped : most_mapped)))
    spare=$((usage - held)) faulted=$((faults * page + huge * 2097152))
}

# A spike between two samples was no larger than the pages that were faulted in, nor than the peak less the idle cache.
update_need() {
    spike=$((last_held + faulted - last_faulted))
    room=$((${peak:-$limit} - (spare < last_spare ? spare : last_spare)))
    spike=$((spike < room ? spike : room))
    need=$((need > held ? need : held))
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
    last_now=$now last_held=$held last_spare=$spare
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
kills=0 need=0 thrashed=0 stalled=0 lately=0 idle_cpu=0
sample && echo "limit $((limit % unlimited))"
began=$now first_peak=$peak
echo "began 1"

until [ -n "$stopping" ] || ! is_running; do
    sleep 1 &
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
