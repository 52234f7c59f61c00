#!/usr/bin/env bash
# image.sh STOCK BUNDLE OUT: a stock Raspberry Pi OS Lite image (.img or .img.xz) with Scenewise
# installed. It needs root, and on x86 qemu-user-static. Run it through `make image`.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
stock=$1 bundle=$2 out=$3
EXTRA_SPACE=800M

fail() { echo "image: $*" >&2; exit 1; }
[[ $EUID == 0 ]] || fail "run this with sudo"
[[ -f $stock ]] || fail "there is no file $stock"
[[ ! $stock -ef $out ]] || fail "the stock image would be overwritten; choose another name"
if [[ -z ${IN_OWN_NAMESPACE:-} ]]; then  # so that no mount can outlive this script
    IN_OWN_NAMESPACE=1 exec unshare --mount "$0" "$@"
fi
root=$(mktemp -d) partial_image=$out.partial
trap 'umount -R "$root" 2>/dev/null || true; rmdir "$root"; rm -f "$partial_image"' EXIT

# Prints the offset and size of partition $1, in bytes.
get_partition_extent() { partx --noheadings --bytes --output START,SIZE --nr "$1" "$partial_image" | awk '{ printf "%.0f %s\n", $1 * 512, $2 }'; }
mount_partition() {
    local start size
    read -r start size < <(get_partition_extent "$1")
    mount -o "loop,offset=$start,sizelimit=$size" "$partial_image" "$2"
}

if [[ $stock == *.xz ]]; then xz -dc "$stock" >"$partial_image"; else cp --sparse=always "$stock" "$partial_image"; fi
[[ $(partx --noheadings "$partial_image" 2>/dev/null | wc -l) == 2 ]] ||
    fail "$stock is not a Raspberry Pi OS image, which has two partitions"
truncate -s "+$EXTRA_SPACE" "$partial_image"
echo ', +' | sfdisk --quiet -N 2 "$partial_image"
read -r start size < <(get_partition_extent 2)
loop=$(losetup --find --show --offset "$start" --sizelimit "$size" "$partial_image")
{ { e2fsck -fp "$loop" || (($? == 1)); } && resize2fs "$loop"; } &>/dev/null || resize_failed=1
losetup --detach "$loop"
[[ -z ${resize_failed:-} ]] || fail "the second partition of $stock is not a valid ext4 file system"
mount_partition 2 "$root"
card=$partial_image@@$(get_partition_extent 1 | cut -d' ' -f1)

# Reject a booted or customised image: every copy would share its secrets.
shopt -s nullglob
private=("$root"/etc/ssh/ssh_host_*_key "$root"/{root,home/*}/.ssh/authorized_key[s]
    "$root"/etc/NetworkManager/system-connections/* "$root"/var/lib/scenewise/*)
if ((${#private[@]})) || grep -qE '^[^:]*:!?\$' "$root/etc/shadow" ||
    grep -qsE '^[0-9a-f]{32}$' "$root/etc/machine-id" ||
    mdir -b -i "$card" | grep -qiE '/(firstrun.sh|custom.toml|userconf(.txt)?|scenewise.toml)$' ||
    { mtype -i "$card" ::user-data ::network-config 2>/dev/null || true; } | grep -qvE '^\s*(#|$)'; then
    fail "$stock has been booted or customised, and may hold passwords or keys; use a fresh download"
fi
chroot "$root" true 2>/dev/null || fail "this machine cannot run the image's programs; install qemu-user-static"

# No /sys: ONNX Runtime crashes on finding an x86 processor described there.
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount -t tmpfs run "$root/run"
mkdir "$root/run/bundle"
mount --bind -o ro "$bundle" "$root/run/bundle"
mount --bind -o ro /etc/resolv.conf "$root/etc/resolv.conf"
mount --bind -o ro /etc/hosts "$root/etc/hosts"
env -i QEMU_CPU=cortex-a53 "$(command -v chroot)" "$root" /run/bundle/install.sh
umount "$root/etc/hosts" "$root/etc/resolv.conf"
env -i QEMU_CPU=cortex-a53 "$(command -v chroot)" "$root" /usr/local/bin/scenewise setup --template |
    mcopy -i "$card" - ::scenewise.toml

# At first boot, a device with this host name generates a unique one.
echo scenewise >"$root/etc/hostname"
sed -i 's/^127\.0\.1\.1\s.*/127.0.1.1\tscenewise/' "$root/etc/hosts"
rm -f "$root"/var/cache/apt/archives/*.deb
umount -R "$root"
mv "$partial_image" "$out"
[[ -z ${SUDO_UID:-} ]] || chown "$SUDO_UID:" "$out"
echo "$out is ready to flash"
