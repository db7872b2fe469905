#!/usr/bin/env bash
# The C in the README and in the pages compiles. A page's fragment may use the names in surroundings.h.
set -euo pipefail
cd "${top_srcdir:-$(dirname "$0")/../..}"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Each becomes a file. A display is C if a line of it ends in a semicolon, and its other lines may be the shell's.
extract_displays() {
    awk -v folder="$scratch" '
        function finish(    file) {
            if (is_c) {
                file = folder "/" ++count ".c"
                if (functions body !~ /\nint main\(/)
                    body = "void fragment(void)\n{\n" body "}\n"
                printf "#include \"surroundings.h\"\n%s%s", functions, body >file
            }
            inside = is_c = 0
            functions = body = ""
        }
        /^\.S[Hh] / { section = $2 }
        FILENAME == "README.md" && /^```/ { if (inside) finish(); else inside = $0 == "```c"; next }
        /^\.(nf|EX|Bd -literal)/ { inside = section != "SYNOPSIS"; next }
        /^\.(fi|EE|Ed)/ { finish() }
        !inside || /^\.[A-Za-z]/ || /^export / { next }
        FILENAME != "README.md" { gsub(/\\f[BIRP]|\\&/, ""); gsub(/\\-/, "-"); gsub(/\\e/, "\\") }
        /;$/ { is_c = 1 }
        /^#/ || /^[a-z][a-z_0-9 ]* \**[a-z_]+\(.*\)$/ && !/^(if|for|while) / { outside = 1 }
        {
            line = "#line " FNR " \"" FILENAME "\"\n" $0 "\n"
            if (outside) functions = functions line; else body = body line
        }
        /^[#}]/ { outside = 0 }' README.md man/*.[1-9]
}

extract_displays
for document in README.md man/; do
    grep -q "^#line [0-9]* \"$document" "$scratch"/*.c || { echo "no C was found in $document" && exit 1; }
done
grep -h -m1 '^#line' "$scratch"/*.c
timeout 120 cc -std=gnu11 -fsyntax-only -Wall -Werror -Wno-unused -Iinclude -Itest/manual "$scratch"/*.c
