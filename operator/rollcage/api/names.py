"""The labels, ports and object names that Rollcage's parts agree on."""

from typing import Final

GROUP = "rollcage.dev"
VERSION = "v1alpha1"
API_VERSION: Final = "rollcage.dev/v1alpha1"

BATCH_LABEL = f"{GROUP}/batch"
EPISODE_LABEL = f"{GROUP}/episode"
ATTEMPT_LABEL = f"{GROUP}/attempt"
# Which of its episode's pods this is: restarts + replacements.
POD_NUMBER_LABEL = f"{GROUP}/pod-number"
POOL_LABEL = f"{GROUP}/pool"
# A warm pod has the first until it is claimed, and the second afterwards. Both name a SandboxPool.
SPARE_LABEL = f"{GROUP}/spare-of"
CLAIMED_LABEL = f"{GROUP}/claimed-from"
# A hash of what is fixed when a pod is created. An episode can claim a warm pod with its own hash.
SHAPE_LABEL = f"{GROUP}/shape"
# On a pod that only pulls an image, for the batch that this names.
PULL_LABEL = f"{GROUP}/pull-for"
# On a job: its Exclusive pool, and whose turn it takes there.
JOB_LABEL = f"{GROUP}/job-of"
TURN_LABEL = f"{GROUP}/turn"
# On a pod that keeps a GPU which failed its health check from that pool's jobs.
QUARANTINE_LABEL = f"{GROUP}/quarantined-by"
# The SDK client that created an object, so that it can watch its own alone.
CLIENT_LABEL = f"{GROUP}/client"
# An episode's place in its batch: task index x rollouts (extra ones included) + rollout.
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
# On a claimed or quarantined pod: when it passed to the owner that now pays for it.
HANDED_OVER_ANNOTATION = f"{GROUP}/handed-over"
SPEC_HASH_ANNOTATION = f"{GROUP}/spec-hash"
# A pod's token is derived from this random text. The token's hash is in the second.
NONCE_ANNOTATION = f"{GROUP}/nonce"
TOKEN_HASH_ANNOTATION = f"{GROUP}/token-sha256"
# On a batch or an episode: ends it as Cancelled, with this as the message.
CANCEL_ANNOTATION = f"{GROUP}/cancel"
# On a batch or an episode: the Lease without which it is Cancelled.
LEASE_ANNOTATION = f"{GROUP}/lease"
# On an episode: ATTEMPT:SECONDS after its policy's start, at which it is Cancelled.
TIMEOUT_ANNOTATION = f"{GROUP}/timeout"
# On an episode that was made through E2B's API: what that API says of it, besides its spec.
E2B_ANNOTATION = f"{GROUP}/e2b"
# On an episode with no `reward` in its spec: ATTEMPT:NUMBER, from its trainer.
REWARD_ANNOTATION = f"{GROUP}/reward"
# On an episode: ATTEMPT:SECONDS for which its trainer could not reach the gateway.
OUTAGE_ANNOTATION = f"{GROUP}/outage"
# On an episode: its owner's folder in the results store, and what its batch says of the run.
RESULTS_ANNOTATION = f"{GROUP}/results"
RUN_ANNOTATION = f"{GROUP}/run"
STEP_ANNOTATION = f"{GROUP}/step"
STAGE_ANNOTATION = f"{GROUP}/stage"
EVALUATION_ANNOTATION = f"{GROUP}/evaluation"
# On an episode: what it had that could not be stored.
NOT_STORED_ANNOTATION = f"{GROUP}/not-stored"
# On a job that a trainer sent: the episode that it is for, whose Secrets may be in its files.
SOURCE_ANNOTATION = f"{GROUP}/sent-for"
# On a pod: the versions of its Secrets, so that no warm pod is claimed with an old value.
SECRETS_ANNOTATION = f"{GROUP}/secrets"
# On a pod: its present destinations, for the proxy. And that they are no longer its first ones.
DESTINATIONS_ANNOTATION = f"{GROUP}/destinations"
EGRESS_CHANGED_ANNOTATION = f"{GROUP}/egress-changed"
# On an episode: an EgressChange, from its trainer.
EGRESS_ANNOTATION = f"{GROUP}/set-egress"
# On a pod: the containers whose crash does not end the episode.
RESTARTING_ANNOTATION = f"{GROUP}/may-restart"
# On a pool: any change of it wakes the pool, as an episode that names it would.
WANTED_ANNOTATION = f"{GROUP}/wanted"
# Holds a pod, an episode or a run's batch until its end has been counted.
FINALIZER = f"{GROUP}/counted"
# Holds a batch or a lone episode until its results are in the store.
STORED_FINALIZER = f"{GROUP}/stored"
# Holds an episode until its checkpoints have been removed.
CHECKPOINTS_FINALIZER = f"{GROUP}/checkpoints"

SANDBOX_ROLE = "sandbox"
VERIFIER_ROLE = "verifier"
OPERATOR_ROLE = "operator"
GATEWAY_ROLE = "gateway"
PROXY_ROLE = "proxy"
CLIENT_ROLE = "client"

SANDBOX_CONTAINER = "sandbox"
# An init container that holds back the image's entrypoint until the network is shown closed.
GATE_CONTAINER = "wait-for-isolation"
SERVICE_PREFIX = "service-"
VERIFIER_CONTAINER = "verifier"
TOKEN_KEY_SECRET = "rollcage-token-key"
# Says where the gateway is, and opens the namespace's results. It opens no sandbox.
ACCESS_SECRET = "rollcage-access"
E2B_KEYS_SECRET = "rollcage-e2b-keys"
GPU_RESOURCE = "nvidia.com/gpu"
# The one folder that every sandbox can write to, whatever its user and its root.
METADATA_FILE = "/dev/shm/rollcage-metadata.json"
REWARD_FILE_VARIABLE = "ROLLCAGE_REWARD_FILE"

AGENT_PORT = 7707
AGENT_HEALTH_PORT = 7708
# On loopback: the first service's agent has this one, and each later service the next.
SERVICE_AGENT_PORT = 7710
PROXY_PORT = 3128
VERIFIER_PORT = 8000
GATEWAY_PORT = 8080
E2B_PORT = 8081
OPERATOR_PORT = 8080
