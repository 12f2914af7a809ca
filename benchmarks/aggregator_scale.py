"""A real aggregator under load from clients that do not train. Linux only.

Run from the project's root, for example:

    python -m benchmarks.aggregator_scale --clients 32 --megabytes 166 --rounds 2

All stay connected, and up to 32 move tensors at once. They push the same tensors and keep nothing
that they pull, so that many fit in this one process. This measures the aggregator's memory and CPU;
benchmarks.overhead times rounds with whole clients.
"""

import argparse
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from feddet.tensors.files import to_bytes
from feddet.v1 import federation_pb2 as pb
from feddet.wire.transport import allow_many_connections
from tests.support.scripted import ScriptedMember, ScriptedRun, partition

AT_ONCE = 32


def measure(folder: Path, clients: int, megabytes: float, rounds: int, strategy: str) -> None:
    partitions = [partition(number, examples=16) for number in range(clients)]
    settings = {"rounds": rounds, "strategy.name": strategy}
    with ScriptedRun(folder, partitions, settings, megabytes) as run:
        aggregator = psutil.Process(run.aggregator().pid)
        members = [run.member(name) for name in run.clients]
        content = to_bytes(members[0].update(1))
        header = members[0].header(1, content)
        artifacts = {pb.ARTIFACT_WEIGHTS: -1} | (
            {pb.ARTIFACT_CORRECTION: 0} if run.manifest.config.strategy.name == "scaffold" else {}
        )

        def take_part(member: ScriptedMember, number: int) -> None:
            for artifact, lag in artifacts.items():
                request = pb.PullRequest(artifact=artifact, round=number + lag)
                for _ in member.connection.stub.Pull(request):
                    pass
            own = pb.UpdateHeader()
            own.CopyFrom(header)
            own.client, own.round = member.name, number
            member.connection.push(own, content)

        started, cpu_before = time.monotonic(), cpu_seconds(aggregator)
        own_cpu_before = time.process_time()
        movers = run.enter_context(ThreadPoolExecutor(AT_ONCE))

        # This process is the evaluator too, and reads the gauges while the aggregator waits for it.
        evaluator = run.evaluator_by_hand()
        for number in range(1, rounds + 1):
            list(movers.map(lambda m: take_part(m, m.task(timeout=900).round), members))
            evaluator.task(timeout=900)
            if number % max(1, rounds // 5) == 0:
                print(f"round {number}: {gauges(aggregator)}")
            cpu = cpu_seconds(aggregator) - cpu_before
            evaluator.submit_scores(number)

        results = run.wait_until_finished().rounds
        assert all(len(result.clients) == clients for result in results)
        median = statistics.median(result.seconds for result in results)
        print(
            f"{time.monotonic() - started:.0f} s in all; a round takes {median:.2f} s (median), "
            f"{cpu / rounds:.2f} s of the aggregator's CPU, and "
            f"{(time.process_time() - own_cpu_before) / rounds:.2f} s of all the clients'"
        )


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def gauges(process: psutil.Process) -> str:
    status = Path(f"/proc/{process.pid}/status").read_text()
    now, peak = (int(re.search(rf"{key}:\s*(\d+)", status)[1]) for key in ("VmRSS", "VmHWM"))
    return f"{now * 1024e-6:.0f} MB, peak {peak * 1024e-6:.0f} MB, {process.num_fds()} open files"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=2)
    parser.add_argument("--megabytes", type=float, default=12.6)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--strategy", choices=["fedavg", "scaffold"], default="fedavg")
    allow_many_connections()
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), **vars(parser.parse_args()))
