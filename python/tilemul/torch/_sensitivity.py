"""How much an error in each layer changes the model's output, judged by random gradients."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tilemul.torch._affine import Affine
from tilemul.torch._batches import Batch, predictions
from tilemul.torch._tape import Step, Tape

_RANK = 64
# A gradient holds only for small errors, so each row and each output also gets a share of the mean.
_ROW_FLOOR = 0.05
_DAMPING = 0.1
_TINY = 1e-30


class Sensitivity:
    """A layer's Fisher matrix, as the Kronecker product of an output factor and an input factor.

    It keeps the diagonals of both factors, and a low-rank sketch of the output factor.
    """

    def __init__(self, weight: Tensor, has_bias: bool) -> None:
        outputs, inputs = weight.shape
        zeros = partial(torch.zeros, device=weight.device)
        noise = torch.randn(
            outputs, min(_RANK, outputs), generator=torch.Generator().manual_seed(0)
        )
        self._noise, self._sketch = noise.to(weight.device), zeros(noise.shape)
        self._outputs, self._sums, self._squares = zeros(outputs), zeros(inputs), zeros(inputs)
        self._mass, self._has_bias = 0.0, has_bias
        self.total = 0.0
        """The sum of the squares of the gradients."""

    def add(self, step: Step, x: Tensor, gradient: Tensor) -> None:
        """Adds one call's inputs and output gradients, and sets the step's `row_weights`."""
        assert step.row_weights is not None
        x, gradient = (each.detach().reshape(-1, each.shape[-1]).float() for each in (x, gradient))
        is_real = step.row_weights > 0
        x, gradient = x[is_real], gradient[is_real]
        norms = torch.linalg.vector_norm(gradient, dim=1)
        if not norms.sum() > 0:
            return
        # Rows are weighted by their gradient's norm. With its square, a few rows would dominate.
        gradient /= norms.clamp(min=_TINY).sqrt()[:, None]
        self.total += float(norms.square().sum())
        self._outputs += gradient.square().sum(0)
        self._sketch += gradient.T @ (gradient @ self._noise)
        weights = norms + _ROW_FLOOR * norms.mean()
        step.row_weights[is_real] = weights
        self._mass += float(weights.sum())
        self._sums += weights @ x
        self._squares += weights @ x.square_()

    def saliency(self, weight: Tensor) -> Tensor:
        """The loss from setting each weight alone to zero."""
        inputs = self._squares / self._mass
        if self._has_bias:
            inputs = (inputs - (self._sums / self._mass).square()).clamp(min=0)
        outputs = self._outputs / self._outputs.sum() + _DAMPING / len(weight)
        return weight.square() * inputs * (self.total * outputs)[:, None]

    def metric(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns scales S, orthonormal columns V and gains g, which weigh the output errors.

        The metric is S (I + V diag(g) Vᵀ) S.
        """
        if not self.total:
            return torch.ones_like(self._outputs), self._noise[:, :0], self._outputs[:0]
        mean = self._outputs.mean()
        sketch = (self._sketch / mean).double()
        # Nyström's approximation.
        values, vectors = torch.linalg.eigh(self._noise.double().T @ sketch)
        is_sound = values > 1e-5 * values[-1]
        factor = (sketch @ vectors[:, is_sound] / values[is_sound].sqrt()).float()
        scales = ((self._outputs / mean - factor.square().sum(1)).clamp(min=0) + _DAMPING).sqrt()
        directions, gains, _ = torch.linalg.svd(factor / scales[:, None], full_matrices=False)
        return scales, directions, gains.square()


def _probe(prediction: Tensor, is_logits: bool, generator: torch.Generator) -> Tensor:
    """A random gradient for the output, with rows of length 1.

    For logits, the rows are drawn with the softmax's Fisher matrix as their covariance, and then
    normalised.
    """
    noise = torch.randn(prediction.shape, generator=generator).to(prediction.device)
    if is_logits:
        chances = prediction.detach().float().softmax(-1)
        noise *= chances.sqrt()
        noise -= chances * noise.sum(-1, keepdim=True)
    return nn.functional.normalize(noise, dim=-1, eps=_TINY)


def survey(
    model: nn.Module,
    batch: Batch,
    layers: Mapping[Any, Affine],
    sensitivities: Mapping[Any, Sensitivity],
    generator: torch.Generator,
) -> Tape:
    """Records the batch, and adds its gradients to the sensitivities."""
    # Added to every layer's output, so that the backward pass reaches the outputs but no parameter.
    anchor = torch.zeros((), requires_grad=True)

    def watch(step: Step, x: Tensor, y: Tensor) -> Tensor:
        step.row_weights = batch.is_real(x).float()
        y = y + anchor
        if y.requires_grad:
            y.register_hook(partial(sensitivities[step.function].add, step, x.detach()))
        return y

    tape = Tape(layers)
    with torch.enable_grad():
        outputs, is_logits = predictions(tape.record(model, batch, watch))
    outputs = [each for each in outputs if each.requires_grad]
    probes = [
        _probe(each, is_logits, generator) * batch.is_real(each).view(*each.shape[:-1], 1)
        for each in outputs
    ]
    if outputs:
        torch.autograd.grad(outputs, anchor, probes, allow_unused=True)
    return tape
