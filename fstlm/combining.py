"""Mixtures and products of models."""

import math
from collections.abc import Iterable, Mapping, Set

from fstlm.errors import Error, is_number
from fstlm.inference.ensembles import Component, MixtureSource, ProductSource
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.model import LanguageModel, pipeline_of, settings_of


def mixture(
    models: Iterable[LanguageModel], weights: Iterable[float] | None = None
) -> LanguageModel:
    """Returns the model that picks one of `models` by weight, and lets it write the whole output.

    Prefix probabilities add, so the weights follow the evidence: after a few sentences, the model
    that predicted them best nearly decides alone. A model that is far behind is never dropped. The
    mixture's alphabet is the union of its models' alphabets.

    These points hold for a `product` too:

    - The result has every method of a `LanguageModel`, and can be transduced and combined again.
    - Raw text, as `surprisal` and `score` take it, does not go through the models' own grammars.
      Give it as they would write it, such as `models[0].transform(text)`.
    - `with_prompt` gives the prompt to every model. For different prompts, combine prompted models.
    - Each model is searched with its own `threshold` and `max_hypotheses`, and with no seed. The
      result is exact if each search is. Transducers after it inherit the lowest threshold.
    - `dropped`, `merged`, `seeds` and `max_error` describe only the search through transducers
      after the combination. Where a model inside is approximate, the last two warn of that, and the
      error is NaN.
    - A grammar of bytes can follow combined models of tokens only if they agree on what each token
      spells, and on the dummy prefix.
    - A possible symbol's probability, given those before it, is at least 1e-300. Scoring past a
      symbol that was raised to this floor gives a warning.
    - A known text costs each model one search for every 64 symbols, and about one context a byte.
      That search keeps a route to every symbol, so `-inf` still means impossible. Generating costs
      each network about one pass a byte, where alone it takes one a token.

    A combination is not finite-state, even of n-gram models. To keep exact sums exact, transduce
    the models first and then mix them, which gives the same distribution as the reverse.

    Args:
        models: They may differ in tokenizers and grammars, but must all write bytes, or all tokens.
        weights: One for each model, equal by default. They are divided by their sum. A model whose
            weight is 0 is left out.
    """
    components = _components(models, weights)
    return LanguageModel(Pipeline(MixtureSource(components)), _settings(components))


def product(
    models: Iterable[LanguageModel], weights: Iterable[float] | None = None
) -> LanguageModel:
    """Returns the model that multiplies next-symbol probabilities, and normalises at each symbol.

    It is therefore not proportional to the product of the models' string probabilities, and
    transducing before combining differs from transducing after. Its alphabet is the intersection of
    its models' alphabets. `mixture` lists the points that hold for both combinations.

    A product can reach a prefix after which its models agree on no symbol. A method that needs that
    prefix raises `Error`. Mixing one of the models with a more permissive one prevents that.

    Args:
        models: As for `mixture`.
        weights: The exponents, 1 each by default. Weights that sum to 1 give a geometric mean. A
            model whose weight is 0 is left out.
    """
    components = _components(models, weights)
    return LanguageModel(Pipeline(ProductSource(components)), _settings(components))


def _components(models: object, weights: object) -> list[Component]:
    """Checks the arguments, and returns the models whose weight is not zero."""
    listed = []
    for model in _as_list("models", models):
        if not isinstance(model, LanguageModel):
            raise Error(f"models has {model!r:.60}, which is not a model; get one from fstlm.load")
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
        if not (is_number(weight) and 0 <= float(weight) < math.inf):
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
    """The settings for transducers after the combination. Each component keeps its own."""
    return Settings(min(component.settings.threshold for component in components))
