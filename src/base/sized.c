#include "base/sized.h"
#include "base/error.h"
#include <sodium.h>
#include <string.h>
#include <sys/param.h>

/* Anything larger is an uninitialised field, and reading that far could fault. */
#define SIZE_LIMIT 4096

static size_t size_of(const void *theirs)
{
    return *(const size_t *)theirs;
}

int sized_check(const void *theirs, const char *type)
{
    if (!theirs)
        return fail(-EINVAL, "the %s is NULL", type);
    if (size_of(theirs) < sizeof(size_t) || size_of(theirs) > SIZE_LIMIT)
        return fail(-EINVAL, "%s.size is %zu: set it to sizeof(%s)", type, size_of(theirs), type);
    return 0;
}

int sized_read(void *ours, size_t our_size, const void *theirs, const char *type)
{
    memset(ours, 0, our_size);
    if (!theirs)
        return 0;
    int status = sized_check(theirs, type);
    if (status)
        return status;
    size_t size = size_of(theirs);
    if (size > our_size && !sodium_is_zero((const unsigned char *)theirs + our_size, size - our_size))
        return fail(-ENOTSUP, "the %s sets a field that this release of xfer lacks", type);
    memcpy(ours, theirs, MIN(size, our_size));
    return 0;
}

void sized_write(void *theirs, const void *ours, size_t our_size)
{
    size_t size = size_of(theirs);
    memcpy((size_t *)theirs + 1, (const size_t *)ours + 1, MIN(size, our_size) - sizeof(size_t));
    if (size > our_size)
        memset((char *)theirs + our_size, 0, size - our_size);
}
