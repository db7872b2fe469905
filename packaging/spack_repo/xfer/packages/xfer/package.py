from pathlib import Path

from spack.package import EnvironmentModifications, depends_on, variant, version
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage


class Xfer(AutotoolsPackage):
    """Tagged messages and one-sided transfers between processes, GPUs and hosts."""

    # The clone that holds this recipe.
    git = Path(__file__).resolve().parents[5].as_uri()

    version("main", branch="main")

    variant("ucx", default=True, description="The ucx provider")
    variant("libfabric", default=True, description="The ofi provider, and the provider for MPI")
    variant("cuda", default=False, description="Buffers in CUDA memory")
    variant("curl", default=False, description="The etcd directory")
    variant("pmix", default=True, description="Teams under mpirun and srun")
    variant("nixl", default=True, description="The back end for NIXL")
    variant("expat", default=True, description="NCCL's topology files")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+nixl")
    depends_on("autoconf", type="build")
    depends_on("automake", type="build")
    depends_on("libtool", type="build")
    depends_on("pkgconfig", type="build")

    depends_on("hwloc@2.1:")
    depends_on("libsodium@1.0.16:")
    depends_on("jansson@2.11:")
    depends_on("ucx@1.13:", when="+ucx")
    depends_on("libfabric@1.17:", when="+libfabric")
    depends_on("curl@7.87:", when="+curl")
    depends_on("pmix@3.1:", when="+pmix")
    depends_on("expat@2.1:", when="+expat")
    # The driver is loaded at run time, so only the headers are needed.
    depends_on("cuda@12.4:", type="build", when="+cuda")

    def configure_args(self) -> "list[str]":
        # Every option is given, or configure would use what it finds on the host.
        arguments = ["--without-cmocka", "--without-mpi", "--without-nccl", "--without-python"]
        for name in ("ucx", "libfabric", "curl", "pmix", "expat", "nixl"):
            arguments += self.with_or_without(name)
        return arguments + self.with_or_without("cuda", activation_value="prefix")

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        # NCCL looks for its plugin there.
        env.append_path("LD_LIBRARY_PATH", self.prefix.lib)
