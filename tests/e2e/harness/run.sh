# shellcheck shell=bash
# Runs a script under `set -e`, with the functions of helpers.sh.
#
#     bash run.sh SCRIPT [ARGUMENT]...
#
# The status of the script's last step is the test's to check. So that no earlier failure can pass
# for it, the shell goes on after a failed step just until another would begin, and then calls `fail`.

# shellcheck source=tests/e2e/harness/helpers.sh
. "${BASH_SOURCE[0]%/*}/helpers.sh"

# shellcheck disable=SC2317 # the trap calls it
on_failed_step() {
	failed_step="line ${BASH_LINENO[0]} of ${BASH_SOURCE[1]##*/} gave status $1: $BASH_COMMAND"
	set +e -T
	trap - ERR
	trap '[[ ${BASH_SOURCE[0]} == "$0" ]] || fail "$failed_step"' DEBUG
}

script_file=$1
shift
set -eE
trap 'on_failed_step $?' ERR
# shellcheck disable=SC1090 # the test writes it
. "$script_file"
script_status=$?
trap - DEBUG ERR
set +e
exit $script_status
