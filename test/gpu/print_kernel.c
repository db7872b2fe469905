/* Prints the PTX of the copy kernel, for kernel.sh to assemble. */
#include "../../plugins/cuda/kernel.h"
#include <stdio.h>

int main(void)
{
    return fputs(kernel_ptx, stdout) < 0;
}
