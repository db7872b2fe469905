#include "agent.h"
#include <algorithm>
#include <cerrno>
#include <cstdio>

namespace
{

constexpr int CLOSE_MS = 2000;

constexpr std::pair<const char *, const char * xfer_config::*> settings[] = {
    {"advertise", &xfer_config::advertise},
    {"devices", &xfer_config::devices},
    {"key", &xfer_config::key},
    {"log", &xfer_config::log},
    {"ports", &xfer_config::ports},
    {"provider_options", &xfer_config::provider_options},
    {"providers", &xfer_config::providers},
    {"require", &xfer_config::require},
    {"rma", &xfer_config::rma},
    {"topology", &xfer_config::topology},
};

xfer_peer_info query(xfer_peer *peer)
{
    xfer_peer_info info{};
    info.size = sizeof info;
    if (int error = xfer_peer_query(peer, &info))
        info.status = error;
    return info;
}

bool has_ended(xfer_peer *peer)
{
    int status = query(peer).status;
    return status && status != -EINPROGRESS;
}

} // namespace

nixl::Status report(int error, xfer_peer *peer)
{
    fprintf(stderr, "xfer: %s\n", xfer_error());
    if (error == -ESHUTDOWN || error == -ECONNRESET || (peer && has_ended(peer)))
        return nixl::REMOTE_DISCONNECT;
    return error == -EINVAL || error == -E2BIG ? nixl::INVALID_PARAMETER : nixl::BACKEND_ERROR;
}

nixl::Parameters Agent::default_parameters()
{
    nixl::Parameters parameters;
    for (auto &setting : settings)
        parameters[setting.first] = "";
    return parameters;
}

Agent *Agent::open(const std::string &name, const nixl::Parameters &parameters)
{
    auto *agent = new Agent;
    xfer_config config{};
    config.size = sizeof config;
    config.name = name.c_str();
    config.on_event = on_event;
    config.context = agent;
    for (auto &parameter : parameters) {
        auto is_named = [&](auto &setting) { return parameter.first == setting.first; };
        auto setting = std::find_if(std::begin(settings), std::end(settings), is_named);
        /* Only a warning, since programs pass every back end the parameters of UCX's. */
        if (setting == std::end(settings))
            fprintf(stderr, "xfer: the XFER back end has no parameter \"%s\"\n", parameter.first.c_str());
        else if (!parameter.second.empty())
            config.*setting->second = parameter.second.c_str();
    }

    int error;
    agent->own_address.resize(XFER_ADDRESS_SIZE);
    if ((error = xfer_agent_open(&config, &agent->handle)) ||
        (error = xfer_set_handler(agent->handle, 0, on_message, agent)) ||
        (error = xfer_agent_address(agent->handle, agent->own_address.data())))
        report(error);
    else if (agent->add(name, agent->own_address) == nixl::SUCCESS)
        return agent;
    agent->close();
    return nullptr;
}

void Agent::close()
{
    /* An agent that stays open may still run its callbacks. */
    if (!handle || xfer_agent_close(handle, XFER_FORCE, CLOSE_MS) != -EBUSY)
        delete this;
}

nixl::Status Agent::add(const std::string &name, const std::string &address)
{
    close_ended_peers();
    std::lock_guard guard(remotes_lock);
    auto known = remotes.find(name);
    xfer_peer *peer = nullptr;
    if (known != remotes.end() && known->second.address == address && !has_ended(known->second.peer))
        peer = known->second.peer;
    else if (int error = xfer_connect_address(handle, address.data(), address.size(), 0, &peer))
        return report(error);
    remotes[name] = {address, peer, true};
    return nixl::SUCCESS;
}

