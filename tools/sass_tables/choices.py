"""Find which bits select which modifiers and marks.

Every bit starts as a group of its own. Each group's values are listed with the others at rest, the groups are
assumed to be independent, and that is tested on pairs and on random words. The groups behind a wrong prediction
are merged, until none is left.
"""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache

from lanestep.targets.nvidia.encoding.forms import (
    GUARD_MASK,
    OPCODE_MASK,
    Choice,
    Form,
    Token,
    bits_of,
    mask_of,
    scatter,
)
from tools.sass_tables.fields import FREE_MASK, Survey, numbers_of
from tools.sass_tables.oracle import Answer, Experiment, read, together

MAX_GROUP_BITS = 11
RANDOM_TESTS = 120
MAX_ROUNDS = 30

Tokens = tuple[Token, ...]


def _rank(neighbours: set[tuple[Token, Token]]) -> dict[Token, int]:
    """Ranks that sort tokens as they were seen. Tokens that were seen in both orders share one."""
    before: dict[Token, set[Token]] = {token: {token} for pair in neighbours for token in pair}
    for earlier, later in neighbours:
        if earlier[0] == later[0]:
            before[later].add(earlier)
    for middle, reached in before.items():
        for found in before.values():
            if middle in found:
                found |= reached
    depth: dict[Token, int] = {}
    for token in sorted(before, key=lambda token: len(before[token])):
        depth[token] = max((depth[other] + 1 for other in before[token] if token not in before[other]), default=0)
    return depth


@cache
def _values_of(group: int) -> list[int]:
    bits = bits_of(group)
    return [scatter(value, bits) for value in range(1 << len(bits))]


def _join(groups: list[int], mask: int) -> list[int]:
    """Merge the groups that share a bit with `mask`, and the rest of `mask`, into one."""
    merged = mask | sum(group for group in groups if group & mask)
    return sorted([merged, *(group for group in groups if not group & mask)])


