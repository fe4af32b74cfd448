# shellcheck shell=bash
# A rank that speaks PMI-1 itself, and so can meet its peers and spawn without an MPI library.
#
#     rank.sh NAME ACTION VALUE
name=$1 action=$2 value=$3

ask() {
	printf '%s\n' "$@" >&"$PMI_FD"
	read -r -u "$PMI_FD" reply
	[[ $reply != *rc=-1* ]] || { echo "$name was told: $reply" && exit 98; }
}

ask 'cmd=init pmi_version=1 pmi_subversion=1'
echo "job $name rank $PMI_RANK"
echo "job $name rank $PMI_RANK" >&2
# No rank fails before all have written.
ask cmd=barrier_in
case $action in
sleep) sleep "$value" ;;
exit) if ((PMI_RANK)); then exec sleep 1000; else exit "$value"; fi ;;
signal) if ((PMI_RANK)); then exec sleep 1000; else kill "-$value" $$; fi ;;
spawn)
	ask mcmd=spawn nprocs=2 execname=bash totspawns=1 spawnssofar=1 argcnt=4 \
		"arg1=$0" "arg2=$name-child" "arg3=${value%:*}" "arg4=${value#*:}" endcmd
	;;
esac
ask cmd=finalize
