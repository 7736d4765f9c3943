#!/usr/bin/env bash
# Builds the host for release, and lays out the image's files in target/rootfs/ARCH. The binary there,
# /oarlock, is also the one in the release's archive.
#
# Usage: scripts/rootfs.sh amd64|arm64
set -euo pipefail
cd "$(dirname "$0")/.."

arch=$1
case $arch in
    amd64) cpu=x86_64 loader=/lib64/ld-linux-x86-64.so.2 ;;
    arm64) cpu=aarch64 loader=/lib/ld-linux-aarch64.so.1 ;;
    *) echo "rootfs.sh: '$arch' is neither amd64 nor arm64" >&2 && exit 2 ;;
esac
triple=$cpu-unknown-linux-gnu
gcc=$cpu-conda-linux-gnu-gcc
target=${CARGO_TARGET_DIR:-target}
rootfs=$target/rootfs/$arch
scripts/tools.sh rust image "gcc-$arch"

# The Rust that tools.sh installs has no standard library for another processor, so rustup's is used for that.
if [ ! -d "$(rustc --print target-libdir --target "$triple")" ]; then
    if ! command -v rustup >/dev/null; then
        echo "rootfs.sh: building for $arch needs rustup; install it, or leave $arch out of ARCHES" >&2
        exit 2
    fi
    rustup target add "$triple"
    PATH=$(dirname "$(rustup which rustc)"):$PATH
fi

# This compiler brings its own glibc, so the binary does not depend on that of the machine that builds it.
variable=${triple//-/_}
env "CC_$variable=$gcc" "AR_$variable=$cpu-conda-linux-gnu-ar" "CARGO_TARGET_${variable^^}_LINKER=$gcc" \
    cargo build --release --locked --package oarlock --target "$triple"

rm -rf "$rootfs"
install -D "$target/$triple/release/oarlock" "$rootfs/oarlock"
# The compiler adds its own folder to the places where libraries are looked for.
patchelf --remove-rpath "$rootfs/oarlock"

install -D "$("$gcc" -print-file-name="$(basename "$loader")")" "$rootfs$loader"
for library in libc.so.6 libm.so.6 libgcc_s.so.1; do
    install -D "$("$gcc" -print-file-name="$library")" "$rootfs/lib64/$library"
done
install -D -m 644 .tools/bin/cacert.pem "$rootfs/etc/ssl/certs/ca-certificates.crt"
install -D -m 644 LICENSE "$rootfs/usr/share/licenses/oarlock/LICENSE"
cp -R "$("$gcc" -print-sysroot)/usr/share/licenses/glibc" "$rootfs/usr/share/licenses"
