/* What the fragments in the pages take for granted. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <xfer.h>

extern xfer_agent *agent;
extern xfer_peer *peer;
extern xfer_region *mine, *theirs;
extern xfer_request *request;
extern xfer_team *team;
extern xfer_team_info me;
extern xfer_window *window;
extern void *tensor;
extern uint64_t length, layer_length;
extern int done;

/* The pages must compile where there is no CUDA and no MPI. */
extern struct CUevent_st *filled;
extern struct CUstream_st *stream;
int cudaEventRecord(struct CUevent_st *event, struct CUstream_st *on);

typedef struct communicator *MPI_Comm;
typedef enum { MPI_BYTE } MPI_Datatype;
extern MPI_Comm comm;
int MPI_Comm_rank(MPI_Comm of, int *rank);
int MPI_Comm_size(MPI_Comm of, int *size);
int MPI_Allgather(const void *in, int in_count, MPI_Datatype in_type, void *out, int out_count,
                  MPI_Datatype out_type, MPI_Comm among);
