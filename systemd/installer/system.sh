# shellcheck shell=bash
# System changes outside the installation prefix: packages, a user and units.

log_message() { echo "scenewise: $*" || true; }
log_step() { log_message "[$1/5, ${SECONDS} s] $2"; }
fail() { log_message "$*" >&2; exit 1; }
has_systemd() { [[ -d /run/systemd/system ]]; }  # false while an image is being built
is_pi() { [[ -e /etc/rpi-issue ]]; }
is_jetson() { [[ -e /etc/nv_tegra_release ]]; }
has_package() { [[ $(dpkg-query -Wf '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

prepare_system() {
    [[ $(getconf LONG_BIT) == 64 ]] || fail "this system is 32-bit; flash a 64-bit one"
    python3 -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 15))' ||
        fail "Python 3.10 to 3.14 is needed, and this system has $(python3 --version)"
    local missing=() camera=()
    has_package avahi-daemon || missing+=(avahi-daemon)
    if is_pi; then has_package python3-picamera2 || missing+=(python3-picamera2); fi
    if is_jetson; then
        local package
        for package in gstreamer1.0-tools nvidia-l4t-gstreamer; do
            has_package "$package" || camera+=("$package")
        done
    fi
    [[ $WHEELS ]] || python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    if ((${#missing[@]})) && ! install_packages "${missing[@]}"; then
        # A bundle installs offline, where USB and IP cameras work without these packages.
        if [[ -z $WHEELS ]] || ! has_systemd; then fail "apt could not install ${missing[*]}"; fi
        log_message "going on without ${missing[*]}; run this again when apt can install it"
    fi
    # Only a CSI camera needs these, and a Jetson may lack NVIDIA's archive.
    if ((${#camera[@]})) && ! install_packages "${camera[@]}"; then
        log_message "going on without ${camera[*]}, which a CSI camera needs"
    fi
    if is_jetson && [[ ! -e /dev/video0 ]]; then
        log_message "for a CSI camera, run sudo /opt/nvidia/jetson-io/jetson-io.py and reboot"
    fi
    id scenewise &>/dev/null ||
        useradd --system --user-group --groups video --home-dir "$STATE" --shell /usr/sbin/nologin scenewise
    [[ -d $STATE ]] || install -d -m 700 -o scenewise -g scenewise "$STATE"
}

install_packages() {
    log_message "installing $*"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null
}

# Makes release $1 the current one, and installs its units.
activate_release() {
    local release=$1 unit
    for unit in "$release"/kit/scenewise*; do install_file_atomically "$unit" "$UNITS/${unit##*/}"; done
    if is_jetson; then
        for unit in scenewise.service scenewise@.service; do
            install_file_atomically "$release/kit/jetson.conf" "$UNITS/$unit.d/jetson.conf"
        done
    fi
    ln -sfn "$release" "$PREFIX/next"
    mv -T "$PREFIX/next" "$PREFIX/current"
    ln -sfn "$PREFIX/current/bin/scenewise" "$COMMAND"
    if [[ ! -e $PREFIX/enabled ]]; then  # only once, so that disabled units stay disabled
        systemctl --quiet --no-reload enable scenewise{,-setup,-secrets,-recover}.service
        touch "$PREFIX/enabled"
    fi
    sync
    if has_systemd; then systemctl daemon-reload; fi
}

# Copies $1 to $2 atomically, so that a power failure leaves one complete version.
install_file_atomically() {
    cmp -s "$1" "$2" && return 0  # in a trap, a bare return gives the status of the exit
    install -D -m 644 "$1" "$2.draft"
    sync "$2.draft"
    mv "$2.draft" "$2"
}

remove_units() {
    rm -f "$UNITS"/scenewise{,@,-setup,-secrets,-recover}.service "$UNITS"/scenewise{,@}.service.d/jetson.conf
    rm -f "$UNITS"/scenewise-instances{.socket,@.service}
    rmdir "$UNITS"/scenewise{,@}.service.d 2>/dev/null || true
}