nixl::Status Agent::wait_for(const std::string &name)
{
    std::unique_lock guard(remotes_lock);
    auto known = remotes.find(name);
    if (known == remotes.end())
        return nixl::NOT_FOUND;
    Remote remote = known->second;
    guard.unlock();

    /* As a request, whose deadline is XFER_PEER_TIMEOUT. */
    xfer_request *request;
    xfer_result again{};
    again.size = sizeof again;
    int error;
    if ((error = xfer_connect_address_start(handle, remote.address.data(), XFER_ADDRESS_SIZE, nullptr,
                                            &request)) ||
        (error = xfer_wait(request, XFER_FOREVER, &again)))
        return report(error, remote.peer);
    xfer_peer_close(again.peer, XFER_ABORT, 0); /* undoes this connect alone */
    return again.peer == remote.peer ? nixl::SUCCESS : nixl::REMOTE_DISCONNECT;
}

/* A live connection stays. It carries both directions, and in NIXL the other agent can go on reaching ours
 * after we have removed it. */
void Agent::remove(const std::string &name)
{
    std::unique_lock guard(remotes_lock);
    if (auto known = remotes.find(name); known != remotes.end())
        known->second.added = false;
    guard.unlock();
    has_peers_to_close = true;
    close_ended_peers();
}

xfer_peer *Agent::find(const std::string &name)
{
    std::lock_guard guard(remotes_lock);
    auto known = remotes.find(name);
    return known == remotes.end() ? nullptr : known->second.peer;
}

void Agent::on_event(void *context, const xfer_event *event)
{
    auto *agent = static_cast<Agent *>(context);
    if (event->type != XFER_EVENT_CLOSED)
        return;
    std::lock_guard guard(agent->inbox_lock);
    agent->ended.push_back(event->peer);
    agent->has_peers_to_close = true;
}

/* A peer that NIXL still knows stays open, so that its next transfer can say why it ended. */
void Agent::close_ended_peers()
{
    if (!has_peers_to_close.exchange(false))
        return;
    std::vector<xfer_peer *> peers, kept;
    std::unique_lock inbox_guard(inbox_lock);
    peers.swap(ended);
    inbox_guard.unlock();

    std::lock_guard guard(remotes_lock);
    for (xfer_peer *peer : peers) {
        auto has_peer = [&](auto &entry) { return entry.second.peer == peer; };
        auto known = std::find_if(remotes.begin(), remotes.end(), has_peer);
        if ((known != remotes.end() && known->second.added) || xfer_peer_close(peer, XFER_ABORT, 0) == -EBUSY)
            kept.push_back(peer);
        else if (known != remotes.end())
            remotes.erase(known);
    }
    inbox_guard.lock();
    ended.insert(ended.end(), kept.begin(), kept.end());
}

nixl::Status Agent::notify(const std::string &name, const std::string &message)
{
    xfer_peer *peer = find(name);
    if (!peer)
        return nixl::NOT_FOUND;
    auto *copy = new std::string(message);
    xfer_options options{};
    options.size = sizeof options;
    options.flags = XFER_HOST_MEMORY;
    options.on_end = [](void *sent, const xfer_result *) { delete static_cast<std::string *>(sent); };
    options.context = copy;
    int error = xfer_send(peer, 0, copy->data(), copy->size(), &options, nullptr);
    if (!error)
        return nixl::SUCCESS;
    delete copy;
    return report(error, peer);
}

/* A handler takes each notification at once, so a target that never asks for them stalls no transfer. */
void Agent::on_message(void *context, const xfer_result *message)
{
    auto *agent = static_cast<Agent *>(context);
    const char *sender = message->status ? nullptr : query(message->peer).name;
    if (!sender)
        return;
    auto *data = static_cast<const char *>(message->data);
    std::lock_guard guard(agent->inbox_lock);
    agent->inbox.emplace_back(sender, std::string(data, data + message->length));
}

void Agent::take_notifications(nixl::Notifications &notifications)
{
    xfer_progress(handle, 0);
    close_ended_peers();
    std::lock_guard guard(inbox_lock);
    std::move(inbox.begin(), inbox.end(), std::back_inserter(notifications));
    inbox.clear();
}
