"""The set transformer (Lee and others, 2019), as the authors use it.

Axes: B batch, M members of a set, K outputs, W width.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers.ops import widen
from capsules.scae.mlps import FullPrecision

SET_MASKS = ("hard", "soft")

_HIDDEN = -1e9
_FAINTEST = 1e-12


class Attention(FullPrecision):
    """softmax(q·k / √width + bias) · v in each head, between linear maps."""

    def __init__(self, width: int, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.query, self.key, self.value, self.join = (
            self.dense(name, width, width) for name in ("query", "key", "value", "join")
        )
        self.built = True

    def call(self, askers: Tensor, members: Tensor, bias: Tensor) -> Tensor:
        """[B or 1, K, W] ask [B, M, W], whose logits get the bias [B, M]. Returns [B, K, W]."""
        maps = self.query(askers), self.key(members), self.value(members)
        answers = [
            ops.matmul(ops.softmax(self._logits(q, k) + bias[:, None]), v)
            for q, k, v in zip(*(ops.split(each, self.heads, 2) for each in maps), strict=True)
        ]
        return self.join(ops.concatenate(answers, axis=2))

    @staticmethod
    def _logits(queries: Tensor, keys: Tensor) -> Tensor:
        return ops.matmul(queries * keys.shape[2] ** -0.5, ops.swapaxes(keys, 1, 2))


class SetBlock(FullPrecision):
    """y = LN(d·(h + attention(h))), and then LN(y + MLP(y))."""

    def __init__(self, width: int, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        dtype = self.variable_dtype
        self.attention = Attention(width, heads, dtype=dtype, name="attention")
        self.up = self.dense("up", width, 2 * width, relu=True)
        self.down = self.dense("down", 2 * width, width)
        self.norms = [
            keras.layers.LayerNormalization(epsilon=1e-5, dtype=dtype, name=f"norm_{number}")
            for number in (1, 2)
        ]
        for norm in self.norms:
            norm.build((None, None, width))
        self.built = True

    def call(self, h: Tensor, presences: Tensor, bias: Tensor) -> Tensor:
        y = self.norms[0](presences[..., None] * (h + self.attention(h, h, bias)))
        return self.norms[1](y + self.down(self.up(y)))


@keras.saving.register_keras_serializable(package="capsules")
class SetTransformer(FullPrecision):
    """Sums up a set in K ways, whatever the order of its members.

    The members attend to one another in each block. K learned queries then attend to them.

    Args:
        num_outputs: K.
        output_width: The width of each output.
        width: That of the members in the blocks.
        num_blocks: How many blocks there are.
        num_heads: It must divide both widths.
        presence_mask: "hard" hides all but the most present members, as the authors' bias of
            −10³²·(1 − d) does. So unless several are equally present, all K outputs are the same.
            "soft" adds ln d to the logits.

    Input shape:
        [tokens [B, M, features], presences d [B, M]].

    Output shape:
        [B, K, output_width].
    """

    def __init__(
        self,
        num_outputs: int = 32,
        output_width: int = 256,
        *,
        width: int = 16,
        num_blocks: int = 3,
        num_heads: int = 1,
        presence_mask: str = "hard",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_outputs = checks.count("num_outputs", num_outputs)
        self.output_width = checks.count("output_width", output_width)
        self.width = checks.count("width", width)
        self.num_blocks = checks.count("num_blocks", num_blocks, 0)
        self.num_heads = checks.count("num_heads", num_heads)
        self.presence_mask = checks.one_of("presence_mask", presence_mask, SET_MASKS)
        if width % num_heads or output_width % num_heads:
            raise ValueError(
                f"{num_heads} heads must divide the widths {width} and {output_width}."
            )

    def build(self, input_shape: Sequence[tuple]) -> None:
        dtype, heads = self.variable_dtype, self.num_heads
        self.embed = self.dense("embed", input_shape[0][2], self.width)
        self.blocks = [
            SetBlock(self.width, heads, dtype=dtype, name=f"block_{number + 1}")
            for number in range(self.num_blocks)
        ]
        self.widen = self.dense("widen", self.width, self.output_width)
        shape = (self.num_outputs, self.output_width)
        self.queries = self.weight("queries", shape, "glorot_uniform")
        self.pool = Attention(self.output_width, heads, dtype=dtype, name="pool")

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        tokens, presences = map(widen, inputs)
        if self.presence_mask == "hard":
            is_outdone = presences < ops.max(presences, axis=1, keepdims=True)
            bias = _HIDDEN * ops.cast(is_outdone, self.variable_dtype)
        else:
            bias = ops.log(presences + _FAINTEST)
        h = self.embed(tokens)
        for block in self.blocks:
            h = block(h, presences, bias)
        return self.pool(self.queries[None], self.widen(h), bias)

    def compute_output_shape(self, input_shape: Sequence[tuple]) -> tuple:
        return (input_shape[0][0], self.num_outputs, self.output_width)

    def get_config(self) -> dict[str, Any]:
        names = ("num_outputs", "output_width", "width", "num_blocks", "num_heads", "presence_mask")
        return super().get_config() | {name: getattr(self, name) for name in names}
