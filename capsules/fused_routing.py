"""The routing of `capsules.routing` in fused loops, for large layers on a CPU.

Sums over the short axes are written out term by term. XLA compiles each to one loop over the
batch, so a vote lives only in a register. The gradient takes the same two loops, and then goes
through the votes once for all the passes. docs/speed.md derives it.

Axes: B batch, I input capsules (S in a slice), A their atoms, L output capsules, D their atoms.

    u [I, A, B]    W [I, A, L, D]    c [I, L, B]    s, v [L, D, B]
"""

import contextlib
import contextvars
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator

import tensorflow as tf

from capsules.ops import is_compiling, runs_on_cpu, squash
from capsules.routing import couple
from capsules.vote_free import each_slice

# A smaller batch makes the loops too short, and a larger one overflows the cache.
_BATCHES = range(32, 257)
# Less work than this does not repay the seconds that the loops take to compile.
_LEAST_VOTES = 2**24
# The compiler does not vectorize a loop with many more terms than this.
_MOST_TERMS = 128

# The sizes that keep a slice's largest tensor in the cache.
_SLICE_COUPLINGS = 2**19
_GRADIENT_SLICE = 16
# The input capsules that one loop of the weighted sum adds up. It divides every slice.
_GROUP = 4

_Pair = tuple[tf.Tensor, tf.Tensor]
_fused = tf.function(jit_compile=True, autograph=False)
_is_allowed = contextvars.ContextVar("is_fusing_allowed", default=False)


@contextlib.contextmanager
def fusing_allowed() -> Iterator[None]:
    """Lets layers choose this form, in a graph that is differentiated at most once.

    It is not for a user's graph: an export must run without XLA, and a second gradient or a
    persistent tape would take minutes to compile.
    """
    token = _is_allowed.set(True)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def is_worth_fusing(batch: int | None, kernel_shape: tuple[int, ...], dtype: str) -> bool:
    """Whether this form beats `capsules.vote_free`. It compiles anew for each batch size."""
    count, atoms, capsules, output_atoms = kernel_shape
    return (
        _is_allowed.get()
        and batch is not None
        and batch in _BATCHES
        and batch * count * capsules * output_atoms >= _LEAST_VOTES
        and atoms * max(output_atoms, _GROUP) <= _MOST_TERMS
        and dtype == "float32"
        and runs_on_cpu()
        and tf.test.is_built_with_xla()
        and not is_compiling()
    )


def _add(terms: Iterable[tf.Tensor]) -> tf.Tensor:
    return functools.reduce(operator.add, terms)


@_fused
def _agreement(u: tf.Tensor, w: tf.Tensor, v: tf.Tensor) -> tf.Tensor:
    """û_ij·v_j = u_i·(W_ijᵀ·v_j) [S, L, B]."""
    return _add(
        u[:, a, None] * _add(w[:, a, :, d, None] * v[:, d] for d in range(v.shape[1]))
        for a in range(u.shape[1])
    )


