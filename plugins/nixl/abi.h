/* The binary layout of NIXL's back-end interface, releases 1.0 to 1.5. No wheel of NIXL has its headers.
 * Only the order and the types of fields and virtual functions matter, so the names are ours. */
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

static_assert(_GLIBCXX_USE_CXX11_ABI, "NIXL uses libstdc++ with its current std::string");

namespace nixl
{

enum Memory { DRAM, VRAM };
enum Operation { READ, WRITE };
enum Status {
    IN_PROGRESS = 1,
    SUCCESS = 0,
    INVALID_PARAMETER = -2,
    BACKEND_ERROR = -3,
    NOT_FOUND = -4,
    NOT_SUPPORTED = -9,
    REMOTE_DISCONNECT = -10, /* makes the engines above NIXL connect anew */
};

using Parameters = std::unordered_map<std::string, std::string>;
using Notifications = std::vector<std::pair<std::string, std::string>>; /* sender, message */

/* NIXL only stores pointers to these two, and hands them back. */
struct Metadata;
struct Transfer;

struct Range {
    uintptr_t address;
    size_t length;
    uint64_t device;
};

struct Registration : Range {
    std::string public_data;
};

struct Descriptor : Range {
    Metadata *metadata;
};

struct Descriptors {
    void *vtable;
    Memory memory;
    std::vector<Descriptor> items;
};

struct TransferOptions {
    std::string notification;
    bool has_notification;
};

/* Further fields ask for threads and locking, which an agent of xfer always has. */
struct EngineOptions {
    std::string agent_name, type;
    const Parameters *parameters;
};

class Backend
{
  public:
    explicit Backend(const EngineOptions &options)
        : type(options.type), parameters(*options.parameters), agent_name(options.agent_name)
    {
    }
    virtual ~Backend() = default;

    virtual bool supports_remote() const = 0;
    virtual bool supports_local() const = 0;
    virtual bool supports_notifications() const = 0;
    virtual std::vector<Memory> memories() const = 0;
    virtual Status register_memory(const Registration &range, const Memory &memory, Metadata *&local) = 0;
    virtual Status deregister_memory(Metadata *local) = 0;
    virtual Status connect(const std::string &name) = 0;
    virtual Status disconnect(const std::string &name) = 0;
    virtual Status unload(Metadata *remote) = 0;
    virtual Status prepare(const Operation &operation, const Descriptors &local, const Descriptors &remote,
                           const std::string &name, Transfer *&transfer, const TransferOptions *options) = 0;
    virtual Status post(const Operation &operation, const Descriptors &local, const Descriptors &remote,
                        const std::string &name, Transfer *&transfer, const TransferOptions *options) = 0;
    virtual Status check(Transfer *transfer) = 0;
    virtual Status release(Transfer *transfer) = 0;
    /* The calls that we lack leave their arguments undeclared. */
    virtual Status prepare_remote_view()
    {
        return NOT_SUPPORTED;
    }
    virtual Status prepare_local_view()
    {
        return NOT_SUPPORTED;
    }
    virtual void release_view()
    {
    }
    virtual Status public_data(const Metadata *local, std::string &data) = 0;
    virtual Status connection_info(std::string &info) = 0;
    virtual Status load_connection_info(const std::string &name, const std::string &info) = 0;
    virtual Status load_remote(const Registration &range, const Memory &memory, const std::string &name,
                               Metadata *&remote) = 0;
    virtual Status load_local(Metadata *local, Metadata *&remote) = 0;
    virtual Status take_notifications(Notifications &notifications) = 0;
    virtual Status notify(const std::string &name, const std::string &message) = 0;
    virtual Status query_memory()
    {
        return NOT_SUPPORTED;
    }
    virtual Status estimate_cost()
    {
        return NOT_SUPPORTED;
    }

    /* NIXL reads these directly. */
    std::string type;
    Parameters parameters;
    std::vector<char> telemetry_events; /* stays empty, so the type of its elements is of no matter */
    std::mutex telemetry_lock;
    bool failed = false;
    const std::string agent_name;
    bool telemetry = false;
};

struct Plugin {
    int version; /* has always been 1, whatever changed */
    Backend *(*create)(const EngineOptions *options);
    void (*destroy)(Backend *backend);
    const char *(*name)();
    const char *(*release)();
    Parameters (*parameters)();
    std::vector<Memory> (*memories)();
};

} // namespace nixl
