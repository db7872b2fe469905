#include "control/handshake.h"
#include "control/control.h"
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define ERRNO_MAX 4095

static const char magic[4] = {'x', 'f', 'e', 'r'};

struct greeting greeting_make(enum purpose purpose, bool keyed, uint64_t incarnation)
{
    struct greeting greeting = {
        .version = WIRE_VERSION, .purpose = (uint8_t)purpose, .keyed = keyed, .incarnation = incarnation};
    memcpy(greeting.magic, magic, sizeof magic);
    randombytes_buf(greeting.nonce, sizeof greeting.nonce);
    return greeting;
}

bool greeting_begins(const void *bytes, size_t length)
{
    return memcmp(bytes, magic, MIN(length, sizeof magic)) == 0;
}

struct step step_of_error(enum step_type type, int status)
{
    struct step step = {.type = type, .reason.status = status};
    snprintf(step.reason.text, sizeof step.reason.text, "%s", xfer_error());
    return step;
}

size_t step_length(const struct step *step)
{
    switch (step->type) {
    case STEP_INTRODUCE:
        return sizeof step->type + sizeof step->host;
    case STEP_ADDRESS:
        return sizeof step->type + sizeof step->address;
    case STEP_HELLO:
        return sizeof step->type + sizeof step->hello;
    case STEP_OFFER:
        return offsetof(struct step, offer.devices) + step->offer.count * sizeof *step->offer.devices;
    case STEP_INTERFACES:
        return offsetof(struct step, interfaces.offer.devices) +
               step->interfaces.offer.count * sizeof *step->offer.devices;
    case STEP_JOIN:
        return offsetof(struct step, join.source) + sizeof step->join.source;
    case STEP_CHECKED:
        return sizeof step->type + sizeof step->checked;
    case STEP_LINK:
        return offsetof(struct step, link.address) + step->link.address_length;
    case STEP_UNABLE:
    case STEP_RELINK:
    case STEP_ABORT:
        return sizeof step->type + sizeof step->reason;
    default:
        return sizeof step->type;
    }
}

#define IS_TERMINATED(text) (memchr(text, '\0', sizeof(text)) != NULL)

static bool is_sound_offer(const struct offer *offer)
{
    for (const struct offered_device *device = offer->devices; device < offer->devices + offer->count;
         device++)
        if (!IS_TERMINATED(device->name) || device->prefix > 8 * device->ip.length ||
            (device->ip.length != 0 && device->ip.length != 4 && device->ip.length != 16))
            return false;
    return true;
}

/* Its length is right, which bounds its counts. */
static bool is_sound(const struct step *step)
{
    switch (step->type) {
    case STEP_INTRODUCE:
    case STEP_ADDRESS:
    case STEP_CROSSED:
    case STEP_HANDLES:
    case STEP_JOINED:
    case STEP_CHECKED:
    case STEP_STALLED:
    case STEP_NUDGE:
        return true;
    case STEP_INTERFACES:
        return step->interfaces.token && step->interfaces.offer.count <= OFFER_MAX &&
               is_sound_offer(&step->interfaces.offer);
    case STEP_JOIN:
        return step->join.index < LINKS_MAX &&
               (step->join.source.length == 4 || step->join.source.length == 16);
    case STEP_HELLO:
        return IS_TERMINATED(step->hello.name) && step->hello.rma <= RMA_SERVED &&
               step->hello.unexpected_limit >= UNEXPECTED_LIMIT_MIN;
    case STEP_OFFER:
        return step->offer.count <= OFFER_MAX && is_sound_offer(&step->offer);
    case STEP_LINK:
        return IS_TERMINATED(step->link.version) && step->link.address_length > 0 &&
               step->link.address_length <= PROVIDER_ADDRESS_MAX;
    case STEP_UNABLE:
    case STEP_RELINK:
    case STEP_ABORT:
        return IS_TERMINATED(step->reason.text) && step->reason.status < 0 &&
               step->reason.status >= -ERRNO_MAX;
    default:
        return false;
    }
}

int step_parse(const void *bytes, size_t length, struct step *step)
{
    memset(step, 0, sizeof *step);
    memcpy(step, bytes, MIN(length, sizeof *step));
    if (length != step_length(step) || !is_sound(step))
        return fail(-EPROTO, "it sent a malformed handshake message");
    return 0;
}
