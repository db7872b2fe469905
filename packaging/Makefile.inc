cmakedir = $(libdir)/cmake/xfer
cmake_DATA = packaging/cmake/xfer-config.cmake packaging/cmake/xfer-config-version.cmake
EXTRA_DIST += packaging/spack_repo/xfer/repo.yaml packaging/spack_repo/xfer/packages/xfer/package.py
