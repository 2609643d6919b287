"""Names for a run's variables. Keras's own repeat, and depend on what else a process has made."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

import keras

from detops.models.sublayers import named_children


def named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """The weights and random seeds, as `head/convs/0/kernel`, and the optimizer's variables."""
    names: dict[int, tuple[str, keras.Variable]] = {}
    for name, variable in _variables_in(model):
        names.setdefault(id(variable), (name, variable))
    variables, unique = dict(names.values()), _numbering()
    moments = {kind: iter(model.trainable_weights) for kind in ("momentum", "velocity")}
    for variable in model.optimizer.variables:
        if (kind := variable.name.rpartition("_")[2]) in moments:
            variables[f"optimizer/{kind}/{names[id(next(moments[kind]))][0]}"] = variable
        else:
            variables[f"optimizer/{unique(variable.name)}"] = variable
    return variables


def _variables_in(layer: keras.Layer, prefix: str = "") -> Iterator[tuple[str, keras.Variable]]:
    unique = _numbering()
    attributes = {id(child): name for name, child in named_children(layer)}
    for child in layer._flatten_layers(include_self=False, recursive=False):
        name = attributes.get(id(child)) or unique(type(child).__name__)
        yield from _variables_in(child, f"{prefix}{name}/")
    seeds = [generator.state for generator in layer._seed_generators]
    for variable in [*layer._trainable_variables, *layer._non_trainable_variables, *seeds]:
        yield prefix + unique(variable.name), variable


def _numbering() -> Callable[[str], str]:
    """Returns a function that replaces Keras's number in a name by a count of its own."""
    counts: Counter[str] = Counter()

    def unique(name: str) -> str:
        counts[stem := re.sub(r"_\d+$", "", name)] += 1
        return f"{stem}:{counts[stem]}" if counts[stem] > 1 else stem

    return unique
