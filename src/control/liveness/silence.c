/* The kernel's own limit, TCP_USER_TIMEOUT, is no measure of an outage. It counts from the last probe that
 * was answered, which may be a whole period before the outage began. And it gives up without a last try, so
 * the host may have been back for as long as the pause between retransmissions has grown. */
#include "control/liveness/silence.h"
#include "base/keepalive.h"
#include <linux/sockios.h>
#include <sys/ioctl.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux 6.15 */
#endif

#define PROBES_PER_TIMEOUT 10
#define ANSWER_TIME (200 * MILLISECOND) /* and two round trips */

static int probe_seconds(const struct silence *silence)
{
    return keepalive_seconds(silence->timeout_ms, PROBES_PER_TIMEOUT);
}

/* The longest that a host which answers goes unheard. The kernel's timers run up to an eighth late. */
static uint64_t period(const struct silence *silence, const struct tcp_info *info)
{
    return (uint64_t)probe_seconds(silence) * SECOND * 9 / 8 + info->tcpi_rtt * MICROSECOND;
}

static uint64_t time_unheard(const struct silence *silence, struct tcp_info *info)
{
    *info = (struct tcp_info){0};
    getsockopt(silence->connection->watch.fd, IPPROTO_TCP, TCP_INFO, info, &(socklen_t){sizeof *info});
    return MIN(info->tcpi_last_ack_recv, info->tcpi_last_data_recv) * MILLISECOND;
}

bool silence_has_begun(const struct silence *silence)
{
    struct tcp_info info;
    uint64_t unheard = time_unheard(silence, &info);
    return unheard > period(silence, &info);
}

/* Returns the time by which a host that is back will have answered. Setting the idle time makes the kernel
 * probe at once. With data to send it does not probe, and its next retransmission has to do. */
static uint64_t probe(const struct silence *silence, const struct tcp_info *info, uint64_t unheard)
{
    int fd = silence->connection->watch.fd, queued = 0;
    keepalive_enable(fd, probe_seconds(silence));
    ioctl(fd, SIOCOUTQ, &queued);
    uint64_t back_off = info->tcpi_unacked ? MIN(info->tcpi_rto * MICROSECOND * 9 / 8, unheard) : unheard;
    return (queued ? back_off : 0) + ANSWER_TIME + info->tcpi_rtt * MICROSECOND * 2;
}

static void check(struct timer *timer)
{
    struct silence *silence = CONTAINER(timer, struct silence, timer);
    struct timers *timers = &silence->connection->reactor->timers;
    struct tcp_info info;
    uint64_t now = clock_now(), unheard = time_unheard(silence, &info);
    uint64_t limit = (uint64_t)silence->timeout_ms * MILLISECOND + period(silence, &info);
    if (info.tcpi_state == TCP_CLOSE)
        return;
    if (unheard < limit) {
        timer_set(timers, timer, now + limit - unheard, check);
    } else if (now - silence->probed_at + limit / 2 > unheard) { /* it was heard since that probe */
        silence->probed_at = now;
        timer_set(timers, timer, now + probe(silence, &info, unheard), check);
    } else {
        connection_time_out(silence->connection);
    }
}

void silence_watch(struct silence *silence, struct connection *connection, int timeout_ms)
{
    if (silence->connection)
        timer_clear(&silence->connection->reactor->timers, &silence->timer);
    *silence = (struct silence){connection, .timeout_ms = timeout_ms};
    if (!connection)
        return;
    int fd = connection->watch.fd;
    keepalive_enable(fd, probe_seconds(silence));
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){INT_MAX}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, &(int){1000 * probe_seconds(silence)}, sizeof(int));
    check(&silence->timer);
}
