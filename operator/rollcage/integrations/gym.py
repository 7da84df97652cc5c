"""An environment with Gymnasium's `reset` and `step`. It does not need Gymnasium."""

import math
from typing import Any, NamedTuple, Self, Unpack

from rollcage import (
    Client,
    EpisodeOptions,
    InvalidSpec,
    Result,
    RollcageError,
    Sandbox,
    SandboxLost,
)
from rollcage.integrations.turns import driven_spec, is_lost, run_for_model
from rollcage.sdk.options import Unchecked

Info = dict[str, Any]


class Turn(NamedTuple):
    """The result of one action."""

    observation: Any
    reward: float = 0.0
    terminated: bool = False


class SandboxEnv:
    """Each episode has a new sandbox. An action is a shell command, and None submits the work.

    Override `begin` and `act` for other actions and observations.
    """

    def __init__(
        self,
        client: Client,
        *,
        max_steps: int | None = None,
        timeout: float = 60,
        **spec: Unpack[EpisodeOptions],
    ) -> None:
        """`timeout` is for each command. `spec` is as for `client.sandbox`."""
        if max_steps is not None and max_steps < 1:
            raise InvalidSpec(f"max_steps: {max_steps} is not 1 or more")
        self._client, self._spec = client, spec
        self._max_steps, self._timeout = max_steps, timeout
        self._box: Sandbox | None = None
        self._is_graded = False
        self._rewards: list[float] = []
        self._observation: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def begin(self, box: Sandbox) -> Any:
        """Returns an episode's first observation."""
        return ""

    def act(self, box: Sandbox, action: Any) -> Turn:
        """Carries out one action in the sandbox."""
        if action is None:
            return Turn("", terminated=True)
        return Turn(run_for_model(box, action, self._timeout))

    def reset(
        self, *, seed: int | None = None, options: EpisodeOptions | Unchecked | None = None
    ) -> tuple[Any, Info]:
        """Starts an episode. `options` replace fields of its spec. `seed` is $ROLLCAGE_SEED."""
        spec = driven_spec({**self._spec, **(options or {})})
        if seed is not None:
            spec["seed"] = seed
        self.close()
        box = self._box = self._client.sandbox(**spec)
        self._is_graded, self._rewards = spec.get("reward") is not None, []
        try:
            self._observation = self.begin(box)
        except BaseException:
            self.close()
            raise
        return self._observation, {"episode": box.name}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Acts. The last `info` has `trainable` and `result`. An untrainable reward is NaN."""
        if (box := self._box) is None:
            raise RollcageError("No episode is under way. Call `reset` first.")
        try:
            turn = self.act(box, action)
        except Exception as error:
            if not isinstance(error, SandboxLost) and not is_lost(box):
                raise
            return self._end(box, Turn(self._observation))
        self._observation = turn.observation
        self._rewards.append(turn.reward)
        if turn.terminated or len(self._rewards) == self._max_steps:
            return self._end(box, turn)
        return turn.observation, float(turn.reward), False, False, {"episode": box.name}

    def close(self) -> None:
        """Cancels an unfinished episode."""
        box, self._box = self._box, None
        if box:
            box.close()

    def _end(self, box: Sandbox, turn: Turn) -> tuple[Any, float, bool, bool, Info]:
        result = box.finish(reward=None if self._is_graded else sum(self._rewards))
        self._box = None
        terminated = result.trainable and (turn.terminated or result.outcome == "PolicyFailed")
        info = {"episode": box.name, "trainable": result.trainable, "result": result}
        return turn.observation, self._last_reward(turn, result), terminated, not terminated, info

    def _last_reward(self, turn: Turn, result: Result) -> float:
        if not result.trainable:
            return math.nan
        is_own_sum = result.outcome == "Completed" and not self._is_graded
        return float(turn.reward) + (0.0 if is_own_sum else result.reward or 0.0)
