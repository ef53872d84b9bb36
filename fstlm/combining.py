"""Mixtures and products of models."""

import math
from collections.abc import Iterable, Mapping, Set
from numbers import Real

from fstlm.errors import Error
from fstlm.inference.ensembles import Component, MixtureSource, ProductSource
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.model import LanguageModel, pipeline_of, settings_of


def mixture(
    models: Iterable[LanguageModel], weights: Iterable[float] | None = None
) -> LanguageModel:
    """The model that picks one of `models` by weight, and lets it write the whole output.

    Prefix probabilities add, so a model gains weight as it predicts the output better.

    Args:
        weights: Equal by default. They are divided by their sum.
    """
    components = _components(models, weights)
    return LanguageModel(Pipeline(MixtureSource(components)), _settings(components))


def product(
    models: Iterable[LanguageModel], weights: Iterable[float] | None = None
) -> LanguageModel:
    """The model that multiplies the next-symbol probabilities, and normalises at each symbol.

    That is not the product of the probabilities of whole strings. Its methods raise `Error` if
    they come to a prefix after which the models agree on nothing.

    Args:
        weights: The exponents, 1 each by default. A sum of 1 gives a geometric mean.
    """
    components = _components(models, weights)
    return LanguageModel(Pipeline(ProductSource(components)), _settings(components))


def _components(models: object, weights: object) -> list[Component]:
    """The models whose weight is not zero."""
    listed = []
    for model in _as_list("models", models):
        if not isinstance(model, LanguageModel):
            raise Error(f"models has {model!r:.60}, which is no model; get one from fstlm.load")
        listed.append(model)
    if not listed:
        raise Error("models is empty; give at least one")
    units = [pipeline_of(model).unit for model in listed]
    if len(set(units)) > 1:
        raise Error(
            f"model {units.index('byte')} writes bytes, but model {units.index('token')} writes "
            "tokens; drop its unit='token', or transduce them to one alphabet"
        )
    given = [1.0] * len(listed) if weights is None else _as_list("weights", weights)
    if len(given) != len(listed):
        raise Error(f"weights has {len(given)} values for {len(listed)} models; give one each")
    components = []
    for model, weight in zip(listed, given, strict=True):
        if (
            isinstance(weight, bool)
            or not isinstance(weight, Real)
            or not 0 <= float(weight) < math.inf
        ):
            raise Error(f"weights has {weight!r:.60}; each must be a finite number, at least 0")
        if weight:
            components.append(Component(pipeline_of(model), settings_of(model), float(weight)))
    if not components:
        raise Error("every weight is 0; make at least one positive")
    return components


def _as_list(name: str, values: object) -> list[object]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | Set):
        raise Error(f"{name} must be a list, not {values!r:.60}")
    return list(values)


def _settings(components: list[Component]) -> Settings:
    """For transducers that follow. Each component's search keeps its own."""
    return Settings(min(component.settings.threshold for component in components))
