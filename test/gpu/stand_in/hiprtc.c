/* HIP's compiler. Its code is only the name of the architecture, and test/gpu/kernel.sh compiles for real. */
#include "../../../plugins/gpu/kernel.h"
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPTION "--offload-arch="
#define OUT_OF_MEMORY 1
#define COMPILATION_FAILED 6

static const char complaint[] = "the stand-in needs one whole source with both kernels, and an architecture";

/* For tests. */
_Atomic long stand_in_compilations;

struct program {
    bool is_whole;
    char code[256];
};

int hiprtcCreateProgram(struct program **program, const char *source, const char *name, int header_count,
                        const char **headers, const char **header_names)
{
    (void)name, (void)header_count, (void)headers, (void)header_names;
    if (!(*program = calloc(1, sizeof **program)))
        return OUT_OF_MEMORY;
    (*program)->is_whole = !strstr(source, "#include") && strstr(source, "struct copy_launch {") &&
                           strstr(source, " " COPY_KERNEL "(") && strstr(source, " " SIGNAL_KERNEL "(");
    return 0;
}

int hiprtcCompileProgram(struct program *program, int option_count, const char **options)
{
    stand_in_compilations++;
    if (!program->is_whole || option_count != 1 || strncmp(*options, OPTION, strlen(OPTION)) != 0)
        return COMPILATION_FAILED;
    snprintf(program->code, sizeof program->code, "%s", *options + strlen(OPTION));
    return 0;
}

int hiprtcGetProgramLogSize(struct program *program, size_t *size)
{
    (void)program;
    *size = sizeof complaint;
    return 0;
}

int hiprtcGetProgramLog(struct program *program, char *log)
{
    (void)program;
    memcpy(log, complaint, sizeof complaint);
    return 0;
}

int hiprtcGetCodeSize(struct program *program, size_t *size)
{
    *size = sizeof program->code;
    return 0;
}

int hiprtcGetCode(struct program *program, char *code)
{
    memcpy(code, program->code, sizeof program->code);
    return 0;
}

int hiprtcDestroyProgram(struct program **program)
{
    free(*program);
    return 0;
}
