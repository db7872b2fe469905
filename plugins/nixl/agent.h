/* The xfer agent behind one NIXL agent: its settings, its peers by NIXL's names, and its notifications. */
#pragma once

#include "abi.h"
#include <atomic>
#include <memory>
#include <xfer.h>

/* Prints xfer's sentence, for which NIXL's statuses have no room, and translates the error. */
nixl::Status report(int error, xfer_peer *peer = nullptr);

class Agent
{
  public:
    static nixl::Parameters default_parameters();
    /* Gives nullptr after a failure, which it reports. */
    static Agent *open(const std::string &name, const nixl::Parameters &parameters);
    void close();

    nixl::Status add(const std::string &name, const std::string &address);
    nixl::Status wait_for(const std::string &name);
    void remove(const std::string &name);
    xfer_peer *find(const std::string &name);

    nixl::Status notify(const std::string &name, const std::string &message);
    void take_notifications(nixl::Notifications &notifications);

    xfer_agent *handle = nullptr;
    std::string own_address;

  private:
    struct Remote {
        std::string address;
        xfer_peer *peer;
        bool added;
    };

    static void on_event(void *context, const xfer_event *event);
    static void on_message(void *context, const xfer_result *message);
    void close_ended_peers();

    std::mutex remotes_lock;
    std::unordered_map<std::string, Remote> remotes;

    /* Callbacks take this lock, so it is never held across a call of xfer. */
    std::mutex inbox_lock;
    nixl::Notifications inbox;
    std::vector<xfer_peer *> ended;
    std::atomic<bool> has_peers_to_close = false;
};
