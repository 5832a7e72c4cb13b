#!/bin/busybox sh
# The first process of a virtual machine. The host waits for one of the two lines that start with
# "crossrig:".

/bin/busybox mkdir -p /dev /proc /sys /tmp /root /run
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root

give_up() {
  echo "crossrig: cannot start: $*"
  reboot -f
}

mount -t devtmpfs dev /dev || give_up "the kernel lacks CONFIG_DEVTMPFS"
mount -t sysfs sys /sys
mkdir -p /dev/pts /dev/shm
mount -t devpts pts /dev/pts
chmod 755 /
chmod 1777 /tmp /dev/shm
hostname crossrig-vm
for module in /modules/*.ko; do
  [ ! -f "$module" ] || insmod "$module"
done

ip link set lo up
# Some buses find their devices in the background.
for _ in $(seq 50); do
  ! ip link set eth0 up 2>/dev/null || break
  sleep 0.1
done
ip address add 10.0.2.15/24 dev eth0 ||
  give_up "the kernel has no virtio network. Build it in, or give the folder of its modules"
dropbear -s -r /etc/host_key -W 1048576 || give_up "its ssh server failed"

echo "crossrig: ready. Press Enter for a shell."
while :; do
  read -r _ || sleep 1
  setsid cttyhack sh
done
