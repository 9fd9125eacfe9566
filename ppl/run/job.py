"""Everything that fixes a run's draws, checked and settled before it starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.dsl import Model, Target, Unknown
from ppl.errors import ModelError, SamplingError, listed, require_count
from ppl.graph import Array, Expr
from ppl.graph.blackbox import has_blackbox
from ppl.native.link import meanwhile
from ppl.optimise.conditionals import candidates
from ppl.optimise.exchanges import exchanges
from ppl.optimise.starts import find_start
from ppl.optimise.survey import Survey, survey
from ppl.process import one_blas_thread
from ppl.run.auxiliary import with_variances
from ppl.run.machine import require_memory
from ppl.run.registry import NEEDS, Entry
from ppl.statements import Deterministic
from ppl.target import AUTOMATIC, UNCONSTRAINED, Summed, stepwise
from ppl.target.pipeline import with_budget
from ppl.target.summing import TooNarrow, require_wide_enough

RECOVERY_STREAM = 2**31  # past any child that a sampler spawns from its generator
SEARCH_STREAM = 2**30  # past any chain
FEW_SLOTS = 10  # up to here, differences cost a search less than compiling a gradient does


@dataclass(frozen=True)
class Job:
    """The arguments of `ppl.sample`, with the defaults filled in."""

    model: Model
    sampler: Entry
    options: Mapping[str, Any]
    draws: int
    tune: int
    chains: int
    thin: int
    seed: int
    init: Any
    save_warmup: bool
    var_names: Sequence[str]
    survey: Survey | None = None
    automatic: Sequence[str] = ()  # which of "tune" and "thin" warm-up has yet to choose
    widening: int = 1  # of the sums over counts with no upper bound
    budget: int = 0  # for Gaussian coordinates, if the cheapest have proved too rough

    def __post_init__(self) -> None:
        for name, least in (("draws", 0), ("tune", 0), ("chains", 1), ("thin", 1)):
            require_count(name, getattr(self, name), least)
        inits = self.inits
        if len(inits) != self.chains or not all(isinstance(x, Mapping | None) for x in inits):
            raise ModelError(f"init is a dict of values, or a list of {self.chains}, one a chain.")
        known = [*self.model.unknowns, *self.model.deterministics]
        if extra := set(self.var_names) - set(known):
            raise ModelError(f"var_names has {sorted(extra)}, but the model has {known}.")
        if known and not len(self.var_names):
            raise ModelError(f"var_names is empty. Name some of {known}.")

    @cached_property
    def needs(self) -> set[str]:
        found = self.sampler.needs_for(self.model, self.options)
        if found - NEEDS:
            raise ModelError(
                f"Sampler {self.sampler} needs {sorted(found - NEEDS)}; the choices are "
                f"{sorted(NEEDS)}."
            )
        return found

    @cached_property
    def recorded(self) -> list[Unknown | Deterministic]:
        known: dict[str, Unknown | Deterministic] = {
            **self.model.unknowns,
            **self.model.deterministics,
        }
        return [known[name] for name in self.var_names]

    @cached_property
    def width(self) -> int:
        return sum(item.value.size for item in self.recorded)

    @property
    def calls_python(self) -> bool:
        roots = [term.log_density for term in self.model.terms] + [x.value for x in self.recorded]
        return has_blackbox(roots)

    @property
    def _summing(self) -> tuple[Summed, ...]:
        discrete = any(unknown.support.discrete for unknown in self.model.unknowns.values())
        return (Summed(self.widening),) if discrete and "continuous" in self.needs else ()

    def target(self) -> Target:
        """A new target on the scale that the sampler asks for."""
        passes, needs = self.sampler.passes_for(self.model, self.options), self.needs
        if "natural" in needs:
            target = self.model.compile(False, centring="centring" in needs, passes=passes)
        else:
            usual = AUTOMATIC if "centring" in needs else UNCONSTRAINED
            model = (
                with_variances(self.model) if "auxiliary" in needs and not passes else self.model
            )
            passes = with_budget(
                (*self._summing, *(usual if passes is None else passes)), self.budget
            )
            target = model.compile(passes=passes)
        target.vectorise = not self.sampler.markov
        return target

    def record(self, target: Target, points: Array, rng: np.random.Generator, out: Any) -> Array:
        """The recorded variables end to end, for each of these points."""
        return target.recover(points, rng, self._recorded_values, out)

    @cached_property
    def _recorded_values(self) -> list[Expr]:
        return [item.value for item in self.recorded]

    def recovery_rng(self, index: int, warmup: bool = False) -> np.random.Generator:
        """For what passes have removed, so that keeping more or fewer draws changes no chain."""
        key = (index, RECOVERY_STREAM + warmup)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def rng(self, index: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(index,)))

    @property
    def inits(self) -> Sequence[Any]:
        """The `init` of each chain."""
        return self.init if isinstance(self.init, list | tuple) else [self.init] * self.chains

    @property
    def length(self) -> int:
        """How many draws a chain makes, kept or not. It stops after warm-up for a choice."""
        return self.tune + (0 if self.automatic else self.draws * self.thin)

    def malformed(self, what: str) -> SamplingError:
        """The error for a sampler that breaks the contract."""
        return SamplingError(f"Sampler {self.sampler} gave {what}.")

    def prepare(self) -> None:
        """Refuse a run that cannot work, and compile what every chain needs."""
        rows = self.chains * (self.draws + self.tune * self.save_warmup)
        remedy = "Use fewer draws, thin=, or var_names= to keep only some variables"
        require_memory(8 * rows * self.width, "The trace", remedy)
        target, unknowns = self.target(), self.model.unknowns
        if not target.natural_size:
            raise ModelError("The model has no unknowns to sample. Declare one with ppl.prior.")
        idle = not target.dim and self.sampler.name != "exact"
        if "continuous" in self.needs and (target.discrete.any() or idle):
            names = listed(name for name, u in unknowns.items() if u.support.discrete)
            why = "".join(f"{line} " for line in target.posterior.plan[:1])
            why = "The default sampler draws them exactly. " if idle else why
            raise SamplingError(
                f"Sampler {self.sampler} cannot move the discrete {names}. {why}"
                "'gibbs' and 'mh' can move them."
            )
        if "gradient" in self.needs and not target.differentiable:
            raise SamplingError(
                f"Sampler {self.sampler} needs a gradient, which the model lacks. Give "
                "ppl.blackbox a grad=, or use 'mh' or 'gibbs'."
            )
        if improper := [u for u in unknowns.values() if not u.dist.proper]:
            used = {x for term in self.model.terms for x in term.inputs if x.params != term.name}
            if unused := [u.name for u in improper if u.value not in used and u.value.size]:
                raise ModelError(
                    f"The posterior is improper: {listed(unused)} has a flat prior, and nothing "
                    "else depends on it. Give it a proper prior."
                )
        nothing = np.zeros((0, target.dim))
        with meanwhile(lambda: self.record(target, nothing, self.recovery_rng(0), None)):
            (target.logp_and_grad if "gradient" in self.needs else target.logp)(nothing)

    def surveyed(self, cores: int) -> "Job":
        """This job with the search for the mass done, unless its chains have no use for one."""
        target, inits = self.target(), [init for init in self.inits if init]
        if target.posterior.neglected is not None:
            try:
                find_start(target, self.rng(SEARCH_STREAM), None, "gradient" in self.needs)
            except SamplingError:  # the data may need larger counts than any in the sum
                raise TooNarrow from None
        placed = len(inits) == self.chains and "jumps" not in self.needs
        if placed or not self.sampler.markov or not target.dim:
            return self
        if target.discrete.any():  # a basin would hold only for one set of discrete values
            return self
        # As written, a hierarchy's highest point is the neck of its funnel.
        target = target if target.transform else self.model.compile(centring=True)
        target.vectorise, gradient = False, "gradient" in self.needs or target.dim > FEW_SLOTS
        distinct = list({id(init): init for init in inits}.values())
        with one_blas_thread():
            moves = exchanges(self.model) if "jumps" in self.needs else []
            vectors = candidates(self.model, self._summing) if "jumps" in self.needs else []
            rng, cores = self.rng(SEARCH_STREAM), 1 if self.calls_python else cores
            terraced = "natural" in self.needs and bool(stepwise(self.model))
            found = survey(target, rng, distinct, gradient, moves, vectors, cores, terraced)
        require_wide_enough(target, found.basins[0].x[None])  # before any warm-up is spent
        return replace(self, survey=found)


def as_seed(seed: Any) -> int:
    """One integer from None, an integer, a SeedSequence or a Generator."""
    if np.isscalar(seed):
        require_count("seed", seed, 0)
        return int(seed)  # type: ignore[arg-type]
    words: Array = np.random.default_rng(seed).integers(2**63, size=2)
    return int(words[0]) << 63 | int(words[1])
