# The tools use xfer.h alone. Their names have no folder, so they are built at the top of the build tree.
