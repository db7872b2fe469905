"""Runs a program, and its child processes, with NIXL, Mooncake, yuanrong, UCX-Py and UCXX served by xfer."""

import os
import re
import shutil
import sys
from pathlib import Path

USAGE = """\
usage: python -m xfer.compat SCRIPT [ARGUMENT]...
       python -m xfer.compat -m MODULE [ARGUMENT]...
       python -m xfer.compat COMMAND [ARGUMENT]...     such as vllm or torchrun"""


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(USAGE, __doc__, sep="\n\n", file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    for option in arguments:
        if re.match(r"-[bBdiOPqsuvx]*[EIS]", option):
            sys.exit(f"xfer.compat cannot work under {option}, which makes Python skip PYTHONPATH or site.")
        if not re.fullmatch(r"-[bBdiOPqsuvx]+", option):
            break

    startup = str(Path(__file__).with_name("_startup"))
    others = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([startup, *others]))

    program = arguments[0]
    # A folder may have a command's name, as a checkout of vllm does.
    is_script = program.startswith("-") or os.path.isfile(program) or Path(program, "__main__.py").exists()
    command = shutil.which(program) or shutil.which(program, path=os.path.dirname(sys.executable))
    if command and not (is_script and (os.sep not in program or program.endswith(".py"))):
        os.execv(command, arguments)
    if not is_script:
        sys.exit(f"xfer.compat: there is no script or command called {program!r}.")
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
