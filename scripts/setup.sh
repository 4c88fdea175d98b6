#!/bin/sh
# Installs what `make run`, `test`, `test-vm` or `bench` needs: system packages, then .venv.
set -eu
cd "$(dirname "$0")/.."
purpose=$1
PATH=$PATH:/usr/sbin:/sbin

packages=
reasons=
need() {
	packages="$packages $1"
	reasons="$reasons  $1: $2
"
}
has() { command -v "$1" >/dev/null; }

find_python() {
	for python in python3 python3.14 python3.13 python3.12 python3.11; do
		if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
			return 0
		fi
	done
	return 1
}

if ! find_python; then
	if has python3 && python3 -c 'import sys; sys.exit(sys.version_info >= (3, 11))'; then
		need python3.11-venv "Python 3.11 or later, with venv"
	else
		need python3-venv "Python 3.11 or later, with venv"
	fi
fi
ldconfig -p | grep -q 'libbpf\.so\.1' || need libbpf1 "libbpf 1.x, which loads the kernel programs"

if [ -n "$packages" ] && grep -qs '^UBUNTU_CODENAME=jammy' /etc/os-release; then
	printf 'These are missing:\n%sFor Ubuntu 22.04, see docs/install.md#ubuntu-2204\n' "$reasons" >&2
	exit 1
fi

if [ "$purpose" != run ]; then
	has gcc || need gcc "compiles the programs that are traced"
	[ -e /usr/include/stdio.h ] || need libc6-dev "their C library"
	ls /usr/include/sys/sdt.h /usr/include/*/sys/sdt.h 2>/dev/null | grep -q . ||
		need systemtap-sdt-dev "<sys/sdt.h>, for their markers"
fi
if [ "$purpose" = test ] || [ "$purpose" = bench ]; then
	has bpftrace || need bpftrace "another tracer of jtrace's markers"
	ls /usr/lib*/python3*/*-packages/bcc/libbcc.py >/dev/null 2>&1 ||
		need python3-bpfcc "BCC, which compiles users' own probes"
	has pgbench || ls /usr/lib/postgresql/*/bin/pgbench >/dev/null 2>&1 ||
		need postgresql "a real server to trace (the package also starts one of its own, on loopback)"
fi
if [ "$purpose" = test ]; then
	has git || need git "a test installs jtrace from a git URL"
	has readelf || need binutils "readelf checks jtrace's reading of markers"
	has g++ || need g++ "jtrace.h is tested in C++"
	has clang || need clang "and with clang"
	has protoc || need protobuf-compiler "protoc reads the pprof files"
	[ -e /usr/share/gocode/src/github.com/google/pprof/proto/profile.proto ] ||
		need golang-github-google-pprof-dev "with pprof's own description of them"
	has ip || need iproute2 "wires up containers' networks"
	has cmake || need cmake "builds the example of a suite"
	has make || need make "which cmake calls"
	has mpirun.mpich || need mpich "launches the ranks of a real job"
	has zsh || need zsh "jtrace's completion is tried in it"
	has fish || need fish "and in fish"
	headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))' 2>/dev/null) || true
	[ -e "$headers/Python.h" ] || need python3-dev "builds a program that embeds Python"
	has sudo || need sudo "commands are traced through it"
	has less || need less "a pager, as a command that uses the terminal"
	has bwrap || need bubblewrap "a real sandbox to trace"
	has valgrind || need valgrind "a program that runs under it must get no probes"
	has musl-gcc || need musl-tools "builds a program on another C library"
	[ "$(uname -m)" != x86_64 ] || [ -e /usr/lib32/libc.so.6 ] || need libc6-i386 "a 32-bit program"
	has systemd-analyze || need systemd "systemd-analyze checks the service's unit"
	has rustc || need rustc "compiles the Rust example"
	if ! has chromium-headless-shell && ! has chromium && ! has chromium-browser; then
		browser=chromium-headless-shell
		! grep -qi '^ID.*ubuntu' /etc/os-release || browser=chromium-browser
		need $browser "opens the HTML report"
	fi
fi
if [ "$purpose" = test-vm ]; then
	has qemu-system-x86_64 || need qemu-system-x86 "boots other kernels"
	has qemu-system-aarch64 || need qemu-system-arm "and emulates a PMU"
fi
if [ "$purpose" = test-vm ] && ! has x86_64-linux-gnu-gcc; then
	compiler=gcc-x86-64-linux-gnu
	[ "$(uname -m)" != x86_64 ] || compiler=gcc
	need $compiler "builds the module that feeds a guest's RAPL driver"
fi
if [ "$purpose" = bench ]; then
	has btop || need btop "a peer of top in the benchmarks"
	has htop || need htop "and another"
fi
if [ "$purpose" = bench ] && ! has perf; then
	if grep -qi '^ID.*ubuntu' /etc/os-release; then
		need "linux-tools-$(uname -r)" "perf, the peer in the benchmarks"
	else
		need linux-perf "perf, the peer in the benchmarks"
	fi
fi

if [ -n "$packages" ]; then
	printf 'These system packages are missing (by their Debian names):\n%s' "$reasons"
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	if ! has apt-get || ! has "${sudo:-true}"; then
		echo "Install them as root with this system's package manager, then run make again." >&2
		exit 1
	fi
	[ -z "$sudo" ] || echo "Using sudo: apt-get needs root to install them."
	$sudo apt-get update -qq
	# shellcheck disable=SC2086
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
	find_python
fi

# Installing compiles the C files, so it is repeated whenever they change.
wanted=$(find pyproject.toml setup.py ebpf jtrace -name '*.[ch]' -o -name '*.toml' -o -name setup.py |
	sort | xargs cat | cksum)
extras=
[ "$purpose" = run ] || extras='[dev,otlp]'
[ -x .venv/bin/pip ] || "$python" -m venv --clear .venv
case "$(cat .venv/installed 2>/dev/null)" in
"$wanted$extras" | "${wanted}[dev,otlp]") [ -e ebpf/ledger.bpf.o ] && up_to_date=1 ;;
esac
if [ -z "${up_to_date:-}" ]; then
	echo "Building jtrace and installing it into .venv"
	.venv/bin/pip install --quiet --editable ".$extras"
	echo "$wanted$extras" >.venv/installed
fi
[ "$purpose" != bench ] || .venv/bin/pip install --quiet joule-profiler
[ "$purpose" != test ] || sh scripts/unpack_prometheus.sh .venv/prometheus
# Runs under sudo write no bytecode, and would compile every module each time.
.venv/bin/python -m compileall -q jtrace jtrace/ebpf/ jtrace/tui/
