/* It rewrites the libraries' import tables. A malloc defined here would displace a sanitizer's. */
#include "interposer.h"
#include "support/check.h"
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static atomic_int calls, first_failure, failure_count;

void interposer_fail(int spared, int count)
{
    failure_count = 0;
    calls = 0;
    first_failure = spared;
    failure_count = count;
}

bool interposer_stop(void)
{
    failure_count = 0;
    return calls > first_failure;
}

static bool fails(void)
{
    int count = failure_count, place = count ? calls++ - first_failure : -1;
    if (place < 0 || place >= count)
        return false;
    errno = ENOMEM;
    return true;
}

static void *failing_malloc(size_t size)
{
    return fails() ? NULL : malloc(size);
}

static void *failing_calloc(size_t count, size_t size)
{
    return fails() ? NULL : calloc(count, size);
}

static void *failing_realloc(void *old, size_t size)
{
    return fails() ? NULL : realloc(old, size);
}

static void *failing_reallocarray(void *old, size_t count, size_t size)
{
    return fails() ? NULL : reallocarray(old, count, size);
}

static void *failing_aligned_alloc(size_t alignment, size_t size)
{
    return fails() ? NULL : aligned_alloc(alignment, size);
}

static char *failing_strdup(const char *text)
{
    return fails() ? NULL : strdup(text);
}

static char *failing_strndup(const char *text, size_t length)
{
    return fails() ? NULL : strndup(text, length);
}

static const struct {
    const char *name;
    void *function;
} replacements[] = {{"malloc", failing_malloc},
                    {"calloc", failing_calloc},
                    {"realloc", failing_realloc},
                    {"reallocarray", failing_reallocarray},
                    {"aligned_alloc", failing_aligned_alloc},
                    {"strdup", failing_strdup},
                    {"strndup", failing_strndup}};

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as integers
static void redirect(uintptr_t base, const uintptr_t *dynamic, int table_tag, int size_tag)
{
    const Elf64_Sym *symbols = (const void *)dynamic[DT_SYMTAB];
    const Elf64_Rela *table = (const void *)dynamic[table_tag];
    uintptr_t page = (uintptr_t)getpagesize();
    for (size_t i = 0; i < dynamic[size_tag] / sizeof *table; i++) {
        const char *name = (const char *)dynamic[DT_STRTAB] + symbols[ELF64_R_SYM(table[i].r_info)].st_name;
        uintptr_t slot = base + table[i].r_offset;
        for (size_t each = 0; each < COUNT_OF(replacements); each++) {
            if (strcmp(name, replacements[each].name) != 0)
                continue;
            assert_return_code(mprotect((void *)(slot - slot % page), page, PROT_READ | PROT_WRITE), errno);
            *(void **)slot = replacements[each].function;
        }
    }
}
// NOLINTEND(performance-no-int-to-ptr)

void interposer_install(void)
{
    for (const struct link_map *library = _r_debug.r_map; library; library = library->l_next) {
        const char *file = basename(library->l_name);
        uintptr_t dynamic[DT_NUM] = {0};
        if (strncmp(file, "libxfer.", 8) != 0 && strncmp(file, "xfer-", 5) != 0)
            continue;
        for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag < DT_NUM)
                dynamic[entry->d_tag] = entry->d_un.d_val;
        redirect(library->l_addr, dynamic, DT_JMPREL, DT_PLTRELSZ);
        redirect(library->l_addr, dynamic, DT_RELA, DT_RELASZ);
    }
}
