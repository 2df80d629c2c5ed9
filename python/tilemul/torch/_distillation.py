"""Training a pruned model to compute what another model does."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tilemul._base import arguments
from tilemul._core import ArgumentError, Error, ShapeError
from tilemul._torch_ops.blocks import coordinates
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._affine import Affine, product_type, weight_matrix
from tilemul.torch._batches import (
    Batch,
    checked_batches,
    evaluating,
    predictions,
    progress_bars,
    replaced_forwards,
    tensors_in,
)
from tilemul.torch._interrupts import uninterrupted
from tilemul.torch._linear import BlockSparseLinear, Model

_WARM_UP_STEPS = 30
_TEMPERATURE = 2.0
_BETAS = 0.9, 0.99


def _take_gradient(values: Tensor, places: Tensor, dense: Tensor) -> None:
    assert dense.grad is not None
    values.grad, dense.grad = dense.grad.flatten().index_select(0, places).float(), None


class _Trainee:
    """A sparse layer's values and bias in float32, and a dense copy for the products."""

    def __init__(self, layer: BlockSparseLinear) -> None:
        self.layer, self._shape = layer, layer.pattern.shape
        _, rows, cols, self._is_present = coordinates(layer.pattern._indices, layer.values.device)
        self._is_present = self._is_present.expand(layer.values.shape)
        self._places = (rows * self._shape[1] + cols).expand(layer.values.shape)[self._is_present]
        self.values = layer.values.detach()[self._is_present].float().requires_grad_()
        bias = layer.bias
        self.bias = None if bias is None else bias.detach().float().clone().requires_grad_()
        dense = weight_matrix(layer)
        self._dense = dense.to(product_type(dense)).requires_grad_()
        self._dense.register_post_accumulate_grad_hook(
            partial(_take_gradient, self.values, self._places)
        )
        biases = [] if self.bias is None else [self.bias]
        self.parameters, self.leaves = [self.values, *biases], [self._dense, *biases]
        self.typical_weight = float(self.values.square().mean().sqrt().nan_to_num())

    def __call__(self, input: Tensor) -> Tensor:
        y = nn.functional.linear(input.to(self._dense.dtype), self._dense).to(input.dtype)
        return y if self.bias is None else y + self.bias.to(y.dtype)

    def refresh(self) -> None:
        self._dense.view(-1).scatter_(0, self._places, self.values.to(self._dense.dtype))

    def write_back(self) -> None:
        self.layer.values[self._is_present] = self.values.to(self.layer.values.dtype)
        if self.bias is not None:
            self.layer.bias.copy_(self.bias)


def _stages(model: nn.Module) -> dict[str, nn.Module]:
    """The modules that output hidden states, such as transformer blocks.

    They are the entries of a ModuleList or Sequential that each contain more than one linear layer.
    """
    lists = (nn.ModuleList, nn.Sequential)
    return {
        f"{prefix}.{name}": child
        for prefix, holder in model.named_modules()
        if isinstance(holder, lists)
        for name, child in holder.named_children()
        if sum(map(dense_layers.is_linear, child.modules())) > 1
    }


class _Outcome(NamedTuple):
    predictions: list[Tensor]
    is_logits: bool
    states: dict[str, Tensor]


