/* Finding out whether an MPI is in this process, and whether the job has asked for this provider. */
#pragma once
#include <stdbool.h>

bool mpi_is_loaded(void);
bool mpi_is_open_mpi(void);
/* Whether FI_PROVIDER or Open MPI's list of providers names this one. */
bool job_asks_for_provider(void);
