"""Random functions of matrix products and what models do around them, as source text."""

import math
import random

# Each has a continuous derivative, so that a rounding cannot switch a gradient.
UNARY = (
    *("{0}.relu().square()", "F.silu({0})", "F.gelu({0})", "F.gelu({0}, approximate='tanh')"),
    *("-{0}", "{0}.tanh()", "{0}.sigmoid()", "{0} ** 2 / 2", "{0} * 0.75", "1 - {0}", "{0} / 3"),
    *(
        "F.softplus({0})",
        "F.elu({0})",
        "F.mish({0})",
        "{0}.abs() * {0}",
        "{0}.clone()",
        "{0}.sin()",
    ),
    *("({0}.float() * 1.5).to({0}.dtype)", "{0}.detach()", "{0}.clone().mul_(0.5)"),
)
NOT_POINTWISE = (
    *("{0}.flip(-1)", "{0}.flip(0)", "{0}.roll(1, -1)", "{0}.softmax(-1) * 8", "{0}.tril()"),
    *("{0} - {0}.mean(-1, True)", "{0} - {0}.mean(0, True)", "F.layer_norm({0}, {0}.shape[-1:])"),
)
BINARY = (
    *("{0} + {1}", "{0} * {1}", "{0} - {1}", "{1} - {0}", "F.silu({0}) * {1}"),
    *("{0} / (1 + {1}.square())", "torch.add({0}, {1}, alpha=-0.5)", "{0}.clone().add_({1})"),
    *("torch.addcmul({0}, {0}, {1}, value=0.5)", "torch.lerp({0}, {1}, 0.25)"),
)
WIDTHS = (16, 24, 32, 32, 64, 64)
OUTER = ((32,), (24,), (64,), (1,), (2, 16), (4, 4), (2, 1, 8), (2, 32), (3, 7))


