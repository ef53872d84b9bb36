"""False positives by how close a new word's embedding is to one that was seen."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from fstlm.errors import Error
from fstlm.model import LanguageModel, exclusive
from fstlm.neural.bloom.heads import Heads, by_head
from fstlm.neural.bloom.signature import OWN_TRIPLETS
from fstlm.neural.bloom.statistics import CUTOFF, generator, rates, ratio
from fstlm.neural.bloom.stimuli import Triplet, as_triplets
from fstlm.neural.bloom.subject import Subject
from fstlm.neural.bloom.tokens import shown, slots, tokenize

_KINDS = ("repeat", "synonym", "word")


class _Probe(NamedTuple):
    kind: str
    band: float  # the lower edge of a word's; 0 for the other kinds
    cosine: float
    tokens: list[int]  # the probe is the last
    key: int


@exclusive
def similarity_curve(
    lm: LanguageModel,
    heads: Heads | None = None,
    *,
    triplets: Iterable[Triplet] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Measures each head's false positives by how similar a new word is to an earlier one.

    A triplet's repeated word, if it is one token, is replaced by its synonym, and by a random word
    from each band of cosines between their input embeddings. Each such word is a probe. A probe is
    a false positive if it gives the first occurrence an attention above 0.1. The bands are ours,
    not the paper's.

    The table has a row for each head and kind of probe, with `layer`, `head` and these columns:

    - `probe`: `"repeat"` for the repeated word itself, `"synonym"`, or `"word"` for a random one.
    - `band`: For random words, the lower edge of their band, which is 0.1 wide.
    - `cosine`, `count`: The probes' mean cosine, and their number.
    - `attention`: Their mean attention to the first occurrence.
    - `relative`: That attention over the true repeat's, in the same sentences.
    - `fp_rate`, `fp_low`, `fp_high`: The share of probes above 0.1, with Wilson's 95% interval.

    Args:
        lm: A causal Hugging Face model.
        heads: The heads to measure. The default is all.
        triplets: Your own stimuli, in place of `TRIPLETS`. One counts only if its repeated word is
            a token that has a space and then three or more lower-case letters.
        seed: The seed for the random words.
    """
    random, stimuli = generator(seed), as_triplets(triplets)
    subject = Subject(lm)
    chosen = subject.heads(heads)
    probes = list(_probes(subject, stimuli, random))
    if not probes:
        raise Error(
            f"no triplet's repeated word is one token of {subject.name!r}, with a space before it "
            "and three letters or more; give triplets with such words"
        )
    attention = np.zeros((len(probes), len(chosen)))
    for i, weights in subject.attention([probe.tokens for probe in probes], chosen):
        attention[i] = weights[:, -1, probes[i].key]
    # A sentence's repeat comes before its other probes.
    starts = [i if probe.kind == "repeat" else 0 for i, probe in enumerate(probes)]
    exact = attention[np.maximum.accumulate(starts)]

    parts = []
    groups = {(probe.kind, probe.band) for probe in probes}
    for kind, band in sorted(groups, key=lambda group: (_KINDS.index(group[0]), -group[1])):
        members = [i for i, probe in enumerate(probes) if (probe.kind, probe.band) == (kind, band)]
        found = attention[members]
        parts.append(
            by_head(
                chosen,
                probe=kind,
                band=band if kind == "word" else np.nan,
                cosine=np.mean([probes[i].cosine for i in members]),
                count=len(members),
                attention=found.mean(0),
                relative=ratio(found.sum(0), exact[members].sum(0)),
                **rates(found > CUTOFF),
            )
        )
    return pd.concat(parts).sort_values(["layer", "head"], kind="stable", ignore_index=True)


def _probes(
    subject: Subject, stimuli: list[Triplet], random: np.random.Generator
) -> Iterator[_Probe]:
    source, network = subject.source, subject.network
    words = np.array([x for x in range(source.vocabulary.eos) if _is_word(shown(source, x))], int)
    row = {token: i for i, token in enumerate(words.tolist())}
    with network.running():
        vectors = network.base.get_input_embeddings()(network.tensor(subject.ids)[words])
        unit = torch.nn.functional.normalize(vectors.float(), dim=-1).cpu().numpy()

    def is_whole(tokens: list[int], at: int) -> bool:
        goes_on = at + 1 < len(tokens) and shown(source, tokens[at + 1])[:1].isalpha()
        return tokens[at] in row and not goes_on

    for triplet in stimuli:
        repeat, near_miss = (tokenize(source, text, OWN_TRIPLETS) for text in triplet[:2])
        found = slots(repeat, near_miss)
        if found is None or not is_whole(repeat, found.query):
            continue
        query, key = found
        before, synonym = repeat[:query], near_miss[query]
        cosines = unit @ unit[row[repeat[query]]]
        yield _Probe("repeat", 0, 1.0, repeat[: query + 1], key)
        if is_whole(near_miss, query) and synonym not in before:
            yield _Probe("synonym", 0, float(cosines[row[synonym]]), [*before, synonym], key)
        bands, new = np.clip(np.floor(cosines * 10), -10, 9).astype(int), ~np.isin(words, before)
        for band in np.unique(bands[new]):
            i = random.choice(np.flatnonzero(new & (bands == band)))
            yield _Probe("word", band / 10, float(cosines[i]), [*before, int(words[i])], key)


def _is_word(token: str) -> bool:
    return len(token) > 3 and token[0] == " " and token[1:].isalpha() and token == token.lower()
