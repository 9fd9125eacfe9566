"""The native code of a posterior. Each kernel is compiled when it is first needed."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from ppl.errors import ModelError
from ppl.graph import Array, Expr, broadcast, const, cost, gradient, substitute
from ppl.graph.rewrites.roll import rolled
from ppl.native import Kernel
from ppl.native.shards import sharded
from ppl.process import no_collection
from ppl.target.posterior import Posterior

TYPICAL_NOISE = {"normal": 0.0, "uniform": 0.5}
# The operations for each line of a kernel's text, from which optimising it pays.
SELDOM = 1000  # in one that runs about once for each draw
GRADIENT = 10  # with fewer there is hardly a loop, and a sampler's own work takes longer

type Differentiated = tuple[Expr, Sequence[Expr], Sequence[Expr], Sequence[Expr], Sequence[Expr]]


class Kernels:
    """Shared by the targets of one posterior. Each name in `METHODS` has its builder here."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self.free = list(posterior.free.values())
        self.values = [unknown.value for unknown in posterior.outputs]
        self._kernel = partial(Kernel, given=posterior.state, parameters=posterior.parameters)
        self._whole = not posterior.state  # a block, in contrast, is transformed at every step
        self.compiled: dict[str, Kernel] = {}
        self.first_parameters: Array | None = None
        self.lock = threading.RLock()
        self._custom: dict[tuple[object, ...], tuple[Kernel, object]] = {}

    def method(self, name: str) -> Kernel:
        with self.lock:
            if name not in self.compiled:
                with no_collection():
                    self.compiled[name] = getattr(self, name)()
            return self.compiled[name]

    def logp(self) -> Kernel:
        [logp] = sharded([self.posterior.log_density])
        return self._kernel(self.free, log_density=logp)

    def log_prior(self) -> Kernel:
        return self._kernel(self.free, log_density=self.posterior.log_prior)

    def log_likelihood(self) -> Kernel:
        return self._kernel(self.free, log_density=self.posterior.log_likelihood)

    def logp_and_grad(self) -> Kernel:
        if isinstance(self.differentiated, str):
            raise ModelError(self.differentiated)
        logp, gradients, free, state, parameters = self.differentiated
        logp, *gradients = sharded([logp, *gradients])
        kernel = partial(Kernel, given=state, parameters=parameters, least_work=GRADIENT)
        return kernel(free, gradients, log_density=logp)

    def constrain(self) -> Kernel:
        return self.of_point(self.values, seldom=self._whole)

    def unconstrain(self) -> Kernel:
        return self._kernel(self.values, self.posterior.inverse(), least_work=SELDOM * self._whole)

    @cached_property
    @no_collection()
    def differentiated(self) -> Differentiated | str:
        """The log density, its gradients, and their three kinds of input; or why it has none."""
        inputs = self.free, self.posterior.state, self.posterior.parameters
        [logp], _, free, state, parameters = rolled([self.posterior.log_density], [], *inputs)
        try:
            return logp, gradient(logp, free), free, state, parameters
        except ModelError as error:
            return str(error)

    @cached_property
    def cost(self) -> int:
        found = self.differentiated
        roots = [self.posterior.log_density] if isinstance(found, str) else [found[0], *found[1]]
        return round(cost(roots))

    def of_point(
        self, outputs: Sequence[Expr], check: Expr | None = None, seldom: bool = False
    ) -> Kernel:
        """Expressions of the user's variables, as a function of a point, at typical noise."""

        def build() -> Kernel:
            noise = self.posterior.noise
            typical = {x: broadcast(TYPICAL_NOISE[kind], x.shape) for x, kind in noise.items()}
            found = self.posterior.express([*outputs] if check is None else [*outputs, check])
            found = substitute(found, typical) if typical else found
            checked = None if check is None else found.pop()
            return self._kernel(self.free, found, log_density=checked, least_work=SELDOM * seldom)

        return self._kept(("typical noise", seldom), [*outputs, check], build)

    def of_point_and_noise(self, outputs: Sequence[Expr]) -> Kernel:
        """The same at any noise. It counts a point at which a sum passed over a NaN."""
        if not self.posterior.noise:
            return self.of_point(outputs, seldom=True)

        def build() -> Kernel:
            check = self.posterior.undefined
            *found, checked = self.posterior.express(
                [*outputs, const(0) if check is None else check]
            )
            inputs = [*self.free, *self.posterior.noise]
            return self._kernel(inputs, found, log_density=checked, least_work=SELDOM)

        return self._kept("any noise", [*outputs], build)

    def of_inputs(
        self,
        outputs: Sequence[Expr],
        inputs: Sequence[Expr],
        check: Expr | None = None,
        seldom: bool = False,
    ) -> Kernel:
        return self._kept(
            (len(inputs), seldom),
            [*inputs, *outputs, check],
            lambda: self._kernel(inputs, outputs, log_density=check, least_work=SELDOM * seldom),
        )

    def _kept(self, kind: object, nodes: list[Expr | None], build: Callable[[], Kernel]) -> Kernel:
        """Each chain asks for the same kernels, so they are kept, with the nodes that key them."""
        with self.lock:
            if (key := (kind, *map(id, nodes))) not in self._custom:
                with no_collection():
                    self._custom[key] = build(), nodes
            return self._custom[key][0]
