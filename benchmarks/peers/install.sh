#!/usr/bin/env bash
# Build one of the peers' environments (python, torch or r) under benchmarks/.work, with micromamba.
set -euo pipefail
prefix="$(cd "$(dirname "$0")/.." && pwd)/.work/$1"
create() { micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"; }
case "$1" in
python)
    create python=3.12 pip
    "$prefix/bin/pip" install --quiet --only-binary :all: glmpca-fast nutpie pymc scipy
    "$prefix/bin/pip" install --quiet logisticpca
    ;;
torch)
    create python=3.12 pip pytorch-cpu scipy
    "$prefix/bin/pip" install --quiet fastglmpca
    ;;
r) create r-base r-glmpca r-pscl r-hmsc r-mirt r-glmmtmb ;;
esac
