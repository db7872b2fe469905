/* Making progress: by the application's calls, and by a thread while the application is away.
 *
 * MPI makes progress only inside its own calls. But xfer holds all but the first of a burst of sends until
 * the next progress, so that they share a packet, and a long message needs several steps from both sides. So
 * a post that may leave such work sets a timer, which the next progress clears. If the timer fires instead,
 * the domain's thread takes over until the application returns. It also does so after a millisecond with few
 * calls.
 */
#pragma once
#include "provider.h"

/* A transfer of this length may be a rendezvous, and takes long enough to hide the cost of the timer. */
#define LONG_TRANSFER (32 << 10)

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
void progress_soon(struct domain *domain);
void progress_review_timer(struct domain *domain);

/* Returns whether there was work. */
static inline bool progress_make(struct domain *domain)
{
    bool worked = false;
    atomic_store_explicit(&domain->progress.is_owed, false, memory_order_relaxed);
    for (size_t i = 0; i < domain->agent_count; i++) {
        domain->agents[i]->has_posted = false;
        worked |= xfer_progress(domain->agents[i]->handle, 0) > 0;
    }
    if (domain->progress.due)
        progress_review_timer(domain);
    return worked;
}

/* The last step of a post. It may run callbacks. */
static inline void progress_after_post(struct endpoint *endpoint, bool needs_progress)
{
    endpoint->agent->has_posted = true;
    if (needs_progress)
        progress_soon(endpoint->domain);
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
