#!/bin/sh
# find-python.sh VERSION...: print the executable of the first of these Pythons that is installed.
# PYENV_VERSION makes a pyenv shim run a version that is not the selected one.
for version; do
    check="import sys; sys.exit(1) if '%d.%d' % sys.version_info[:2] != '$version' else print(sys.executable)"
    PYENV_VERSION=$version "python$version" -c "$check" 2>/dev/null && exit
    python3 -c "$check" 2>/dev/null && exit
done
exit 1
