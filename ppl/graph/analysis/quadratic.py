"""A log density, split into the part that is quadratic in some variables and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ppl.graph import ops
from ppl.graph.analysis.affine import affine_nodes, is_finiteness_test
from ppl.graph.arrays import add_all, is_basic, total
from ppl.graph.expr import Expr, variable
from ppl.graph.gradient import gradient, is_guard
from ppl.graph.traversal import dependants, walk, with_args


class Product(NamedTuple):
    """The sum of `weight × left × right`. Both sides are affine, and the weight is free."""

    weight: Expr
    left: Expr
    right: Expr


@dataclass(frozen=True)
class QuadraticForm:
    """Up to a term that is free of the variables: the `products`, plus `linear`, plus `rest`."""

    products: Sequence[Product]
    linear: Expr
    rest: Expr
    guarded: bool  # whether some values of the variables are also ruled out


def quadratic_form(density: Expr, variables: Sequence[Expr]) -> QuadraticForm:
    """Split a scalar, by following its weighted sums down to where they end."""
    moving, affine = dependants([density], variables), affine_nodes([density], variables)

    def summands(node: Expr) -> Sequence[Expr]:
        """The arguments that matter, if the node is a weighted sum that is not itself affine."""
        if node not in moving or node in affine:
            return ()
        if is_guard(node):
            return node.args[1:2]
        at = [i for i, arg in enumerate(node.args) if arg in moving]
        return [node.args[i] for i in at] if is_basic(node) and node.op.linear(node, at) else ()

    atoms: dict[Expr, Expr] = {}
    sums: dict[Expr, Expr] = {}  # the graph above the atoms, with a variable for each
    tests = []
    for node in walk([density], below=summands):
        if node not in moving:
            sums[node] = node
        elif not summands(node):
            sums[node] = atoms[node] = variable(("atom", len(atoms)), node.shape)
        elif is_guard(node):
            tests.append(node.args[0])
            sums[node] = ops.where(1, sums[node.args[1]], node)
        else:
            sums[node] = with_args(node, [sums.get(arg, arg) for arg in node.args])

    products = []
    linear: list[Expr] = []
    rest: list[Expr] = []
    for atom, weight in zip(atoms, gradient(sums[density], [*atoms.values()]), strict=True):
        is_product = atom.op in (ops.square, ops.multiply, ops.times)
        if is_product and atom not in affine and affine.issuperset(atom.args):
            products.append(Product(weight, atom.args[0], atom.args[-1]))
        else:
            (linear if atom in affine else rest).append(total(ops.times(weight, atom)))
    return QuadraticForm(products, add_all(linear), add_all(rest), _restricts(tests, moving))


def _restricts(tests: Sequence[Expr], moving: set[Expr]) -> bool:
    """Whether the tests ask more of the variables than that what they give is finite."""

    def below(node: Expr) -> Sequence[Expr]:
        return () if is_finiteness_test(node) or node not in moving else node.args

    return any(not node.args and node in moving for node in walk(tests, below=below))
