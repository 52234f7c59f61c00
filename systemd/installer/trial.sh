# shellcheck shell=bash
# An upgrade is on trial until every previously healthy component is healthy again. Meanwhile $TRIAL
# holds the rollback state, and a boot that finds it rolls back.

TRIAL=$PREFIX/trial
STABLE_SECONDS=20  # the new release must stay healthy for this long

list_running_units() {
    systemctl list-units --plain --no-legend --state=active,activating 'scenewise.service' 'scenewise@*.service' |
        cut -d' ' -f1
}

# Prints "UNIT COMPONENT" for each healthy component: service, camera, broker and page.
list_healthy_components() { timeout 60 "$PREFIX/current/bin/python" -I -m scenewise.device.probe "$@" || true; }

# Waits until the "UNIT COMPONENT" lines in $1 have held for $2 seconds (default: STABLE_SECONDS). A
# restart resets that timer, and the third restart fails the wait.
wait_until_healthy() {
    local expected=$1 units deadline=$((SECONDS + HEALTH_TIMEOUT_SECONDS)) healthy_since='' previous_status='' status
    mapfile -t units < <(cut -d' ' -f1 <<<"$expected" | sort -u)
    while ((SECONDS < deadline)) || [[ $healthy_since ]]; do
        status=$(systemctl show --property=MainPID,ActiveState --value "${units[@]}")
        if systemctl show --property=NRestarts --value "${units[@]}" | grep -qxE '[3-9]|[0-9]{2,}'; then
            MISSING='' && return 1
        fi
        MISSING=$(grep -vxFf <(list_healthy_components "${units[@]}") <<<"$expected" || true)
        if [[ $MISSING || ($healthy_since && $status != "$previous_status") ]]; then
            healthy_since=
        elif ((SECONDS - ${healthy_since:=$SECONDS} >= ${2:-$STABLE_SECONDS})); then
            return 0
        fi
        previous_status=$status
        sleep 5
    done
    return 1
}

try_release() {
    local release=$1 previous=$2 units expected
    mapfile -t units < <(list_running_units)
    if ((${#units[@]} == 0)); then
        log_message "the service is stopped, and stays so; the new release has not been tried"
        activate_release "$release"
        return
    fi
    expected=$({ printf '%s service\n' "${units[@]}" && list_healthy_components "${units[@]}"; } | sort -u)
    STOPPED_UNITS=("${units[@]}")
    systemctl stop "${units[@]}"
    if ! save_rollback_state "$previous" "$expected"; then
        rm -rf "$TRIAL"
        fail "there is no room for a copy of the state, so nothing was changed"
    fi
    if activate_release "$release" && systemctl start --no-block "${units[@]}" && wait_until_healthy "$expected"; then
        end_trial
        return
    fi
    journalctl --no-pager --lines=10 "${units[@]/#/--unit=}" >&2 || true
    MISSING=${MISSING:-"it keeps restarting"}
    log_message "${release##*/} is not healthy (${MISSING//$'\n'/, })" >&2
    exit 1  # the EXIT trap rolls back
}

# The new release may migrate the state to a format that the old one rejects. Media is append-only,
# so it is not copied.
save_rollback_state() {
    local directory
    rm -rf "$TRIAL" && mkdir -m 700 "$TRIAL" && echo "$2" >"$TRIAL/wanted" || return
    for directory in "$STATE" "$STATE"-*; do
        [[ -d $directory ]] || continue
        describe_event_schema "$directory" >"$TRIAL/${directory##*/}.tar.form"
        tar -C "$directory" --exclude=./media --exclude=./control.sock -cf "$TRIAL/${directory##*/}.tar" . || return
    done
    sync && ln -s "$1" "$TRIAL/previous" && sync
}

end_trial() {
    rm "$TRIAL/previous"
    sync
    rm -rf "$TRIAL"
}

roll_back_trial() {
    [[ -e $TRIAL/previous ]] || return 0
    local previous expected units copy
    previous=$(readlink "$TRIAL/previous") expected=$(grep ' service$' "$TRIAL/wanted")
    mapfile -t units < <(cut -d' ' -f1 <<<"$expected")
    systemctl stop "${units[@]}"
    for copy in "$TRIAL"/*.tar; do restore_state "$copy"; done
    activate_release "$previous"
    end_trial
    systemctl start --no-block "${units[@]}"
    remove_other_releases "$previous"
    log_message "went back to ${previous##*/}, with its settings and what it had learned"
}

# Events recorded during the trial are kept, unless the database is corrupt or migrated.
restore_state() {
    local copy=$1 directory preserved=media
    directory=${STATE%/*}/$(basename "$copy" .tar)
    if [[ -s $copy.form && $(describe_event_schema "$directory") == "$(<"$copy.form")" ]]; then preserved='events.db*'; fi
    find "$directory/" -mindepth 1 -maxdepth 1 -not -name media -not -name "$preserved" -exec rm -rf {} +
    tar -C "$directory" --exclude="./$preserved" -xf "$copy"
}

describe_event_schema() {
    runuser -u scenewise -- python3 -I - "$1/events.db" 2>/dev/null <<'END' || true
import sqlite3, sys
events = sqlite3.connect(f"file:{sys.argv[1]}?mode=rw", uri=True)
queries = "PRAGMA quick_check", "PRAGMA user_version", "SELECT sql FROM sqlite_master ORDER BY name"
print([events.execute(query).fetchall() for query in queries])
END
}
