import os

import pytest

import xfer

os.environ.update(XFER_DEVICES="lo", UCX_NET_DEVICES="lo")

pytest.register_assert_rewrite("support")
from support import PATIENCE, Child, Pair


@pytest.fixture(params=os.environ.get("TEST_PROVIDERS", "shm,tcp").split(","))
def provider(request):
    return request.param


@pytest.fixture
def open_agent():
    agents = []

    def open_one(name=None, **settings):
        agents.append(xfer.Agent(name, **settings))
        return agents[-1]

    yield open_one
    for agent in agents:
        agent.close(abort=True)


@pytest.fixture
def pair(open_agent, provider):
    a, b = open_agent("a", providers=provider), open_agent("b", providers=provider)
    connected = Pair(a, b, a.connect(b.address, PATIENCE), b.accept(PATIENCE))
    assert connected.to_b.info().provider == provider
    return connected


@pytest.fixture
def child():
    children = []

    def start(source, *arguments, **variables):
        children.append(Child(source, *arguments, **variables))
        return children[-1]

    yield start
    for each in children:
        each.end()
