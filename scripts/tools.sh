#!/usr/bin/env bash
# Makes groups of tools available in .tools/bin, which the Makefile puts first on PATH.
# A group that is already on PATH in a suitable version is left alone; any other comes from
# conda-forge (or, where that lacks it, from Debian or PyPI) into a cache folder, without root.
#
# Usage: scripts/tools.sh GROUP...    (see `suitable` below)
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
bin=$root/.tools/bin
cache=${OARLOCK_TOOLS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/oarlock-tools}
mkdir -p "$bin" "$cache"
PATH=$bin:$PATH

have() {
    local tool
    for tool in "$@"; do [ -x "$(command -v "$tool")" ] || return 1; done
}

# at_least MINOR COMMAND...: whether the first 1.x version that COMMAND prints is 1.MINOR or later.
at_least() {
  local minor
  minor=$("${@:2}" 2>/dev/null | grep -oE '1\.[0-9]+\.[0-9]+' | sed -n '1s/^1\.\([0-9]*\).*/\1/p') || return 1
  [ "${minor:-0}" -ge "$1" ]
}

suitable() {
  case $1 in
    rust)
      have cargo cargo-clippy rustfmt && at_least 95 rustc --version &&
        [ -d "$(rustc --print target-libdir --target wasm32-unknown-unknown)" ]
      ;;
    kubernetes) have etcd kube-controller-manager && at_least 31 kube-apiserver --version ;;
    kubelet) suitable kubernetes && have kubelet kube-proxy kube-scheduler && [ -x "$bin/containerd" ] && [ -x "$bin/busybox" ] ;;
    kubectl) at_least 33 kubectl version --client ;;
    postgres) have postgres initdb pg_ctl pg_basebackup pg_isready psql ;;
    lint) have actionlint shellcheck ruff mypy && ruff --version >/dev/null 2>&1 && mypy --version >/dev/null 2>&1 ;;
    helm) have helm ;;
    rabbitmq) have rabbitmq-server epmd curl ;;
    gitea) have gitea git ;;
    registry) have oras cosign-2 cosign-3 docker-registry ;;
    prometheus) have prometheus promtool ;;
    python) have componentize-py ;;
    node) have npm && [ "$(node -p 'parseInt(process.versions.node)')" -ge 20 ] ;;
    go) at_least 26 go version ;;
    gcc-amd64) have x86_64-conda-linux-gnu-gcc ;;
    gcc-arm64) have aarch64-conda-linux-gnu-gcc ;;
    image) have python3 patchelf && [ -e "$bin/cacert.pem" ] ;;
    container) have bwrap skopeo ;;
    sbom) have syft ;;
    browser) have chromium chromedriver ;;
    *) echo "tools.sh: unknown group '$1'" >&2 && exit 2 ;;
  esac
}

create_environment() {
  local prefix=$1 client
  shift
  for client in micromamba mamba conda; do
    if have "$client"; then
      "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
      return
    fi
  done
  if ! have python3; then
    echo "tools.sh: install micromamba, conda or python3, then run this again" >&2
    exit 2
  fi
  [ -d "$cache/py-rattler/rattler" ] || python3 -m pip install --quiet --target "$cache/py-rattler" py-rattler
  PYTHONPATH=$cache/py-rattler python3 "$root/scripts/conda_install.py" "$prefix" "$@"
}

# provide "PACKAGES" TOOL...: installs the packages once and links the tools into .tools/bin.
provide() {
  local packages tool
  read -ra packages <<<"$1"
  prefix=$cache/$(cksum <<<"$1" | cut -d' ' -f1)
  if [ ! -e "$prefix/.complete" ]; then
    echo "Installing $1 from conda-forge" >&2
    rm -rf "$prefix"
    create_environment "$prefix" "${packages[@]}" >&2
    touch "$prefix/.complete"
  fi
  for tool in "${@:2}"; do ln -sf "$prefix/bin/$tool" "$bin/$tool"; done
}

