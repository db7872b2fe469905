# shellcheck shell=bash disable=SC2154 # .ci/run sets scratch
# The Python package, as a user gets it: an sdist, a wheel of that, and an environment that has only the wheel.

venv=$scratch/venv

install_wheel() {
    # A site may keep its libraries in lib64, and the package must still find its own.
    # shellcheck disable=SC2016 # configure expands these
    echo 'test "$libdir" != "\${exec_prefix}/lib" || libdir=/usr/lib64' >"$scratch/config.site"
    rm -rf "$venv" "$scratch/wheel" && python3 -m venv "$venv" &&
        "$venv/bin/pip" install build auditwheel patchelf &&
        PATH=$venv/bin:$PATH CFLAGS='-O0 -Werror' CONFIG_SITE=$scratch/config.site \
            bindings/python/wheel "$scratch/wheel" &&
        "$venv/bin/pip" install "$(echo "$scratch"/wheel/*.whl)[test]"
}

step_wheel() {
    need packages && attempt "install the wheel" quietly install_wheel
}

# A system without our dependencies lacks what the wheel would load from anywhere but itself and libc.
wheel_is_whole() {
    local libraries
    libraries=$(ldd "$venv"/lib/*/site-packages/xfer/{_native*.so,xfer_perf,xfer_info}) &&
        ! grep '=>' <<<"$libraries" | grep -vE "=> $venv/|lib(c|m|dl|pthread|rt)\.so"
}

step_python() {
    need wheel && need build || return
    export TEST_STAND_INS=$PWD/build/test/gpu/stand_in/.libs
    attempt "the wheel needs nothing else" wheel_is_whole
    attempt "the wheel's xfer_info" quietly "$venv/bin/xfer_info"
    attempt "the wheel's UCX" quietly "$venv/bin/xfer_perf" --provider ucx --verify --test get --size 64K --seconds 0.01
    attempt "the wheel's libfabric" quietly "$venv/bin/xfer_perf" --provider ofi --verify --test get --size 64K --seconds 0.01
    attempt pytest quietly "$venv/bin/pytest" -m 'not frameworks'
}

step_rivals() {
    need packages && attempt "install NIXL and Mooncake" quietly test/compat/wheels "$scratch/wheels"
}

step_compat() {
    local subject
    need build && need wheel && need rivals || return
    export TEST_STAND_INS=$PWD/build/test/gpu/stand_in/.libs
    for subject in compat compat-tcp nixl mooncake plugin-oldest plugin-newest; do
        PYTHON=$venv/bin/python WHEELS=$scratch/wheels attempt "the scenarios on $subject" quietly test/compat/run $subject
    done
}

step_cpu_torch() {
    attempt "install PyTorch for CPUs" quietly test/support/conda torch
}

step_torch() {
    local python=$scratch/torch/bin/python
    need wheel && need cpu_torch &&
        attempt "install the wheel beside PyTorch" quietly "$python" -m pip install --force-reinstall "$scratch"/wheel/*.whl &&
        attempt torch.distributed quietly "$python" -m pytest bindings/python/tests/test_torch.py
}

# This downloads some 3 GB.
step_frameworks() {
    need wheel && attempt "install PyTorch and JAX" quietly "$venv/bin/pip" install torch transformers jax &&
        attempt "pytest with the frameworks" quietly "$venv/bin/pytest" -m frameworks
}
