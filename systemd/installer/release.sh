# shellcheck shell=bash
# A release is a virtual environment over the system's Python, never changed once it is complete.

# Sets ORIGIN and SOURCES, and WHEELS for a bundle.
find_source() {
    if [[ -d $SCRIPT_DIRECTORY/wheels ]]; then
        WHEELS=$SCRIPT_DIRECTORY/wheels ORIGIN=$SCRIPT_DIRECTORY SOURCES=(SHA256SUMS)
    elif [[ -f $SCRIPT_DIRECTORY/../pyproject.toml ]]; then
        WHEELS='' ORIGIN=${SCRIPT_DIRECTORY%/*}
        SOURCES=(pyproject.toml README.md LICENSE NOTICE constraints edge trainer models systemd)
    else
        fail "run the install.sh of a download, a checkout or a bundle"
    fi
}

# Prints the version and a hash of all build inputs.
get_release_name() {
    local version digest
    if [[ $WHEELS ]]; then
        version=$(basename "$WHEELS"/scenewise-*.whl | cut -d- -f2)
    else
        version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$ORIGIN/pyproject.toml")
    fi
    digest=$(cd "$ORIGIN" && {
        find "${SOURCES[@]}" -type f -not -path '*/__pycache__/*' -print0 | sort -z | xargs -0 sha256sum
        python3 -I "$SCRIPT_DIRECTORY/installer/libraries.py" system
    } | sha256sum)
    echo "$version-${digest:0:8}"
}

build_release() {
    local release=$1 wheel
    log_step 2 "building ${release##*/}"
    BUILD_DIRECTORY=$(mktemp -d) INCOMPLETE_RELEASE=$release
    rm -rf "$release"
    python3 -m venv --system-site-packages --without-pip "$release"
    share_libraries "$release"
    python3 -I "$SCRIPT_DIRECTORY/installer/libraries.py" constraints "$ORIGIN/constraints" >"$release/constraints.txt" ||
        fail "nothing was changed"
    local python=("$release/bin/python" -I) pip options=(--quiet --disable-pip-version-check --no-cache-dir)
    pip=("${python[@]}" -m pip)
    if [[ $WHEELS ]]; then
        (cd "$ORIGIN" && sha256sum --check --status SHA256SUMS) ||
            fail "this bundle is damaged; copy and unpack it again"
        options+=(--no-index --find-links "$WHEELS")
        wheel=$(echo "$WHEELS"/scenewise-*.whl)
        has_pip "$release" || "${python[@]}" -m zipfile -e "$WHEELS"/pip-*.whl "$(get_site_packages "$release")"
    else
        has_pip "$release" || "${python[@]}" -m ensurepip --upgrade >/dev/null
        (cd "$ORIGIN" && cp -r "${SOURCES[@]}" "$BUILD_DIRECTORY")  # building leaves files behind
        # To pin setuptools, pip reads the first variable before 25.3, and the second from then on.
        PIP_CONSTRAINT=$release/constraints.txt PIP_BUILD_CONSTRAINT=$release/constraints.txt \
            "${pip[@]}" wheel "${options[@]}" --no-deps --wheel-dir "$BUILD_DIRECTORY" "$BUILD_DIRECTORY" ||
            fail "pip could not build Scenewise; with no network, install from a bundle"
        wheel=$(echo "$BUILD_DIRECTORY"/scenewise-*.whl)
    fi
    python3 -I "$SCRIPT_DIRECTORY/installer/libraries.py" needed "$wheel" >"$release/needed.txt"
    options+=(--no-compile --no-warn-conflicts --no-warn-script-location --only-binary :all:)
    log_step 3 "installing the libraries, which is the longest step"
    matches_current_release "$release"/{system,needed,constraints}.txt ||
        "${pip[@]}" install "${options[@]}" --verbose --progress-bar off --requirement "$release/needed.txt" \
            --constraint "$release/constraints.txt" | report_pip_progress ||
        fail "pip could not install the libraries; nothing was changed"
    "${pip[@]}" install "${options[@]}" --no-deps --force-reinstall "$wheel"
    log_step 4 "checking that every module loads"
    "${python[@]}" "$SCRIPT_DIRECTORY/installer/libraries.py" check 2>"$BUILD_DIRECTORY/import-errors" ||
        fail "nothing was changed, as the new release does not load: $(tail -n 1 "$BUILD_DIRECTORY/import-errors")"
    mkdir "$release/kit"
    cp -r "$SCRIPT_DIRECTORY"/{install.sh,installer,*.service,*.socket,*.conf} "$release/kit"
    chmod -R u=rwX,go=rX "$release/kit"
    chmod 755 "$release/kit/install.sh"  # a ZIP archive may have lost the mode
    sync
    touch "$release/complete"
    INCOMPLETE_RELEASE=
}

# Prints one line for each library in the output of pip, which it reads to the end.
report_pip_progress() {
    local action name
    while read -r action name _; do
        case $action in
            Collecting | Processing) name=${name##*/} && name=${name%%-[0-9]*} && log_message "    ${name%%[\<\>=!~;[]*}" ;;
            Installing) log_message "    unpacking them" ;;
        esac
    done
}

get_site_packages() { echo "$1"/lib/python3.*/site-packages; }
matches_current_release() {
    local file
    for file; do cmp -s "$file" "$PREFIX/current/${file##*/}" || return 1; done
}
has_pip() { [[ -d $(get_site_packages "$1")/pip ]]; }

# Hard-links the current release's libraries, so that an upgrade writes only what changed and keeps
# the owner's extras. This is safe because pip never modifies a file in place.
share_libraries() {
    local libraries
    libraries=$(get_site_packages "$1")
    python3 -I "$SCRIPT_DIRECTORY/installer/libraries.py" system >"$1/system.txt"
    if matches_current_release "$1/system.txt"; then
        cp -al "$PREFIX/current/${libraries#"$1"/}/." "$libraries"
    fi
}

remove_other_releases() {
    find "$PREFIX/releases" -mindepth 1 -maxdepth 1 -not -path "$1" -exec rm -rf {} +
}
