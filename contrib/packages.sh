# shellcheck shell=bash
# Installs Debian packages, for the scripts beside this one.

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
