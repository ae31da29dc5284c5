#!/usr/bin/env bash
# Cuts the power under real ext4 and XFS file systems, and fills them up.
#
#     sudo tests/real_faults.sh [ext4] [xfs]
#
# It needs root, loop devices and mkfs, and touches only images in a temporary folder of its own.
# The checks are in tests/it/real_faults.rs. LOGWEIR_EFFORT multiplies the number of power cuts.
set -euo pipefail

# The image holds only what its file system has written out, and so does a copy taken while it is
# mounted. That copy then takes the image's place, as the disk does when the power comes back.
cut_power() {
    cp --sparse=always "$1/image" "$1/copy"
    umount "$1/disk"
    mv "$1/copy" "$1/image"
    mount -o loop "$1/image" "$1/disk"
}

if [[ ${1:-} == --cut-power ]]; then
    cut_power "${2:?}"
    exit
fi

cd "$(dirname "$0")/.."
work=$(mktemp -d)
mkdir "$work/disk"
clean_up() {
    if mountpoint -q "$work/disk"; then umount "$work/disk"; fi
    rm -f "$work/image" "$work/copy"
    rmdir "$work/disk" "$work"
}
trap clean_up EXIT

(($#)) || set -- ext4 xfs
for kind in "$@"; do
    echo "== $kind"
    rm -f "$work/image"
    truncate -s 320M "$work/image"
    "mkfs.$kind" -q "$work/image"
    mount -o loop "$work/image" "$work/disk"
    LOGWEIR_FAULTS_DIR=$work cargo test --quiet --test it -- \
        real_faults:: --ignored --test-threads 1 --nocapture
    umount "$work/disk"
done
