"""The labels, ports and object names that Rollcage's parts agree on."""

from typing import Final

GROUP = "rollcage.dev"
VERSION = "v1alpha1"
API_VERSION: Final = "rollcage.dev/v1alpha1"

BATCH_LABEL = f"{GROUP}/batch"
EPISODE_LABEL = f"{GROUP}/episode"
ATTEMPT_LABEL = f"{GROUP}/attempt"
POOL_LABEL = f"{GROUP}/pool"
# An episode's place in its batch: task index x rolloutsPerTask + rollout.
INDEX_LABEL = f"{GROUP}/index"
# On everything that the operator creates, but for episodes.
ROLE_LABEL = f"{GROUP}/role"
EGRESS_LABEL = f"{GROUP}/egress"
PROTECTED_LABEL = f"{GROUP}/disruption-budget"
# A Secret reaches a sandbox only if its owner gave it this label, with the value "true".
SANDBOX_SECRET_LABEL = f"{GROUP}/sandbox-secret"
KUEUE_LABEL_PREFIX = "kueue.x-k8s.io/"

# Set on a pod in the write that lowers its deadline, so that this happens once.
BUDGET_ANNOTATION = f"{GROUP}/budget-started"
SPEC_HASH_ANNOTATION = f"{GROUP}/spec-hash"
# Holds a pod or an episode until its end has been counted.
FINALIZER = f"{GROUP}/counted"

SANDBOX_ROLE = "sandbox"
VERIFIER_ROLE = "verifier"
OPERATOR_ROLE = "operator"

SANDBOX_CONTAINER = "sandbox"
VERIFIER_CONTAINER = "verifier"
TOKEN_KEY_SECRET = "rollcage-token-key"
GPU_RESOURCE = "nvidia.com/gpu"
REWARD_FILE_VARIABLE = "ROLLCAGE_REWARD_FILE"

AGENT_PORT = 7707
AGENT_HEALTH_PORT = 7708
VERIFIER_PORT = 8000
