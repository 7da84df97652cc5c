"""These tests use the cluster that KUBECONFIG names. `make frameworks` runs them."""

from tests.e2e.conftest import default_runtime, kube, lab, shared_lab

__all__ = ["default_runtime", "kube", "lab", "shared_lab"]
