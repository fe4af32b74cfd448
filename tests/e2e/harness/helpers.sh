# shellcheck shell=bash
# Functions that every test's script can call.

# fail WORDS...: end the script with status 99.
fail() {
	echo "script failed: $*" >&2
	exit 99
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

# is_gone PID: whether the process has exited, reaped or not.
is_gone() {
	[[ ! -e /proc/$1 ]] || in_state Z "$1"
}

# start COMMAND...: run in the background as $!. A plain & would leave SIGINT ignored.
start() {
	env --default-signal "$@" <&0 &
}

export -f fail await has_lines in_state is_gone start
