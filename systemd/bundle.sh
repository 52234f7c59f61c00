#!/usr/bin/env bash
# bundle.sh OUT: a directory, and OUT.tar, that install Scenewise on arm64 with no network.
# $PYTHON must have pip 25.3 or later. Run it through `make bundle`.
set -euo pipefail
out=$1
checkout=$(dirname "$(dirname "$(realpath "$0")")")
build_directory=$(mktemp -d)
trap 'rm -rf "$build_directory"' EXIT

platforms=(--platform manylinux2014_aarch64)
for glibc in {17..35}; do platforms+=(--platform "manylinux_2_${glibc}_aarch64"); done

rm -rf "$out" "$out.tar"
mkdir -p "$out"/{wheels,constraints}
cp -r "$checkout"/{pyproject.toml,README.md,LICENSE,NOTICE,edge,trainer,models} "$build_directory"
"$PYTHON" -m pip wheel --quiet --no-deps --wheel-dir "$out/wheels" \
    --build-constraint "$checkout/constraints/development.txt" "$build_directory"
for version in ${PYTHONS:-3.10 3.11 3.12 3.13}; do
    constraints=$checkout/constraints/device-$version.txt
    cp "$constraints" "$out/constraints"
    "$PYTHON" -m pip download --quiet --no-deps --only-binary :all: --python-version "$version" \
        "${platforms[@]}" --requirement "$constraints" --dest "$out/wheels"
done
cp -r "$checkout"/systemd/{install.sh,installer,*.service,*.socket,*.conf} "$checkout"/{LICENSE,NOTICE} "$out"
(cd "$out" && find . -type f -print0 | sort -z | xargs -0 sha256sum) >"$build_directory/SHA256SUMS"
mv "$build_directory/SHA256SUMS" "$out"
tar -C "$(dirname "$out")" --owner=0 --group=0 -cf "$out.tar" "$(basename "$out")"
echo "$out.tar: $(du -m "$out.tar" | cut -f1) MB"
