# The first process of a test device's namespaces. When its input ends, they all die.
# boot.sh ROOT [SOURCE:PATH...] -- SERVER...
set -eu
root=$1
shift
ip link set lo up
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs -o noexec tmpfs "$root/noexec"
mount -t tmpfs -o size=2m tmpfs "$root/small"
for node in null zero random urandom; do
  touch "$root/dev/$node"
  mount --bind "/dev/$node" "$root/dev/$node"
done
while [ "$1" != -- ]; do
  mkdir -p "$root${1##*:}"
  mount --bind -o ro "${1%:*}" "$root${1##*:}"
  shift
done
shift
# The server, and so all that a test starts through it, runs with no privileges.
env -i "$(command -v unshare)" --map-user=2000 --map-group=2000 --root="$root" "$@" </dev/null &
echo booted
while read -r _; do :; done
