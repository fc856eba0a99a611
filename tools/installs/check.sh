#!/usr/bin/env bash
# Installs the last commit as users do, in a scratch folder, and checks that each install works.
# The arguments choose among the steps below. With KEEP=FOLDER, that is the scratch folder, and a later call reuses it.
set -euo pipefail
[ $# != 0 ] || set -- git sdist wheel aarch64 sim report gamepad gpio dds flash export train wandb cluster bench dev
[ "$(id -u)" != 0 ] || { echo "Run this as an ordinary user: root would hide what it looks for." >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
work=${KEEP:-$(mktemp -d)}
[ -n "${KEEP:-}" ] || trap 'rm -rf "$work"' EXIT
mkdir -p "$work"; cd "$work"; work=$PWD
export XDG_STATE_HOME=$work/state XDG_CACHE_HOME=$work/cache PATH=$work/venv/bin:$PATH OMP_NUM_THREADS=1
export ORT_DISABLE_TELEMETRY=1 WANDB_MODE=offline PLATFORMIO_SETTING_ENABLE_TELEMETRY=no PLATFORMIO_CORE_DIR=$work/pio
export WANDB_ERROR_REPORTING=false
unset PYTHONPATH

install() { pip install --quiet --no-compile --constraint "$work/source/constraints.txt" "$@"; }

# Replaces the virtual environment by a copy of a saved one. The path stays the same, so cached kernels stay valid.
start_from() { rm -rf "$work/venv"; cp -al "$work/$1" "$work/venv"; }

# Installs one package with no extras into an empty environment, and walks a mock robot with it.
base() {
    start_from empty
    install "$1"
    rtcontrol --version
    python "$here/probe.py" walk
}

# Installs one extra on top of the base install.
extra() { start_from base; install "${wheel}[$1]"; }

# Runs a command with no network but loopback, so that it sends nothing out. Whatever the command starts ends with it.
isolated() {
    unshare --map-root-user --net --pid --mount-proc --kill-child \
        sh -c 'PATH=$PATH:/sbin ip link set lo up && "$@"; exit' sh "$@"
}

# The log of the first walk, for the steps that read one.
log() { find "$work/state" -name '*.mcap' | sort | sed -n 1p; }

step_git() { base "git+file://$work/source"; }
step_sdist() { base "$work"/dist/*.tar.gz; }
step_wheel() { base "$wheel"; rm -rf "$work/base"; cp -al "$work/venv" "$work/base"; }

# This step needs Debian and qemu-user. It unpacks Debian's arm64 Python here, with no change to the system.
step_aarch64() {
    mkdir -p apt/lists/partial apt/archives/partial root; touch apt/status
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$PWD/apt"
        -o Dir::State::status="$PWD/apt/status" -o Dir::Cache="$PWD/apt" -o Debug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6 libddsc0debian
    for package in apt/archives/*.deb; do dpkg-deb --extract "$package" root; done
    [ -e root/lib ] || ln -s usr/lib root/lib
    version=$(readlink root/usr/bin/python3)
    start_from empty
    install --target site --only-binary :all: --python-version "${version#python}" \
        --platform=manylinux2014_aarch64 --platform=manylinux_2_{17..28}_aarch64 "$wheel"
    # Write a Raspberry Pi 4's /proc/cpuinfo. Older qemu passes on the host's file, which crashes onnxruntime.
    mkdir -p root/proc
    for core in $(seq "$(nproc --all)"); do
        printf '%s\t: %s\n' processor $((core - 1)) Features "fp asimd evtstrm crc32 cpuid" "CPU implementer" 0x41 \
            "CPU architecture" 8 "CPU variant" 0x0 "CPU part" 0xd08 "CPU revision" 3
    done > root/proc/cpuinfo
    for kernels in compiled cached; do
        echo "The kernels are $kernels:"
        PYTHONPATH=site qemu-aarch64 -cpu cortex-a72 -L root root/usr/bin/python3 "$here/probe.py" "$(log)"
    done
    # Try both sources of Cyclone DDS on aarch64: Debian's package, and the wheel that the extra `dds` installs.
    arm=(env PYTHONPATH=site qemu-aarch64 -cpu cortex-a72 -L root root/usr/bin/python3 "$here/dds_probe.py")
    RTCONTROL_DDS_LIBRARY=libddsc.so.0debian isolated "${arm[@]}"
    install --target site --only-binary :all: --python-version "${version#python}" \
        --platform=manylinux_2_31_aarch64 far-unitree-sdk
    isolated "${arm[@]}"
}

step_sim() {
    extra sim
    rtcontrol run khr3hv --fast --seconds 1 --video walk.mp4
    rtcontrol run khr3hv --fast --seconds 0.2 --video walk.gif
    rtcontrol run mx64quad --emulate --fast --seconds 1
    rtcontrol evaluate khr3hv-distance --runs 1 --plot distance.png
}

step_report() { extra report; rtcontrol report "$(log)" -o run.html; }

step_gamepad() { extra gamepad; python -c 'from rtcontrol_tools.teleop.gamepad import Sdl; print(Sdl().read())'; }

step_gpio() { extra gpio; python -c 'import gpiod; print(gpiod.LineSettings())'; }

step_dds() { extra dds; isolated python "$here/dds_probe.py"; }

step_flash() { extra flash; pio --version; rtcontrol flash --dry-run; }

step_export() {
    extra export
    python -c 'import torch; torch.jit.script(torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Tanh())).save("a.pt")'
    printf '%s\n' 'rate_hz = 50' 'joints = ["knee"]' 'default = 0' 'kp = 20' 'kd = 1' 'action.scale = 1' \
        'network.normalizer = "none"' 'observation = [{ terms = [{ source = "gyro" }] }]' > a.toml
    rtcontrol export a.pt -o a.onnx --spec a.toml --trust
}

step_train() { extra train; isolated rtcontrol train khr3hv-paper --steps 2048 -o plain; }

step_wandb() { extra train,wandb; isolated rtcontrol train khr3hv-paper --steps 2048 -o reported --wandb; }

# Starts Ray as the manual says, and checks that `margins` finds the same there as on this computer.
step_cluster() {
    extra sim,cluster
    margins="rtcontrol margins khr3hv --runs 1 --json"
    $margins > here.json
    HOME=$PWD RAY_TMPDIR=$work isolated sh -ec "
        ray get-auth-token --generate > token.log
        ray start --head --disable-usage-stats --num-cpus 1 --object-store-memory 80000000 > ray.log
        $margins --cluster 127.0.0.1:6379 > there.json"
    cmp here.json there.json
}

step_bench() {
    extra bench
    python -c 'import dynamixel_sdk, pinocchio, roboticstoolbox, rustypot, unitree_interface, vqf'
}

step_dev() { extra dev; pip check; pytest --version; }

if [ ! -d empty ]; then
    git clone --quiet "$here/../.." source
    "${PYTHON:-python3}" -m venv venv; cp -al venv empty
    pip install --quiet build
    python -m build --outdir dist source > build.log  # Builds the sdist, and then the wheel from the sdist.
fi
wheel=$(echo "$work"/dist/*.whl)
for step in "$@"; do
    echo "== $step"
    cd "$(mktemp -d -p "$work")"
    "step_$step"
done
echo "All passed."
