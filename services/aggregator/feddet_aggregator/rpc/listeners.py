"""The aggregator's ports."""

from collections.abc import Iterable
from contextlib import suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.registry import Collector

from feddet.errors import FeddetError
from feddet.wire.addresses import Address
from feddet.wire.certificates import Identity
from feddet.wire.transport import SERVER_OPTIONS, server_credentials

_TRIES_FOR_A_FREE_PAIR = 50
# Anyone may reach the enrolment port, so it gives them little to use up.
_ENROLMENT_OPTIONS = {
    "grpc.max_receive_message_length": 16 << 10,
    "grpc.max_concurrent_streams": 4,
    "grpc.max_connection_age_ms": 60_000,
    "grpc.max_connection_age_grace_ms": 10_000,
}


def bind(
    address: Address, own: Identity, authority: Identity
) -> tuple[grpc.aio.Server, grpc.aio.Server, Address]:
    """The members' server, the enrolment server, and the real address if the port was 0."""
    for _ in range(1 if address.port else _TRIES_FOR_A_FREE_PAIR):
        main = grpc.aio.server(options=list(SERVER_OPTIONS.items()))
        enrolment = grpc.aio.server(options=list((SERVER_OPTIONS | _ENROLMENT_OPTIONS).items()))
        with suppress(RuntimeError):
            port = main.add_secure_port(str(address), server_credentials(own, members_of=authority))
            bound = Address(address.host, port)
            anyone = server_credentials(own, members_of=None)
            enrolment.add_secure_port(str(bound.for_enrolment), anyone)
            return main, enrolment, bound
    raise FeddetError(f"cannot listen on {address} and the next port: is one in use? Set --listen")


async def start(server: grpc.aio.Server, services: Iterable[str]) -> None:
    """With health checks and reflection."""
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [f"feddet.v1.{service}" for service in services]
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME], server)
    await server.start()


def serve_metrics(address: Address, collector: Collector) -> Address:
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise FeddetError(f"cannot serve metrics on {address}: {error.strerror}") from None
    return Address(address.host, server.server_port)
