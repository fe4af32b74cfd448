# shellcheck shell=bash
# Functions that every test's script can call.

# fail WORDS...: fail the test, even from a subshell or a rank, and exit with status 99.
fail() {
	echo "script failed: $*" | tee -a "$FAILURES" >&2
	exit 99
}

# exits STATUS COMMAND...: run a command that must end with this status.
exits() {
	local actual=0
	"${@:2}" || actual=$?
	((actual == $1)) || fail "expected status $1, not $actual, of: ${*:2}"
}

# await COMMAND...: wait until COMMAND succeeds, and fail after a minute.
await() {
	local deadline=$((SECONDS + 60))
	until "$@"; do
		((SECONDS < deadline)) || fail "waited in vain for: $*"
		sleep 0.02
	done
}

# has_lines COUNT FILE [PATTERN]: whether at least COUNT lines of FILE match.
has_lines() {
	[[ -e $2 ]] && (($(grep -c -e "${3-}" "$2") >= $1))
}

# in_state LETTER PID: whether ps shows the process in that state, such as T for stopped.
in_state() {
	[[ $(ps -o state= -p "$2") == "$1" ]]
}

# is_gone PID: whether the process has exited, reaped or not. Its files close with its last thread.
is_gone() {
	[[ $(ps -L -o state= -p "$1") =~ ^Z?$ ]]
}

# start COMMAND...: run in the background as $!. A plain & would leave SIGINT ignored.
start() {
	env --default-signal "$@" <&0 &
}

# with_open_stdin COMMAND...: run with an input that never ends. Hydra dies of SIGPIPE, and loses
# the output, if the first rank's proxy has exited by the time that it passes the input's end on.
with_open_stdin() {
	: | "$@" <>/dev/stdin
}

export -f fail exits await has_lines in_state is_gone start with_open_stdin
