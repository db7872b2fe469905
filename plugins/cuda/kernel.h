/* The kernel that does a list of copies. Its one parameter is an array of struct memory_copy. Column x of the
 * grid does copy x, with any number of rows and of threads in a block. */
#pragma once

#define KERNEL_NAME "xfer_copy_list"

extern const char kernel_ptx[];
