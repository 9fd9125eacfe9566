"""The native code of a posterior. Each kernel is compiled when it is first needed."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property

from ppl.errors import ModelError
from ppl.graph import Array, Expr, broadcast, cost, gradient, substitute
from ppl.graph.rewrites.roll import rolled
from ppl.native import Kernel
from ppl.process import no_collection
from ppl.target.posterior import Posterior

TYPICAL_NOISE = {"normal": 0.0, "uniform": 0.5}

type Differentiated = tuple[Expr, Sequence[Expr], Sequence[Expr], Sequence[Expr]]


class Kernels:
    """Shared by the targets of one posterior. Each name in `METHODS` has its builder here."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self.free = list(posterior.free.values())
        self.values = [unknown.value for unknown in posterior.outputs]
        self.given = [*posterior.state, *posterior.parameters]  # read beside a kernel's argument
        self.compiled: dict[str, Kernel] = {}
        self.first_parameters: Array | None = None
        self.lock = threading.RLock()
        self._custom: dict[tuple[int, ...], tuple[Kernel, object]] = {}

    def method(self, name: str) -> Kernel:
        with self.lock:
            if name not in self.compiled:
                with no_collection():
                    self.compiled[name] = getattr(self, name)()
            return self.compiled[name]

    def logp(self) -> Kernel:
        return Kernel(self.free, log_density=self.posterior.log_density, given=self.given)

    def log_prior(self) -> Kernel:
        return Kernel(self.free, log_density=self.posterior.log_prior, given=self.given)

    def log_likelihood(self) -> Kernel:
        return Kernel(self.free, log_density=self.posterior.log_likelihood, given=self.given)

    def logp_and_grad(self) -> Kernel:
        if isinstance(self.differentiated, str):
            raise ModelError(self.differentiated)
        logp, gradients, free, given = self.differentiated
        return Kernel(free, gradients, log_density=logp, given=given)

    def constrain(self) -> Kernel:
        return self.of_point(self.values)

    def unconstrain(self) -> Kernel:
        return Kernel(self.values, self.posterior.inverse(), given=self.given)

    @cached_property
    @no_collection()
    def differentiated(self) -> Differentiated | str:
        """The log density, its gradients, and the inputs and givens of both; or why it has none."""
        [logp], _, free, given = rolled([self.posterior.log_density], [], self.free, self.given)
        try:
            return logp, gradient(logp, free), free, given
        except ModelError as error:
            return str(error)

    @cached_property
    def cost(self) -> int:
        found = self.differentiated
        roots = [self.posterior.log_density] if isinstance(found, str) else [found[0], *found[1]]
        return round(cost(roots))

    def of_point(self, outputs: Sequence[Expr], check: Expr | None = None) -> Kernel:
        """Expressions of the user's variables, as a function of a point, at typical noise."""

        def build() -> Kernel:
            noise = self.posterior.noise
            typical = {x: broadcast(TYPICAL_NOISE[kind], x.shape) for x, kind in noise.items()}
            found = self.posterior.express([*outputs] if check is None else [*outputs, check])
            found = substitute(found, typical) if typical else found
            checked = None if check is None else found.pop()
            return Kernel(self.free, found, log_density=checked, given=self.given)

        return self._kept((*outputs, check, None), build)

    def of_point_and_noise(self, outputs: Sequence[Expr]) -> Kernel:
        if not self.posterior.noise:
            return self.of_point(outputs)
        inputs = [*self.free, *self.posterior.noise]
        return self._kept(
            (*outputs, None, ...),
            lambda: Kernel(inputs, self.posterior.express(outputs), given=self.given),
        )

    def of_inputs(
        self, outputs: Sequence[Expr], inputs: Sequence[Expr], check: Expr | None = None
    ) -> Kernel:
        return self._kept(
            (*outputs, check, False, *inputs),
            lambda: Kernel(inputs, outputs, log_density=check, given=self.given),
        )

    def _kept(self, nodes: tuple[object, ...], build: Callable[[], Kernel]) -> Kernel:
        """Each chain asks for the same kernels, so they are kept, with the nodes that key them."""
        with self.lock:
            if (key := tuple(map(id, nodes))) not in self._custom:
                with no_collection():
                    self._custom[key] = build(), nodes
            return self._custom[key][0]
