# shellcheck shell=bash
# Functions for tests that span hosts. The set-up and the script both have them.

binary=$(realpath "$(command -v rankrun)")

# account NODE HOME [SHELL]: give logins on the node this home and shell.
account() {
	mkdir -p "$2"
	sed "1c root:x:0:0::$2:${3-/bin/bash}" /etc/passwd >"passwd.$1"
	cluster exec "$1" mount --bind "$PWD/passwd.$1" /etc/passwd
}

# install_as_rankrun NODE FILE: the node has this file where the launcher has rankrun.
install_as_rankrun() {
	cluster exec "$1" mount --bind "$2" "$binary"
}

# firewall NODE RULE: apply an nftables rule to what reaches the node.
firewall() {
	cluster exec "$1" nft "add table inet f; add chain inet f in { type filter hook input priority 0; }"
	cluster exec "$1" nft "add rule inet f in $2"
}

# only_ssh NODE drop|reject: let no other new connection in.
only_ssh() {
	firewall "$1" "tcp dport != 22 tcp flags & (syn | ack) == syn $2"
}

# daemon_on NODE: print the pid of the node's daemon.
daemon_on() {
	ps -o pid=,comm= -p "$(cluster pids "$1" | paste -sd,)" | awk '$2 ~ /^(rankrun|orted)$/ { print $1 }'
}

# port_on NODE: print the port on which the node's daemon takes links.
port_on() {
	cluster exec "$1" ss -Hltnp | awk '/"rankrun"/ && $4 ~ /^\*:/ { print substr($4, 3) }'
}

# hold OPTION...: start a job as $job, whose ranks print "up", wait for the file `go` and print "done".
hold() {
	start rankrun "$@" bash -c 'echo up; until [[ -e go ]]; do sleep 0.05; done; echo done' >out 2>err
	job=$!
}

# release: let the job end, show what it printed, and return its status.
release() {
	touch go
	conclude
}

conclude() {
	local status=0
	wait "$job" || status=$?
	cat out
	cat err >&2
	return $status
}
