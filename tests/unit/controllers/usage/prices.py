"""Chart values under which a sandbox with the default resources costs 1 USD a second."""

_CPU = {"name": "cpu", "cpuHour": 4 * 3600}
_GPU = {"name": "gpu", "gpuType": "large", "gpuHour": 10 * 3600}
COSTS = {"rateCard": {"version": 1, "currency": "USD", "offers": [_CPU, _GPU]}}
