"""ONNX's RNN, GRU and LSTM, one step at a time. Sequence lengths act as masks, so they stay on the device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

State = tuple[Tensor, ...]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"Relu": torch.relu, "Sigmoid": torch.sigmoid, "Tanh": torch.tanh}


def _activation(name: str, clip: float | None) -> Callable[[Tensor], Tensor]:
    function = _ACTIVATIONS[name]
    return function if clip is None else lambda x: function(x.clamp(-clip, clip))


@dataclass(frozen=True)
class _Direction:
    weight: Tensor
    bias: Tensor
    peepholes: Tensor | None
    activations: list[Callable[[Tensor], Tensor]]
    linear_before_reset: bool


def _rnn_step(x: Tensor, state: State, cell: _Direction) -> State:
    return (cell.activations[0](x + functional.linear(state[0], cell.weight, cell.bias)),)


def _gru_step(x: Tensor, state: State, cell: _Direction) -> State:
    (hidden,), (gate, activate) = state, cell.activations
    gates = 2 * hidden.shape[-1]
    update, reset = gate(x[:, :gates] + functional.linear(hidden, cell.weight[:gates], cell.bias[:gates])).chunk(2, -1)
    if cell.linear_before_reset:
        recalled = reset * functional.linear(hidden, cell.weight[gates:], cell.bias[gates:])
    else:
        recalled = functional.linear(reset * hidden, cell.weight[gates:], cell.bias[gates:])
    return (torch.lerp(activate(x[:, gates:] + recalled), hidden, update),)


def _lstm_step(x: Tensor, state: State, cell: _Direction) -> State:
    (hidden, memory), (gate, activate, squash) = state, cell.activations
    enter, leave, forget, candidate = (x + functional.linear(hidden, cell.weight, cell.bias)).chunk(4, -1)
    peeps = None if cell.peepholes is None else cell.peepholes.chunk(3)
    if peeps:
        enter, forget = enter + peeps[0] * memory, forget + peeps[2] * memory
    memory = gate(forget) * memory + gate(enter) * activate(candidate)
    return gate(leave + peeps[1] * memory if peeps else leave) * squash(memory), memory


def _layer(step: Callable[[Tensor, State, _Direction], State], states: int, *defaults: str) -> Callable[..., State]:
    def layer(
        x: Tensor,
        input_weight: Tensor,
        hidden_weight: Tensor,
        bias: Tensor | None = None,
        lengths: Tensor | None = None,
        hidden: Tensor | None = None,
        memory: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        hidden_size: int,
        direction: str = "forward",
        activations: Sequence[str] = defaults * 2,
        linear_before_reset: int = 0,
        clip: float | None = None,
    ) -> State:
        time, batch = x.shape[:2]
        bias = x.new_zeros(len(input_weight), 2 * input_weight.shape[1]) if bias is None else bias
        running = None if lengths is None else (torch.arange(time, device=x.device)[:, None] < lengths)[..., None]
        y, finals = x.new_zeros(time, len(input_weight), batch, hidden_size), []
        for side in range(len(input_weight)):
            input_bias, hidden_bias = bias[side].chunk(2)
            chosen = [_activation(name, clip) for name in activations[side * len(defaults) :][: len(defaults)]]
            peeps = None if peepholes is None else peepholes[side]
            cell = _Direction(hidden_weight[side], hidden_bias, peeps, chosen, bool(linear_before_reset))
            projected = functional.linear(x, input_weight[side], input_bias)
            state = tuple(
                x.new_zeros(batch, hidden_size) if given is None else given[side] for given in (hidden, memory)[:states]
            )
            for now in reversed(range(time)) if side or direction == "reverse" else range(time):
                stepped = step(projected[now], state, cell)
                if running is not None:
                    stepped = tuple(
                        torch.where(running[now], new, old) for new, old in zip(stepped, state, strict=True)
                    )
                state = stepped
                y[now, side] = state[0]
            finals.append(state)
        return y if running is None else torch.where(running[:, None], y, 0), *map(
            torch.stack, zip(*finals, strict=True)
        )

    return layer


OPS: dict[str, Callable[..., Any]] = {
    "GRU": _layer(_gru_step, 1, "Sigmoid", "Tanh"),
    "LSTM": _layer(_lstm_step, 2, "Sigmoid", "Tanh", "Tanh"),
    "RNN": _layer(_rnn_step, 1, "Tanh"),
}
