# Sourced by the other scripts, from the root of the repository.

# Installs requirements-dev.txt in .venv if that file has changed, and activates .venv.
activate_python_environment() {
    if ! cmp -s requirements-dev.txt .venv/requirements-dev.txt; then
        python3 -m venv --clear .venv
        .venv/bin/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
        cp requirements-dev.txt .venv/
    fi
    source .venv/bin/activate
    export ORT_DISABLE_TELEMETRY=1
}

# Builds the wheel, and installs it in .venv.
install_wheel() {
    rm -rf target/wheels
    maturin build --locked --release --compatibility off --out target/wheels
    pip install --quiet --disable-pip-version-check --force-reinstall --no-deps target/wheels/*.whl
}

# Puts the Python package on PYTHONPATH, with the extension module of `cargo build --workspace`.
use_development_package() {
    local extension=so
    [[ "$OSTYPE" != darwin* ]] || extension=dylib
    rm -rf target/python
    cp -R python target/python
    cp "target/debug/lib_native.$extension" target/python/veronnx/_native.abi3.so
    python -m compileall -q target/python
    export PYTHONPATH="$PWD/target/python"
}

# Installs the Debian packages among the arguments that are missing. It does nothing on a system without apt.
install_system_packages() {
    command -v apt-get > /dev/null || return 0
    local missing=() as_root=()
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2> /dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}
