"""What Python adds to xfer: to a call, to a round trip under asyncio, to Ctrl-C and to an idle process.

    python_calls.py ROUND_TRIP [ROUNDS]

ROUND_TRIP is the program test/bench/round_trip, which makes the same calls in C. All traffic is on loopback.
"""

import asyncio
import multiprocessing
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time

import xfer

SAMPLE, SAMPLES = 1000, 200
TRIPS = 2000
PATIENCE = 60
spawn = multiprocessing.get_context("spawn")


def fastest_ns(sample):
    def timed():
        start = time.perf_counter_ns()
        sample()
        return time.perf_counter_ns() - start

    return min(timed() for _ in range(SAMPLES)) / SAMPLE


def call_costs(round_trip):
    """Both ends are on one thread, as in the C program. The Python figure includes the interpreter's loop."""
    with xfer.Agent(providers="shm", manual=True) as a, xfer.Agent(providers="shm", manual=True) as b:
        to_b = a.connect(b.address, wait=False)
        greeting, _ = b.recv(), to_b.send(b"")
        for _ in range(PATIENCE * 1000):
            if greeting.done():
                break
            a.progress(0.001)
        to_a, sent, received = greeting.wait(0).peer, b"12345678", bytearray(8)
        mine, target = a.allocate(8), b.allocate(8)
        theirs = to_b.import_region(target.key)
        first = theirs.get(mine)
        for _ in range(PATIENCE * 1000):
            if first.done():
                break
            b.progress(0.001)

        def messages():
            for sender, receiver in [(to_b, to_a), (to_a, to_b)] * SAMPLE:
                receive = receiver.recv(received, 0)
                sender.send(sent, 0).wait()
                receive.wait()

        def gets():
            for _ in range(SAMPLE):
                theirs.get(mine).wait()

        for name, sample, calls in [("message", messages, 8), ("get", gets, 2)]:
            command = [round_trip, "shm", name, str(SAMPLE * SAMPLES)]
            in_c, in_python = float(subprocess.check_output(command).split()[0]), fastest_ns(sample)
            added = (in_python - in_c) / calls
            print(
                f"{name}, {calls} calls: {in_c:.0f} ns in C, {in_python:.0f} in Python, {added:.0f} added to each"
            )
        assert received == sent
        a.close(abort=True)


async def time_trips(send, receive):
    times = []
    for number in range(TRIPS):
        start, word = time.perf_counter_ns(), number.to_bytes(8)
        await send(word)
        assert await receive() == word
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / 1000


async def echo(send, receive):
    for _ in range(TRIPS):
        await send(await receive())


async def over_streams(talk, end):
    reader, writer = await asyncio.open_connection(sock=end)

    async def send(word):
        writer.write(word)
        await writer.drain()

    try:
        return await talk(send, lambda: reader.readexactly(8))
    finally:
        writer.close()


async def over_xfer(talk, provider, end):
    async with xfer.Agent(providers=provider) as agent:
        end.sendall(agent.address)
        peer = await agent.connect_async(end.recv(len(agent.address), socket.MSG_WAITALL))

        async def receive():
            return (await peer.recv()).data

        return await talk(peer.send, receive)


def run_side(talk, way, end):
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    work = over_streams(talk, end) if way == "streams" else over_xfer(talk, way, end)
    return asyncio.run(asyncio.wait_for(work, PATIENCE))


def round_trip_us(way):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as end,
    ):
        with server.accept()[0] as other_end:
            other = spawn.Process(target=run_side, args=(echo, way, other_end))
            other.start()
        median = run_side(time_trips, way, end)
    other.join()
    return median


def round_trips(rounds):
    ways = ["streams", "shm", "tcp"]
    figures = [[round_trip_us(way) for way in ways] for _ in range(rounds)]
    for way, column in zip(ways, zip(*figures, strict=True), strict=True):
        name = "asyncio's TCP streams" if way == "streams" else f"xfer over {way}"
        middle = statistics.median(column)
        print(f"8-byte asyncio round trip, {name}: {middle:.1f} us ({min(column):.1f} to {max(column):.1f})")


def interruptions(agent):
    def interrupt():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sent, delays, moments = [], [], random.Random(0)
    for _ in range(40):
        try:
            threading.Timer(moments.uniform(0.01, 0.06), interrupt).start()
            agent.recv().wait(PATIENCE)
        except KeyboardInterrupt:
            delays.append((time.perf_counter() - sent[-1]) * 1000)
    print(f"Ctrl-C in a wait: {statistics.median(delays):.0f} ms, at most {max(delays):.0f} of {len(delays)}")


def idleness(agent):
    async def awaiting():
        await asyncio.wait([asyncio.ensure_future(agent.recv())], timeout=2)

    for name, idle in [
        ("in time.sleep", lambda: time.sleep(2)),
        ("awaiting a receive", lambda: asyncio.run(awaiting())),
        ("waiting for a receive", lambda: agent.recv(deadline=2).exception()),
    ]:
        start = time.process_time()
        idle()
        print(f"an idle process {name}: {(time.process_time() - start) / 2:.2%} of a core")


def main():
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    os.environ["XFER_DEVICES"] = "lo"
    print("Python")
    call_costs(sys.argv[1])
    round_trips(int(sys.argv[2]) if sys.argv[2:] else 3)
    with xfer.Agent(providers="shm") as agent, agent.connect(agent.address):
        interruptions(agent)
        idleness(agent)


if __name__ == "__main__":
    main()
