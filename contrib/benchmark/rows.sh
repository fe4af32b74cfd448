# shellcheck shell=bash disable=SC2034 # the groups use these
# What the groups share. They run in the test bed, beside the programs that `run` built.
unset BASH_ENV

readonly prefixes=~/.cache/rankrun-test
readonly ours='rankrun --oversubscribe'
readonly hydra4=mpiexec.mpich hydra5=$prefixes/mpich5/bin/mpiexec.hydra
readonly openmpi4='mpirun.openmpi --oversubscribe' openmpi5="$prefixes/openmpi5/bin/mpirun --oversubscribe"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export PRTE_ALLOW_RUN_AS_ROOT=1 PRTE_ALLOW_RUN_AS_ROOT_CONFIRM=1
ulimit -n "$(ulimit -Hn)" -v $((8 << 20))

is_wanted() {
	[[ $1 =~ ${ONLY-.} ]]
}

print_heading() {
	[[ ${has_heading-} ]] && return
	has_heading=1
	printf '\n| Work | rankrun | Beside | Its time | Ratio | Goal |\n|---|--:|---|--:|--:|---|\n'
}

# duration SECONDS
duration() {
	awk -v s="$1" 'BEGIN { printf s < 0.01 ? "%.1f ms" : s < 1 ? "%.0f ms" : "%.2f s", s < 1 ? s * 1000 : s }'
}

# beside OWN_SECONDS NAME GOAL SECONDS: the rest of a row.
beside() {
	printf '| %s | %s | ' "$2" "$(duration "$4")"
	awk -v own="$1" -v goal="$3" -v other="$4" 'BEGIN {
		ratio = other / own
		printf ratio < 10 ? "%.2f | " : "%.0f | ", ratio
		if (goal != "-") printf "%s%s", goal, ratio < goal ? ", missed" : ""
		print " |"
	}'
}

# row WORK COMMAND [NAME GOAL COMMAND]...: race the first command against the others. A goal is the
# least ratio of the other's time to rankrun's, or - for none.
row() {
	local work=$1 commands=("$2") names=() goals=() results own seconds failed index
	is_wanted "$work" || return 0
	shift 2
	while (($#)); do
		names+=("$1") goals+=("$2") commands+=("$3")
		shift 3
	done
	mapfile -t results < <(race --seconds "${SECONDS_A_ROW:-4}" --limit "${limit:-60}" "${commands[@]}")
	read -r own failed <<<"${results[0]}"
	((failed == 0)) || { echo "failed $failed times: ${commands[0]}" >&2 && exit 1; }
	print_heading
	((${#names[@]})) || echo "| $work | $(duration "$own") | | | | |"
	for index in "${!names[@]}"; do
		read -r seconds failed <<<"${results[index + 1]}"
		((failed == 0)) || names[index]+=" ($failed runs failed)"
		if ((index == 0)); then printf '| %s | %s ' "$work" "$(duration "$own")"; else printf '| | '; fi
		beside "$own" "${names[index]}" "${goals[index]}" "$seconds"
	done
}

# figure WORK VALUE [GOAL]: what is no race.
figure() {
	print_heading
	echo "| $1 | $2 | | | | ${3-} |"
}

# settings_for PROGRAM: the variables by which rankrun skips that program's probes.
settings_for() {
	rankrun -v -n 1 "$@" 2>&1 | sed -n 's/^rankrun: probes of .*: skipped .*, by //p'
}

# repeat COUNT LINE
repeat() {
	awk -v count="$1" -v line="$2" 'BEGIN { while (count--) print line }'
}
