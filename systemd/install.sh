#!/usr/bin/env bash
# Installs or upgrades Scenewise as a service. Run it as root, from a download, a checkout or a bundle.
#
#   install.sh [--settings FILE]   install or upgrade; FILE is a scenewise.toml to apply
#   install.sh --uninstall         remove the program; keep settings, events and learning
#   install.sh --purge             remove those too
#
# An upgrade that is not healthy within SCENEWISE_PATIENCE seconds (180) is undone.
[ -n "${BASH_VERSION:-}" ] || exec bash "$0" "$@"  # it was started with sh
set -Eeuo pipefail
umask 022
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8
export TMPDIR=/var/tmp  # /tmp may be in memory, of which a Pi Zero has too little

SCRIPT_DIRECTORY=$(dirname "$(realpath "$0")")
PREFIX=/opt/scenewise
STATE=/var/lib/scenewise
UNITS=/etc/systemd/system
COMMAND=/usr/local/bin/scenewise
CARD=/boot/firmware
HEALTH_TIMEOUT_SECONDS=${SCENEWISE_PATIENCE:-180}
BUILD_DIRECTORY='' INCOMPLETE_RELEASE='' STOPPED_UNITS=()

# shellcheck source=installer/system.sh
source "$SCRIPT_DIRECTORY/installer/system.sh"
# shellcheck source=installer/release.sh
source "$SCRIPT_DIRECTORY/installer/release.sh"
# shellcheck source=installer/trial.sh
source "$SCRIPT_DIRECTORY/installer/trial.sh"

install_or_upgrade() {
    local settings=$1 release current
    roll_back_trial
    find_source
    log_step 1 "checking the system"
    prepare_system
    release=$PREFIX/releases/$(get_release_name)
    current=$(readlink "$PREFIX/current" || true)
    [[ -e $release/complete ]] || build_release "$release"
    log_step 5 "activating ${release##*/}"
    if [[ $current && $current != "$release" ]] && has_systemd; then
        try_release "$release" "$current"
        log_message "upgraded to ${release##*/}"
    else
        activate_release "$release"
    fi
    [[ -z $settings ]] || "$COMMAND" setup --settings "$settings"
    if [[ $current == "$release" ]]; then
        log_message "${release##*/} is already installed"
    elif [[ -z $current ]]; then
        if [[ -e $CARD/cmdline.txt ]] && ! compgen -G "$CARD/scenewise.toml*" >/dev/null; then
            "$COMMAND" setup --template >"$CARD/scenewise.toml" || true  # it may be read-only
        fi
        if has_systemd; then
            systemctl restart scenewise-setup.service || true  # it writes its own report
            systemctl start --no-block scenewise.service
            if systemctl --quiet is-active cloud-config.service; then
                systemctl start scenewise-secrets.service
            fi
            wait_until_healthy "scenewise.service service" 0 ||
                fail "installed, but the service is not healthy: see journalctl -u scenewise"
        fi
        log_message "installed ${release##*/}"
    fi
    remove_other_releases "$release"
}

# On any exit, including Ctrl-C, roll back to a release that is known to work.
# shellcheck disable=SC2317  # a trap calls it
clean_up_on_exit() {
    trap '' INT TERM
    rm -rf "$BUILD_DIRECTORY" "$INCOMPLETE_RELEASE"
    roll_back_trial
    ((${#STOPPED_UNITS[@]} == 0)) || systemctl start --no-block "${STOPPED_UNITS[@]}"
}

uninstall() {
    if has_systemd; then
        systemctl stop 'scenewise.service' 'scenewise@*.service' 'scenewise-*.service' 'scenewise-*.socket' 2>/dev/null || true
    fi
    remove_units
    find "$UNITS" -type l -name 'scenewise*.service' -delete
    rm -rf "$PREFIX" "$COMMAND" /etc/cloud/cloud.cfg.d/99-scenewise.cfg
    if has_systemd; then systemctl daemon-reload; fi
}

main() {
    local action=install settings=
    case "$#:${1:-}" in
        0:) ;;
        2:--settings) settings=$(realpath -e -- "$2" 2>/dev/null) || fail "there is no file $2" ;;
        1:--uninstall | 1:--purge | 1:--recover) action=${1#--} ;;
        1:--help | 1:-h) sed -n '2,8s/^# \?//p' "$0" && exit ;;
        *) fail "cannot make sense of '$*' (see --help)" ;;
    esac
    [[ $EUID == 0 ]] || fail "run this with sudo"
    exec 9>/run/scenewise-install.lock
    flock --nonblock 9 || fail "another installation is running"
    trap '' HUP PIPE  # a dropped SSH connection must not interrupt an upgrade
    cd /
    case $action in
        install)
            trap clean_up_on_exit EXIT
            trap 'exit 130' INT TERM
            install_or_upgrade "$settings"
            ;;
        recover) roll_back_trial ;;
        uninstall)
            uninstall
            log_message "removed; settings, events and what was learned remain in $STATE"
            ;;
        purge)
            uninstall
            rm -rf "$STATE" "$STATE"-* "$STATE.card" "$CARD"/scenewise{.toml,-report.txt} /var/cache/scenewise-bundle
            if id scenewise &>/dev/null; then userdel scenewise; fi
            log_message "removed, with all settings, events and what was learned"
            ;;
    esac
}

# On one line, so that bash does not read further from a file that main has deleted.
main "$@"; exit
