#!/usr/bin/env bash
# Pins every library at its latest release. Run it through `make update-constraints`, which sets $UV.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each device's Python, and the numpy that its system packages were built against.
declare -A system_numpy=(
    [3.10]='numpy<2'        # JetPack 6
    [3.11]='numpy==1.24.2'  # Bookworm
    [3.12]='numpy==1.26.4'  # JetPack 7
    [3.13]='numpy==2.2.4'   # Trixie
    [3.14]='numpy==2.3.*'   # Ubuntu 26.04
)

compile_constraints() {
    "$UV" pip compile --quiet --upgrade --no-annotate --custom-compile-command 'make update-constraints' \
        pyproject.toml --group build "$@"
}

# LiteRT needs backports.strenum, whose later releases exclude Python 3.11. pip obeys that; uv does not.
compile_constraints --universal --python-version 3.10 --only-binary av,onnxruntime --all-extras \
    --group demo --group kit --group test --output-file constraints/development.txt \
    - <<<'backports.strenum<1.3'
for version in "${!system_numpy[@]}"; do
    compile_constraints --python-version "$version" --python-platform aarch64-manylinux_2_35 \
        --only-binary :all: --output-file "constraints/device-$version.txt" - <<<"${system_numpy[$version]}"
done
