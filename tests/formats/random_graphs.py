"""Seeded random ONNX graphs, in the idioms of several exporters."""

import math

import numpy as np
from onnx import TensorProto

from tests.formats.graphs import Graph
from tests.generate import pick


class RandomGraph:
    """A random binarized network in the idioms of several exporters, with many sums right on a threshold.

    Sums over real pixels meet only numbers that float32 handles exactly, since those are folded in float64.
    Whole sums meet awkward numbers too.
    """

    def __init__(self, rng):
        self.rng = rng
        rank = pick(rng, [1, 2, 3, 3, 3])
        self.shape = [pick(rng, [1, 2, 3]), *rng.integers(3, 8, 2).tolist()][:rank] if rank > 1 else [6]
        self.graph = Graph(self.shape, opset=22)
        self.x, self.whole = "x", False
        self._front()
        if rank > 1:
            for _ in range(rng.integers(0, 3)):
                self._conv()
            self._flatten()
        for _ in range(rng.integers(0, 3)):
            self._dense(int(rng.integers(2, 7)))
            self._scaling()
            self._activation()
        self._dense(3, last=True)
        self.inputs = rng.integers(-4, 5, (40, *self.graph.shape)) / 2

    def chance(self, probability):
        return self.rng.random() < probability

    def _per_channel(self, options):
        return self.rng.choice(options, (self.shape[0], *[1] * (len(self.shape) - 1))) * 1.0

    def _transpose(self):
        order = self.rng.permutation(len(self.shape)).tolist()
        self.x = self.graph.Transpose(self.x, perm=[0, *(axis + 1 for axis in order)])
        self.shape = [self.shape[axis] for axis in order]

    def _front(self):
        g, kind = self.graph, pick(self.rng, ["none", "none", "normal", "round", "sign"])
        if self.chance(0.4):
            self._transpose()
        if kind == "normal":
            self.x = g.Div(g.Sub(self.x, self._per_channel([0, 0.5, -1])), self._per_channel([2, 0.5, -4]))
        elif kind == "round":
            self.x = g.Div(self.x, self._per_channel([1, 0.3, -0.7]))
            self.x = g.Clip(self.x, -2.0, 3.0) if self.chance(0.7) else self.x
            self.x, self.whole = pick(self.rng, [g.Round, g.Floor, g.Ceil])(self.x), True
        elif kind == "sign":
            self.whole = True
            self._scaling()
            self._activation()

    def _weights(self, *shape):
        weights = self.rng.choice(pick(self.rng, [[-1, 1], [-1, 0, 1], [-2, 1, 3]]), shape) * 1.0
        if self.chance(0.15):
            self.whole = False
            return weights / 4
        return weights

    def _window(self, size, kind):
        """Attributes for a window, and the sides of its output."""
        sides, rng = np.array(self.shape[1:]), self.rng
        stride = rng.integers(1, 3, len(sides))
        if self.chance(0.2) and (stride <= size).all():
            attributes = {"auto_pad": pick(rng, ["SAME_UPPER", "SAME_LOWER"])}
            return attributes | {"strides": stride.tolist()}, -(-sides // stride)
        dilation = np.where(2 * size - 1 <= sides, rng.choice([1, 1, 2], len(sides)), 1)
        pads = rng.integers(0, np.tile(size, 2)) * self.chance(0.5)
        room = sides + pads.reshape(2, -1).sum(axis=0) - (size - 1) * dilation - 1
        attributes = {"strides": stride.tolist(), "pads": pads.tolist(), "dilations": dilation.tolist()}
        if kind == "pool" and self.chance(0.3) and (dilation == 1).all():
            places = -(-room // stride) + 1
            return attributes | {"ceil_mode": 1}, places - ((places - 1) * stride >= sides + pads[: len(sides)])
        return attributes, room // stride + 1

    def _size(self):
        return self.rng.integers(1, np.minimum(self.shape[1:], 3) + 1)

    def _conv(self):
        g = self.graph
        if self.chance(0.2):
            pads = self.rng.integers(0, 2, (2, len(self.shape) + 1)) * (np.arange(len(self.shape) + 1) > 1)
            fill = pick(self.rng, [0.0, 1.0, -1.0, 2.0])
            self.x, self.shape = g.Pad(self.x, pads.ravel(), fill), (self.shape + pads.sum(axis=0)[1:]).tolist()
        groups, size = pick(self.rng, [1, 1, self.shape[0]]), self._size()
        filters = groups * int(self.rng.integers(1, 4))
        attributes, sides = self._window(size, "conv")
        bias = [self.rng.integers(-2, 3, filters) / 2] if self.chance(0.4) else []
        self.x = g.Conv(
            self.x, self._weights(filters, self.shape[0] // groups, *size), *bias, group=groups, **attributes
        )
        self.shape = [filters, *sides.tolist()]
        stages = [self._scaling, self._activation]
        if self.chance(0.6):
            stages.insert(self.rng.integers(3), self._pool)
        for stage in stages:
            stage()
        if self.chance(0.15):
            self._transpose()

    def _pool(self):
        size = self._size()
        attributes, sides = self._window(size, "pool")
        self.x = self.graph.MaxPool(self.x, kernel_shape=size.tolist(), **attributes)
        self.shape = [self.shape[0], *sides.tolist()]

    def _flatten(self):
        g = self.graph
        if self.chance(0.5):
            self._transpose()
        sizes = pick(self.rng, [None, [0, -1], [-1, math.prod(self.shape)], "computed"])
        if sizes == "computed":
            sizes = g.Concat(g.Unsqueeze(g.Gather(g.Shape(self.x), 0), [0]), [-1], axis=0)
        self.x, self.shape = g.Reshape(self.x, sizes) if sizes else g.Flatten(self.x), [math.prod(self.shape)]

    def _dense(self, width, last=False):
        g, weights = self.graph, self._weights(self.shape[0], width)
        weights += self.rng.integers(-8, 9, weights.shape) / 16 * last
        bias = self.rng.integers(-2, 3, width) / 2
        match self.rng.integers(5):
            case 0:
                self.x = g.MatMul(self.x, weights)
            case 1:
                self.x = g.Add(bias, g.MatMul(self.x, g.Transpose(weights.T)))
            case 2:
                self.x = g.Gemm(self.x, weights.T, bias, transB=1)
            case 3:
                self.x = g.Gemm(self.x, weights, bias, alpha=-2.0, beta=0.5)
            case 4:
                self.x = g.Transpose(g.Gemm(weights, self.x, transA=1, transB=1))
        self.shape = [width]

    def _scaling(self):
        g, x = self.graph, self.x
        factors = [1, -1, 2, -0.5] + [0.1, -0.7, 1 / 3] * self.whole
        shifts = [0, 0, 1, -2] + [0.3, -0.1, 0.7, 2 / 3] * self.whole
        match self.rng.integers(5):
            case 0 | 1:
                parts = ([*factors, 0], shifts, [0, 1, -1, 2, 3], [1, 4] + [0.3, 9] * self.whole)
                epsilon = pick(self.rng, [0.0, 1e-5 * self.whole])
                self.x = g.BatchNormalization(x, *(self._per_channel(part).ravel() for part in parts), epsilon=epsilon)
            case 2:
                self.x = g.Add(g.Mul(self._per_channel(factors), x), self._per_channel(shifts))
            case 3:
                self.x = g.Div(g.Sub(self._per_channel(shifts), x), self._per_channel(factors))

    def _activation(self):
        g, x = self.graph, self.x
        x = g.Clip(x, -1.0, 1.0) if self.chance(0.2) else x
        idioms = [
            lambda: g.bipolar(x),
            lambda: g.Sign(x),
            lambda: g.Sign(g.Add(g.Sign(x), 0.1)),
            lambda: g.Where(g.Less(0.0, x), 1.0, -1.0),
            lambda: g.Sub(g.Mul(g.Cast(g.Not(g.Less(x, 0.0)), to=TensorProto.FLOAT), 2.0), 1.0),
            lambda: g.Where(g.Equal(x, 0.0), 1.0, g.Sign(x)),
            lambda: g.Cast(g.Greater(x, 0.0), to=TensorProto.FLOAT),
            lambda: g.Sign(g.Relu(x)),
            lambda: g.Sign(g.Tanh(x)),
            lambda: g.Where(g.Less(x, 0.0), -1.0, g.Where(g.GreaterOrEqual(x, 0.0), 1.0, x)),
            lambda: g.Round(g.Clip(x, 0.0, 1.0)),
            lambda: g.Mul(g.bipolar(x), self._per_channel([1, -1, 2])),
            lambda: g.Add(x, g.Sub(g.bipolar(x), x)),
        ]
        self.x, self.whole = pick(self.rng, idioms)(), True


class RandomBranches:
    """A random graph with shortcuts, ramps, pools and staircases of many levels.

    Its numbers are short binary fractions, so float32 is exact on it and every tie must come out as in the file.
    With `tenths` they are not, and rounding decides the ties.
    """

    def __init__(self, rng, tenths=False):
        self.tenths = tenths
        self.rng, self.graph = rng, Graph([pick(rng, [2, 4]), 4, 4], opset=22)
        self.images = {"x": self.graph.shape}
        x = self._conv(self._staircase("x") if rng.random() < 0.4 else "x")
        for _ in range(rng.integers(1, 4)):
            for stage in rng.choice([self._scaling, self._ramp, self._ramp, self._pool, self._move], rng.integers(3)):
                x = stage(x)
            before, x = x, self._staircase(x)
            x = pick(rng, [self._pool, self._move, self._scaling, lambda x: x])(x)
            x = self._conv(x) if rng.random() < 0.8 else x
            x = self._join(x, before) if rng.random() < 0.7 else x
        self.x = self._head(x)
        self.inputs = rng.integers(-4, 5, (30, *self.graph.shape)) / (10 if tenths else 2)

    def _like(self, x, name):
        self.images[name] = self.images[x]
        return name

    def _sized(self, name, *shape):
        self.images[name] = shape
        return name

    def _each(self, x, options):
        """One number for all, per channel or, rarely, per value."""
        shape = pick(self.rng, [(), *[(self.images[x][0], 1, 1)] * 4, self.images[x]])
        return self.rng.choice(options, shape) * self._unit()

    def _unit(self):
        return pick(self.rng, [1.0, 0.1, 0.3, 10.0]) if self.tenths else 1.0

    def _conv(self, x):
        (channels, *sides), rng = self.images[x], self.rng
        groups, size = pick(rng, [1, 1, channels]), pick(rng, [1, 3])
        filters = channels if groups > 1 else pick(rng, [2, 4])
        weights = rng.choice(
            pick(rng, [[-1, 1], [-1, 0, 1], [-1.5, 0.5, 1]]), (filters, channels // groups, size, size)
        )
        bias = [rng.integers(-2, 3, filters) / 2] * rng.integers(2)
        return self._sized(
            self.graph.Conv(x, weights * self._unit(), *bias, group=groups, pads=[size // 2] * 4), filters, *sides
        )

    def _scaling(self, x):
        if self.tenths and self.rng.random() < 0.4:
            gamma, beta, mean = self.rng.choice([0, 1, -0.3, 2], (3, self.images[x][0]))
            return self._like(x, self.graph.BatchNormalization(x, gamma + 0.1, beta, mean, gamma**2 + 0.09))
        return self._like(
            x, self.graph.Add(self.graph.Mul(x, self._each(x, [1, -1, 0.5, 2, 0])), self._each(x, [0, 1, -0.5]))
        )

    def _ramp(self, x):
        g = self.graph
        idioms = [
            lambda: g.Relu(x),
            lambda: g.PRelu(x, self._each(x, [0.5, 0, -0.5, 1, 2])),
            lambda: g.LeakyRelu(x, alpha=0.5),
            lambda: g.Clip(x, -1.0, 2.0),
            lambda: g.Min(x, self._each(x, [0, 1, 2])),
            lambda: g.Abs(x),
            lambda: g.Max(x, g.Mul(x, 0.5)),
            lambda: g.HardSigmoid(x, alpha=0.5),
        ]
        return self._like(x, pick(self.rng, idioms)())

    def _staircase(self, x):
        g, rng = self.graph, self.rng
        rounding, zero = pick(rng, [g.Round, g.Floor, g.Ceil]), np.int8(pick(rng, [-128, 0, 126]))
        idioms = [
            lambda: g.bipolar(x),
            lambda: g.Sign(x),
            lambda: g.Abs(g.Sign(x)),
            lambda: g.Add(g.Sign(g.Sub(x, 1.0)), g.Sign(g.Add(g.Mul(x, 2.0), self._each(x, [0, 1, 2])))),
            lambda: rounding(g.Clip(x, -2.0, 3.0)),
            lambda: g.Clip(g.Mul(rounding(x), self._each(x, [0.5, -1])), -1.0, 1.5),
            lambda: g.Clip(g.Add(x, g.Sub(rounding(x), x)), 0.0, 3.0),
            lambda: g.Clip(g.DequantizeLinear(g.QuantizeLinear(x, 0.5, zero), 0.5, zero), -4.0, 4.0),
            lambda: g.Add(
                g.Sub(g.bipolar(x), g.Mul(g.Sign(x), g.Clip(x, -1.0, 1.0))), g.Mul(g.Sign(x), g.Clip(x, -1.0, 1.0))
            ),
            lambda: g.Sign(g.Tanh(x)),
            lambda: g.Cast(g.Greater(g.Sigmoid(x), 0.7), to=TensorProto.FLOAT),
        ]
        return self._like(x, pick(rng, idioms)())

    def _pool(self, x):
        g, (channels, height, width) = self.graph, self.images[x]
        if min(height, width) < 2:
            return x
        pool = pick(self.rng, [g.MaxPool, g.MaxPool, g.AveragePool])
        if self.rng.random() < 0.5:
            return self._sized(pool(x, kernel_shape=[2, 2], strides=[2, 2]), channels, height // 2, width // 2)
        counted = {"count_include_pad": int(self.rng.integers(2))} if self.rng.random() < 0.5 else None
        pool = g.AveragePool if counted else g.MaxPool
        return self._like(x, pool(x, kernel_shape=[2, 2], pads=[0, 1, 1, 0], **counted or {}))

    def _move(self, x):
        g, (channels, height, width) = self.graph, self.images[x]
        match self.rng.integers(4):
            case 0 if channels > 1:
                second = g.Split(x, [1, channels - 1], axis=1, outputs=2)
                return self._sized(second, channels - 1, height, width)
            case 1:
                return self._like(x, g.Gather(x, self.rng.integers(channels, size=channels), axis=1))
            case 2:
                return self._sized(g.Pad(x, [0, 1, 0, 0, 0, 0, 0, 0], 1.0), channels + 1, height, width)
        return self._sized(g.Transpose(x, perm=[0, 1, 3, 2]), channels, width, height)

    def _join(self, x, other):
        g, (channels, *sides), (more, *others) = self.graph, self.images[x], self.images[other]
        if sides != others:
            return self._like(x, g.Sub(x, g.ReduceMax(other, [1, 2, 3])))
        if channels == more and self.rng.random() < 0.8:
            return self._like(x, pick(self.rng, [g.Add, g.Add, g.Sub, g.Sum, g.Max, g.Min])(x, other))
        if self.rng.random() < 0.5:
            return self._sized(g.Concat(other, x, axis=1), channels + more, *sides)
        last = g.Concat(*(g.Transpose(part, perm=[0, 2, 3, 1]) for part in (x, other)), axis=-1)
        return self._sized(g.Transpose(last, perm=[0, 3, 1, 2]), channels + more, *sides)

    def _head(self, x):
        g, (channels, height, width) = self.graph, self.images[x]
        match self.rng.integers(5):
            case 0:
                return g.Flatten(pick(self.rng, [g.GlobalAveragePool, g.GlobalMaxPool])(x))
            case 1:
                return pick(self.rng, [g.ReduceSum, g.ReduceMean, g.ReduceMin])(
                    x, [pick(self.rng, [1, -1])], keepdims=0
                )
        return g.MatMul(g.Flatten(x), self.rng.integers(-2, 3, (channels * height * width, 3)) / 2)
