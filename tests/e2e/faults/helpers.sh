# shellcheck shell=bash
# Functions for the fault matrix. The script is root's, so that it can break nodes. Its jobs are
# those of the test bed's account without privileges.

# shellcheck source=tests/e2e/hosts/helpers.sh
. "$TESTS/e2e/hosts/helpers.sh"

as_user=(setpriv --reuid user --regid 61000 --clear-groups env HOME=/run/cluster/home)
launcher=("${as_user[@]}" "$PWD/rankrun" -N 1 --bind-to none)

# admit_user: let the user write here, and reach a copy of the binary.
admit_user() {
	chmod a+rx ..
	chown user .
	cp "$binary" rankrun
}

# by_ssh: jobs get all nodes from a hostfile.
by_ssh() {
	launcher+=(--hostfile /run/cluster/hostfile)
}

# under_slurm: jobs run in the user's allocation of all nodes, which ends with the script.
under_slurm() {
	local variables
	"${as_user[@]}" salloc -Q -N "$(wc -l </run/cluster/hostfile)" --ntasks-per-node 2 sh -c \
		'env | grep ^SLURM >draft; echo $$ >holder; mv draft allocation; exec sleep 1000' &>salloc.log &
	disown
	trap 'kill "$(<holder)"' EXIT
	await test -e allocation
	mapfile -t variables <allocation
	export "${variables[@]}"
}

# run ARGUMENT...: run a job with one rank a node.
run() {
	"${launcher[@]}" "$@"
}

# run_until_cleared: run a job that lasts until its daemons have removed what dead runs left.
run_until_cleared() {
	# shellcheck disable=SC2016 # the ranks expand it
	run bash -c 'until [[ $(echo /tmp/rankrun-*) == "$PMIX_SERVER_TMPDIR" ]]; do sleep 0.02; done'
}

# begin ARGUMENT...: start such a job as $job, for `release` or `conclude` to end.
begin() {
	start "${launcher[@]}" "$@" >out 2>err
	job=$!
}

# running ARGUMENT...: begin a job, and wait until every rank has printed a line.
running() {
	begin "$@"
	await has_lines "$(wc -l </run/cluster/hostfile)" out
}

# keeper_on NODE: print the pid of the node's keeper.
keeper_on() {
	pgrep -x -P "$(daemon_on "$1")" rank-keeper
}

# is_idle NODE: whether the user has no process on the node, but for a login's sshd.
is_idle() {
	! ps -o user=,state=,comm= -p "$(cluster pids "$1" | paste -sd,)" | grep -v sshd | grep -q '^user  *[^Z ]'
}

# The ranks leave processes behind on purpose, and a success must not spare them.
export RANKRUN_KILL_BACKGROUND=1