# provide_from_debian "PACKAGES" TOOL...: unpacks the packages without installing them, and links the tools.
# If `with_dependencies` is set, it also unpacks those that they need and this machine lacks.
provide_from_debian() {
    local packages package folder tool
    read -ra packages <<<"$1"
    folder=$cache/debian-${packages[0]}
    if [ ! -x "$folder/usr/bin/${packages[0]}" ]; then
        if ! have apt-get dpkg; then
            echo "tools.sh: put $1 on PATH, then run this again" >&2
            exit 2
        fi
        local apt=(apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder" -o "APT::Sandbox::User=$(id -un)")
        mkdir -p "$folder/lists/partial"
        "${apt[@]}" update >&2
        if [ -n "${with_dependencies:-}" ]; then
            mapfile -t -O "${#packages[@]}" packages < <(
                "${apt[@]}" --simulate --no-install-recommends install "${packages[@]}" | sed -n 's/^Inst \([^ ]*\).*/\1/p'
            )
        fi
        (cd "$folder" && "${apt[@]}" download "${packages[@]}") >&2
        for package in "$folder"/*.deb; do dpkg -x "$package" "$folder"; done
    fi
    for tool in "${@:2}"; do ln -sf "$(find "$folder" -path "*/bin/$tool" -print -quit)" "$bin/$tool"; done
}

for group in "$@"; do
  suitable "$group" && continue
  case $group in
    rust)
      provide "rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0" \
        cargo cargo-clippy cargo-fmt clippy-driver rustc rustdoc rustfmt
      have cc || ln -sf "$prefix"/bin/*-conda-*-cc "$bin/cc"
      have ar || ln -sf "$prefix"/bin/*-conda-*-gnu-ar "$bin/ar"
      ;;
    kubernetes) provide "kubernetes-server=1.34.3 etcd=3.4.16" etcd kube-apiserver kube-controller-manager ;;
    kubelet)
        provide "kubernetes-server=1.34.3 etcd=3.4.16" etcd kube-apiserver kube-controller-manager kubelet kube-proxy kube-scheduler
        provide_from_debian "containerd runc containernetworking-plugins busybox-static iptables libip4tc2 libip6tc2 \
            libxtables12 libnetfilter-conntrack3 libnfnetlink0" containerd busybox
        ;;
    kubectl) provide "kubernetes-client=1.34.3" kubectl ;;
    postgres)
        # PostgreSQL refuses to run as root, and no other user can read root's home.
        folder=$cache
        [ "$(id -u)" != 0 ] || folder=/var/cache/oarlock-tools
        cache=$folder provide "postgresql=18" postgres initdb pg_ctl pg_basebackup pg_isready psql
        ;;
    rabbitmq)
        provide "rabbitmq-server=4.2" epmd
        # Its scripts look for Erlang on PATH.
        printf '#!/bin/sh\nPATH="%s/bin:%s" exec "%s/bin/rabbitmq-server" "$@"\n' "$prefix" "\$PATH" "$prefix" >"$bin/rabbitmq-server"
        chmod +x "$bin/rabbitmq-server"
        have curl || provide curl curl
        ;;
    gitea)
        provide "gitea=1.25 git" gitea
        have git || ln -sf "$prefix/bin/git" "$bin/git"
        ;;
    helm) provide "kubernetes-helm=4.2" helm ;;
    prometheus)
        provide_from_debian prometheus prometheus promtool
        have promtool || provide_from_debian promtool promtool
        ;;
    node) provide "nodejs=22" node npm npx ;;
    go) provide "go-nocgo=1.26" go gofmt ;;
    python)
        have pip3 || provide "python=3.12 pip" python3 pip3
        pip3 install --quiet --upgrade --target "$cache/componentize-py" "componentize-py==0.25.*" >&2
        printf '#!/bin/sh\nPYTHONPATH="%s" exec "%s/bin/componentize-py" "$@"\n' "$cache/componentize-py"{,} >"$bin/componentize-py"
        chmod +x "$bin/componentize-py"
        ;;
    registry)
        have oras || provide "oras=1" oras
        provide "cosign=2.6.0" && ln -sf "$prefix/bin/cosign" "$bin/cosign-2"
        provide "cosign=3.0.4" && ln -sf "$prefix/bin/cosign" "$bin/cosign-3"
        have docker-registry || provide_from_debian docker-registry docker-registry
        ;;
    lint) provide "actionlint=1.7 shellcheck=0.11 ruff=0.16 mypy=2.3" actionlint shellcheck ruff mypy ;;
    # A sysroot's version is that of its glibc, which is the oldest that a release then runs on.
    gcc-amd64) provide "gcc_impl_linux-64=15.2 sysroot_linux-64=2.34" x86_64-conda-linux-gnu-{gcc,ar} ;;
    gcc-arm64) provide "gcc_impl_linux-aarch64=15.2 sysroot_linux-aarch64=2.34" aarch64-conda-linux-gnu-{gcc,ar} ;;
    image)
        have python3 || provide "python=3.12 pip" python3 pip3
        provide "ca-certificates patchelf" patchelf
        ln -sf "$prefix/ssl/cacert.pem" "$bin/cacert.pem"
        ;;
    container) provide "bubblewrap=0.11 skopeo=1.22" bwrap skopeo ;;
    sbom) provide "syft=1.44" syft ;;
    browser)
        with_dependencies=yes provide_from_debian "chromium chromium-driver fonts-dejavu-core"
        folder=$cache/debian-chromium
        echo "<fontconfig><include ignore_missing='yes'>/etc/fonts/fonts.conf</include>
            <dir>$folder/usr/share/fonts</dir><cachedir>$folder/font-cache</cachedir></fontconfig>" >"$folder/fonts.conf"
        libraries=$(printf '%s:' "$folder"/{,usr/}lib/*-linux-gnu{,/pulseaudio})
        for program in lib/chromium/chromium bin/chromedriver; do
            printf '#!/bin/sh\nFONTCONFIG_FILE="%s" LD_LIBRARY_PATH="%s" exec "%s" "$@"\n' \
                "$folder/fonts.conf" "${libraries%:}" "$folder/usr/$program" >"$bin/${program##*/}"
            chmod +x "$bin/${program##*/}"
        done
        ;;
  esac
done
