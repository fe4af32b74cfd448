# shellcheck shell=bash
# Runs one test's script on its throwaway hosts, and checks them afterwards.
#
#     frame.sh [NAME=VALUE]... COMMAND...
#
# It starts inside fresh namespaces, with its settings in the frame_* variables. The command's status
# goes to the file `status`. If the frame itself fails, the file `complaint` says why.
set -euo pipefail

readonly scratch=${frame_scratch:?} project=${frame_project:?} cluster=/run/cluster
# Whatever must stay visible, should it lie under /tmp.
readonly installed=("$project" "${frame_binary:?}" "${frame_home:?}")
# A daemon's clean-up may follow the end of its launcher.
readonly settling_seconds=10

# private_tmp PATH...: cover /tmp with an empty one, in which only these paths remain.
private_tmp() {
	local path top descriptor
	local -A kept=()
	for path; do
		[[ $path == /tmp/* ]] || continue
		top=${path#/tmp/} && top=/tmp/${top%%/*}
		exec {descriptor}<"$top"
		kept[$top]=$descriptor
	done
	mount -t tmpfs tmpfs /tmp
	for top in "${!kept[@]}"; do
		descriptor=${kept[$top]}
		mount --mkdir --no-canonicalize --rbind "/proc/self/fd/$descriptor" "$top"
	done
}

become_lone_host() {
	hostname head
	ip link set lo up
	mount -t sysfs sysfs /sys
	mount -t tmpfs tmpfs /dev/shm
	echo '127.0.0.1 localhost head' >"$scratch/hosts"
	mount --bind "$scratch/hosts" /etc/hosts
}

# Prints the name and the root directory of each host. What a crashed node leaves is nobody's fault.
live_hosts() {
	local node
	echo "head /"
	for node in "${nodes[@]}"; do
		if [[ -e /proc/$(<"$cluster/$node/sshd.pid")/root ]]; then
			echo "$node /proc/$(<"$cluster/$node/holder")/root/"
		fi
	done
}

# Prints every scratch file, and every process but the frame's own and the test bed's services.
inventory() {
	local host root
	live_hosts | while read -r host root; do
		find "${root}tmp" "${root}dev/shm" -mindepth 1 -maxdepth 1 -printf "file on $host: %f\n"
	done
	ps -e -o sid=,state=,pid=,comm=,args= | awk -v own="$session" '
		$1 != own && $2 != "Z" && $4 !~ /^(sshd|munged|sge_(qmaster|execd)|slurm(d|ctld|scriptd))$/ {
			$1 = $2 = $4 = ""; print "process" $0
		}'
}

check_leftovers() {
	local deadline=$((SECONDS + settling_seconds)) left
	while left=$(inventory | grep -Fxv -f "$scratch/before"); [[ $left ]]; do
		if ((SECONDS > deadline)); then
			printf 'left behind:\n%s\n' "$left"
			exit 1
		fi
		sleep 0.05
	done
}

exec 3<&0 4>&1 5>&2 </dev/null &>"$scratch/complaint"
nodes=()
session=$(($(ps -o sid= -p $$)))
if (($$ == 1)); then become_lone_host; else mapfile -t nodes <$cluster/hostfile; fi

export -f private_tmp
shared=()
if ${frame_shares_files:?}; then shared=("$scratch"); fi
for node in "${nodes[@]}"; do
	cluster exec "$node" bash -ec 'private_tmp "$@"' - "${installed[@]}" "${shared[@]}"
done
(private_tmp "${installed[@]}" "$scratch")

cp -RL "$scratch/given" "$scratch/work"
cd "$scratch/work"
environment=(env -i --default-signal PATH="$scratch/bin:$PATH" HOME="$scratch/home" LANG=C.UTF-8
	TESTS="$project/tests" FAILURES="$scratch/failures")
"${environment[@]}" bash -e "$scratch/set-up"
inventory >"$scratch/before"

setsid "${environment[@]}" "$@" <&3 >&4 2>&5 3<&- 4>&- 5>&- &
script=$!
# Not `wait -n` on a timer: bash 5.2 can miss the script's end there, and sleep on.
{
	sleep "${frame_seconds:?}"
	touch "$scratch/late"
	echo "the script ran out of time after $frame_seconds s"
	ps -e --forest -o pid,state,wchan:20,args
	kill -KILL $script
} &
status=0
wait $script || status=$?
[[ ! -e $scratch/late ]] || exit 1
echo $status >"$scratch/status"
if ${frame_checks_leftovers:?}; then check_leftovers; fi
