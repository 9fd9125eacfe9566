"""Who samples what. The default plan uses only the built-in steps, whatever else is installed."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ppl
from ppl.graph import variables
from ppl.target import stepwise
from ppl_samplers.gibbs.conjugacy import NORMAL, conjugate, family_of
from ppl_samplers.gibbs.enumeration import MOST_WEIGHTS, enumeration, value_count
from ppl_samplers.gibbs.exact import by_hand
from ppl_samplers.gibbs.gaussian import is_diagonal
from ppl_samplers.gibbs.interweaving import effects_of, interweave
from ppl_samplers.gibbs.joint import is_linked, joint, with_consequences
from ppl_samplers.gibbs.proposals import components, jump, transfer
from ppl_samplers.gibbs.refitting import followers_of, refit
from ppl_samplers.gibbs.slicing import slice_step
from ppl_samplers.gibbs.switching import switch, switched_by

MOST_VALUES = 2000  # to enumerate for one element
MOST_DENSE = 200  # values in a joint Normal draw, whose cost is cubic in them
FEW_EFFECTS = 60  # so many independent elements can join the dense part of such a draw


@dataclass(frozen=True)
class Row:
    """One update of the sweep. `why` says why no better step applies."""

    names: tuple[str, ...]
    label: str
    step: Callable[..., ppl.Update | str]
    why: str = ""

    def update(self, chain: ppl.Chain) -> ppl.Update:
        found = self.step(ppl.Block(chain, self.names, standardise=self.label == "nuts"))
        subject = f"The step {self.label!r} cannot update {', '.join(self.names)}"
        if isinstance(found, str):
            raise ppl.SamplingError(f"{subject}: {found}.")
        if not isinstance(found, ppl.Update) or set(found.target.names) != set(self.names):
            raise ppl.SamplingError(f"{subject}: it gave neither a reason nor an Update of them.")
        return found


def describe(plan: Sequence[Row], updates: Sequence[ppl.Update]) -> str:
    """The plan as a table."""
    lines = [("block", "step", "reason")]
    for row, update in zip(plan, updates, strict=True):
        names = ", ".join(row.names[:8]) + f" and {len(row.names) - 8} more" * (len(row.names) > 8)
        lines.append(
            (
                names,
                row.label,
                "; ".join(filter(None, (row.why, update.reason, *update.target.posterior.plan))),
            )
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def make_plan(chain: ppl.Chain, steps: Mapping[Any, Any], target_accept: float | None) -> list[Row]:
    """The user's steps in their order, then a step for each other unknown."""
    chosen = list(_chosen(chain.model, steps))
    taken = {name for row in chosen for name in row.names}
    blocks = {
        name: ppl.Block(chain, (name,))
        for name, unknown in chain.model.unknowns.items()
        if name not in taken and unknown.value.size
    }
    discrete = [name for name, block in blocks.items() if block.unknowns[0].support.discrete]
    labels = [blocks.pop(name) for name in discrete]
    rows = _for_discrete(chain, labels)
    for block in labels:
        if (effects := switched_by(block)) and taken.isdisjoint(effects):
            rows.append(Row((*block.names, *effects), "switch", switch))
    by_jumps = stepwise(chain.model)
    jumpy = [blocks.pop(name) for name in by_jumps if name in blocks]
    rows += [Row(b.names, "slice", slice_step, "the density depends on it by jumps") for b in jumpy]
    for block in labels + jumpy:
        if (followers := followers_of(block, by_jumps)) and taken.isdisjoint(followers):
            rows.append(Row((*block.names, *followers), "refit", refit))
    rows += _for_continuous(chain, blocks)
    for name, block in blocks.items():
        names = (name, *effects_of(block))
        together = any(set(names) <= set(row.names) for row in rows)
        if not together and taken.isdisjoint(names):
            rows.append(Row(names, "interweave", interweave))
    return [_with_option(row, target_accept) for row in chosen + rows]


def _with_option(row: Row, target_accept: float | None) -> Row:
    if row.label != "nuts":
        return row
    return replace(row, step=functools.partial(row.step, target_accept=target_accept))


def _chosen(model: ppl.Model, steps: Mapping[Any, Any]) -> Iterator[Row]:
    if not isinstance(steps, Mapping):
        raise ppl.ModelError("steps is a dict, such as {'x': 'slice', ('a', 'b'): 'nuts'}.")
    free, registered = list(model.unknowns), ppl.steps()
    for key, step in steps.items():
        names = key if isinstance(key, tuple) and key else (key,)
        for name in names:
            if name not in free:
                fault = " twice" if name in model.unknowns else f", but the model has {free}"
                raise ppl.ModelError(f"steps names {name!r}{fault}.")
            free.remove(name)
        if isinstance(step, str):
            if step not in registered:
                raise ppl.ModelError(f"No step is named {step!r}. Installed: {list(registered)}.")
            yield Row(names, step, registered[step].function)
        elif _is_step(step, model):
            yield Row(names, getattr(step, "__name__", "step"), step)
        else:
            yield Row(names, "conditional", functools.partial(by_hand, step))


def _is_step(function: Any, model: ppl.Model) -> bool:
    """A step takes a `block`, where a conditional takes unknowns."""
    arguments = inspect.signature(function).parameters if callable(function) else ()
    return "block" in arguments and "block" not in model.unknowns


