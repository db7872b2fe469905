/* NIXL's back-end calls: a registration is a region, its public data is the key, and a transfer is a batch.
 */
#include "agent.h"
#include "exports.h"
#include <cerrno>
#include <cstdio>
#include <set>

struct nixl::Metadata {
    xfer_region *region;
    uintptr_t address;
};

/* It holds handles and no Metadata, which NIXL may unload before it releases the transfer. */
struct nixl::Transfer {
    std::vector<xfer_entry> entries;
    xfer_peer *peer;
    xfer_request *request = nullptr;
    Status status = SUCCESS;
};

namespace
{

using namespace nixl;

/* How long a release or a deregistration waits for memory to be out of use. */
constexpr int PATIENCE_MS = 30000;

xfer_region_info query(xfer_region *region)
{
    xfer_region_info info{};
    info.size = sizeof info;
    xfer_region_query(region, &info);
    return info;
}

std::vector<Memory> supported_memories()
{
    return {DRAM, VRAM};
}

/* Never destroyed, since an agent may outlive this library's destructors at exit. */
struct Backends {
    std::mutex lock;
    std::set<Backend *> open;
} &backends = *new Backends;

struct XferBackend final : Backend {
    Agent *agent;

    XferBackend(const EngineOptions &options, Agent *agent) : Backend(options), agent(agent)
    {
        std::lock_guard guard(backends.lock);
        backends.open.insert(this);
    }
    ~XferBackend() override
    {
        std::unique_lock guard(backends.lock);
        backends.open.erase(this);
        guard.unlock();
        agent->close();
    }

    bool supports_remote() const override
    {
        return true;
    }
    bool supports_local() const override
    {
        return true;
    }
    bool supports_notifications() const override
    {
        return true;
    }
    std::vector<Memory> memories() const override
    {
        return supported_memories();
    }

    Status connection_info(std::string &info) override
    {
        info = agent->own_address;
        return SUCCESS;
    }
    Status load_connection_info(const std::string &name, const std::string &info) override
    {
        return agent->add(name, info);
    }
    Status connect(const std::string &name) override
    {
        /* NIXL connects each new agent to itself, which few go on to need. */
        return name == agent_name ? SUCCESS : agent->wait_for(name);
    }
    Status disconnect(const std::string &name) override
    {
        agent->remove(name);
        return SUCCESS;
    }
    Status notify(const std::string &name, const std::string &message) override
    {
        return agent->notify(name, message);
    }
    Status take_notifications(Notifications &notifications) override
    {
        agent->take_notifications(notifications);
        return SUCCESS;
    }

    Status register_memory(const Registration &range, const Memory &memory, Metadata *&local) override
    {
        xfer_region *region;
        auto *address = reinterpret_cast<void *>(range.address);
        if (int error = xfer_register(agent->handle, address, range.length, nullptr, &region))
            return report(error);
        /* The CPU would crash on GPU memory that xfer took for the host's. */
        if (memory == VRAM && query(region).memory == XFER_MEMORY_HOST) {
            xfer_region_close(region, 0);
            fprintf(stderr, "xfer: no GPU driver that xfer loaded knows the VRAM at %p; see xfer_info\n",
                    address);
            return BACKEND_ERROR;
        }
        local = new Metadata{region, range.address};
        return SUCCESS;
    }

    Status deregister_memory(Metadata *local) override
    {
        int error = xfer_region_close(local->region, PATIENCE_MS);
        if (error == -EBUSY)
            error = xfer_region_abort(local->region);
        delete local;
        return error && error != -ECHILD ? report(error) : SUCCESS;
    }

    Status public_data(const Metadata *local, std::string &data) override
    {
        xfer_region_info info = query(local->region);
        data.assign(std::begin(info.key), std::end(info.key));
        return SUCCESS;
    }

    Status load_remote(const Registration &range, const Memory &, const std::string &name,
                       Metadata *&remote) override
    {
        xfer_peer *peer = agent->find(name);
        xfer_region *region;
        if (!peer)
            return NOT_FOUND;
        if (int error = xfer_region_import(peer, range.public_data.data(), range.public_data.size(), &region))
            return report(error, peer);
        remote = new Metadata{region, range.address};
        return SUCCESS;
    }

    Status load_local(Metadata *local, Metadata *&remote) override
    {
        Registration range{};
        range.address = local->address;
        public_data(local, range.public_data);
        return load_remote(range, DRAM, agent_name, remote);
    }

    Status unload(Metadata *remote) override
    {
        xfer_region_close(remote->region, 0);
        delete remote;
        return SUCCESS;
    }

    Status prepare(const Operation &, const Descriptors &local, const Descriptors &remote,
                   const std::string &name, Transfer *&transfer, const TransferOptions *) override
    {
        std::vector<xfer_entry> entries;
        entries.reserve(local.items.size());
        for (size_t i = 0; i < local.items.size(); i++) {
            const Descriptor &mine = local.items[i], &theirs = remote.items[i];
            entries.push_back({mine.metadata->region, mine.address - mine.metadata->address,
                               theirs.metadata->region, theirs.address - theirs.metadata->address,
                               mine.length});
        }
        transfer = new Transfer{std::move(entries), agent->find(name)};
        return SUCCESS;
    }

    Status post(const Operation &operation, const Descriptors &, const Descriptors &, const std::string &,
                Transfer *&transfer, const TransferOptions *given) override
    {
        xfer_options options{};
        options.size = sizeof options;
        if (given && given->has_notification) {
            options.notice = given->notification.data();
            options.notice_length = given->notification.size();
        }
        if (int error = xfer_batch(operation == READ ? XFER_READ : XFER_WRITE, transfer->entries.data(),
                                   transfer->entries.size(), &options, &transfer->request))
            return transfer->status = report(error, transfer->peer);
        transfer->status = IN_PROGRESS;
        return check(transfer);
    }

    Status check(Transfer *transfer) override
    {
        if (transfer->status != IN_PROGRESS)
            return transfer->status;
        int error = xfer_wait(transfer->request, 0, nullptr);
        if (error != -EINPROGRESS)
            transfer->status = error ? report(error, transfer->peer) : SUCCESS;
        return transfer->status;
    }

    Status release(Transfer *transfer) override
    {
        if (transfer->status == IN_PROGRESS) {
            xfer_cancel(transfer->request);
            if (xfer_wait(transfer->request, PATIENCE_MS, nullptr) == -EINPROGRESS)
                return report(-EINPROGRESS); /* NIXL keeps the transfer, to be released again */
        }
        delete transfer;
        return SUCCESS;
    }
};

Backend *create(const EngineOptions *options)
{
    Agent *agent = Agent::open(options->agent_name, *options->parameters);
    return agent ? new XferBackend(*options, agent) : nullptr;
}

void destroy(Backend *backend)
{
    delete backend;
}

} // namespace

void *xfer_nixl_plugin()
{
    static Plugin plugin = {1,
                            create,
                            destroy,
                            [] { return "XFER"; },
                            xfer_version,
                            Agent::default_parameters,
                            supported_memories};
    return &plugin;
}

int xfer_nixl_list_counters(const char *name, void (*visit)(void *, const xfer_counter *), void *context)
{
    std::lock_guard guard(backends.lock);
    for (Backend *backend : backends.open)
        if (backend->agent_name == name)
            return xfer_list_counters(static_cast<XferBackend *>(backend)->agent->handle, nullptr, visit,
                                      context);
    return -ENOENT;
}
