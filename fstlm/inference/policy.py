"""The policy: which hypotheses are kept, merged or dropped, and when a search is made wider.

Scoring, seeded runs and generation all follow it. These terms are used throughout:

- A *site* is a position in the target and a frontier of the machine.
- An *arrival* is a context and one more token, which have reached a site. It may be kept as a
  *hypothesis*, merged into one, or dropped.
- Its *share* is its weight over the probability of the target so far. A *gain* is a factor by which
  a share counts more, or less.
- Its *risk* is what merging or dropping it is expected to cost, as a share.
- The *draft* is the tokenizer's own path for the raw text, or else some path that writes the
  target. The other hypotheses are its *rivals*.

Arrivals with the same site and source state are one hypothesis. Otherwise they are taken heaviest
first, and three main rules apply:

- If an earlier hypothesis at the same site ends in the same L tokens, an arrival merges into it
  when share × 0.3 / L is below the threshold.
- If none does, the arrival is dropped when share × 0.3 is below the threshold.
- The draft is never dropped, nor is the heaviest arrival at any of the draft's sites.

Every other rule stands below, beside its constant. pruning.py applies them without a seed, and
resampling.py with one. Measurements are of GPT-2 on English prose unless they say otherwise, on
other paragraphs than those that docs/figures.md reports.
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
# share. Dropping one that ends like no other errs no more than for L = 1, since few of those stay
# on target.
RISK: Final = 0.3
# With V tokens, a share counts LARGE_VOCABULARY / V times against being dropped: at least once, and
# at most MAX_VOCABULARY_FACTOR times. A small vocabulary has few last tokens, so keeping a
# hypothesis for each is cheap, and they often stay on target. Without this factor, a model with 64
# BPE pieces of DNA lost 18 nats in 100 residues.
LARGE_VOCABULARY, MAX_VOCABULARY_FACTOR = 50_000, 30
# The draft's share counts as at least this, so it is merged late. It is how the text was really
# written, and however light it is, it may predict the rest far better than its rivals: ' Head'
# against ' head', before 'lam'.
DRAFT_SHARE = 0.03
# The share of the heaviest arrival at a frontier counts this many times more for each symbol of
# pending output that is on target, if there are at least two. Its weight already includes their
# probability, as for ' for' on its way to 'e.g.', while its rivals will still lose up to about this
# factor a symbol.
PENDING_GAIN: Final = 7.0
# Hundreds of arrivals, each too light to keep, may together be most of the probability, like the
# numbers under a rule that masks them. Once those at one frontier add up to this many thresholds,
# they are pooled: the heaviest is kept, with the weight of all. Each further pool there needs four
# times as much.
LIGHT_THRESHOLDS: Final = 20
# Through a machine that chooses its cheapest output, and without a seed, the next four constants
# and thinning apply; undecided.py explains how shares are scaled there.
# An arrival that has left the target may still decide an earlier prefix, as ',000' after '50' does
# if 'th' could follow. It is followed if its share is this many thresholds. A lighter one is
# counted as if the text stopped there, and is reported as merged.
UNDECIDED_THRESHOLDS: Final = 50
# Each byte of input since the draft's last site counts PENDING_GAIN times more, in place of each
# pending symbol. A token other than one space counts as at least this many bytes, since a short one
# may stand for a long output: ' 1' for 'one'.
LEAST_TOKEN_LENGTH: Final = 5
# The gain of an arrival that may still write more of the target than its ending does.
UNFINISHED_GAIN: Final = 5.0
# If an arrival left the target three tokens ago, and its ending still gives another result than its
# parent's, endings are misleading. Its share is then reported as dropped this many times over,
# since the same may be true of the arrivals that are not followed.
MISLEADING_FACTOR: Final = 3.0

# Through a lexicon, a word's output is certain only once the word has ended, and thousands of
# tokens may start a word with the target's next phoneme. Without a seed, a share is then taken
# among the arrival's peers: those whose pending output follows the target at least as far. Two more
# rules follow; see endings.py.

# An arrival that is not kept is counted by its ending, as if the text stopped there. That errs less
# than dropping it, so its share has this gain: it is kept only from six times the usual share.
# Light arrivals with the same ending are pooled, if all of that ending is on target. With CMUdict,
# a third of this gain saves a third of the contexts, and the error grows by a fifth.
ENDING_GAIN = 1 / 6
# Thinning: of one context's tokens, those with a share under this many thresholds are added up, a
# few at a time, into the heaviest that has the same ending as far as the target can tell. A fifth
# of this value gains nothing. See thinning.py.
LIGHT_EDGE = 5.0

# Shortcuts, for a network with at least LEAST_SUBWORDS tokens. They rest on how such networks
# behave, and a lower threshold undoes them. A search that scores every alternative symbol at each
# position, as for `profile`, takes none.
# The first has no constant: at the draft's site, a share is taken only among the arrivals that are
# still on target. So after '1984 ', a deleted dash competes only with other deleted marks.

LEAST_SUBWORDS = 30_000
# Merging: in scoring, and through a grammar, this takes the place of RISK for merging, so rivals
# merge three times sooner. Through lowercase and words, 0.14 costs a tenth more contexts and saves
# 3% of the error.
MERGE_RISK = 0.1
# Through a grammar, and without a seed, the draft is ranked as if it were this many nats heavier,
# so that rivals merge into it. That saves about a fifth of the contexts.
GRAMMAR_DRAFT_RANK = 3.0
# In scoring, and in any search with no grammar, this takes the place of DRAFT_SHARE. It costs
# almost nothing. A draft that was merged into a likelier text, 'Lizzy Will,' for 'Lizzy will,',
# lost 9 bits later.
WHOLE_DRAFT_SHARE = 1.0
# Split tokens: a token that stops short of the draft's, like ' a' in ' and', counts only for what
# it could add further on. That is its weight over the whole token's, times the chance that the
# network finishes the token in pieces, as by 'nd'. The next three constants give that chance. This
# is the usual one; the measured median is 5e-5.
FINISHES: Final = 1e-3
# A token of more than LONG_TOKEN bytes is rare, and the network may know its pieces better: ' fl'
# 'atter' 'ing'.
LONG_TOKEN, FINISHES_LONG = 8, 0.01
# This chance applies inside a word that is already in pieces, where any split is likely: ' N' 'ort'
# 'on'. It also applies where a prefix inside the token is asked for, since pieces that later leave
# the target count for that prefix.
CONTINUES: Final = 0.1
# Surprises: a share counts up to MOST_GAIN times more where the draft's next SURPRISE_TOKENS tokens
# are surprising, and down to LEAST_GAIN where they are easy. This foresees most of what would be
# reopened. A rival's share changes by about half over a token that costs the draft under 3 nats,
# and tenfold over one that costs 10. So the log gain grows by GAIN_RATE for each nat that a token
# costs beyond USUAL_SURPRISE, and each token counts SURPRISE_DECAY times the one before. For a
# merge, the gain is the square root of that.
USUAL_SURPRISE: Final = 3.0
SURPRISE_TOKENS, SURPRISE_DECAY = 6, 0.7
GAIN_RATE, LEAST_GAIN, MOST_GAIN = 0.3, 0.6, 100.0
# Where only whole words are asked for, the least gain is lower, and split tokens count for less.
LEAST_WORD_GAIN, WORD_SPLIT_GAIN = 0.3, 0.4
# Crowds: the errors of many similar hypotheses cancel. A position is crowded once it has CROWDED /
# sqrt(threshold) hypotheses: about five at the default threshold, and three times as many at a
# tenth of it. The threshold then rises with the fourth power of their number, so further arrivals
# are pooled much sooner. With a seed, at most about twice that many are drawn at a time, which is
# ten by default.
CROWDED = 0.15
# A crowd is this many times larger, 14 by default, for an arrival whose last token is no number and
# ends no hypothesis there. The text after different numbers is similar, but after different deleted
# marks it is not: 'May /' and 'May -', before ' June'.
UNLIKE_CROWD: Final = 3.0
# Thinning: where this many tokens stay on target after one context, the light ones that lead to one
# site are added up, a few at a time. LIGHT_EDGE says which are light.
MANY_EDGES: Final = 256
# Silent tokens that lead no further: under treebank, a comma ends a word unless a digit follows.
# What follows such a token is scored with the context from the last time that it came, if the token
# is at most this likely relative to the tokens that end the word at once. That ratio bounds the
# error. The rule is not used with a seed, or below the default threshold. Through treebank it saves
# a fifth of the contexts.
REUSE_RATIO = 0.5
# How many tokens back to look, since the source must still have that context cached.
REUSE_TOKENS: Final = 128

# Reopening: after a surprise, the sweep goes back and gives shares a gain there. A seeded run never
# does, since that would bias it, nor does a search through a lexicon or a machine that chooses. See
# reopening.py.

# A symbol's surprise is what it costs beyond USUAL_LOSS nats, or beyond LOSS_FACTOR times the mean
# cost of the earlier symbols if that is more.
USUAL_LOSS, LOSS_FACTOR = 3.0, 1.5
# The gain is 1 at this many nats of surprise. At 6, GPT-2's prose costs under 1% more contexts.
REOPEN_FROM: Final = 6.0
MOST_REOPENING: Final = 1e4
REOPEN_SYMBOLS, REOPEN_DECAY = 32, 0.8  # how far back it goes, and the gain's factor a symbol
REOPEN_FACTOR: Final = 4.0  # a gain must grow so much, so that going back always ends

# Keeping by chance, with a seed. resampling.py has the main rules.

# After this many silent tokens in a row from a function, the threshold rises with the fourth power
# of their number. It also does so once a position has a quarter of the limit on hypotheses. So even
# a loop that is never left is given up with probability one. A power, unlike an exponential, keeps
# the variance finite for every loop that is left.
PATIENCE = 1024
RISE: Final = 1e-3  # the scale of that rise; for a network's loops it is the threshold
# The same count for a large network, and for any other network. It is low because a network needs a
# pass for each token, and GPT-2 may repeat a newline a thousand times.
SUBWORD_PATIENCE, NETWORK_PATIENCE = 2, 12
# Light groups are thinned by systematic sampling if more than this many are expected to survive,
# and otherwise independently. Systematic sampling varies less, but any change of weight changes all
# its choices, so looking ahead fails: treebank took several times the passes. This many survivors
# fill a pass anyway.
SYSTEMATIC_FROM = 32

# Looking ahead, which decides only what a pass evaluates and never a result.

# Looking ahead stops after this many guessed tokens in a row, since by then another path has
# usually become the heaviest. The shortcuts keep the draft for longer.
MAX_CHAIN, MAX_CHAIN_WITH_SHORTCUTS = 64, 256
# From this threshold on, the heaviest path seldom changes, so only the size of a batch limits
# looking ahead.
COARSE = 0.01
# A guessed log mass is lowered by a penalty. The penalty is whole after a pass with this many
# requests, and less after a smaller one, where a wasted context costs less than another pass. That
# saves a quarter of the passes.
FULL_PENALTY: Final = 128
LEAST_PENALTY: Final = 0.1  # nats, however alike two contexts end; it saves 3% of the contexts
SILENT_PENALTY: Final = 2.0  # nats; one newline predicts a second, but two do not predict a third
# Once the rivals with guessed masses have shares that add up to MAX_GUESSED, the heaviest path has
# probably changed. So looking ahead stops there, if it has filled LEAST_FILLED of a batch. Through
# lowercase and words that saves a seventh of the contexts; with no grammar it would only add
# passes.
MAX_GUESSED, LEAST_FILLED = 4.0, 0.3
IGNORED = 0.01  # looking ahead ignores an arrival whose share is below this many thresholds

# Generation.

# Scoring fills large passes, where a rival costs little. In generation a CPU takes twice as long
# for three contexts as for one, so choosing a symbol multiplies the threshold by this.
CHOOSING_FACTOR = 10
# A hypothesis that is lighter than this, relative to the heaviest one that waits, is left for a
# later pass.
LIGHTEST_IN_PASS = 1e-4
MAX_LOSS = 0.5  # the search is made wider if a chosen symbol loses more of its weight than this
# Stepping evaluates a context ahead if it has at least the chance LEAST_LIKELY of being needed. It
# looks for such contexts in the LIKELY_RANGES widest ranges of tokens.
LEAST_LIKELY, LIKELY_RANGES = 0.05, 3

# The queries that follow paths of their own, since they cannot merge them.

MATCH_WIDTH, CHEAP_MATCH_WIDTH = 128, 2048  # paths at a time through a network, and a function
SOURCE_WIDTH, CHEAP_SOURCE_WIDTH = 32, 256
SOURCE_CUTOFF = 1e-3  # an exact search's first cutoff, which falls until nothing left can matter
SOURCE_MARGIN = 3.0  # between the cutoff and the last string's share of the first's probability

# Widening, and the limits on work.

NEGLIGIBLE: Final = 1e-12  # a share that is lost in rounding
SPARE_CONTEXTS = 5_000  # what widening may spend on next symbols that seem impossible
MAX_SILENT_TOKENS = 5_000
# An exact sum with over CROWD hypotheses at a position may make MAX_LAZY_ARCS arcs on demand there.
CROWD, MAX_LAZY_ARCS = 1_000, 100_000
MAX_SITES: Final = 300  # to explore at one position; a step function may have infinitely many


def widening(settings: Settings, lower: int = 100, more: int = 8) -> Iterator[Settings]:
    """Yields ever wider settings to try after these. A few steps lead to the exact search."""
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
    # With the shortcuts, stepping keeps the heaviest arrival, which it evaluated when the output
    # ended there. The next symbol may depend on it: ' mo' 'ors', though ' moor' is drafted as ' m'
    # 'oor'.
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
        # A caller that continues after the target needs hypotheses, so it cannot use endings.
        self.ending_gain = 1.0 if target.is_open else ENDING_GAIN
        self.light_edge = 0.0 if target.is_open else LIGHT_EDGE * threshold / self.vocabulary_factor
        if self.takes_shortcuts:
            self._take_shortcuts(target, has_grammar=has_grammar)
        if threshold >= COARSE:
            self.max_chain = source.batch_size

    def _take_shortcuts(self, target: Target, *, has_grammar: bool) -> None:
        self.max_chain, self.crowd = MAX_CHAIN_WITH_SHORTCUTS, CROWDED / math.sqrt(self.threshold)
        # Foreseeing surprises needs the output that is to come, which only scoring has.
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
            # This rule does not depend on shares, so a lower threshold must switch it off.
            if target.asked is not None and self.threshold >= DEFAULT_THRESHOLD:
                self.reuse_ratio = REUSE_RATIO

    def allow_for_waiting_output(self) -> None:
        """Switches off the rules that do not suit a lexicon or a machine that chooses."""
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
    """Returns the gain of an arrival where the draft is about to meet a surprise of `nats`."""
    return min(policy.least_gain * math.exp(GAIN_RATE * nats), MOST_GAIN)


@compiled
def reopening_gain(nats: float) -> float:
    """Returns the gain of an arrival once the survivors have lost `nats` more than usual."""
    return min(math.exp((nats - REOPEN_FROM) / 2), MOST_REOPENING)


@compiled
def crowding(policy: Policy, kept: int, is_alike: bool) -> float:
    """Returns a factor for the threshold at a position that has `kept` hypotheses."""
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
    """Returns the gain of the heaviest arrival at a frontier with this many pending symbols."""
    return math.pow(PENDING_GAIN, min(symbols, 16)) if symbols > 1 else 1.0


@compiled
def split_chance(length: int, starts_word: bool, is_asked_inside: bool) -> float:
    """The chance that a network goes on with the rest of a drafted token, after part of it."""
    if is_asked_inside or not starts_word:
        return CONTINUES
    return FINISHES_LONG if length > LONG_TOKEN else FINISHES


@kernel
def impatience(overload: float) -> float:
    """Returns a factor for the threshold, once the work is `overload` times the usual amount."""
    return math.pow(max(overload, 1.0), 4)


@compiled
def seeded_threshold(policy: Policy, silent_tokens: int, kept: int) -> float:
    """Returns a seeded run's threshold, which rises in a long loop and before the work limit."""
    in_loop = policy.rise * (impatience(silent_tokens / policy.patience) - 1)
    near_limit = RISE * (impatience(4 * kept / policy.max_live) - 1)
    return max(policy.threshold, NEGLIGIBLE) + max(in_loop, near_limit)


@compiled
def unseen(policy: Policy, chance: float) -> float:
    """The chance that no seed draws something, so that their spread cannot show its effect."""
    return math.pow(1 - min(chance, 1.0), policy.runs)


@compiled
def guess_penalty(shared_tokens: int, is_silent: bool, last_requests: int) -> float:
    """Returns the nats by which a guessed mass is put below that of a similar known context."""
    scale = min(last_requests / FULL_PENALTY, 1.0)
    return scale * (LEAST_PENALTY + 1 / (1 + shared_tokens)) + (
        SILENT_PENALTY if is_silent else 0.0
    )
