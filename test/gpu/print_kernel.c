#include "../../plugins/cuda/kernel.h"
#include <stdio.h>

int main(void)
{
    return fputs(kernel_ptx, stdout) < 0;
}
