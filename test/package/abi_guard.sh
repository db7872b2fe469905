#!/usr/bin/env bash
# The ABI check lets a small library grow, and refuses each change that would break its users.
set -euo pipefail
if ! command -v abidiff >/dev/null; then
    echo "skipped: libabigail is not installed"
    exit 77
fi
abi=$(cd "$(dirname "$0")" && pwd)/abi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir original
failed=0

cat >original/api.h <<'C'
#include <stddef.h>
#define XFER_LIMIT 64
enum { XFER_FLAG = 1, XFER_OTHER_FLAG = 2 };
typedef enum kind { XFER_HOST, XFER_GPU } kind;
typedef struct handle handle;
typedef struct part { void *data; long length; } part;
typedef struct options { size_t size; long first; long second; const part *parts; int last; } options;
int post(handle *h, const options *o, kind k);
int cancel(handle *h, int timeout);
C
cat >original/library.c <<'C'
#include "include/api.h"
struct handle { int secret; };
int post(handle *h, const options *o, kind k) { return h->secret + !o + k; }
int cancel(handle *h, int timeout) { return h->secret + timeout; }
C
echo 'V1 { global: *; };' >original/map

# build_and record|check SED_SCRIPT
build_and() {
    mkdir -p include
    sed "$2" original/api.h >include/api.h
    sed "$2" original/library.c >library.c
    sed "$2" original/map >map
    cc -g -shared -fPIC -Wl,--version-script=map library.c -o library.so || exit
    timeout 60 "$abi" "$1" library.so include/api.h record
}

# gives STATUS CHANGE SED_SCRIPT
gives() {
    local status=0
    build_and check "$3" >output 2>&1 || status=$?
    if ((status == $1)); then
        echo "ok: $2 gives $1"
    else
        echo "FAILED: $2 gives $status" && cat output
        failed=1
    fi
}

append='s/int last;/& long more;/'
build_and record ''
gives 0 "no change" ''
gives 0 "a new call" 's/^struct handle.*/& int added(void) { return 0; }/'
gives 0 "new constants" 's/XFER_GPU/&, XFER_DISK/; s/FLAG = 2/&, XFER_NEW_FLAG = 4/'
gives 0 "a private member" 's/int secret;/long before; &/'
gives 0 "an appended member" "$append"
gives 1 "a member in the padding" 's/int last;/& int more;/'
gives 1 "an inserted member" 's/long second;/long more; &/'
gives 1 "a removed member" 's/ int last;//'
gives 1 "swapped members, with an appended one" "s/long first; long second;/long second; long first;/; $append"
gives 1 "a member's type, with an appended one" "s/long first/double first/; $append"
gives 1 "a member appended to a struct with no size" "s/long length;/& long more;/; $append"
gives 1 "a removed call" '/cancel/d'
gives 1 "a parameter's type" 's/int timeout/long timeout/'
gives 1 "a symbol's version" 's/V1/V2/'
gives 1 "a renumbered enum" 's/XFER_HOST, XFER_GPU/XFER_GPU, XFER_HOST/'
gives 1 "a flag's value" 's/FLAG = 2/FLAG = 4/'
gives 1 "a macro's value" 's/LIMIT 64/LIMIT 32/'
exit $failed
