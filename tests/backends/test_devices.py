"""What GPUs need, as far as it can be shown without one."""

import threading

import pytest
import torch

from mmagent.backends.local.attention import choose_attention
from mmagent.backends.local.hardware import exclusive, is_out_of_memory


def test_a_gpu_does_not_attend_with_cudnn():
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert choose_attention(torch.device("cuda"), torch.bfloat16) is None
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (RuntimeError("MPS backend out of memory (MPS allocated: 8.89 GB, max allowed: 9.07 GB)."), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("CUDA error: no kernel image is available for execution on the device"), False),
    ],
)
def test_running_out_of_memory_is_known_on_every_device(error, expected):
    assert is_out_of_memory(error) == expected


@pytest.mark.parametrize(("device", "shared"), [("mps", False), ("cuda", True)])
def test_only_mps_admits_one_thread_at_a_time(device, shared):
    entered = threading.Event()

    def enter():
        with exclusive(torch.device(device)):
            entered.set()

    with exclusive(torch.device(device)):
        threading.Thread(target=enter).start()
        assert entered.wait(60 if shared else 0.05) == shared
    assert entered.wait(60)
