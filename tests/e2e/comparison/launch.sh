# shellcheck shell=bash
# Runs each script of cases/ under a real launcher and under rankrun, on the test bed.
#
#     launch.sh RECORDS DIRECTORY
#
# DIRECTORY has the real launcher. Its output for a case goes to RECORDS, and rankrun's to
# RECORDS/rankrun unless RECORD_ONLY is set. What is there already is not run again.

readonly records=$1 real=$2 given=$PWD root=/run/comparison

# topology CPUS DESCRIPTION: give every host of this case that hardware.
topology() {
	ulimit -x $(((1 << $1) - 1))
	echo "$2" >$root/topology
	export HWLOC_SYNTHETIC=$2 HWLOC_THISSYSTEM=1 LD_PRELOAD=$root/virtual_cpus PATH=$root/ssh:$PATH
}

# launch CASE PATH: print the case's output and status.
launch() {
	local status=0
	(
		cd $root/work || exit
		export HOME=$root/home PATH=$2:/usr/bin:/bin
		with_open_stdin timeout -k 1 15 bash -c "root=$root; $functions; $(<"$1")" 2>&1
	) || status=$?
	# A launcher that hangs leaves its daemons. The cluster has its own process ids.
	if ((status == 124 || status == 137)); then pkill -KILL -x 'orted|prted|prterun|mpiexec.hydra|hydra_.*' || true; fi
	printf '\nstatus=%s\n' $status
}

# record CASE PATH DIRECTORY
record() {
	local file=$3/${1##*/}
	[[ ! -e $file ]] || return 0
	launch "$1" "$2" >"$file.new"
	# PRRTE's launch hangs now and then. rankrun gets no second try.
	if [[ $2 == "$real" ]] && grep -qxE 'status=(124|137)' "$file.new"; then launch "$1" "$2" >"$file.new"; fi
	mv "$file.new" "$file"
}

functions=$(declare -f topology)
mkdir -p "$records" $root/{home,ssh,rankrun,work/sub}
cp virtual_cpus $root
cp place $root/work
install "$TESTS/e2e/comparison/ssh" $root/ssh
cp "$(command -v rankrun)" $root/rankrun
for name in mpirun mpiexec mpiexec.hydra; do ln -s rankrun $root/rankrun/$name; done

build=$(cksum <$root/rankrun/rankrun)
[[ $(cat "$records/rankrun/build" 2>/dev/null) == "$build" ]] || rm -rf "$records/rankrun"
mkdir -p "$records/rankrun"
echo "$build" >"$records/rankrun/build"

for case in "$given"/cases/*; do
	record "$case" "$real" "$records"
	if [[ ! ${RECORD_ONLY-} ]]; then record "$case" "$root/rankrun:$real" "$records/rankrun"; fi
done
