#!/usr/bin/env bash
# The manual and the README say what the code says.
set -euo pipefail
export LC_ALL=C
cd "${top_srcdir:-$(dirname "$0")/../..}"
build=${top_builddir:-build}

status=0

# Compares two texts, each after its description. Two empty ones mean that a pattern here has gone stale.
agree() {
    if [[ -n $2 ]] && diff -u --label "$1" --label "$3" <(echo "$2") <(echo "$4"); then
        echo "ok: $1 = $3"
    else
        echo "FAILED: $1 = $3"
        status=1
    fi
}

# From C on standard input, one line for each function.
prototypes() {
    grep -v '^#' | tr '\n' ' ' | sed -E 's@/\*([^*]|\*+[^*/])*\*+/@@g; s/ +/ /g; s/ \)/)/g' | tr ';' '\n' |
        sed 's/^ //' | grep -E '^[a-z_ *]+\bxfer_\w+\(' | grep -v '^typedef' | sort
}

names() {
    sed -E 's/\(.*//; s/.*[ *]//' | sort
}

# As C, from the macros of man(7) or of mdoc(7).
synopsis() {
    sed -nE '/^\.S[Hh] SYNOPSIS/,/^\.S[Hh] DESCRIPTION/{
        /^\.BI /{s///; s/" (\w+) "/\1/g; s/"//g; p}
        s/^\.Ft //p; s/^\.Fo (.*)/\1(/p; s/^\.Fa "?([^"]*)"?/\1,/p; s/^\.Fc/);/p
    }' "$@" | tr '\n' ' ' | sed 's/( /(/g; s/, )/)/g; s/\* /*/g'
}

# Each call whose own file is, or is an alias of, a page that names it and declares it.
documented_calls() {
    local file call page
    for file in man/*.3; do
        call=$(basename "$file" .3)
        page=$(sed -n 's|^\.so man3/|man/|p' "$file")
        page=${page:-$file}
        if [[ $(sed '/^\.S[Hh] SYNOPSIS/q' "$page" | tr ',\n' '  ') == *" $call "* &&
            $(synopsis "$page") == *"$call("* ]]; then
            echo "$call"
        else
            echo "$call, which $page lacks"
        fi
    done | sort
}

long_options() {
    grep -oE -- '--[a-z][a-z-]*' | sort -u
}

identifiers() {
    grep -oE '\b(xfer_[a-z0-9_]*[a-z0-9]|XFER_[A-Z0-9_]*[A-Z0-9])\b' | sort -u
}

declared=$(prototypes <include/xfer.h)
calls=$(names <<<"$declared")

agree "the header's calls" "$calls" "the version script" "$(grep -oE '\bxfer_\w+' src/libxfer.map | sort)"
agree "the header's calls" "$calls" \
    "the exports" "$(nm -D --defined-only "$build/.libs/libxfer.so" | awk '$2 != "A" { sub(/@.*/, ""); print $3 }' | sort)"
agree "the header's calls" "$calls" "the section 3 pages" "$(documented_calls)"
agree "the header's prototypes" "$declared" "the synopses" "$(synopsis man/*.3 | prototypes)"

for tool in perf info; do
    help=$(timeout 60 "$build/xfer_$tool" --help | long_options)
    agree "xfer_$tool --help" "$help" "the options that it takes" \
        "$(sed -nE 's/.*\{"([a-z-]+)", \w+_argument.*/--\1/p' "src/tools/$tool"/*.c | long_options)"
    agree "xfer_$tool --help" "$help" "its page" "$(sed -n '/^\.It Fl /s/Fl /-/gp' "man/xfer_$tool.1" | long_options)"
done

named=$(sed -E 's/\\f[BIRP]/ /g; /^\.(TH|Dt) /d' README.md man/*.[1-9] | identifiers)
agree "the identifiers in the documents" "$named" \
    "those of them in the code" "$(grep -rh --include='*.[ch]' --include='*.f90' '' include src plugins bindings test/fault/ends.c |
        identifiers | grep -xF "$named")"

agree "the pages in man/" "$(printf '%s\n' man/*.[1-9])" \
    "those that are installed" "$(grep -oE 'man/\S+\.[1-9]\b' man/Makefile.inc | sort)"

agree "the pages in man/ that are not aliases" "$(grep -L '^\.so ' man/*.[1-9])" \
    "the README's table of pages" "$(sed -nE 's@^\| \[.*\]\((man/[^)]+)\) \|.*@\1@p' README.md | sort)"

linked=$({ grep -oE 'man/[a-z_-]+\.[1-9]' README.md && sed -E 's/\\f[BIRP]//g' man/*.[1-9] |
    grep -oE '\bxfer[a-z_-]*( ?\([137]\)| [137]( [,.:;]|$))' | sed -E 's|^([a-z_-]+)[ (]+([137]).*|man/\1.\2|'; } | sort -u)
agree "the pages that are referred to" "$linked" "those of them in man/" "$(printf '%s\n' man/*.[1-9] | grep -xF "$linked" | sort)"

agree "the variables that the code reads" \
    "$(grep -rhoE --include='*.[ch]' '"XFER_[A-Z_]*[A-Z]"' src plugins | tr -d '"' | sort -u |
        grep -vxFf <(grep -oE '^(#define| ) *XFER_\w+' include/xfer.h | grep -oE 'XFER_\w+'))" \
    "those of xfer-settings(7)" "$(sed -n '/^\.TP/{n;p}' man/xfer-settings.7 | grep -oE 'XFER_[A-Z_]+' | sort)"

agree "hello_put.c" "$(<test/examples/hello_put.c)" \
    "the README's example" "$(awk '/^```/ { inside = $0 == "```c"; next } inside' README.md)"

exit $status
