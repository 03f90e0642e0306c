"""The derived values of a problem file: numbers that are reported like parameters."""

from collections.abc import Mapping

from sympy import Expr

from bpinn_cli.problem.declarations import Scope, in_order
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.language.syntax import normalise
from bpinn_cli.problem.places import check_places
from bpinn_cli.problem.relations import check_normal


def read_derived(scope: Scope, entries: Mapping[str, Entry]) -> dict[str, Expr]:
    """They may use one another. `name: name` reports a definition."""
    parser, derived = scope.parser, {}
    new = {
        name: entry
        for name, entry in entries.items()
        if not (name in scope.entries["definitions"] and normalise(entry.text()) == name)
    }
    for name, entry in new.items():
        scope.check_reportable(name, entry)
    outer = parser.names
    parser.names = dict(outer)
    for name, entry in [*((k, entries[k]) for k in entries if k not in new), *in_order(new)]:
        with entry.located():
            parser.names[name] = derived[name] = value = parser.scalar(entry.text())
            check_places(value, scope.domain, {})
        check_normal(scope, entry, value, (scope.domain.interior,))
        if free := scope.space.varies_along(value):
            x = min(free)
            raise entry.error(
                f"a derived value is one number, but this varies with {x}. "
                f"Use at(…, {x}=…) or integral(…, {x}, …, …)."
            )
    parser.names = outer
    return {name: derived[name] for name in entries}
