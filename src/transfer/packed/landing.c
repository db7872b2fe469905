#include "transfer/packed/landing.h"
#include <stdlib.h>

struct landing *landing_find(xfer_peer *peer, uint64_t id)
{
    struct list *open = &peer->transfers.packed.open_landings;
    for (struct list *node = open->prev; node != open; node = node->prev)
        if (CONTAINER(node, struct landing, node)->reply.id == id)
            return CONTAINER(node, struct landing, node);
    return NULL;
}

/* One that has more frames to come ends too: an abandoned write never sends its last. */
static void review(struct landing *landing)
{
    xfer_peer *peer = landing->peer;
    if (copy_group_is_idle(&landing->copies)) {
        if (landing->has_reply)
            write_reply_send(peer, &landing->reply);
        peer->transfers.gpus.writes--;
        list_remove(&landing->node);
        free(landing);
    }
    gpu_peer_review(peer);
}

static int log_failure(const xfer_peer *peer)
{
    log_line(&peer->agent->settings.log, XFER_LOG_ERROR, "cannot take a write of peer %s: %s", peer->name,
             xfer_error());
    return -EIO;
}

static void copy_ended(struct copy_group *group, int status)
{
    struct landing *landing = CONTAINER(group, struct landing, copies);
    if (status && landing->reply.status != -EIO) {
        landing->has_reply = true;
        landing->reply.status = status == -ECANCELED ? -EIO : log_failure(landing->peer);
        copy_group_recall(group);
    }
    review(landing);
}

static struct landing *open_landing(xfer_peer *peer, uint64_t id)
{
    struct landing *landing = malloc(sizeof *landing);
    if (!landing)
        return fail(NULL, "out of memory");
    *landing = (struct landing){.peer = peer, .reply.id = id};
    gpu_peer_init_group(peer, &landing->copies, copy_ended);
    staging_init(&landing->staging, &peer->agent->gpus, &landing->copies, &peer->transfers.gpus.backlog);
    list_append(&peer->transfers.packed.open_landings, &landing->node);
    peer->transfers.gpus.writes++;
    return landing;
}

int landing_scatter(xfer_peer *peer, uint64_t id, struct landing **landing, struct cursor *cursor,
                    const void *from, size_t length)
{
    if (!*landing)
        *landing = open_landing(peer, id);
    return *landing && !staging_scatter(&(*landing)->staging, cursor, from, length) ? 0 : log_failure(peer);
}

void landing_end_frame(struct landing *landing, const struct write_reply *reply)
{
    if (reply) {
        landing->has_reply = true;
        landing->reply = *reply;
    }
    /* One that has failed stays findable, or its later frames could report a success first. */
    if (reply && !reply->status) {
        list_remove(&landing->node);
        list_append(&landing->peer->transfers.packed.whole_landings, &landing->node);
    }
    review(landing);
}

void landings_recall(xfer_peer *peer)
{
    LIST_EACH (landing, &peer->transfers.packed.open_landings, struct landing, node)
        copy_group_recall(&landing->copies);
    LIST_EACH (landing, &peer->transfers.packed.whole_landings, struct landing, node)
        copy_group_recall(&landing->copies);
}
