# shellcheck shell=bash
# Waits until the daemons and keepers hold no more descriptors than at the first call, and adds each
# one's memory to the file `sizes`. The first call must come when no job is starting or ending.
processes=$(ps -o pid= -C rankrun,orted,rank-keeper)

count_descriptors() {
	for pid in $processes; do
		find "/proc/$pid/fd" -mindepth 1 ! -lname anon_inode:inotify
		# A daemon opens two of these after 2 s, to watch its directory.
		find "/proc/$pid/fd" -lname anon_inode:inotify | tail -n +3
	done 2>/dev/null | wc -l
}

is_level() {
	(($(count_descriptors) <= $(<descriptors)))
}

[[ -e descriptors ]] || count_descriptors >descriptors
await is_level
for pid in $processes; do
	echo "$(<"/proc/$pid/comm"):$pid $(awk '$1 == "RssAnon:" { print $2 }' "/proc/$pid/status")"
done >>sizes