class Graph:
    """`source` defines `function`, which takes `inputs`: tensors of (shape, scale, kind)."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._pick = self._random.choice
        self.inputs, self._lines, self._shapes = [], [], {}
        self.dynamic = self._random.random() < 0.3
        x = self._input((*self._pick(OUTER), self._pick(WIDTHS)))
        steps = [self._unary, self._binary, self._masked, self._reshape, self._halves]
        steps += [self._joined, self._transposed, self._not_pointwise]
        for _ in range(self._pick((1, 2, 2))):
            x = self._pick((self._product, self._pair, self._experts, self._mlp))(x)
            chosen = self._random.choices(steps, (6, 8, 2, 2, 5, 2, 1, 1), k=self._pick((1, 2, 3)))
            for step in chosen:
                x = step(x if self._random.random() < 0.9 else self._pick([*self._shapes]))
        x = self._pick((str, self._product, self._experts))(x)
        results = {x: 0, **{self._pick([*self._shapes]): 0 for _ in range(self._pick((0, 0, 2)))}}
        parameters = ", ".join(f"x{n}" for n in range(len(self.inputs)))
        body = [*self._lines, f"return {', '.join(results)},"]
        self.source = "\n    ".join([f"def function({parameters}):", *body])

    def _input(self, shape, scale=1.0, kind="float"):
        self.inputs.append((shape, scale, kind))
        name = f"x{len(self.inputs) - 1}"
        if kind == "float" and scale == 1 and len(shape) > 1:
            self._shapes[name] = shape
        return name

    def _let(self, shape, expression):
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        self._shapes[name] = tuple(shape)
        return name

    def _weight(self, *shape):
        if self._pick((True, False)):
            return self._input(shape, shape[-2] ** -0.5)
        return self._input((*shape[:-2], shape[-1], shape[-2]), shape[-2] ** -0.5) + ".mT"

    def _product(self, x, n=None):
        *rows, k = self._shapes[x]
        n, how = n or self._pick((k, *WIDTHS)), self._pick(("plain", "plain", "bias", "batch"))
        if how == "bias":
            bias = self._input((n,))
            return self._let((*rows, n), f"F.linear({x}, {self._weight(k, n)}.mT, {bias})")
        return self._let((*rows, n), f"{x} @ {self._weight(*rows[:-1] * (how == 'batch'), k, n)}")

    def _pair(self, x):
        (*rows, k), n = self._shapes[x], self._pick(WIDTHS)
        first, second = (self._let((*rows, n), f"{x} @ {self._weight(k, n)}") for _ in range(2))
        return self._let(self._shapes[first], self._pick(BINARY).format(first, second))

    def _unary(self, x):
        return self._let(self._shapes[x], self._pick(UNARY).format(x))

    def _not_pointwise(self, x):
        return self._let(self._shapes[x], self._pick(NOT_POINTWISE).format(x))

    def _broadcast_shape(self, x):
        shape = [self._pick((size, size, 1)) for size in self._shapes[x]]
        return tuple(shape[self._pick((0, 0, *range(len(shape) + 1))) :])

    def _operand(self, x):
        """Something that broadcasts to `x`."""
        shape = self._shapes[x]
        how = self._pick(("earlier", "earlier", "new", "new", "strided", "expanded", "computed"))
        if how == "earlier":
            alike = [name for name, s in self._shapes.items() if math.prod(s) == math.prod(shape)]
            return f"{self._pick(alike)}.reshape({x}.shape)"
        if how == "strided":
            return self._input((*shape[:-2], shape[-1], shape[-2])) + ".mT"
        other = self._input(self._broadcast_shape(x))
        if how == "computed":
            return f"({other}.cos() * {self._input(self._broadcast_shape(x))})"
        return f"{other}.expand_as({x})" if how == "expanded" else other

    def _binary(self, x):
        return self._let(self._shapes[x], self._pick(BINARY).format(x, self._operand(x)))

    def _masked(self, x):
        mask = self._input(self._broadcast_shape(x), kind="mask")
        return self._let(self._shapes[x], f"torch.where({mask}, {self._operand(x)}, {x})")

    def _reshape(self, x):
        *rows, n = shape = self._shapes[x]
        count = math.prod(shape)
        ways = [(count // n, n), (*rows[::-1], n), (1, *shape)]
        ways += [(*rows, n // 8, 8), (count // 8, 8)] * (n % 8 == 0)
        ways += [(count // (2 * n), 2 * n), (2, count // (2 * n), n)] * (count % (2 * n) == 0)
        ways += [(n, count // n)]
        shape = self._pick(ways)
        return self._let(shape, f"{x}.reshape({shape})")

    def _transposed(self, x):
        shape = [*self._shapes[x]]
        i, j = self._random.sample(range(len(shape)), 2)
        shape[i], shape[j] = shape[j], shape[i]
        return self._let(shape, f"{x}.transpose({i}, {j}){self._pick(('', '.contiguous()'))}")

    def _halves(self, x):
        shape = [*self._shapes[x]]
        dim = self._pick((-1, -1, -1, 0))
        if shape[dim] % 2:
            return x
        shape[dim] //= 2
        parts = f"p{len(self._lines)}"
        self._lines.append(f"{parts} = {x}.chunk(2, {dim})")
        halves = [
            self._let(shape, f"{parts}[{n}]") for n in self._pick(((0, 1), (0, 1), (1, 0), (1, 1)))
        ]
        return self._let(shape, self._pick(BINARY).format(*halves))

    def _joined(self, x):
        shape, dim = [*self._shapes[x]], self._pick((-1, -1, -1, 0))
        parts = [self._pick((self._unary, self._binary, str))(x) for _ in range(2)]
        shape[dim] *= 2
        return self._let(shape, f"torch.cat([{', '.join(parts)}], {dim})")

    def _mlp(self, x):
        """One weight for the gate and the up projection."""
        layer = self._pick((self._product, self._experts))
        x = self._pick((str, str, self._unary, self._masked, self._binary))(layer(x, 64))
        return layer(self._pick((str, self._unary, self._binary))(self._halves(x)))

    def _experts(self, x, n=None):
        *rows, k = self._shapes[x]
        m, n = math.prod(rows), n or self._pick(WIDTHS)
        if k % 8 or m % 8:
            return self._product(x, n)
        ends, weight = self._input((3,), m, "ends"), self._weight(3, k, n)
        return self._let((m, n), f"grouped_mm({x}.reshape(-1, {k}).contiguous(), {weight}, {ends})")
