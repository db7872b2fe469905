/* A team: an agent, the addresses of all members, and connections to those that it has needed so far. */
#pragma once
#include "base/handle.h"
#include "base/list.h"
#include <stdatomic.h>
#include <xfer.h>

#define NOBODY (-1)

/* Steps share these tags, because a member's messages match in order and all members make the same calls. */
enum { TAG_HEAD, TAG_BODY, TAG_ABORT };

/* What members learn of each other as the team opens. Raise the version when an algorithm changes, too. */
#define TEAM_VERSION 3
struct member_info {
    uint32_t version;
    int32_t rank, ranks;
    int32_t status; /* of opening its agent */
    unsigned char address[XFER_ADDRESS_SIZE];
};

struct xfer_team {
    xfer_agent *agent;
    struct handle_slot *slot;
    int rank, ranks;
    struct member_info *members;
    _Atomic(xfer_peer *) *peers;
    struct inbox **inboxes; /* for the members that have sent steps */
    struct list windows;

    atomic_bool in_call;
    uint64_t calls;
    xfer_options sending; /* its immediate data is the signature of the current call */
    void *scratch;
    size_t scratch_size;

    atomic_int status;
    char reason[ERROR_MAX];
    xfer_request *abort_receive; /* the receive for another member's abort message */
    char abort_reason[ERROR_MAX];
};

/* The rank `distance` places on, around the ring. The distance lies within the team's size, either way. */
static inline int rank_at(const xfer_team *team, int64_t distance)
{
    int64_t rank = team->rank + distance;
    return (int)(rank < 0 ? rank + team->ranks : rank >= team->ranks ? rank - team->ranks : rank);
}

/* For a handle of which handle_object gave NULL. */
#define team_refuse(handle) handle_refuse(NULL, handle, "the team")

int team_check_rank(const xfer_team *team, int rank);
/* As xfer_team_peer, for a rank that exists. */
int team_peer(xfer_team *team, int rank, xfer_peer **peer);

/* ---- abort.c */

int abort_listen(xfer_team *team);
/* The status in an abort message's immediate data. The payload is the error's text. */
int abort_status(const xfer_result *result);
/* These break the team, tell the other members, and return the team's status with xfer_error() set. The first
 * takes the cause from xfer_error(), and the second from the result of team->abort_receive. */
int abort_raise(xfer_team *team, int status);
int abort_relay(xfer_team *team, const xfer_result *result);

/* ---- window.c */

/* Call it only after the agent has closed the windows' regions. */
void windows_free(xfer_team *team);
enum fence_purpose { FENCE_ALONE, FENCE_OF_WINDOW_CLOSE, FENCE_OF_TEAM_CLOSE };
/* Returns once what every member has posted so far has ended. */
int team_fence(xfer_team *team, enum fence_purpose purpose, int timeout_ms);
