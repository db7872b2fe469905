#include "site.h"
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *site_text(const char *variable)
{
    const char *text = secure_getenv(variable);
    return text && *text ? text : NULL;
}

long long site_number(const char *variable)
{
    const char *text = site_text(variable);
    return text ? strtoll(text, NULL, 0) : -1;
}

/* [^][=]NAME[:PORT[:...]],...  A name is a prefix unless there is the "=". */
bool site_list_allows(const char *list, const char *name, int port)
{
    bool excludes = *list == '^', exact = list[excludes] == '=', any = false, matches = false;
    for (const char *entry = list + excludes + exact; *entry; entry += *entry == ',') {
        size_t length = strcspn(entry, ":,");
        char *end = NULL;
        long wanted = entry[length] == ':' ? strtol(entry + length + 1, &end, 10) : -1;
        bool any_port = port == -1 || wanted == -1 || (end == entry + length + 1 && strchr(":,", *end));
        any |= length != 0;
        matches |= length && strncmp(name, entry, length) == 0 && !(exact && name[length]) &&
                   (any_port || wanted == port);
        entry += strcspn(entry, ",");
    }
    return (matches || !any) != excludes;
}

/* A clause is [COLLECTIVE:][^]PROTOCOL,...  Returns whether it turned LL128 on. */
static bool print_clause_without_ll128(char *clause, FILE *out)
{
    char *colon = strchr(clause, ':'), *list = colon ? colon + 1 : clause, *rest;
    bool excludes = *list == '^', named = false;
    const char *comma = "";
    list += excludes;
    fprintf(out, "%.*s", (int)(list - clause), clause);
    for (char *name = strtok_r(list, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        if (strcasecmp(name, "LL128") == 0) {
            named = true;
            continue;
        }
        fprintf(out, "%s%s", comma, name);
        comma = ",";
    }
    if (excludes || !*comma)
        fprintf(out, "%s%s", comma, excludes ? "LL128" : "Simple");
    return named != excludes;
}

struct protocols {
    bool enable_ll128, leave_default;
    char *without_ll128; /* NULL if memory ran out */
};

static struct protocols read_protocols(const char *text)
{
    /* Only a first clause with no collective speaks for all of them. */
    struct protocols protocols = {.leave_default = text[strcspn(text, ":;")] == ':'};
    char *clauses = strdup(text), *rest;
    size_t length;
    FILE *out = clauses ? open_memstream(&protocols.without_ll128, &length) : NULL;
    if (out) {
        fputs(protocols.leave_default ? "^LL128" : "", out);
        for (char *clause = strtok_r(clauses, ";", &rest); clause; clause = strtok_r(NULL, ";", &rest)) {
            fputs(ftell(out) ? ";" : "", out);
            protocols.enable_ll128 |= print_clause_without_ll128(clause, out);
        }
        fclose(out);
    }
    free(clauses);
    protocols.enable_ll128 |= !protocols.without_ll128;
    return protocols;
}

static struct protocols judge_protocols(void)
{
    const char *text = site_text("NCCL_PROTO");
    struct protocols protocols = text ? read_protocols(text) : (struct protocols){.leave_default = true};
    free(protocols.without_ll128);
    return (struct protocols){.enable_ll128 = protocols.enable_ll128,
                              .leave_default = protocols.leave_default};
}

bool site_enables_ll128(void)
{
    return judge_protocols().enable_ll128;
}

bool site_disables_ll128(void)
{
    struct protocols protocols = judge_protocols();
    return !protocols.enable_ll128 && !protocols.leave_default;
}

bool site_disable_ll128(const char *otherwise)
{
    const char *text = site_text("NCCL_PROTO");
    char *changed = text ? read_protocols(text).without_ll128 : strdup(otherwise);
    bool set = changed && setenv("NCCL_PROTO", changed, 1) == 0;
    free(changed);
    return set;
}

bool list_add(char *list, size_t room, char separator, const char *item)
{
    size_t used = strlen(list), length = strlen(item) + 1;
    if (!*item)
        return true;
    if (used + (used != 0) + length > room)
        return false;
    if (used)
        list[used++] = separator;
    memcpy(list + used, item, length);
    return true;
}

static int is_hip(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    return strstr(basename(library->dlpi_name), "libamdhip64") != NULL;
}

/* The plugin's own name does not tell, since RCCL can be given either file. */
xfer_memory site_gpu_memory(void)
{
    return dl_iterate_phdr(is_hip, NULL) ? XFER_MEMORY_ROCM : XFER_MEMORY_CUDA;
}
