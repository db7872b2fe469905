/* The command line. */
#pragma once
#include "plan.h"

enum format { FORMAT_TABLE, FORMAT_JSON, FORMAT_CSV };

struct options {
    struct plan plan;
    const char *listen, *connect;
    const char *provider; /* NULL lets xfer choose */
    double seconds, timeout;
    int cpus[2]; /* of the connecting and the listening side; -1 leaves it unpinned */
    bool thread_safe;
    bool launched; /* as one rank of a job, by mpirun, srun or torchrun */
    enum format format;
};

/* Returns 0 to run, 1 after answering --help or --version, and -1 for a usage error. */
int options_parse(int argc, char **argv, struct options *options);
void options_set_launched(struct options *options, bool launched);
