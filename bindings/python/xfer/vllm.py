"""vLLM's NIXL connectors, over xfer and with no NIXL installed. See xfer-frameworks(7).

The classes are vLLM's own and keep their names, because vLLM chooses checks and defaults by a connector's name.
Only the agent under them is replaced.
"""

import importlib

import vllm

from .compat import nixl

__all__ = ["NixlConnector", "NixlPullConnector"]

# The names below are private to vLLM, and have moved before.
RELEASES = ("0.32", "0.33", "0.34", "0.35", "0.36")
_CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1.nixl"
_REPLACEMENTS = {
    "NixlWrapper": nixl.nixl_agent,
    "nixl_agent_config": nixl.nixl_agent_config,
    "nixl_thread_sync_t": nixl.nixl_thread_sync_t,
    "nixlRemoteDisconnectError": nixl.nixlRemoteDisconnectError,
    "check_nixl_version": lambda _: None,  # an old NIXL may be installed, and plays no part
}

if ".".join(vllm.__version__.split(".")[:2]) not in RELEASES:
    raise ImportError(
        f"xfer.vllm knows vLLM {RELEASES[0]} to {RELEASES[-1]}, and this is {vllm.__version__}. "
        "Use NIXL's back end XFER instead; see xfer-frameworks(7)."
    )

vars(importlib.import_module(f"{_CONNECTORS}.base_worker")).update(_REPLACEMENTS)
NixlConnector = NixlPullConnector = importlib.import_module(_CONNECTORS).NixlPullConnector
