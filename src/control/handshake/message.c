/* Builds, measures and validates control messages. */
#include "control/handshake/message.h"
#include "control/control.h"
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define ERRNO_MAX 4095

static const char magic[4] = {'x', 'f', 'e', 'r'};

struct greeting greeting_make(const struct settings *settings, const struct agent_address *agent)
{
    enum greeting_key key = settings->key_mode != KEY_SET                ? GREETING_NO_KEY
                            : !agent || settings->required & REQUIRE_KEY ? GREETING_NEEDS_KEY
                                                                         : GREETING_HAS_KEY;
    struct greeting greeting = {.version = WIRE_VERSION,
                                .purpose = agent ? PURPOSE_DIAL : PURPOSE_RESOLVE,
                                .key = (uint8_t)key,
                                .incarnation = agent ? agent->incarnation : 0};
    memcpy(greeting.magic, magic, sizeof magic);
    randombytes_buf(greeting.nonce, sizeof greeting.nonce);
    return greeting;
}

bool greeting_begins(const void *bytes, size_t length)
{
    return memcmp(bytes, magic, MIN(length, sizeof magic)) == 0;
}

bool greetings_use_key(const struct greeting *ours, const struct greeting *theirs)
{
    return ours->key == GREETING_NEEDS_KEY || theirs->key == GREETING_NEEDS_KEY;
}

int greeting_check(const struct greeting *ours, const struct greeting *theirs, bool is_client)
{
    if (is_client && ours->purpose == PURPOSE_RESOLVE && theirs->purpose != ours->purpose)
        return fail(-EBADMSG, "it is an agent's own port, not one from xfer_listen");
    if (theirs->purpose != ours->purpose || theirs->incarnation != ours->incarnation)
        return fail(-EBADMSG, is_client ? "another agent listens there now"
                                        : "it is looking for another agent or listener");
    if (theirs->version != ours->version)
        return fail(-EPROTO, "it speaks version %u of xfer's protocol, and this agent version %u",
                    theirs->version, ours->version);
    if (!greetings_use_key(ours, theirs) || (ours->key && theirs->key))
        return 0;
    if (ours->purpose == PURPOSE_DIAL)
        return fail(-EACCES, ours->key
                                 ? "this agent requires a key (XFER_REQUIRE), and the other has none"
                                 : "it requires a key (XFER_REQUIRE), and this agent has none (XFER_KEY)");
    if (ours->key)
        return fail(-EACCES, is_client ? "this agent has a key (XFER_KEY), and the listener has none"
                                       : "it has no key (XFER_KEY)");
    return fail(-EACCES, is_client ? "the listener needs a key (XFER_KEY), and this agent has none"
                                   : "it has a key (XFER_KEY), and this agent has none");
}

struct control_message control_message_of_error(enum control_message_type type, int status)
{
    struct control_message message = {.type = type, .reason.status = status};
    snprintf(message.reason.text, sizeof message.reason.text, "%s", xfer_error());
    return message;
}

size_t control_message_length(const struct control_message *message)
{
    switch (message->type) {
    case CTL_RESOLVE:
        return sizeof message->type + sizeof message->host;
    case CTL_ADDRESS:
        return sizeof message->type + sizeof message->address;
    case CTL_FOLDERS:
        return sizeof message->type + sizeof message->folders;
    case CTL_FOLDER:
        return sizeof message->type + sizeof message->folder;
    case CTL_HELLO:
        return sizeof message->type + sizeof message->hello;
    case CTL_PROPOSAL:
        return offsetof(struct control_message, candidates.devices) +
               message->candidates.count * sizeof *message->candidates.devices;
    case CTL_INTERFACES:
        return offsetof(struct control_message, interfaces.candidates.devices) +
               message->interfaces.candidates.count * sizeof *message->candidates.devices;
    case CTL_JOIN:
    case CTL_STREAM:
        return offsetof(struct control_message, join.source) + sizeof message->join.source;
    case CTL_CHECKED:
        return sizeof message->type + sizeof message->checked;
    case CTL_LINK:
    case CTL_LATE_LINK:
        return offsetof(struct control_message, link.address) + message->link.address_length;
    case CTL_REJECT:
    case CTL_RELINK:
    case CTL_ABORT:
        return sizeof message->type + sizeof message->reason;
    default:
        return sizeof message->type;
    }
}

#define IS_TERMINATED(text) (memchr(text, '\0', sizeof(text)) != NULL)

static bool are_valid_candidates(const struct candidates *candidates)
{
    for (const struct candidate *device = candidates->devices;
         device < candidates->devices + candidates->count; device++)
        if (!IS_TERMINATED(device->name) || device->prefix > 8 * device->ip.length ||
            (device->ip.length != 0 && device->ip.length != 4 && device->ip.length != 16))
            return false;
    return true;
}

static bool are_valid_providers(const struct provider_set *providers)
{
    for (size_t i = 0; i < PROVIDERS_MAX; i++)
        if (!IS_TERMINATED(providers->at[i].name))
            return false;
    return true;
}

/* The caller has checked the message's length. */
static bool is_valid(const struct control_message *message)
{
    switch (message->type) {
    case CTL_RESOLVE:
    case CTL_ADDRESS:
    case CTL_COLLISION:
    case CTL_FDS:
    case CTL_JOINED:
    case CTL_CHECKED:
    case CTL_STALLED:
    case CTL_NUDGE:
    case CTL_STREAM:
    case CTL_FOLDER:
        return true;
    case CTL_FOLDERS:
        return message->folders.count <= FOLDERS_MAX;
    case CTL_INTERFACES:
        return message->interfaces.token && message->interfaces.candidates.count <= CANDIDATES_MAX &&
               are_valid_candidates(&message->interfaces.candidates);
    case CTL_JOIN:
        return message->join.index < LINKS_MAX &&
               (message->join.source.length == 4 || message->join.source.length == 16);
    case CTL_HELLO:
        return IS_TERMINATED(message->hello.name) && message->hello.rma <= RMA_SERVED &&
               message->hello.unexpected_limit >= UNEXPECTED_LIMIT_MIN &&
               are_valid_providers(&message->hello.providers);
    case CTL_PROPOSAL:
        return message->candidates.count <= CANDIDATES_MAX && are_valid_candidates(&message->candidates);
    case CTL_LATE_LINK:
        return message->link.index < LINKS_MAX && message->link.address_length <= PROVIDER_ADDRESS_MAX;
    case CTL_LINK:
        return IS_TERMINATED(message->link.version) && message->link.address_length > 0 &&
               message->link.address_length <= PROVIDER_ADDRESS_MAX;
    case CTL_REJECT:
    case CTL_RELINK:
    case CTL_ABORT:
        return IS_TERMINATED(message->reason.text) && message->reason.status < 0 &&
               message->reason.status >= -ERRNO_MAX;
    default:
        return false;
    }
}

int control_message_parse(const void *bytes, size_t length, struct control_message *message)
{
    memset(message, 0, sizeof *message);
    memcpy(message, bytes, MIN(length, sizeof *message));
    if (length != control_message_length(message) || !is_valid(message))
        return fail(-EPROTO, "it sent a malformed handshake message");
    return 0;
}
