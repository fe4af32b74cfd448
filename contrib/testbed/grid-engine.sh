# shellcheck shell=bash disable=SC2154 # `cluster` sets $state
# The part of `cluster` that sets up Grid Engine. Its commands run through wrappers that name the cell.

readonly sge_root=$state/sge

# sge_wrap FILE: put a command of that name in the cluster's PATH.
sge_wrap() {
	cat >"$state/bin/${1##*/}" <<-END
		#!/bin/sh
		export SGE_ROOT=$sge_root SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445
		exec $sge_root/bin/$arch/${1##*/} "\$@"
	END
	chmod +x "$state/bin/${1##*/}"
}

# qconf tells of success on stderr too.
sge_quietly() {
	local said
	said=$(qconf "$@" 2>&1) || die "$said"
}

# sge_configure SHOW LOAD [NAME VALUE]...: load an object that differs from qconf's in these values.
sge_configure() {
	local show=$1 load=$2 i edits=()
	for ((i = 3; i < $#; i += 2)); do edits+=(-e "s,^${*:i:1} .*,${*:i:2},"); done
	qconf "$show" | sed "${edits[@]}" >"$sge_root/object"
	sge_quietly "$load" "$sge_root/object"
}

sge_has_master() {
	qconf -sh &>/dev/null
}

sge_has_hosts() {
	[[ $(qstat -f | grep -c "$arch *$") == "$(wc -l <"$state/hostfile")" ]]
}

# start_grid_engine DIR: the files of Debian's packages are under DIR.
start_grid_engine() {
	local programs=$1/usr/lib/gridengine share=$1/usr/share/gridengine common=$sge_root/default/common
	local arch directory program node hosts PATH=$state/bin:$PATH
	[[ -x $programs/sge_qmaster ]] || die "$1 does not hold Grid Engine"
	arch=$("$share/util/arch")
	hosts=$(paste -sd ' ' "$state/hostfile")
	mkdir -p "$common" "$sge_root"/spool/{db,qmaster/job_scripts,execd}
	for directory in bin lib utilbin; do mkdir "$sge_root/$directory" && ln -s "$programs" "$sge_root/$directory/$arch"; done
	# The master looks for its libraries only there.
	mount -t overlay -o "lowerdir=$1/usr/lib:/usr/lib" overlay /usr/lib
	ln -s "$share/util" "$sge_root/util"
	for program in "$programs"/{q*,sge_execd,sge_qmaster,spoolinit,spooldefaults}; do sge_wrap "$program"; done
	echo head >"$common/act_qmaster"
	sed "s,sgeadmin,none,; s,/var/spool/gridengine/spooldb,$sge_root/spool/db,
		s,/var/spool/gridengine,$sge_root/spool,; s,/usr/sbin,$sge_root/bin," \
		"$share/default-bootstrap" >"$common/bootstrap"
	sed "s,/var/spool/gridengine,$sge_root/spool,; s,^\(min_.id\) .*,\1 0,; s,/usr/bin/mail,/bin/true,
		s,^load_report_time .*,load_report_time 00:00:01," \
		"$share/default-configuration" >"$sge_root/configuration"
	{
		spoolinit berkeleydb libspoolb "$sge_root/spool/db" init
		spooldefaults configuration "$sge_root/configuration"
		spooldefaults complexes "$share/util/resources/centry"
		spooldefaults usersets "$share/util/resources/usersets"
		spooldefaults managers root
		daemon head LD_LIBRARY_PATH="$programs" SGE_ND=1 "$state/bin/sge_qmaster"
		await "Grid Engine's master" sge_has_master
		sge_quietly -ah "${hosts// /,}"
		sge_quietly -as "head,${hosts// /,}"
		sge_configure -ssconf -Msconf schedule_interval 0:0:1 flush_submit_sec 1 job_load_adjustments NONE
		printf '%s\n' 'pe_name mpi' 'slots 9999' 'allocation_rule 2' 'control_slaves TRUE' \
			{user_lists,xuser_lists,start_proc_args,stop_proc_args,qsort_args}' NONE' \
			{job_is_first_task,accounting_summary}' FALSE' 'urgency_slots min' >"$sge_root/object"
		sge_quietly -Ap "$sge_root/object"
		sge_configure -sq -Aq qname all.q hostlist "$hosts" pe_list mpi slots 4 load_thresholds NONE shell /bin/bash
		for node in $hosts; do daemon "$node" SGE_ND=1 "$state/bin/sge_execd"; done
	} >/dev/null
	await "Grid Engine's hosts" sge_has_hosts
}
