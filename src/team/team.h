/* A team: an agent, the addresses of all members, and connections to those that it has needed so far. The
 * team that was opened is the root, and owns those. A sub-team borrows them. */
#pragma once
#include "base/handle.h"
#include "base/list.h"
#include "team/engine.h"
#include <pthread.h>
#include <stdatomic.h>

/* Collectives share these tags, because a member's messages match in order and all members make the same
 * calls. Each team of an agent has its own range of them. */
enum { TAG_HEAD, TAG_BODY, TAG_ABORT, TAG_COPY, TAGS_OF_A_TEAM };

/* What members learn of each other as the team opens. Raise the version when an algorithm changes, too. */
#define TEAM_VERSION 4
struct member_info {
    uint32_t version;
    int32_t rank, ranks;
    int32_t status; /* of opening its agent */
    unsigned char address[XFER_ADDRESS_SIZE];
};

#define NEIGHBOURS_MAX 64

struct xfer_team {
    xfer_agent *agent;
    struct handle_slot *slot; /* NULL once a broken sub-team has been closed */
    int rank, ranks;
    uint64_t tags; /* the first of its range */
    _Atomic(xfer_peer *) *peers;
    struct list windows;

    /* The root's. */
    struct member_info *members;
    struct list subteams;
    atomic_uint_fast64_t splits;
    /* A sub-team's. */
    xfer_team *root;
    int *ranks_in_root;
    struct list node;

    pthread_mutex_t lock; /* for `turns`, `subteams` and breaking. Taken before the agent's */
    struct list turns;
    atomic_size_t queued; /* the length of that */
    atomic_bool in_call;  /* a blocking one, which uses `blocking` */
    struct run blocking;

    /* These belong to the collective whose turn it is. */
    uint64_t collectives;
    struct inbox **inboxes; /* for the members that have sent messages */
    char *scratch;
    uint64_t scratch_length;
    xfer_request *abort_receive; /* the receive for another member's abort message. Anyone may cancel it */
    char abort_reason[ERROR_MAX];

    atomic_int status;
    char reason[ERROR_MAX]; /* constant once the status is set */
    xfer_request *abort_sends[NEIGHBOURS_MAX];
};

/* For a handle of which handle_object gave NULL. */
#define team_refuse(handle) handle_refuse(NULL, handle, "the team")
/* Of a broken team. */
#define team_failure(team) fail((team)->status, "%s", (team)->reason)

/* With no agent yet. NULL if memory has run out. */
xfer_team *team_create(int rank, int ranks);
void team_free(xfer_team *team);
int team_check_rank(const xfer_team *team, int rank);
/* As xfer_team_peer, for a rank that exists. */
int team_peer(xfer_team *team, int rank, xfer_peer **peer);

/* `request` may be NULL. */
static inline void cancel_and_wait(xfer_request *request)
{
    if (request && xfer_cancel(request) == 0)
        xfer_wait(request, XFER_FOREVER, NULL);
}

/* ---- split.c */

/* After its fence. -EBUSY if the collectives of a broken one have not ended by the timeout. */
int subteam_close(xfer_team *team, int timeout_ms);

/* ---- abort.c */

int abort_listen(xfer_team *team);
/* The status in an abort message's immediate data. The payload is the error's text. */
int abort_status(const xfer_result *result);
/* These break the team, unless it is broken, and tell the other members. The first takes the cause from
 * xfer_error(), and the second from the result of team->abort_receive. Each returns NULL, or a request that
 * soon ends, when the messages have left. */
xfer_request *abort_raise(xfer_team *team, int status, bool has_turn);
xfer_request *abort_relay(xfer_team *team, const xfer_result *result);
void abort_await(xfer_request *delivery);

/* ---- window.c */

/* `close_regions` is false once the agent has closed them. */
void windows_free(xfer_team *team, bool close_regions);