@_fused
def _group_sums(u: tf.Tensor, w: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
    """Σ c_ij·û_ij over each group of input capsules [S / group, L, D, B]."""
    u, w, c = (tf.reshape(x, [-1, _GROUP, *x.shape[1:]]) for x in (u, w, c))

    def vote(i: int) -> tf.Tensor:
        return _add(w[:, i, a, :, :, None] * u[:, i, a, None, None] for a in range(u.shape[2]))

    return _add(c[:, i, :, None] * vote(i) for i in range(_GROUP))


def _weighted_sum(u: tf.Tensor, w: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
    """Σ_i c_ij·û_ij [L, D, B]. A product with ones is the fastest way to add the groups."""
    sums = _group_sums(u, w, c)
    groups = sums.shape[0]
    total = tf.ones([1, groups], sums.dtype) @ tf.reshape(sums, [groups, -1])
    return tf.reshape(total, sums.shape[1:])


# Compiled apart from the agreement, which XLA would otherwise compute once for each use.
_couple = _fused(couple)


@_fused
def _couple_gradient(c: tf.Tensor, d_c: tf.Tensor) -> tf.Tensor:
    """Through the softmax, with or without a leak."""
    return c * (d_c - tf.reduce_sum(c * d_c, axis=1, keepdims=True))


@_fused
def _vote_gradient(shared: tf.Tensor, scales: list, vectors: list) -> tf.Tensor:
    """shared + Σ_n scale_n·vector_n [S, L, D, B], from scales like c and vectors like v."""
    return shared + _add(c[:, :, None] * v for c, v in zip(scales, vectors, strict=True))


def _squash_gradient(s: tf.Tensor, d_v: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        tape.watch(s)
        v = squash(s, axis=1)
    return tape.gradient(v, s, d_v)


def _in_slices(function: Callable[..., _Pair], size: int, *tensors: tf.Tensor) -> _Pair:
    """Calls a function on each slice of the input capsules, and joins what it returns."""
    sliced = [tf.reshape(x, [-1, size, *x.shape[1:]]) for x in tensors]
    results = each_slice(function, sliced, (tensors[0].dtype,) * 2)
    first, second = (tf.reshape(x, [-1, *x.shape[2:]]) for x in results)
    return first, second


def _routing_pass(u: tf.Tensor, w: tf.Tensor, v: tf.Tensor, leaky: bool, size: int) -> _Pair:
    """Couples by agreement with v. Returns Σ_i c_ij·û_ij and c."""

    def forward(u: tf.Tensor, w: tf.Tensor) -> _Pair:
        c = _couple(_agreement(u, w, v), 1, leaky)
        return _weighted_sum(u, w, c)[None], c

    sums, c = _in_slices(forward, size, u, w)
    return tf.reduce_sum(sums, axis=0), c


def _pass_gradient(
    u: tf.Tensor, w: tf.Tensor, c: tf.Tensor, d_sum: tf.Tensor, d_c: tf.Tensor | None, size: int
) -> _Pair:
    """From the gradients of a pass's results to those of its v and its logits."""

    def backward(u: tf.Tensor, w: tf.Tensor, c: tf.Tensor, *d_c: tf.Tensor) -> _Pair:
        d_logits = _couple_gradient(c, _add([_agreement(u, w, d_sum), *d_c]))
        return _weighted_sum(u, w, d_logits)[None], d_logits

    d_v, d_logits = _in_slices(backward, size, u, w, c, *([] if d_c is None else [d_c]))
    return tf.reduce_sum(d_v, axis=0), d_logits


def _through_votes(u: tf.Tensor, w: tf.Tensor, shared: tf.Tensor, terms: list[_Pair]) -> _Pair:
    """The gradients of u and W, given the votes' as `_vote_gradient` takes it."""
    scales, vectors = zip(*terms, strict=True)

    def backward(u: tf.Tensor, w: tf.Tensor, *scales: tf.Tensor) -> _Pair:
        size, atoms, batch = u.shape
        d_votes = tf.reshape(_vote_gradient(shared, scales, vectors), [size, -1, batch])
        d_u = tf.reshape(w, [size, atoms, -1]) @ d_votes
        return d_u, tf.reshape(tf.matmul(u, d_votes, transpose_b=True), w.shape)

    return _in_slices(backward, _GRADIENT_SLICE, u, w, *scales)


def _route(
    inputs: tf.Tensor, w: tf.Tensor, bias: tf.Tensor, iterations: int, leaky: bool, size: int
) -> tuple[_Pair, Callable]:
    """Returns v and c for inputs [B, I·A], and their gradient."""
    count, atoms, capsules, output_atoms = w.shape
    u = tf.reshape(tf.transpose(inputs), [count, atoms, -1])

    # The first pass couples uniformly, so it is one product for all the output capsules.
    uniform = 1 / (capsules + leaky)
    total = tf.transpose(inputs @ tf.reshape(w, [count * atoms, -1]))
    first_s = s = uniform * tf.reshape(total, [capsules, output_atoms, -1]) + bias[..., None]

    # The logits are linear in v, so the sum of the outputs so far stands for them.
    output_sum, passes = tf.zeros_like(s), []
    for _ in range(iterations - 1):
        output_sum += squash(s, axis=1)
        total, c = _routing_pass(u, w, output_sum, leaky, size)
        s = total + bias[..., None]
        passes.append((output_sum, c, s))

    def gradient(d_v: tf.Tensor, d_c: tf.Tensor | None) -> tuple[tf.Tensor, ...]:
        d_v, d_c = tf.convert_to_tensor(d_v), tf.convert_to_tensor(d_c)
        d_earlier, d_bias, terms = tf.zeros_like(d_v), tf.zeros_like(d_v), []
        for output_sum, c, s in reversed(passes):
            d_s = _squash_gradient(s, d_v)
            d_output_sum, d_logits = _pass_gradient(u, w, c, d_s, d_c, size)
            terms += [(c, d_s), (d_logits, output_sum)]
            d_bias += d_s
            # An earlier v is in the logits of every later pass. Only the last c is an output.
            d_earlier += d_output_sum
            d_v, d_c = d_earlier, None
        d_s = _squash_gradient(first_s, d_v)
        d_u, d_w = _through_votes(u, w, uniform * d_s, terms)
        d_inputs = tf.transpose(tf.reshape(d_u, [count * atoms, -1]))
        return d_inputs, d_w, tf.reduce_sum(d_bias + d_s, axis=2)

    return (squash(s, axis=1), c), gradient


@tf.function(autograph=False)
def route_fused(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, iterations: int, leaky: bool
) -> _Pair:
    """Routes u [B, I, A] through W [I, A, L, D] and returns v [B, L, D] and c [B, I, L].

    B must be known, and there must be at least two iterations.
    """
    batch, count, _ = inputs.shape
    slices = math.ceil(batch * count * kernel.shape[2] / _SLICE_COUPLINGS)
    size = _GRADIENT_SLICE * math.ceil(count / slices / _GRADIENT_SLICE)
    if spare := -count % size:  # Inputs of zero add nothing to any sum.
        inputs = tf.pad(inputs, [[0, 0], [0, spare], [0, 0]])
        kernel = tf.pad(kernel, [[0, spare], [0, 0], [0, 0], [0, 0]])
    route = tf.custom_gradient(lambda u, w, b: _route(u, w, b, iterations, leaky, size))
    v, c = route(tf.reshape(inputs, [batch, -1]), kernel, bias)
    return tf.transpose(v, [2, 0, 1]), tf.transpose(c[:count], [2, 0, 1])
