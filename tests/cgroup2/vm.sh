#!/bin/bash
# A Debian VM with cgroup v2, systemd and Docker's systemd driver, under software emulation.
#
#   vm.sh test            boot it, run tests/cgroup2/suite.sh in it, and stop it
#   vm.sh up              boot it, with a copy of this checkout at /src, and wait for Docker
#   vm.sh ssh [COMMAND]   run as root; the user `tester` is in the docker group
#   vm.sh down            stop it; every boot starts from the disk as it was built
#   vm.sh build           make the disk in .vm, if this script or requirements.txt has changed
#
# It needs root, and Debian's debootstrap, e2fsprogs, openssh-client and qemu-system-x86.
# The guest reaches nothing. Its SSH port is forwarded from the host's loopback.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/../..")
dir=$checkout/.vm
root=$dir/root
trusted=/etc/ssl/certs/ca-certificates.crt
packages=(
    systemd-sysv udev dbus kmod linux-image-cloud-amd64 initramfs-tools openssh-server procps iproute2
    docker.io docker-cli docker-registry iptables tini podman python3-venv
)

inside() {
    # It has its own namespaces, so that an interrupted build leaves no mount and no process behind.
    unshare --mount --pid --fork --kill-child --mount-proc="$root/proc" \
        chroot "$root" env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive PIP_CERT=$trusted \
        ${PIP_INDEX_URL:+"PIP_INDEX_URL=$PIP_INDEX_URL"} "$@"
}

copy_checkout() {
    mkdir "$1"
    git -C "$checkout" ls-files -z --cached --others --exclude-standard \
        | tar -C "$checkout" --null --files-from=- --ignore-failed-read -c | tar -C "$1" -x
}

install_packages() {
    unshare --mount debootstrap --variant=minbase --include=ca-certificates trixie "$root"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
    echo force-unsafe-io > "$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
    # The cloud kernel has ext4 built in, but not the disk's driver.
    install -D -m 644 /dev/stdin "$root/etc/initramfs-tools/conf.d/small" <<< 'MODULES=list'
    printf 'virtio_pci\nvirtio_blk\n' > "$root/etc/initramfs-tools/modules"
    inside apt-get update -q
    inside apt-get install -qy --no-install-recommends -o Dpkg::Options::=--force-confold "${packages[@]}"
    inside apt-get clean
}

install_fairshare() {
    # The package index may be a mirror that only this machine's authorities vouch for.
    cp "${SSL_CERT_FILE:-$trusted}" "$root$trusted"
    copy_checkout "$root/src"
    inside python3 -m venv /opt/fairshare
    # It is editable, so that each boot can mount the present source in its place.
    inside /opt/fairshare/bin/pip install -q --no-cache-dir --constraint /src/requirements.txt \
        --editable /src pytest pytest-asyncio pytest-timeout
}

configure() {
    echo vm > "$root/etc/hostname"
    echo '127.0.0.1 localhost vm' > "$root/etc/hosts"
    : > "$root/etc/resolv.conf"
    echo '/dev/vdb /src ext4 defaults' > "$root/etc/fstab"
    printf '[Match]\nName=e*\n[Network]\nAddress=10.0.2.15/24\n' > "$root/etc/systemd/network/qemu.network"
    inside systemctl enable systemd-networkd
    inside systemctl mask systemd-networkd-wait-online.service docker-registry.service \
        apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
    inside useradd --create-home --shell /bin/bash --groups docker tester
    ssh-keygen -q -t ed25519 -N '' -f "$dir/key"
    install -D -m 644 "$dir/key.pub" "$root/root/.ssh/authorized_keys"
}

build() {
    local inputs
    inputs=$(cat "$0" "$checkout/requirements.txt" | sha256sum)
    [ "$inputs" != "$(cat "$dir/inputs" 2> /dev/null)" ] || return 0
    if [ "$(id -u)" != 0 ] || ! hash debootstrap mke2fs ssh qemu-system-x86_64; then
        echo "This needs root, and Debian's debootstrap, e2fsprogs, openssh-client and qemu-system-x86." >&2
        exit 1
    fi
    down
    rm -rf --one-file-system "$dir"
    mkdir "$dir"
    echo "Building the VM's disk; the log is $dir/build.log"
    { install_packages; install_fairshare; configure; } > "$dir/build.log" 2>&1
    cp "$root"/boot/vmlinuz-* "$dir/kernel"
    cp "$root"/boot/initrd.img-* "$dir/initrd"
    mke2fs -q -t ext4 -d "$root" "$dir/disk" 8G
    rm -rf --one-file-system "$root"
    echo "$inputs" > "$dir/inputs"
}

guest() {
    ssh -F none -i "$dir/key" -p "$(cat "$dir/port")" -o BatchMode=yes -o IdentitiesOnly=yes -o ConnectTimeout=20 \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR root@127.0.0.1 "$@"
}

up() {
    build
    down
    # The source is a second disk, because the cloud kernel has no 9p and SSH is slow under emulation.
    rm -rf "$dir/src" "$dir/src.disk"
    copy_checkout "$dir/src"
    mke2fs -q -t ext4 -d "$dir/src" "$dir/src.disk" 1G
    rm -r "$dir/src"
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])' > "$dir/port"
    qemu-system-x86_64 -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 4G \
        -nodefaults -display none -no-reboot -serial "file:$dir/console.log" -daemonize -pidfile "$dir/pid" \
        -kernel "$dir/kernel" -initrd "$dir/initrd" \
        -append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off fsck.mode=skip panic=-1' \
        -drive "file=$dir/disk,format=raw,if=virtio,snapshot=on" \
        -drive "file=$dir/src.disk,format=raw,if=virtio,snapshot=on" -device virtio-rng-pci \
        -nic "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:$(cat "$dir/port")-:22"
    SECONDS=0
    until guest docker version > /dev/null 2>&1; do
        ((SECONDS < 600)) || { echo "No Docker after 600 s: see $dir/console.log" >&2; down; exit 1; }
        sleep 2
    done
    echo "The VM is up after $SECONDS s"
}

down() {
    local pid
    pid=$(cat "$dir/pid" 2> /dev/null) || return 0
    # The file may be stale, and its number someone else's.
    grep -qaF "$dir/disk" "/proc/$pid/cmdline" 2> /dev/null || return 0
    kill "$pid"
    while [ -e "$dir/pid" ]; do sleep 0.1; done
}

case ${1:-} in
    test) trap down EXIT; up; guest /src/tests/cgroup2/suite.sh ;;
    up) up ;;
    ssh) guest "${@:2}" ;;
    down) down ;;
    build) build ;;
    *) sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2 ;;
esac
