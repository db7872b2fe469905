/* Drives a provider module as the core would, on loopback, in this process and in peers. */
#pragma once
#include "module/provider.h"
#include "support/harness.h"

#define REGION_SIZE (8 * MIB)
#define REGION_SEED 7

/* RxM over TCP runs the code that verbs, efa and cxi run, where tcp and net have a path of their own. */
enum variant { VARIANT_UCX, VARIANT_OFI, VARIANT_RXM };

/* Defines name_ucx, name_ofi and name_rxm. The body gets `variant`. */
#define VARIANT_TEST(name, suffix, which)                                                                    \
    TEST(name##_##suffix)                                                                                    \
    {                                                                                                        \
        name(which);                                                                                         \
    }
#define PROVIDER_TEST(name)                                                                                  \
    static void name(enum variant variant);                                                                  \
    VARIANT_TEST(name, ucx, VARIANT_UCX)                                                                     \
    VARIANT_TEST(name, ofi, VARIANT_OFI)                                                                     \
    VARIANT_TEST(name, rxm, VARIANT_RXM)                                                                     \
    static void name(enum variant variant)

struct rig {
    enum variant variant;
    const struct provider *provider;
    const char *options[2];
    struct provider_config config;
    struct provider_port *port;
    struct provider_traits traits;
    uint64_t received, failures;
};

/* An operation, and how it ended. */
struct job {
    struct provider_op op;
    int status; /* -EINPROGRESS until then */
};

/* A process that receives packets, and has a patterned region that may be read and written. */
struct peer {
    struct process *process;
    struct provider_traits traits;
    struct provider_endpoint *endpoint;
    struct provider_key *key;
    uint64_t region;
};

enum order {
    ORDER_AWAIT,     /* until it has received this many packets */
    ORDER_SEND,      /* a packet of this length */
    ORDER_SEND_LATE, /* the same, after a pause */
    ORDER_FLOOD,     /* posts this many of the largest packets, and does not wait for them */
    ORDER_CHECK,     /* that its region has the pattern of this seed */
    ORDER_RECONNECT,
    ORDER_COUNT_FDS,
    ORDER_QUIT
};

/* The sentence of the module's last failure. */
extern char rig_error[512];

const struct provider *rig_load(enum variant variant);
int rig_try_open(struct rig *rig, enum variant variant, const char *device, const char *option);
void rig_open(struct rig *rig, enum variant variant);
struct provider_endpoint *rig_connect(struct rig *rig, const struct provider_traits *other);
struct provider_memory *rig_register(struct rig *rig, void *data, size_t length);
/* Makes progress or, if there is none to make, sleeps until the port or `fd` wakes it, or for `limit_ms`. */
void rig_step(struct rig *rig, int fd, int limit_ms);
void rig_run_for(struct rig *rig, int milliseconds);
void rig_run_until_told(struct rig *rig, struct process *other);
#define rig_run_until(rig, condition)                                                                        \
    while (!(condition))                                                                                     \
    rig_step(rig, -1, PATIENCE_MS)

/* These retry while the provider says -EAGAIN. A packet's pattern has its length for a seed. */
void rig_send(struct rig *rig, struct provider_endpoint *endpoint, struct job *job, size_t length);
/* The same, for one who knows that the endpoint's previous packet has arrived. */
void rig_send_next(struct rig *rig, struct provider_endpoint *endpoint, struct job *job, size_t length);
/* Offers a packet of the greatest length once, and spoils its tail as soon as the call returns. */
int rig_send_with_tail(struct rig *rig, struct provider_endpoint *endpoint, struct job *job,
                       size_t tail_length);
void rig_rma(struct rig *rig, struct peer *peer, struct job *job, struct provider_op op);
void rig_send_and_wait(struct rig *rig, struct provider_endpoint *endpoint, size_t length);
bool all_ended(const struct job *jobs, size_t count);

/* The peer connects back only when it is first told to send. */
void peer_start(struct rig *rig, struct peer *peer);
/* Connects to a process that calls rig_introduce. */
void peer_hear_of(struct rig *rig, struct peer *peer, struct process *process);
void rig_introduce(struct rig *rig, struct process *other, void *region, struct provider_memory *memory);
void peer_order(struct peer *peer, enum order order, uint64_t argument);
/* Makes progress until the peer has carried out its order, and returns its answer. */
uint64_t peer_answer(struct rig *rig, struct peer *peer);
uint64_t peer_ask(struct rig *rig, struct peer *peer, enum order order, uint64_t argument);
void peer_disconnect(struct rig *rig, struct peer *peer);
void peer_finish(struct rig *rig, struct peer *peer);

uint64_t count_fds(void);
