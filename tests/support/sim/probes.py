"""Ways to watch a simulated cluster, and to make its API server or a kubelet misbehave."""

import contextlib

from prometheus_client import REGISTRY

from rollcage.kube import kinds
from rollcage.kube.client import ApiError


def condition_of(obj, kind):
    return next((c for c in obj["status"].get("conditions", []) if c["type"] == kind), {})


def creations(sim, kind):
    """A list that gains each new object of the kind, in the order of their creation."""
    found = []

    def note(old, new):
        if old is None and new["kind"] == kind.name:
            found.append(new)

    sim.objects.listeners.append(note)
    return found


def levels(sim, measure):
    """A list that gains `measure()` whenever a write to any object changes it."""
    found = [measure()]

    def note(*_):
        if (level := measure()) != found[-1]:
            found.append(level)

    sim.objects.listeners.append(note)
    return found


def growth(sim, metric, **labels):
    """Returns a function that says by how much the counter has grown. All tests share counters."""

    def read():
        return REGISTRY.get_sample_value(metric, {"namespace": sim.namespace, **labels}) or 0

    before = read()
    return lambda: read() - before


@contextlib.contextmanager
def refusing(sim, kind, message, status=403, unless=lambda: False):
    """Admission control refuses new objects of the kind. Yields the time of each refusal."""
    times = []

    def admit(obj):
        if obj["kind"] == kind.name and not unless():
            times.append(sim.loop.time())
            raise ApiError(status, "Forbidden", message)

    sim.objects.admission.append(admit)
    yield times
    sim.objects.admission.remove(admit)


def set_status(sim, obj, **fields):
    current = sim.objects.current(obj)
    sim.objects.update(current, current | {"status": current["status"] | fields}, "status")


def pods_with(sim, label):
    """Those that are not being deleted."""
    labelled = (pod for pod in sim.objects.all(kinds.POD) if label in pod["metadata"]["labels"])
    return [pod for pod in labelled if "deletionTimestamp" not in pod["metadata"]]


def answering(sim, path, answer):
    """Servers that are up give `await answer(request)` at this path, unless that is None."""

    async def intercept(request, handler):
        found = await answer(request) if request.path == path else None
        return await handler(request) if found is None else found

    sim.world.network.middlewares.append(intercept)
