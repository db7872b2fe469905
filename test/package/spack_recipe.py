"""Checks that the Spack recipe asks for what configure needs, with a stand-in for Spack.

    spack_recipe.py SOURCE_FOLDER
"""

import itertools
import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

top = Path(sys.argv[1]).resolve()
variants: set[str] = set()
dependencies: dict[str, tuple[str, str]] = {}


class AutotoolsPackage:
    def __init__(self, enabled):
        self.enabled = enabled

    def with_or_without(self, name, activation_value=None):
        assert name in variants, f"{name} is not a variant"
        if name not in self.enabled:
            return [f"--without-{name}"]
        return [f"--with-{name}=/prefix" if activation_value else f"--with-{name}"]


def depends_on(spec, when="", type=None):
    name, _, least = spec.partition("@")
    dependencies[name] = (least, when)


def load_recipe():
    sys.modules["spack.package"] = types.SimpleNamespace(
        EnvironmentModifications=object,
        depends_on=depends_on,
        variant=lambda name, default, description: variants.add(name),
        version=lambda name, branch: None,
    )
    sys.modules["spack_repo.builtin.build_systems.autotools"] = types.SimpleNamespace(
        AutotoolsPackage=AutotoolsPackage
    )
    return runpy.run_path(str(top / "packaging/spack_repo/xfer/packages/xfer/package.py"))["Xfer"]


def check_dependencies(macros):
    """Returns the options of the required ones."""
    pattern = r"^XFER_PACKAGE\(\[(\w+)\], \[\w+\], \[[\w-]+\], \[([\d.]+)\],.*?\[(required|optional)\]"
    packages = re.findall(pattern, macros, re.MULTILINE | re.DOTALL)
    assert packages, "the pattern has gone stale"
    for option, least, need in packages:
        name = "libsodium" if option == "sodium" else option
        wanted = (f"{least}:", f"+{option}" if need == "optional" else "")
        if need == "required" or option in variants:
            assert dependencies.get(name) == wanted, f'the recipe needs depends_on("{name}@{least}:")'
    for name in variants:
        assert any(when == f"+{name}" for _, when in dependencies.values()), f"+{name} brings no dependency"
    return {option for option, _, need in packages if need == "required"}


def check_options(recipe, macros, required):
    usage = subprocess.check_output([top / "configure", "--help"], text=True, timeout=60)
    # The rest are Libtool's and pkg-config's.
    options = {name for name in re.findall(r"--with(?:out)?-([\w-]+)", usage) if f"([{name}]" in macros}
    for enabled in itertools.chain([set(), variants], ({name} for name in variants)):
        given = dict(re.match(r"--(\w+)-([\w-]+)", each).group(2, 1) for each in recipe(enabled).configure_args())
        wanted = {name: "with" if name in enabled else "without" for name in options - required}
        missing = sorted(wanted.keys() - given.keys())
        assert not missing, f"the recipe must give a variant, or --without, for each of {missing}"
        assert given == wanted, f"with {enabled}, the recipe gives {given}"


def main():
    recipe = load_recipe()
    macros = "".join(path.read_text() for path in top.glob("m4/*.m4") if not path.name.startswith(("lt", "libtool")))
    assert recipe.git == top.as_uri(), f"the recipe fetches {recipe.git}"
    check_options(recipe, macros, check_dependencies(macros))
    print(f"the recipe agrees with configure on {sorted(variants)}")


main()
