#!/bin/sh
# Installs the given Debian packages that are missing, where that needs no password. It never fails:
# the features that need them say so themselves.
command -v dpkg-query >/dev/null || exit 0
missing=
for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing="$missing $package"
done
[ -z "$missing" ] && exit 0
[ "$(id -u)" = 0 ] || as_root="sudo -n"
apt="$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq"
echo "Installing system packages:$missing"
{ $apt update; $apt install -y --no-install-recommends $missing; } >/dev/null 2>&1 ||
    echo "That needs root; going on without them. Later, run: sudo apt-get install$missing"