def _run(model: nn.Module, stages: dict[str, nn.Module], batch: Batch) -> _Outcome:
    states = {}

    def keep(name: str, _module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        # A stage that changes the shape may return hidden channels, which pruning reorders.
        shapes = {each.shape for each in tensors_in((args, kwargs)) if each.dim() > 1}
        first = next(tensors_in(output), None)
        if first is not None and first.is_floating_point() and first.shape in shapes:
            states[name] = first.clone()

    with ExitStack() as hooks:
        for name, stage in stages.items():
            hooks.enter_context(stage.register_forward_hook(partial(keep, name), with_kwargs=True))
        return _Outcome(*predictions(batch.run(model)), states)


def _real_rows(batch: Batch, *tensors: Tensor) -> list[Tensor]:
    is_real = batch.is_real(tensors[0])
    rows = (each.reshape(-1, each.shape[-1]).float() for each in tensors)
    return list(rows) if is_real.all() else [each[is_real] for each in rows]


def _relative_error(found: Tensor, wanted: Tensor) -> Tensor:
    """The mean of each row's relative error.

    Rows are judged singly, since a few tokens may have states a thousand times as large as the
    others.
    """
    sizes = wanted.square().sum(1)
    return ((found - wanted).square().sum(1) / (sizes + sizes.median() + 1e-12)).mean() * 2


def _divergence(found: Tensor, wanted: Tensor) -> Tensor:
    found, wanted = ((each / _TEMPERATURE).log_softmax(1) for each in (found, wanted))
    return nn.functional.kl_div(found, wanted.exp(), reduction="batchmean") * _TEMPERATURE


def _loss(batch: Batch, found: _Outcome, wanted: _Outcome) -> Tensor:
    shapes = [[tuple(each.shape) for each in side.predictions] for side in (found, wanted)]
    if shapes[0] != shapes[1] or not found.predictions:
        raise ShapeError(
            f"the model returns floats of shapes {shapes[0]}, and the teacher {shapes[1]}; they "
            "must be alike, and not only scalars"
        )
    distance = _divergence if wanted.is_logits else _relative_error
    pairs = zip(found.predictions, wanted.predictions, strict=True)
    loss = torch.stack([distance(*_real_rows(batch, *pair)) for pair in pairs]).mean()
    errors = [
        _relative_error(*_real_rows(batch, state, wanted.states[name]))
        for name, state in found.states.items()
        if name in wanted.states and wanted.states[name].shape == state.shape
    ]
    return loss + torch.stack(errors).mean() if errors else loss


def _forever(batches: Iterable[Any]) -> Iterator[Any]:
    """Repeats the batches. A loader restarts, and so reshuffles; an iterator's are cached."""
    source = itertools.cycle(batches) if isinstance(batches, Iterator) else batches
    while True:
        is_empty = True
        for batch in source:
            is_empty = False
            yield batch
        if is_empty:
            raise ArgumentError("batches has no batch")


def _train(
    model: nn.Module,
    teacher: nn.Module,
    trainees: list[_Trainee],
    batches: Iterable[Any],
    steps: int,
    rate: float,
) -> Iterator[float]:
    """Takes the steps, and yields the loss of each."""
    groups = [{"params": each.parameters, "lr": rate * each.typical_weight} for each in trainees]
    optimizer = torch.optim.Adam(groups, betas=_BETAS, eps=1e-12, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1) * (1 - step / (steps + 1))
    )
    own_stages, teacher_stages = _stages(model), _stages(teacher)
    for given in itertools.islice(_forever(batches), steps):
        batch = Batch(given, model, "batches")
        wanted = _run(teacher, teacher_stages, batch)
        with torch.enable_grad():
            loss = _loss(batch, _run(model, own_stages, batch), wanted)
        if not loss.isfinite():
            raise Error(f"the loss became {float(loss)}; check the batches and learning_rate")
        if not loss.requires_grad:
            raise ArgumentError("no gradient leads from the model's output to its sparse layers")
        loss.backward(inputs=[leaf for each in trainees for leaf in each.leaves])
        nn.utils.clip_grad_norm_([one for each in trainees for one in each.parameters], 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        for each in trainees:
            each.refresh()
        yield float(loss)


def _is_plain(module: nn.Module) -> bool:
    is_dense = dense_layers.is_linear(module) and not dense_layers.is_compressed(module)
    return is_dense and "forward" not in vars(module) and not dense_layers.why_dense(module)


def distill_(
    model: Model,
    teacher: nn.Module,
    batches: Iterable[Any],
    steps: int = 1000,
    *,
    learning_rate: float = 3e-4,
    progress: bool = True,
) -> Model:
    """Trains a pruned model's sparse layers to match a teacher's outputs and hidden states.

    It needs no labels. Only the values and biases of the sparse layers change; the patterns and all
    other parameters stay. Call it after `sparsify_` and before `quantize_`. After an error the
    model is unchanged.

    Args:
        model: The pruned model, which is changed in place.
        teacher: The model to imitate, usually a `copy.deepcopy` from before pruning.
        batches: The inputs. Each is a tensor, or a tuple or a dict of both models' arguments. They
            repeat in their order if they run out.
        steps: The number of training steps. Each takes one batch.
        learning_rate: Adam's peak rate, as a share of the root mean square of each layer's weights.
            The default suits a model that was pruned with `calibration`. For one pruned without it,
            try ten times as much.
        progress: Whether to show a progress bar on stderr.

    Returns:
        The same model.

    Raises:
        ArgumentError: The model has no sparse layer or shares one with the teacher, or there are no
            batches.
        ShapeError: The outputs of the two models differ in shape.
        Error: The loss became NaN or infinite.

    Examples:
        >>> import copy
        >>> import torch
        >>> from tilemul.torch import distill_, sparsify_
        >>> teacher = torch.nn.Sequential(torch.nn.Linear(16, 16))
        >>> model = copy.deepcopy(teacher)
        >>> sparsify_(model, block=4, sparsity=0.5)
        ['0']
        >>> model = distill_(model, teacher, [torch.randn(8, 16)], steps=2, progress=False)
    """
    arguments.instance(model, nn.Module, "model")
    arguments.instance(teacher, nn.Module, "teacher")
    batches = checked_batches(batches, "batches")
    if (steps := arguments.integer(steps, "steps")) < 0:
        raise ArgumentError(f"steps is {steps}; it must not be negative")
    if not 0 < (rate := arguments.real(learning_rate, "learning_rate")) < float("inf"):
        raise ArgumentError(f"learning_rate is {rate}; it must be positive")
    layers = [
        each
        for each in model.modules()
        if isinstance(each, BlockSparseLinear) and "values" in each._parameters
    ]
    if not layers:
        raise ArgumentError(
            "the model has no sparse layer to train; call distill_ after sparsify_, and before "
            "quantize_"
        )
    if not set(layers).isdisjoint(teacher.modules()):
        raise ArgumentError(
            "the teacher shares sparse layers with the model; take a copy.deepcopy before pruning"
        )
    with evaluating(model, teacher), progress_bars(progress) as bars:
        trainees = [_Trainee(each) for each in layers]
        plain: list[Any] = list(filter(_is_plain, teacher.modules()))
        forwards: dict[nn.Module, Any] = {e: Affine(weight_matrix(e), e.bias) for e in plain}
        task = bars.add_task("Distilling", total=steps)
        with replaced_forwards(forwards | {each.layer: each for each in trainees}):
            for loss in _train(model, teacher, trainees, batches, steps, rate):
                bars.update(task, advance=1, description=f"Distilling, loss {loss:.3f}")
        with uninterrupted():
            for each in trainees:
                each.write_back()
    return model