def _for_discrete(chain: ppl.Chain, blocks: Sequence[ppl.Block]) -> list[Row]:
    """One joint draw if they are linked and it is cheap; else each with its consequences."""

    def jointly(names: tuple[str, ...]) -> list[Row]:
        block = ppl.Block(chain, names)
        usable = names and is_linked(block) and not isinstance(joint(block), str)
        return [Row(names, "joint", joint)] if usable else []

    finite = [b.unknowns[0] for b in blocks if value_count(b) <= MOST_VALUES]
    rows = jointly(tuple(b.names[0] for b in blocks)) or jointly(tuple(u.name for u in finite))
    for block in blocks:
        if not any(block.names[0] in row.names for row in rows):
            tied = with_consequences(block, finite)
            rows += jointly(tied) or _by_elements(block)
    return rows


def _by_elements(block: ppl.Block) -> list[Row]:
    [unknown], count = block.unknowns, value_count(block)
    if not unknown.support.elementwise:
        return [Row(block.names, "transfer", transfer)]
    if count <= min(MOST_VALUES, MOST_WEIGHTS / unknown.value.size):
        return [Row(block.names, "enumerate", enumeration)]
    why = "too many values to enumerate" if count < float("inf") else "no fixed, finite range"
    jumps = [Row(block.names, "jump", jump)] * (len(components(unknown.dist)) > 1)
    return [*jumps, Row(block.names, "slice", slice_step, why)]


def _for_continuous(chain: ppl.Chain, blocks: Mapping[str, ppl.Block]) -> list[Row]:
    """Conjugate draws where they exist; for the rest NUTS, or slices if they lack a gradient."""
    families = {name: family_of(block) for name, block in blocks.items()}
    families |= _too_costly(chain.model, [blocks[n] for n in blocks if families[n] is NORMAL])
    hard = {name: why for name, why in families.items() if isinstance(why, str)}
    nuts = ppl.steps().get("nuts")
    smooth = {name for name in hard if nuts and blocks[name].target().differentiable}
    smooth = _with_partners(chain.model, smooth, families.keys() - hard.keys())
    normal = [blocks[name] for name in blocks if families[name] is NORMAL and name not in smooth]
    rows = [Row(names, "conjugate", conjugate) for names in _joint_normals(chain, normal)]
    for name in blocks:
        if name in hard.keys() - smooth:
            rows.append(Row((name,), "slice", slice_step, f"{hard[name]}; no gradient"))
        elif name not in smooth and families[name] is not NORMAL:
            rows.append(Row((name,), "conjugate", conjugate))
    if nuts and smooth:
        names = tuple(name for name in blocks if name in smooth)
        rows.append(Row(names, "nuts", nuts.function, next(hard[n] for n in names if n in hard)))
    return rows


def _sharing(model: ppl.Model) -> list[set[str]]:
    """The unknowns in each parameter of the model. Those in one tend to trade off."""
    return [
        {node.params for node in variables([parameter])}
        for term in model.terms
        if isinstance(term, ppl.Unknown | ppl.Observed)
        for parameter in term.dist.parameters.values()
    ]


def _with_partners(model: ppl.Model, names: set[str], others: set[str]) -> set[str]:
    """Add the others that share a parameter with these, as a and b do with c in a + b f(c)."""
    sharing = _sharing(model)
    while more := {name for group in sharing if group & names for name in group & others} - names:
        names = names | more
    return names


def _too_costly(model: ppl.Model, normal: Sequence[ppl.Block]) -> dict[str, str]:
    """The Normal unknowns that would mix badly if drawn apart, and are too many to draw jointly."""
    sizes = {block.names[0]: _dense_size(block) for block in normal}
    found = {name for name in sizes if sizes[name]} if sum(sizes.values()) > MOST_DENSE else set()
    for group in _sharing(model):
        effects = {name for name in group if sizes.get(name) == 0}
        found |= effects if len(effects) > 1 else set()
    return dict.fromkeys(found, "too many Normal values to draw jointly")


def _dense_size(block: ppl.Block) -> int:
    """The values of a Normal unknown, unless they are many and independent."""
    [unknown] = block.unknowns
    size = unknown.value.size
    return 0 if size > FEW_EFFECTS and is_diagonal(block, unknown) else size


def _joint_normals(chain: ppl.Chain, blocks: Sequence[ppl.Block]) -> list[tuple[str, ...]]:
    """Blocks of Normal unknowns, as large as stay Gaussian and cheap.

    Coefficients join each vector of effects that they share a term with, so they may be drawn
    more than once a sweep (Papaspiliopoulos, Roberts and Zanella 2020, Biometrika 107).
    """

    def size(names: tuple[str, ...]) -> int:
        return sum(chain.model.unknowns[name].value.size for name in names)

    def gaussian(names: tuple[str, ...]) -> bool:
        return family_of(ppl.Block(chain, names)) is NORMAL

    def terms(names: tuple[str, ...]) -> set[ppl.Term]:
        block = ppl.Block(chain, names)
        return {*block.unknowns, *block.children}

    groups: list[tuple[str, ...]] = []
    dense = tuple(block.names[0] for block in blocks if _dense_size(block))
    for names in [dense] if dense and gaussian(dense) else [(name,) for name in dense]:
        for i, group in enumerate(groups):
            if gaussian(group + names):
                groups[i] += names
                break
        else:
            groups.append(names)
    joined = []
    for names in (block.names for block in blocks if not _dense_size(block)):
        cheap = (g for g in groups if size(g) ** 2 <= max(100, MOST_DENSE**3 / size(names)))
        partners = (g for g in cheap if terms(g) & terms(names) and gaussian(g + names))
        joined.append((next(partners, ()), names))
    used = {group for group, _ in joined}
    return [group for group in groups if group not in used] + [a + b for a, b in joined]
