"""The real controllers, gateway and SDK in one process, on a simulated cluster and a virtual clock.

Write `async def test_x(sim)` under `@simulated`. Sleeping costs nothing there: whenever every task
waits, the clock jumps to the next timer.
"""

from rollcage.testing.simulator.world import API_HOST, GATEWAY_HOST
from tests.support.sim.cluster import HANG_ONCE, Sim, Simulation, run_simulation, simulated

__all__ = [
    "API_HOST",
    "GATEWAY_HOST",
    "HANG_ONCE",
    "Sim",
    "Simulation",
    "run_simulation",
    "simulated",
]