@dataclass
class ChoiceLearner:
    survey: Survey
    groups: list[int]
    named_only: bool  # leave out the words with nameless values
    tangled: bool = False
    fixed: int = 0  # bits given up on; another form takes over their other values
    known: dict[int, Tokens | None] = field(default_factory=dict)  # None: not of this form
    neighbours: set[tuple[Token, Token]] = field(default_factory=set)
    owned: dict[int, set[Token]] = field(default_factory=dict)
    strangers: list[Answer] = field(default_factory=list)

    def ask(self, words: list[int]) -> Experiment[None]:
        survey = self.survey
        new = [word for word in dict.fromkeys(words) if word not in self.known]
        for answer in (yield new) if new else ():
            reading = read(answer)
            if (
                reading
                and not (self.named_only and answer.is_nameless)
                and reading.shape == survey.reading.shape
                and numbers_of(reading, answer.address, survey.relative) == survey.numbers
            ):
                self.known[answer.word] = reading.tokens
                self.neighbours.update(itertools.pairwise(reading.tokens))
            else:
                self.known[answer.word] = None
                self.strangers += [answer] * bool(reading)

    def variations(self, group: int) -> list[int]:
        rest = self.survey.word & ~group
        return [rest | value for value in _values_of(group)]

    def merge(self, mask: int) -> None:
        if mask & self.fixed:
            return
        joined = _join(self.groups, mask)
        if max(group.bit_count() for group in joined) <= MAX_GROUP_BITS:
            self.groups = joined
            return
        self.tangled = not self.named_only
        parts = [group for group in self.groups if group & mask]
        smallest = mask & ~sum(self.groups) or min(parts, key=int.bit_count)
        self.groups = [group for group in self.groups if group != smallest]
        self.fixed |= smallest

    def owned_tokens(self, group: int) -> set[Token]:
        """Those whose count varies with the group's value."""
        if group not in self.owned:
            spellings = {self.known[word] for word in self.variations(group)} - {None}
            counts = Counter(item for tokens in spellings for item in Counter(tokens).items())
            self.owned[group] = {token for (token, _), times in counts.items() if times < len(spellings)}
        return set(self.owned[group])

    def list_groups(self) -> Experiment[dict[int, set[Token]]]:
        """List all values of each group, merging those that spell the same token."""
        while True:
            yield from self.ask([word for group in self.groups for word in self.variations(group)])
            owned = {group: self.owned_tokens(group) for group in self.groups}
            shared = [a | b for a, b in itertools.combinations(owned, 2) if owned[a] & owned[b]]
            if not shared:
                return owned
            for mask in shared:
                self.merge(mask)

    def build(self, owned: dict[int, set[Token]]) -> Form:
        survey = self.survey
        constant = [token for token in survey.reading.tokens if not any(token in tokens for tokens in owned.values())]
        mask, choices = OPCODE_MASK | self.fixed, []
        for group, tokens in owned.items():
            # A constant token between two of the group's, as in A.X.B, keeps its place by joining the group.
            tokens |= {token for token in constant if tokens and self.is_enclosed(token, tokens, group)}
            constant = [token for token in constant if token not in tokens]
            spellings = {word & group: self.known[word] for word in self.variations(group)}
            options = {
                value: tuple(token for token in spelling if token in tokens)
                for value, spelling in spellings.items()
                if spelling is not None
            }
            steady = mask_of(bit for bit in bits_of(group) if len({value >> bit & 1 for value in options}) == 1)
            mask |= steady
            if group != steady:
                choices.append(Choice(group & ~steady, {value & ~steady: found for value, found in options.items()}))
        choices += [Choice(0, {0: tuple(constant)})] * bool(constant)
        shape = survey.reading.shape
        return Form(shape.mnemonic, mask, survey.word & mask, shape.guard, survey.slots, tuple(choices), {})

    def is_enclosed(self, constant: Token, tokens: set[Token], group: int) -> bool:
        left: set[Token] = set()
        right: set[Token] = set()
        for spelling in filter(None, {*map(self.known.get, self.variations(group))}):
            at = spelling.index(constant)
            left.update(spelling[:at])
            right.update(spelling[at + 1 :])
        return bool(left & right & tokens)

    def mispredicts(self, form: Form, word: int) -> bool:
        places, actual = form.tokens(word), self.known[word]
        if places is None or actual is None:
            return (places is None) != (actual is None) and not (word ^ self.survey.word) & self.fixed
        predicted = [(place, text) for place in range(-1, len(places) - 1) for text in places[place]]
        return tuple(predicted) != actual

    def pair_tests(self, form: Form) -> list[int]:
        """Each two bits flipped together, and each two tokens that could be spelled side by side."""
        word = self.survey.word
        tests = [word ^ 1 << a ^ 1 << b for a, b in itertools.combinations(bits_of(sum(self.groups)), 2)]
        witnesses = {
            token: (choice.mask, value)
            for choice in form.choices
            for value, tokens in choice.options.items()
            for token in tokens
        }
        for (a, (mask_a, value_a)), (b, (mask_b, value_b)) in itertools.combinations(witnesses.items(), 2):
            if a[0] == b[0] and mask_a != mask_b:
                tests.append(word & ~(mask_a | mask_b) | value_a | value_b)
        return tests

    def random_tests(self, form: Form, seed: int) -> list[int]:
        rng = random.Random(seed)
        hidden = FREE_MASK & ~form.shown_mask & ~GUARD_MASK
        values = [list(choice.options) for choice in form.choices]
        tests = []
        for _ in range(RANDOM_TESTS):
            word = self.survey.word & ~form.choice_mask ^ rng.getrandbits(128) & hidden
            tests.append(word | sum(map(rng.choice, values)))
        return tests

    def units(self, word: int) -> list[int]:
        """The groups and hidden bits in which a word differs from the surveyed one."""
        change = word ^ self.survey.word
        return [group for group in self.groups if group & change] + [
            1 << bit for bit in bits_of(change & ~sum(self.groups))
        ]

    def shrink(self, form: Form, word: int) -> Experiment[int]:
        """The same misprediction with as few changes as possible."""
        origin, rng = self.survey.word, random.Random(word)
        while len(units := self.units(word)) > 2:
            undone = [*units, *itertools.accumulate(units[:-1]), *itertools.accumulate(units[:0:-1])]
            undone += [sum(rng.sample(units, len(units) // 2)) for _ in units]
            smaller = [word & ~mask | origin & mask for mask in undone]
            yield from self.ask(smaller)
            still_wrong = [candidate for candidate in smaller if self.mispredicts(form, candidate)]
            if not still_wrong:
                break
            word = min(still_wrong, key=lambda candidate: len(self.units(candidate)))
        return word

    def learn(self) -> Experiment[Form | None]:
        yield from self.ask([self.survey.word])
        for round_number in range(MAX_ROUNDS):
            owned = yield from self.list_groups()
            if self.tangled:
                break
            form = self.build(owned)
            tests = self.pair_tests(form) + self.random_tests(form, round_number)
            yield from self.ask(tests)
            form = replace(form, ranks=_rank(self.neighbours))
            wrong = sorted((word for word in tests if self.mispredicts(form, word)), key=lambda w: len(self.units(w)))
            if not wrong:
                return form
            simple = [word for word in wrong if len(self.units(word)) <= 2]
            for word in simple or (yield from together(self.shrink(form, word) for word in wrong[:4])):
                self.merge(word ^ self.survey.word)
        return None


def learner_for(survey: Survey, related: list[int], named_only: bool) -> ChoiceLearner:
    """`related` are the groups of another form of this opcode. Most hold here too, which saves many rounds."""
    bits = mask_of([*survey.respelling, *survey.leaving])
    learner = ChoiceLearner(survey, [1 << bit for bit in bits_of(bits)], named_only)
    for group in related:
        if group & mask_of(survey.respelling):
            learner.merge(group & ~mask_of(bit for moves in survey.moves.values() for bit in moves))
    return learner
