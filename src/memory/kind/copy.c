/* A copy's life under the agent's lock. copier.c has the part in between. */
#include "base/limits.h"
#include "memory/kind/copier.h"
#include <stdlib.h>
#include <string.h>

/* From this size, a list or its bytes are built in pinned memory if there is some, which saves a memcpy. */
#define LEASED_FROM (16 * KIB)

void copy_group_init(struct copy_group *group, unsigned *pending, void (*ended)(struct copy_group *, int))
{
    *group = (struct copy_group){.pending = pending, .ended = ended};
    list_init(&group->running);
    list_init(&group->held_back);
}

bool copy_group_is_full(const struct copy_group *group)
{
    return group->running_count >= GPU_COPIES_IN_A_GROUP;
}

int gpu_copy_init(struct gpu_copy *copy, struct gpus *gpus, unsigned device, enum copy_route route,
                  size_t entries, size_t bytes)
{
    size_t list = entries * sizeof *copy->copies;
    *copy = (struct gpu_copy){.device = device, .route = route, .low = UINT64_MAX};
    int status = copier_start(gpus, device, &copy->copier);
    if (status)
        return status;
    struct memory_slot *slot = list + bytes >= LEASED_FROM ? copier_lease(copy) : NULL;
    copy->copies = slot ? slot->copies : malloc(list + bytes + 1);
    if (!copy->copies)
        return fail_memory();
    copy->bytes = slot ? slot->bytes : (char *)copy->copies + list;
    copy->room = slot ? SLOT_COPIES : entries;
    copy->byte_room = slot ? SLOT_BYTES : bytes;
    return 0;
}

void gpu_copy_destroy(struct gpu_copy *copy)
{
    if (copy->leased)
        copier_end_lease(copy);
    else
        free(copy->copies);
    free(copy->reason);
}

static void leave_held_back(struct gpu_copy *copy)
{
    list_remove(&copy->group_node);
    list_append(&copy->group->running, &copy->group_node);
    copy->group->running_count++;
    copy->state = COPY_STARTED;
}

static void start_held_back(struct copy_group *group)
{
    while (!list_empty(&group->held_back) && !copy_group_is_full(group)) {
        struct gpu_copy *copy = LIST_FIRST(&group->held_back, struct gpu_copy, group_node);
        leave_held_back(copy);
        copier_queue(copy);
    }
}

void gpu_copy_start(struct gpu_copy *copy, struct copy_group *group, void (*ended)(struct gpu_copy *, int))
{
    struct gpus *gpus = copier_gpus(copy->copier);
    copy->ended = ended;
    copy->group = group;
    copy->state = COPY_HELD_BACK;
    copy->serial = ++gpus->copies_added;
    ++*group->pending;
    list_append(&gpus->copies, &copy->agent_node);
    list_append(&group->held_back, &copy->group_node);
    gpus_join_loop(gpus);
    start_held_back(group);
}

void gpu_copy_recall(struct gpu_copy *copy)
{
    if (copy->state == COPY_HELD_BACK)
        leave_held_back(copy);
    else if (copy->state != COPY_STARTED || !copier_take_back(copy))
        return;
    copier_end(copy, -ECANCELED);
}

void copy_group_recall(struct copy_group *group)
{
    LIST_EACH (copy, &group->running, struct gpu_copy, group_node)
        gpu_copy_recall(copy);
    LIST_EACH (copy, &group->held_back, struct gpu_copy, group_node)
        gpu_copy_recall(copy);
}

void gpu_copy_report(struct gpu_copy *copy)
{
    struct copy_group *group = copy->group;
    int status = copy->status;
    list_remove(&copy->agent_node);
    list_remove(&copy->group_node);
    copy->state = COPY_ENDED;
    group->running_count--;
    start_held_back(group);
    if (status)
        error_set("GPU %s: %s", device_pci(copy->device), copy->reason ? copy->reason : strerror(-status));
    copy->ended(copy, status);
    --*group->pending;
    group->ended(group, status);
}

bool gpus_may_touch(const struct gpus *gpus, uint64_t serial, uint64_t address, uint64_t length)
{
    LIST_EACH (copy, &gpus->copies, struct gpu_copy, agent_node) {
        if (copy->serial > serial)
            break;
        if (copy->low < address + length && address < copy->high)
            return true;
    }
    return false;
}
