"""What a machine without a GPU is told, and what PyTorch's fake GPU can check."""

import pytest

import tilemul as tm

PATTERN = tm.Pattern.random((20, 20), 8, 0.7)


@pytest.mark.skipif(tm.info()["cuda"], reason="hardware: there is a GPU")
def test_the_target_cuda_says_at_once_what_is_missing():
    info = tm.info()
    assert info["cuda_devices"] == []
    assert ("nvcc" in info["cuda_missing"]) == (info["cuda_build"] is None)
    with pytest.raises(tm.DeviceError) as raised:
        tm.plan("sparse_dense", PATTERN, target="cuda")
    assert isinstance(raised.value, tm.Error)
    assert info["cuda_missing"] in str(raised.value)


def test_gradients_and_layers_keep_every_tensor_on_its_device():
    torch = pytest.importorskip("torch")
    from torch._subclasses import FakeTensorMode

    from tilemul._torch_ops import blocks, gradients

    class Context:
        needs_input_grad = (True,) * 3
        sparse, keep, alpha, transposed = PATTERN._indices, "lower", 1.0, False

    on_host = tm.BlockMatrix(PATTERN, torch.ones(PATTERN.num_blocks, 8, 8))
    # Autograd's engine wants a real device, so the rules are called without it.
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(20, 20, device="cuda")
        values = torch.empty(PATTERN.num_blocks, 8, 8, device="cuda")
        Context.saved_tensors = x, x
        found = [*gradients.sampled_backward(Context, values)[:2]]
        Context.saved_tensors = values, values
        found += gradients._softmax_grad_backward(Context, values)[:2]
        found += (
            blocks.gather_blocks(x, Context.sparse),
            blocks.without_absent(values, Context.sparse),
        )
        with pytest.raises(tm.ArgumentError, match=r"values is on cpu, but the dense .* cuda:0"):
            on_host @ x
    assert [each.device.type for each in found] == ["cuda"] * 6
