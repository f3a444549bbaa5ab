"""The controller process. Every replica watches and serves; only the leader writes."""

from gpu_control_plane.api.names import CONTROLLER
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers import (
    access,
    claims,
    history,
    metrics,
    nodes,
    notices,
    pod_cards,
    pools,
    repairs,
    tolerations,
)
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.pki import self_signed
from gpu_control_plane.runtime.authorizer import Authorizer
from gpu_control_plane.runtime.heap import keep_trimmed
from gpu_control_plane.runtime.manager import Manager
from gpu_control_plane.runtime.server import Address, metrics_route

CONTROLLERS = (
    access.AccessController,
    nodes.NodeController,
    claims.ClaimsController,
    notices.NoticeController,
    history.HistoryController,
    pod_cards.PodCardsController,
    pools.PoolController,
    repairs.RepairController,
    tolerations.TolerationController,
)


async def run_controller(
    client: Client,
    *,
    settings: Settings,
    namespace: str,
    address: Address,
    leader_elect: bool,
    secure_metrics: bool,
) -> None:
    manager = Manager(client, CONTROLLER, namespace, may_lag=True)
    manager.elect_leader(enabled=leader_elect)
    manager.add(keep_trimmed)
    for controller in CONTROLLERS:
        controller(manager, settings)
    lines = metrics.InventoryMetrics(manager, settings).lines
    manager.serve(
        address,
        metrics_route(lines, Authorizer(client) if secure_metrics else None),
        tls=self_signed(CONTROLLER) if secure_metrics else None,
    )
    await manager.run()
