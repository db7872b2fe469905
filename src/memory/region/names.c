/* Publishing regions by name, and finding a peer's. The owner remembers only who is looking. */
#include "memory/region/region.h"
#include <stdlib.h>
#include <string.h>

static int check_name(const char *name)
{
    size_t length = strnlen(name, XFER_MAX_NAME + 1);
    if (length > XFER_MAX_NAME)
        return fail(-E2BIG, "a region's name has at most %d bytes", XFER_MAX_NAME);
    return length ? 0 : fail(-EINVAL, "a region's name cannot be empty");
}

static xfer_region *named(const xfer_agent *agent, const char *name)
{
    MAP_EACH (node, &agent->regions.by_name, map_key_of_text(name)) {
        xfer_region *region = CONTAINER(node, xfer_region, name_node);
        if (strcmp(region->name, name) == 0)
            return region;
    }
    return NULL;
}

int region_publish(xfer_region *region, const char *name)
{
    xfer_agent *agent = region->agent;
    int status = check_name(name);
    if (status)
        return status;
    if (named(agent, name))
        return fail(-EEXIST, "a region named \"%s\" is already published", name);
    region->name = strdup(name);
    if (!region->name)
        return fail_memory();
    map_add(&agent->regions.by_name, &region->name_node, map_key_of_text(name));
    while (!list_empty(&agent->regions.finders))
        peer_send_note(LIST_POP(&agent->regions.finders, xfer_peer, regions.finder_node),
                       (struct frame_head){.type = FRAME_PUBLISHED}, 0, 0);
    return 0;
}

void region_unpublish(xfer_region *region)
{
    if (region->name)
        map_remove(&region->agent->regions.by_name, &region->name_node);
    free(region->name);
    region->name = NULL;
}

void on_find(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    char name[XFER_MAX_NAME + 1] = "";
    unsigned char key[XFER_REGION_KEY_SIZE];
    if (length - sizeof *note > XFER_MAX_NAME) {
        peer_break_protocol(peer, "a name is too long");
        return;
    }
    memcpy(name, note + 1, length - sizeof *note);
    const xfer_region *region = named(peer->agent, name);
    struct frame_note found = {{.type = FRAME_FOUND, .status = region ? 0 : -ENOENT}, note->id, 0};
    if (region)
        region_make_key(region, key);
    else if (!list_linked(&peer->regions.finder_node))
        list_append(&peer->agent->regions.finders, &peer->regions.finder_node);
    peer_send_frame(peer, &found, sizeof found, key, region ? sizeof key : 0);
}

static void forget_name(xfer_request *request)
{
    free(request->find.name);
}

static const struct stage finding = {NULL, forget_name};

static void end_find(xfer_request *request, int status, xfer_region *region)
{
    if (status || (status = region_open_remote(region, request->find.handle)))
        request_fail(request, status);
    else
        request_end(request);
}

static void send_find(xfer_request *request)
{
    struct frame_note note = {{.type = FRAME_FIND}, request->id, 0};
    request->find.awaits_reply = true;
    peer_send_frame(request->result.peer, &note, sizeof note, request->find.name, strlen(request->find.name));
}

void on_found(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    xfer_request *request = request_find_for(peer, note->id, &finding);
    if (!request)
        return;
    request->find.awaits_reply = false;
    if (note->head.status)
        return;
    xfer_region *region = NULL;
    int status = region_from_key(peer, note + 1, length - sizeof *note, &region);
    end_find(request, status, region);
}

void on_published(xfer_peer *peer, const struct frame_note *note)
{
    (void)note;
    LIST_EACH (request, &peer->requests, xfer_request, node)
        if (request->stage == &finding && !request->find.awaits_reply)
            send_find(request);
}

static void give_up(struct timer *timer)
{
    xfer_request *request = CONTAINER(timer, xfer_request, timer);
    bool silent = request->find.awaits_reply;
    request_fail(request, fail(silent ? -ETIMEDOUT : -ENOENT, "peer %s %s \"%s\" within %d ms",
                               request->result.peer->name,
                               silent ? "did not answer about the region" : "published no region",
                               request->find.name, request->find.timeout_ms));
}

static int post_find(xfer_peer *peer, const char *name, xfer_region **region, xfer_options options,
                     xfer_request **handle)
{
    static const struct wire_region everything = {.length = UINT64_MAX, .flags = RIGHTS | XFER_BY_ADDRESS};
    if (!region)
        return fail(-EINVAL, "the place for the region is NULL");
    int status = name ? check_name(name) : 0;
    if (status || peer->refusal)
        return status ? status : peer_refuse(peer);
    xfer_request *request = request_create(peer->agent, peer, &finding);
    if (!request)
        return -ENOMEM;
    request->find.name = name ? strdup(name) : NULL;
    if (name && !request->find.name)
        return request_reject(request, fail_memory());
    request->find.handle = region;
    request->find.timeout_ms = options.deadline_ms;
    if (options.deadline_ms > 0)
        timer_set(&peer->agent->loop.timers, &request->timer, clock_deadline(options.deadline_ms), give_up);
    options.deadline_ms = 0;
    request_accept(request, &options, handle);
    if (name) {
        send_find(request);
    } else {
        xfer_region *all = NULL;
        status = region_of_peer(peer, &everything, &all);
        end_find(request, status, all);
    }
    return 0;
}

int xfer_region_find_start(xfer_peer *handle, const char *name, xfer_region **region,
                           const xfer_options *options, xfer_request **request)
{
    xfer_options copy;
    xfer_peer *peer;
    int status = options_read(&options, &copy, 0, __func__);
    if (status || (status = peer_enter(handle, &peer)))
        return status;
    return agent_leave(peer->agent, post_find(peer, name, region, *options, request));
}

int xfer_region_find(xfer_peer *handle, const char *name, int timeout_ms, xfer_region **region)
{
    xfer_peer *peer;
    xfer_request *posted = NULL;
    int status = peer_enter(handle, &peer);
    if (status)
        return status;
    xfer_agent *agent = peer->agent;
    if ((status = post_find(peer, name, region, default_options, &posted)))
        return agent_leave(agent, status);
    xfer_request *request = handle_object(posted);
    request->find.timeout_ms = timeout_ms;
    if (!loop_wait(&agent->loop, request_has_ended, request, timeout_ms))
        give_up(&request->timer);
    return agent_leave(agent, request_collect(request, NULL));
}
