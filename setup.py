"""Builds libxfer with autotools, and puts it in the Python package with its modules, plugins and tools.

LIBXFER_CONFIGURE holds more options for configure, such as "--with-ucx=/opt/ucx --without-libfabric".
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

TOP = Path(__file__).resolve().parent
FOLDERS = ("bindings", "build-aux", "include", "m4", "man", "packaging", "plugins", "src", "test")
FILES = ("configure.ac", "Makefile.am", "xfer.pc.in", "configure", "Makefile.in", "aclocal.m4", "config.h.in")
NEEDS = """
Building xfer needs a C compiler, make, pkg-config, and the development files of hwloc, libsodium and Jansson.
From git it also needs autoconf, automake and libtool. On Debian or Ubuntu:
    apt-get install gcc make pkg-config autoconf automake libtool libhwloc-dev libsodium-dev libjansson-dev
For RDMA NICs, add libucx-dev or libfabric-dev."""


def run(folder: Path, *command: str) -> None:
    try:
        subprocess.run(command, cwd=folder, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"{error}\n{NEEDS}") from None


def copy_sources(copy: Path) -> None:
    """A copy, since configure refuses a tree that has been configured, and the tree may be read-only."""
    built = shutil.ignore_patterns(".libs", ".deps", ".dirstamp", "*.o", "*.lo", "*.la")
    for name in (*FOLDERS, *FILES):
        if (TOP / name).is_dir():
            shutil.copytree(TOP / name, copy / name, ignore=built)
        elif (TOP / name).exists():
            shutil.copy2(TOP / name, copy)


def install_library(tree: Path) -> Path:
    """Returns the prefix. It is /usr below a staging folder, so that libtool records no path to it."""
    copy_sources(tree)
    if (TOP / ".git").exists() or not (tree / "configure").exists():
        run(tree, "autoreconf", "--install")
    unused = (f"--without-{name}" for name in ("cmocka", "mpi", "nccl", "python"))
    options = shlex.split(os.environ.get("LIBXFER_CONFIGURE", ""))
    optimized = [] if "CFLAGS" in os.environ else ["CFLAGS=-O2"]
    run(
        tree,
        "sh",
        "configure",
        "--prefix=/usr",
        "--libdir=/usr/lib",  # a config.site may choose lib64
        "--disable-dependency-tracking",
        *unused,
        *optimized,
        *options,
    )
    # Unpacking may have left the generated files looking older than their sources.
    make = ["make", *(f"{tool}=:" for tool in ("ACLOCAL", "AUTOCONF", "AUTOHEADER", "AUTOMAKE"))]
    make.append(f"LDFLAGS={os.environ.get('LDFLAGS', '')} -Wl,-rpath,'$$ORIGIN'")
    run(tree, *make, f"-j{len(os.sched_getaffinity(0))}")
    run(tree, *make, "install-exec", f"DESTDIR={tree / 'staged'}")
    return tree / "staged/usr"


class BuildWithLibrary(build_ext):
    def run(self) -> None:
        with tempfile.TemporaryDirectory() as tree:
            prefix = install_library(Path(tree))
            (extension,) = self.extensions
            extension.library_dirs = [str(prefix / "lib")]
            self.force = True
            super().run()
            # libxfer looks for its modules beside itself. A wheel cannot hold links, so it goes by its soname.
            package = Path(self.get_ext_fullpath(extension.name)).parent
            for pattern in ("bin/*", "lib/*.so", "lib/libxfer.so.?", "lib/xfer/*.so"):
                for file in prefix.glob(pattern):
                    if file.name != "libxfer.so":
                        shutil.copy(file, package)


class SdistWithConfigure(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        run(Path(base_dir), "autoreconf", "--install")
        shutil.rmtree(Path(base_dir, "autom4te.cache"))


setup(
    version=re.findall(r"AC_INIT\(\[xfer\], \[(.*?)\]", (TOP / "configure.ac").read_text())[0],
    ext_modules=[
        Extension(
            "xfer._native",
            sorted(str(file.relative_to(TOP)) for file in TOP.glob("bindings/python/native/*.c")),
            include_dirs=["include", "src"],
            libraries=["xfer"],
            extra_compile_args=["-std=c11", "-fvisibility=hidden", "-g0"],
            extra_link_args=["-Wl,-rpath,$ORIGIN"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildWithLibrary, "sdist": SdistWithConfigure},
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build": {"build_base": "build/pip"}},
)
