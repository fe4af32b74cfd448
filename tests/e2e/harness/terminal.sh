# shellcheck shell=bash
# An interactive bash in a real terminal, for scripts that source this file.

terminal() { tmux -S "$PWD/tmux.socket" "$@"; }

# screen: print all that the terminal has shown. With -e, its colours too.
# shellcheck disable=SC2120 # scripts pass options
screen() { terminal capture-pane -p -J -S - "$@"; }

# shows PATTERN: whether a line on the screen matches.
shows() { screen | grep -Eq -e "$1"; }

# enter TEXT: type a line.
enter() { terminal send-keys -l -- "$1" \; send-keys Enter; }

# press KEY: as in C-c.
press() { terminal send-keys "$1"; }

# The screen ends up on stdout, to be checked, or to explain a failure.
trap 'screen; terminal kill-server' EXIT
terminal -f /dev/null new-session -d -x 160 -y 50 "env PS1='ready> ' bash --norc --noprofile"
await shows '^ready>'
