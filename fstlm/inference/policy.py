"""The policy: which hypotheses are kept, merged or dropped, and when a search is made wider.

Scoring, seeded runs and generation all follow it. A hypothesis's *share* is its weight over the
probability of the target so far. Measurements are of GPT-2 on English prose unless they say
otherwise, on other paragraphs than those that docs/figures.md reports.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from hashlib import blake2b
from typing import Final

from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import Struct, layout
from fstlm.inference.settings import DEFAULT_THRESHOLD, Settings
from fstlm.inference.target import Target
from fstlm.sources.source import Source

# Keeping and merging.

# Scoring a hypothesis as another that ends in the same L tokens errs by about RISK / L of its
# share. Dropping one that ends like no other errs no more than L = 1, since few such go on.
RISK: Final = 0.3
# With few tokens there are few endings, so one that ends like no other is cheap to keep, and often
# goes on. Without this factor, a model with 64 BPE pieces of DNA lost 18 nats in 100 residues.
LARGE_VOCABULARY, MAX_VOCABULARY_FACTOR = 50_000, 30
# The draft is how the text was really written. However light it is now, it may predict the rest
# far better than its rivals: ' Head' against ' head', before 'lam'.
DRAFT_SHARE = 0.03
# Output that is on target but still pending has been paid for: ' for', on its way to 'e.g.'. Its
# rivals have yet to pay, up to about this factor a symbol.
PENDING_GAIN: Final = 7.0
# Hundreds of tokens, each too light to keep, may together be most of the mass. Once those at one
# frontier come to this many thresholds, the heaviest is kept for them all.
LIGHT_THRESHOLDS: Final = 20
# An arrival that has left the target while a machine has yet to choose is followed from this many
# thresholds. A lighter one is counted by its ending; see undecided.py.
UNDECIDED_THRESHOLDS: Final = 50
LEAST_PAID: Final = 5  # there a token counts as so many pending symbols: ' 1' has paid for 'one'
UNFINISHED_GAIN: Final = 5.0  # for one that may yet write more of the target than its ending does
# One whose ending still disagrees with its parent's, three tokens after it left, is reported as
# dropped, and so many times over, since the same may befall those that are not followed.
MISLEADING_FACTOR: Final = 3.0

# Where a word's output waits for the word's end, as under a lexicon; see endings.py.

# An arrival that is not kept is still counted, by its ending, so leaving it risks only this part.
# With CMUdict, a third of it saves a third of the contexts, and the error grows by a fifth.
ENDING_GAIN = 1 / 6
# An edge is thinned below this many thresholds; see thinning.py. A fifth of it gains nothing.
LIGHT_EDGE = 5.0

# Shortcuts, for a network with a large subword vocabulary. They rest on how such networks behave.
# A lower threshold undoes them.

LEAST_SUBWORDS = 30_000
# Through a grammar, or where the surprises to come are known, this takes the place of RISK for
# merging. Through lowercase and words, 0.14 costs a tenth more contexts and saves 3% of the error.
MERGE_RISK = 0.1
# Through a grammar the draft ranks as if it were so many nats heavier, so that rivals merge into
# it. That saves about a fifth of the contexts.
GRAMMAR_DRAFT_RANK = 3.0
# In scoring, and with no grammar, this takes the place of DRAFT_SHARE. It costs almost nothing. A
# draft that was merged into a likelier reading, 'Lizzy Will,' for 'Lizzy will,', lost 9 bits later.
WHOLE_DRAFT_SHARE = 1.0
# The chance that a token is finished in pieces, as by 'nd' after ' a'. It has a median of 5e-5.
FINISHES: Final = 1e-3
# A long token is rare, and the network may know its pieces better: ' fl' 'atter' 'ing'.
LONG_TOKEN, FINISHES_LONG = 8, 0.01
# Once a word is in pieces, any will do: ' N' 'ort' 'on'. And where a prefix inside the token is
# asked for, pieces that later leave the target count too.
CONTINUES: Final = 0.1
# A rival's share changes by about half of itself over a token that costs the draft under 3 nats,
# and tenfold over one that costs 10. So its gain grows with what the draft's next tokens cost
# beyond the usual, each counting less than the one before. A merge risks the square root of it.
USUAL_SURPRISE: Final = 3.0
SURPRISE_TOKENS, SURPRISE_DECAY = 6, 0.7
GAIN_RATE, LEAST_GAIN, MOST_GAIN = 0.3, 0.6, 100.0
# Where only whole words are asked for, the least gain is lower, and pieces count for less.
LEAST_WORD_GAIN, WORD_SPLIT_GAIN = 0.3, 0.4
# The errors of many alike hypotheses cancel, so a position is crowded once it has this many over
# the square root of the threshold. Those that follow are pooled sooner, or with a seed drawn.
CROWDED = 0.15
# Numbers go on alike, but deleted punctuation does not: 'May /' and 'May -', before ' June'.
UNLIKE_CROWD: Final = 3.0  # the factor for a token that is no number, and ends no hypothesis there
MANY_EDGES: Final = 256  # a walk with more is thinned, as under a lexicon
# A silent token that leads no further is scored as the last time that it came: a comma, which ends
# a word unless a digit follows. It must be this much less likely than the tokens that go on at
# once, which bounds the error. Through Treebank that saves a fifth of the contexts.
REUSE_RATIO = 0.5
REUSE_TOKENS: Final = 128  # how far back it looks, since the source must still have that row

# Reopening; see reopening.py.

# A symbol is surprising beyond so many nats, and beyond so many times the mean of those before.
USUAL_LOSS, LOSS_FACTOR = 3.0, 1.5
# The gain is 1 at this many nats of surprise. At 6, GPT-2's prose costs under 1% more contexts.
REOPEN_FROM: Final = 6.0
MOST_REOPENING: Final = 1e4
REOPEN_SYMBOLS, REOPEN_DECAY = 32, 0.8  # how far back it goes, and the gain's factor a symbol
REOPEN_FACTOR: Final = 4.0  # a gain must grow so much, so that going back always ends

# Keeping by chance, with a seed.

# Past this many silent tokens in a row the threshold rises, so that even a loop that is never left
# is given up with probability one. It rises as a power, not exponentially, which keeps the variance
# finite for every loop that is left.
PATIENCE = 1024
RISE: Final = 1e-3  # for a network, the threshold takes its place
# A network needs a pass for each token, and GPT-2 may repeat a newline a thousand times.
SUBWORD_PATIENCE, NETWORK_PATIENCE = 2, 12
# Systematic sampling varies less, but any change of weight changes all its choices, so looking
# ahead fails: Treebank took several times the passes. This many survivors fill a pass anyway.
SYSTEMATIC_FROM = 32

# Looking ahead, which decides only what a pass evaluates and never a result.

# Beyond this many guessed tokens in a row, another path has usually taken the lead. The shortcuts
# keep the draft for longer.
MAX_CHAIN, MAX_CHAIN_WITH_SHORTCUTS = 64, 256
COARSE = 0.01  # from this threshold on, so few rivals are kept that the lead seldom changes
# A guess is doubted in full after a pass with this many requests, and less after a smaller one,
# where a wasted context costs less than another pass. That takes a quarter off the passes.
FULL_DOUBT: Final = 128
LEAST_DOUBT: Final = 0.1  # nats, however alike two contexts end; it saves 3% of the contexts
SILENT_DOUBT: Final = 2.0  # nats; one newline predicts a second, but two do not predict a third
# Once the shares of the rivals that were guessed come to this, the lead has probably changed. So
# looking ahead stops there, if it has filled this part of a batch. Through lowercase and words that
# saves a seventh of the contexts; with no grammar it would only add passes.
MAX_GUESSED, LEAST_FILLED = 4.0, 0.3
IGNORED = 0.01  # of the threshold; a lighter arrival is not followed

# Generation.

# Scoring fills large passes, where a rival costs little. In generation a CPU takes twice as long
# for three contexts as for one, so choosing a symbol multiplies the threshold by this.
CHOOSING_FACTOR = 10
LIGHTEST_IN_PASS = 1e-4  # beside the heaviest hypothesis that waits; a lighter one waits on
MAX_LOSS = 0.5  # of the weight that a chosen symbol had; after more, the search is made wider
# Stepping speculates on a context with this chance of being needed, from so many ranges of tokens.
LEAST_LIKELY, LIKELY_RANGES = 0.05, 3

# The queries that follow paths of their own, since they cannot merge them.

MATCH_WIDTH, CHEAP_MATCH_WIDTH = 128, 2048  # paths at a time through a network, and a function
SOURCE_WIDTH, CHEAP_SOURCE_WIDTH = 32, 256
SOURCE_CUTOFF = 1e-3  # the first of an exact search, which widens until nothing left can matter
SOURCE_MARGIN = 3.0  # between the cutoff and the last string's share of the first's probability

# Widening, and the limits on work.

NEGLIGIBLE: Final = 1e-12  # a share that is lost in rounding
SPARE_CONTEXTS = 5_000  # what widening may spend on next symbols that seem impossible
MAX_SILENT_TOKENS = 5_000
# An exact sum with this many hypotheses at a position may make so many arcs on demand there.
CROWD, MAX_LAZY_ARCS = 1_000, 100_000
MAX_SITES: Final = 300  # to explore at one position; a step function may have no end of them


def widening(settings: Settings, lower: int = 100, more: int = 8) -> Iterator[Settings]:
    """Ever wider settings to try after these. A few steps lead to the exact search."""
    while not settings.exact:
        threshold, limit = settings.threshold / lower, settings.max_hypotheses
        settings = replace(settings, threshold=threshold, max_hypotheses=limit and more * limit)
        if threshold < NEGLIGIBLE:
            settings = Settings(threshold=0)
        yield settings


def is_large_network(source: Source) -> bool:
    return source.batch_size > 0 and source.vocabulary.eos >= LEAST_SUBWORDS


def patience_for(source: Source) -> int:
    if not source.batch_size:
        return PATIENCE
    return SUBWORD_PATIENCE if is_large_network(source) else NETWORK_PATIENCE


@layout
class Policy(Struct):
    """The numbers above, worked out for one sweep."""

    threshold: float
    max_hypotheses: int  # 0 for any number
    is_exact: bool
    is_seeded: bool
    seed: int
    runs: int
    merges: bool
    merge_risk: float
    vocabulary_factor: float
    takes_shortcuts: bool
    draft_rank: float
    weighs_surprise: bool
    draft_share: float
    least_gain: float
    split_gain: float
    reopens: bool
    crowd: float  # 0 for no limit
    reuse_ratio: float
    ending_gain: float
    light_edge: float
    # For stepping, which has evaluated that arrival already, when the output ended there. The next
    # symbol may depend on it: ' mo' 'ors', though ' moor' is drafted as ' m' 'oor'.
    keeps_heaviest: bool
    patience: int
    rise: float
    systematic_from: int
    ignored_share: float
    max_chain: int
    max_guessed: float
    least_requests: int
    max_live: int
    max_silent_tokens: int  # 0 for any number

    def __init__(
        self, source: Source, settings: Settings, target: Target, *, has_grammar: bool
    ) -> None:
        super().__init__()
        tokens, threshold = source.vocabulary.eos, settings.threshold
        self.threshold, self.max_hypotheses = threshold, min(settings.max_hypotheses or 0, 1 << 62)
        self.is_exact, self.merges, self.merge_risk = settings.exact, settings.merge, RISK
        self.vocabulary_factor = min(max(LARGE_VOCABULARY / (tokens + 1), 1), MAX_VOCABULARY_FACTOR)
        self.patience, self.systematic_from = patience_for(source), SYSTEMATIC_FROM
        self.rise = threshold if source.batch_size and threshold else RISE
        self.max_chain, self.max_live = MAX_CHAIN, source.max_live
        self.max_guessed, self.least_requests = math.inf, int(LEAST_FILLED * source.batch_size)
        if settings.seed is not None:
            digest = blake2b(str(settings.seed).encode(), digest_size=7).digest()
            self.is_seeded, self.seed, self.runs = True, int.from_bytes(digest), settings.runs
        else:
            self.ignored_share, self.reopens = IGNORED * threshold, not settings.exact
            self.max_silent_tokens = 0 if source.finite_state else MAX_SILENT_TOKENS
        self.takes_shortcuts = is_large_network(source) and threshold > 0 and not target.rivals
        self.draft_share, self.least_gain, self.split_gain = DRAFT_SHARE, LEAST_GAIN, 1.0
        # A caller that goes on from the target's end needs hypotheses, so endings are no use to it.
        self.ending_gain = 1.0 if target.is_open else ENDING_GAIN
        self.light_edge = 0.0 if target.is_open else LIGHT_EDGE * threshold / self.vocabulary_factor
        if self.takes_shortcuts:
            self._take_shortcuts(target, has_grammar=has_grammar)
        if threshold >= COARSE:
            self.max_chain = source.batch_size

    def _take_shortcuts(self, target: Target, *, has_grammar: bool) -> None:
        self.max_chain, self.crowd = MAX_CHAIN_WITH_SHORTCUTS, CROWDED / math.sqrt(self.threshold)
        # This needs the output that is to come.
        self.weighs_surprise = target.following is not None and not target.is_open
        if self.weighs_surprise or has_grammar:
            self.merge_risk = MERGE_RISK
        if target.asked is not None and 2 * len(target.asked) < target.length:
            self.least_gain, self.split_gain = LEAST_WORD_GAIN, WORD_SPLIT_GAIN
        if self.weighs_surprise or not has_grammar:
            self.draft_share = WHOLE_DRAFT_SHARE
        if not has_grammar:
            return
        self.max_guessed = MAX_GUESSED
        if not self.is_seeded:
            self.draft_rank = GRAMMAR_DRAFT_RANK
            # No lower threshold would undo this one.
            if target.asked is not None and self.threshold >= DEFAULT_THRESHOLD:
                self.reuse_ratio = REUSE_RATIO

    def allow_for_waiting_output(self) -> None:
        """Under a lexicon or a machine that chooses, shares are weighed by rules of their own."""
        self.reopens, self.crowd, self.least_gain, self.split_gain = False, 0.0, LEAST_GAIN, 1.0
        self.max_guessed, self.draft_share = math.inf, DRAFT_SHARE


@compiled
def risk(policy: Policy, share: float, shared_tokens: int, is_drafted: bool, gain: float) -> float:
    """What is lost by merging an arrival into one that ends in the same tokens, or by dropping it.

    The arrival is kept if this reaches the threshold. `gain` is for a surprise to come.
    """
    if is_drafted:
        share = max(share, policy.draft_share)
    if shared_tokens:
        return share * gain * policy.merge_risk / shared_tokens
    return share * gain * RISK * policy.vocabulary_factor


@compiled
def surprise_gain(policy: Policy, nats: float) -> float:
    """A factor for the share of an arrival, where the draft is about to meet a surprise."""
    return min(policy.least_gain * math.exp(GAIN_RATE * nats), MOST_GAIN)


@compiled
def reopening_gain(nats: float) -> float:
    """The same once the survivors have lost so much more than usual."""
    return min(math.exp((nats - REOPEN_FROM) / 2), MOST_REOPENING)


@compiled
def crowding(policy: Policy, kept: int, is_alike: bool) -> float:
    """A factor for the threshold at a position that has so many hypotheses."""
    crowd = policy.crowd if is_alike else policy.crowd * UNLIKE_CROWD
    return 1 + math.pow(kept / crowd, 4) if crowd else 1.0


@compiled
def seeded_limit(policy: Policy, kept: int) -> int:
    """How many more hypotheses to draw at once; 0 for any number."""
    if not policy.crowd:
        return policy.max_hypotheses
    limit = int(max(2 * policy.crowd - kept, policy.crowd / 2)) + 1
    return min(limit, policy.max_hypotheses or limit)


@kernel
def pending_gain(symbols: int) -> float:
    """A factor for the share of the heaviest arrival at a frontier with so much pending output."""
    return math.pow(PENDING_GAIN, min(symbols, 16)) if symbols > 1 else 1.0


@compiled
def split_chance(length: int, starts_word: bool, is_asked_inside: bool) -> float:
    """The chance that a network goes on with the rest of a drafted token, after part of it."""
    if is_asked_inside or not starts_word:
        return CONTINUES
    return FINISHES_LONG if length > LONG_TOKEN else FINISHES


@kernel
def impatience(overload: float) -> float:
    """A factor for the threshold, once the work is so many times what is usual."""
    return math.pow(max(overload, 1.0), 4)


@compiled
def seeded_threshold(policy: Policy, silent_tokens: int, kept: int) -> float:
    """It rises in a long loop, and well before the work limit."""
    in_loop = policy.rise * (impatience(silent_tokens / policy.patience) - 1)
    near_limit = RISE * (impatience(4 * kept / policy.max_live) - 1)
    return max(policy.threshold, NEGLIGIBLE) + max(in_loop, near_limit)


@compiled
def unseen(policy: Policy, chance: float) -> float:
    """The chance that no seed draws something, so that their spread cannot show its effect."""
    return math.pow(1 - min(chance, 1.0), policy.runs)


@compiled
def doubt(shared_tokens: int, is_silent: bool, last_requests: int) -> float:
    """In nats, how much worse a context is guessed to do than a known one that ends like it."""
    scale = min(last_requests / FULL_DOUBT, 1.0)
    return scale * (LEAST_DOUBT + 1 / (1 + shared_tokens)) + (SILENT_DOUBT if is_silent else 0.0)
