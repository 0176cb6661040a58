"""The command line, with Accelerate's FSDP switched on for CPUs too. It offers that only on GPUs."""

from accelerate.state import AcceleratorState, DistributedType, PartialState
from torch.distributed.tensor import DTensor

from mmagent.cli import main
from mmagent.training.sft.trainer import FeatureTrainer

start, step = AcceleratorState.__init__, FeatureTrainer.training_step


def start_with_fsdp(state, *arguments, fsdp_plugin=None, **options):
    start(state, *arguments, fsdp_plugin=fsdp_plugin, **options)
    if fsdp_plugin:
        state.fsdp_plugin = fsdp_plugin
        state.distributed_type = PartialState().distributed_type = DistributedType.FSDP


def sharded_step(trainer, *arguments):
    assert any(isinstance(weight, DTensor) for weight in trainer.model.parameters())
    return step(trainer, *arguments)


if __name__ == "__main__":
    AcceleratorState.__init__, FeatureTrainer.training_step = start_with_fsdp, sharded_step
    main()
