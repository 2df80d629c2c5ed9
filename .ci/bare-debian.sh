# Sourced. Makes a minimal Debian in $root until the script ends, and `in_debian` to run commands there.
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase bookworm "$root" > /dev/null
# The host's way to the network.
cp /etc/resolv.conf "$root/etc"
cp /etc/ssl/certs/ca-certificates.crt "$root/trusted.crt"

# The mounts end with their namespace.
in_debian() {
  local hub
  mapfile -t hub < <(env | grep ^HF_HUB_)
  unshare --mount chroot "$root" env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin PIP_CERT=/trusted.crt \
    SSL_CERT_FILE=/trusted.crt DEBIAN_FRONTEND=noninteractive "${hub[@]}" sh -ec "
      mount -t proc proc /proc
      mount -t sysfs -o ro sysfs /sys
      mount -t tmpfs tmpfs /dev/shm
      $1"
}
