# A compiled module suits one compiler only, so the source is installed, beside the header.
include_HEADERS += bindings/fortran/xfer.f90
