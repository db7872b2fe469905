"""The interfaces of other transfer libraries, over xfer. See xfer-compat(7).

    from xfer.compat.nixl import nixl_agent            # for nixl._api
    from xfer.compat.mooncake import TransferEngine    # for mooncake.engine
    from xfer.compat.yuanrong import TransferEngine    # for yr.datasystem
    from xfer.compat import ucp, ucxx

`python -m xfer.compat SCRIPT` runs a program with its own imports.
"""
