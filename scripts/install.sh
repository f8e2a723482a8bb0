#!/bin/sh
# Installs the project on the Python of .python-version, which is fetched from conda-forge if it is missing.
#
# Usage: install.sh [SOURCE]   Install the ai-scientist command from a directory (by default this clone), a wheel or
#                              a git URL, with optional extras: '.[wandb,s3]'.
#        install.sh --dev      Install this clone into .venv, editable and with every extra.
#
# PYTHON       The interpreter to install on. By default it is found or fetched.
# TORCH_INDEX  The index for torch; empty for the default index. By default PyTorch's CPU index if there is no GPU.
# UV           The uv executable. By default the locked release is installed into a temporary directory.
set -eu

root=$(CDPATH='' cd -- "$(dirname "$0")/.." && pwd)
source=${1:-$root}
version=$(cat "$root/.python-version")

log() { echo "[setup] $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }
get_locked_requirement() { grep "^$1==" "$root/requirements.lock"; }

has_required_version() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

find_bootstrap_python() {
    # Runs in /, because inside the clone a pyenv shim follows .python-version and fails if that version is missing.
    for candidate in "${PYTHON:-}" python3 "python$version" /usr/bin/python3; do
        (cd / && "$candidate" -c 'import sys; assert sys.version_info >= (3, 9); print(sys.executable)' 2>/dev/null) \
            && return
    done
    fail "python3 must be 3.9 or newer. Install it, or set PYTHON to the path of Python $version."
}

install_uv() {
    bootstrap_python=$(find_bootstrap_python)
    # Debian and Ubuntu package ensurepip separately.
    if ! "$bootstrap_python" -c 'import ensurepip' 2>/dev/null; then
        command -v apt-get >/dev/null || fail "$bootstrap_python has no venv support. Install your system's package for it."
        package=$("$bootstrap_python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        log "installing $package with apt"
        $sudo apt-get update -qq
        $sudo apt-get install -y -qq "$package"
    fi
    "$bootstrap_python" -m venv "$temporary_directory/uv"
    "$temporary_directory/uv/bin/python" -m pip install --quiet --disable-pip-version-check "$(get_locked_requirement uv)"
    UV=$temporary_directory/uv/bin/uv
}

fetch_python() {
    prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ai-scientist/tools/python$version
    # The marker distinguishes a complete installation from an interrupted one.
    if [ ! -e "$prefix/installed" ]; then
        log "installing Python $version from conda-forge into $prefix"
        bootstrap_python=$(find_bootstrap_python)
        # py-rattler is unpinned here because the locked release does not support Python 3.9.
        "$UV" run --quiet --no-project --isolated --python "$bootstrap_python" --with py-rattler \
            python "$root/scripts/fetch_python.py" "$version" "$prefix" \
            || fail "Python $version could not be fetched. Check the network, or install it and set PYTHON to its path."
        # The packaged bytecode is stale, and sandboxes are read-only, so every trial would compile it again.
        "$prefix/bin/python$version" -m compileall -qq -j 0 -x '/lib/python[^/]*/test/' "$prefix/lib/python$version"
        touch "$prefix/installed"
    fi
    echo "$prefix/bin/python$version"
}

# Prints the URL of the page that lists torch's wheels, or nothing if torch is to come from the default index.
select_torch_links() {
    if [ "$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then
        TORCH_INDEX=${TORCH_INDEX-https://download.pytorch.org/whl/cpu}
    fi
    [ -n "${TORCH_INDEX:-}" ] || return 0
    # Only torch's page is used: as an index, PyTorch's would shadow PyPI with older releases of other packages.
    links=${TORCH_INDEX%/}/torch/
    torch=$(get_locked_requirement torch)
    log "downloading $torch from ${links##*@}"
    # A real download into uv's cache, because the wheels may be on another host than the page.
    if UV_HTTP_TIMEOUT=10 UV_HTTP_RETRIES=1 "$UV" pip install --quiet --no-deps --no-index --find-links "$links" \
        --python "$python" --target "$temporary_directory/torch" --link-mode symlink "$torch" 2>/dev/null; then
        echo "$links"
    else
        log "that download failed; using the default index (PyPI's build includes 3 GB of CUDA libraries)"
    fi
}

if [ -n "${PYTHON:-}" ]; then
    has_required_version "$PYTHON" || fail "PYTHON must be Python $version, got $PYTHON. Unset it to find or fetch one."
    PYTHON=$("$PYTHON" -c 'import sys; print(sys.executable)')
fi
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
trap 'exit 130' INT TERM
export UV_PYTHON_DOWNLOADS=never
# uv does not read pip's variables.
[ -z "${PIP_INDEX_URL:-}" ] || export UV_DEFAULT_INDEX="$PIP_INDEX_URL"
[ -n "${UV:-}" ] || install_uv

if [ "$source" = --dev ] && has_required_version "$root/.venv/bin/python"; then
    python=$root/.venv/bin/python
else
    python=${PYTHON:-$("$UV" python find --system --no-project "$version" 2>/dev/null || fetch_python)}
    if [ "$source" = --dev ]; then
        log "creating .venv with $python"
        "$UV" venv --quiet --clear --no-project --python "$python" "$root/.venv"
        python=$root/.venv/bin/python
    fi
fi

set -- --python "$python" --compile-bytecode --constraints "$root/requirements.lock"
for links in ${PIP_FIND_LINKS:-} $(select_torch_links); do
    set -- "$@" --find-links "$links"
done
if [ "$source" = --dev ]; then
    log "installing the Python packages of requirements.lock into .venv"
    "$UV" pip install --quiet "$@" --editable "${root}[dev,benchmarks,e2b,daytona,s3,wandb]"
else
    log "installing ai-scientist with $python"
    "$UV" tool install "$@" --reinstall-package durable-scientist "$source"
fi
