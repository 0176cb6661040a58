"""What the processes of one launch must agree on."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from transformers import TrainerCallback

from mmagent.errors import MMAgentError
from mmagent.protocol.profile import Profile
from mmagent.training.folder import RunFolder

T = TypeVar("T")


def by_first_process(config: Any, work: Callable[[], T]) -> T:
    """The others wait, and get its result or its error."""
    outcome: list[object] = [None]
    if config.process_index == 0:
        try:
            outcome = [work()]
        except MMAgentError as error:
            outcome = [error]
    if config.world_size > 1:
        torch.distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], MMAgentError):
        raise outcome[0]
    return cast(T, outcome[0])


class SealCheckpoints(TrainerCallback):
    """Marks a checkpoint once every process has written its part."""

    def __init__(self, folder: RunFolder, profile: Profile) -> None:
        self._folder = folder
        self._profile = profile

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        args.distributed_state.wait_for_everyone()
        if args.should_save:
            self._folder.seal(state.global_step, self._profile)
