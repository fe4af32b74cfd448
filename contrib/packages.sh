# shellcheck shell=bash
# Installs Debian packages and describes rankrun's own, for the scripts beside this one.

# shellcheck disable=SC2034 # the scripts use it
readonly build_packages=(gcc libc6-dev libhwloc-dev libudev-dev pkgconf)

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_packages PACKAGE...: install those that are missing.
install_packages() {
	local package missing=()
	for package; do
		if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
			missing+=("$package")
		fi
	done
	((${#missing[@]})) || return 0
	echo "Installing ${missing[*]}"
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --no-install-recommends "${missing[@]}"
}

# version_of BINARY
version_of() {
	local version
	read -r _ _ version _ < <("$1" --version) && echo "${version%,}"
}

# copyright PROJECT: print the licences of the binary, into which hwloc is linked.
copyright() {
	(cd "$1" && tail -n +1 LICENSE-* /usr/share/doc/libhwloc-dev/copyright)
}
