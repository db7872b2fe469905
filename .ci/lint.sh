# shellcheck shell=bash disable=SC2154 # .ci/run sets scratch
# The checks that read the sources.

sources() {
    git ls-files --cached --others --exclude-standard -- "$@"
}

# scripts EXTENSION INTERPRETER
scripts() {
    { sources "*.$1" && git grep --untracked -n "^#!.*$2" | sed -n 's/:1:#!.*//p'; } | sort -u
}

lint_python() {
    python3 -m venv "$scratch/python" && "$scratch/python/bin/pip" -q install ruff mypy numpy &&
        "$scratch/python/bin/ruff" check --no-cache "$@" &&
        "$scratch/python/bin/mypy" --cache-dir "$scratch/mypy" --ignore-missing-imports --scripts-are-modules "$@"
}

step_lint() {
    local files
    mapfile -t files < <(sources '*.[ch]' '*.cc')
    attempt clang-format clang-format --dry-run --Werror "${files[@]}"
    mapfile -t files < <(scripts sh 'sh$')
    attempt shellcheck shellcheck -x "${files[@]}"
    # An alias is one .so line, which mandoc would warn of.
    mapfile -t files < <(sources 'man/*.[1-9]' | xargs grep -L '^\.so ')
    attempt mandoc mandoc -Tlint -Wwarning "${files[@]}"
    mapfile -t files < <(scripts py python)
    attempt python lint_python "${files[@]}"
}

# A file that is built into several programs is read once.
tidy() {
    find "$scratch/asan" -name '*o.json' -exec sed 's/,$//' {} + |
        jq -s 'unique_by(.file)' >"$scratch/compile_commands.json" &&
        sources '*.c' | xargs -P "$(nproc)" -n 4 clang-tidy --quiet -p "$scratch" 2>&1 | sed '/ generated\.$/d'
}

step_tidy() {
    need asan_build
    attempt clang-tidy tidy
}
