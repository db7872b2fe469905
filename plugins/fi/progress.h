/* Making progress: by the application's calls, and by a thread while the application is away.
 *
 * MPI makes progress only inside its own calls. But xfer holds all but the first of a burst to one peer until
 * the next progress, so that they share a packet, and a long message needs several steps from both sides. So
 * a post that may leave such work sets a timer, which the next progress clears. If the timer fires instead,
 * the domain's thread takes over until the application returns. It also does so after a millisecond with few
 * calls.
 */
#pragma once
#include "provider.h"

/* A transfer of this length may be a rendezvous. */
#define LONG_TRANSFER (32 << 10)
/* Of the 100 microseconds that a message may be held, the rest is for waking the thread and sending. */
#define HELD_DELAY_NS 60000
/* Setting the timer takes a microsecond or two, so long transfers in quick succession should share it. */
#define LONG_DELAY_NS 250000

/* ---- These are called outside the guard. */

int progress_start_thread(struct domain *domain);
/* Does nothing if there is no thread. */
void progress_stop_thread(struct domain *domain);
/* Makes progress until `holds`, which runs inside the guard, is true. A negative timeout means no limit. */
bool progress_until(struct domain *domain, bool (*holds)(void *), void *argument, int timeout_ms,
                    bool is_control_call);
int64_t now_ns(void);

/* ---- These are called inside it. */

/* Has the thread look again at which agents there are. */
void progress_wake_thread(struct domain *domain);
void progress_within(struct domain *domain, int64_t delay);
void progress_review_timer(struct domain *domain);

/* Returns whether there was work. */
static inline bool progress_make(struct domain *domain)
{
    bool worked = false;
    atomic_store_explicit(&domain->progress.is_owed, false, memory_order_relaxed);
    for (size_t i = 0; i < domain->agent_count; i++) {
        domain->agents[i]->posted_to = domain->agents[i]->perhaps_asked = 0;
        worked |= xfer_progress(domain->agents[i]->handle, 0) > 0;
    }
    if (domain->progress.due)
        progress_review_timer(domain);
    return worked;
}

/* NULL stands for any peer. */
static inline uint64_t bits_of(const xfer_peer *peer)
{
    return peer ? (uint64_t)1 << ((uintptr_t)peer * 0x9e3779b97f4a7c15 >> 58) : UINT64_MAX;
}

/* For what a callback has sent, behind which xfer holds the next post. */
static inline void progress_note_frame(struct agent *agent, const xfer_peer *peer)
{
    agent->posted_to |= bits_of(peer);
}

/* The last step of a send, a read, a write or an atomic. It may run callbacks. */
static inline void progress_after_post(struct endpoint *endpoint, const struct route *route, size_t length,
                                       uint64_t flags)
{
    struct agent *agent = endpoint->agent;
    bool is_long = length >= LONG_TRANSFER;
    uint64_t ahead = agent->posted_to | (is_long ? 0 : agent->perhaps_asked);
    bool is_held = !route->is_local && (flags & FI_MORE || ahead & bits_of(route->peer));
    progress_note_frame(agent, route->peer);
    if (is_held || is_long)
        progress_within(endpoint->domain, is_held ? HELD_DELAY_NS : LONG_DELAY_NS);
}

static inline void progress_after_receive(struct endpoint *endpoint, const xfer_peer *from, size_t length)
{
    if (length < LONG_TRANSFER)
        return;
    endpoint->agent->perhaps_asked |= bits_of(from);
    progress_within(endpoint->domain, LONG_DELAY_NS);
}

/* Leaves the guard after a poll, and yields the CPU if many polls in a row have found nothing. */
static inline void progress_leave_poll(struct domain *domain, bool found_work)
{
    domain->idle_polls = found_work ? 0 : domain->idle_polls + 1;
    bool yields = !found_work && domain->idle_polls % IDLE_POLLS_PER_YIELD == 0;
    guard_leave(&domain->guard);
    if (yields)
        sched_yield();
}
