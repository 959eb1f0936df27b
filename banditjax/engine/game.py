"""One round between a rule and Nature, for one seed."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from banditjax.core.choice import Choice
from banditjax.core.environment import Nature, Rejecting
from banditjax.core.learner import Rule, Traits
from banditjax.core.rounds import Round, State, Table, pytree, static
from banditjax.engine.comparator import Comparator, Sums
from banditjax.engine.dtypes import as_arrays, as_index, in_32_bits, like_before
from banditjax.engine.faults import first_fault, has_nan
from banditjax.engine.feedback import BLOCK as BLOCK
from banditjax.engine.feedback import Graph, Lateness, Learning, Observation, Queue, settled
from banditjax.engine.information import Fresh, Information
from banditjax.engine.outcome import Losses, Outcome, by_action
from banditjax.engine.records import SWITCHES, Form, Realised, Recorder
from banditjax.engine.rejection import play_accepted
from banditjax.engine.streams import Streams, WordCounts, counting, words_used
from banditjax.ops.branching import shortcut
from banditjax.ops.fresh_draws import eval_shape_drawing_once
from banditjax.ops.numerics import Total, materialize, take
from banditjax.ops.randomness import MarkedStream, Stream

if TYPE_CHECKING:
    from banditjax.engine.rollout import Rollout


class GameState(NamedTuple):
    """All that one round hands to the next."""

    rule: State
    nature: State
    queue: Queue | None = None  # observations that the rule has yet to be given
    previous: Array | None = None  # the last action, if switches are recorded


class Trace(NamedTuple):
    """Every round as it was played. In a result, each field is [seed, round]."""

    context: Any
    action: Any
    probability: Any  # of the action played; NaN if the learner has no closed form for it
    loss: Any


class Record(NamedTuple):
    """What a round leaves to be added up. Its losses are less `Environment.loss_origin`."""

    gap: Array  # the mean loss of the action played, less the least of any action
    loss: Array
    context: Array | None  # if the comparator keeps totals
    gaps: Array | None  # [action], or [policy] under fresh advice, if the comparator needs them
    fault: Any  # 1 + an index into FAULTS, or 0; None where there can be none
    trace: Trace | None
    probability: Any  # of the action played, in a game with a readout
    terms: dict[str, Any] | None  # of the built-in records
    reports: dict[str, Array] | None


class _Turn(NamedTuple):
    """A round, up to the learner's choice."""

    world: Round  # as Nature has it
    round: Round  # as the rule has it
    fresh: Fresh
    means: Array
    choice: Choice
    bad_context: Any
    bad_action: Any


class Outline(NamedTuple):
    """The random words that a game takes, and the shapes of what a round gives."""

    start_words: WordCounts
    round_words: WordCounts
    state: GameState
    record: Record


@pytree
class Readout:
    """When `rollout` reads its curves, and in which units. A back end is told these apart."""

    rounds: Table  # [checkpoint]
    offset: float
    scale: float
    horizon: int = static()


@pytree
class Game:
    """A rule, a nature and a comparator. `banditjax.game` makes one."""

    rule: Rule
    nature: Nature
    comparator: Comparator | None
    losses: Losses
    loss_map: tuple[float, float]  # the rule is fed offset + scale × loss
    information: Information
    graph: Graph | None
    lateness: Lateness | None
    recorder: Recorder | None
    readout: Readout | None
    num_contexts: int = static()
    num_actions: int = static()
    adaptive: bool = static()
    clipped: bool = static()  # whether what the rule is fed is clipped to [0, 1]
    scores_advice: bool = static()  # whether the comparator's candidates are the fresh advice's
    trusting: bool = static()  # whether to rely on the rule's traits and on `mean_and_best`
    checked: bool = static()  # whether the contexts and means were checked in advance
    traced: bool = static()
    spacing: int = static()  # about how far apart the checkpoints are: 1, 5, or 10 for any more

    def rollout(self, seed: Any) -> "Rollout":
        """Plays one seed. It is pure, so it works under `jit`, `vmap`, `shard_map` and `grad`."""
        from banditjax.engine.rollout import rollout  # which imports this module

        return rollout(self, seed)

    def replace(self, *, rule: Rule | None = None, nature: Nature | None = None) -> "Game":
        """The same game with another rule or nature, whose fields may be traced."""
        if self.readout is None:
            raise ValueError("only a game from banditjax.game can have its parts replaced")
        parts = {"rule": (rule, Rule), "nature": (nature, Nature)}
        for name, (part, kind) in parts.items():
            if not isinstance(part, kind | None):
                raise ValueError(f"{name} must be a {kind.__name__}, not {part!r:.60}")
        given: Any = {name: part for name, (part, _) in parts.items() if part is not None}
        return in_32_bits(dataclasses.replace(self, **given))

    def outline(self) -> Outline:
        """Traces a first round, and computes nothing. It refuses a draw that would repeat."""
        counts: list[WordCounts] = []

        def first_round(game: Game) -> tuple[GameState, Record]:
            at_start, in_round = (Streams(MarkedStream(), MarkedStream()) for _ in range(2))
            played = game.play(game.start(at_start), jnp.int32(1), in_round)
            counts.extend(map(words_used, (at_start, in_round)))
            return played

        state, record = eval_shape_drawing_once(first_round, self)
        return Outline(counts[0], counts[1], state, record)

    @property
    def traits(self) -> Traits:
        """The rule's promises, less those that this game's feedback or records make void."""
        traits = self.rule.traits if self.trusting else Traits()
        if self.graph:
            traits = dataclasses.replace(traits, rests_without_loss=False)
        if self.lateness or self.recorder:
            traits = dataclasses.replace(traits, learns_until=None)
        return traits

    @property
    def has_regret(self) -> bool:
        return not isinstance(self.nature, Rejecting)

    @property
    def curves(self) -> list[Form]:
        """What is kept at each checkpoint."""
        usual = [Form(name, (), "float32") for name in ("regret", "loss")]
        return usual + (self.recorder.forms if self.recorder else [])

    @property
    def cell_bytes(self) -> int:
        """Of one seed's checkpoint in a result, where floats have 64 bits."""
        return sum(
            math.prod(form.shape) * (8 if form.dtype == "float32" else 4) for form in self.curves
        )

    def round(self, number: Any, stream: Stream, context: Any = 0, fresh: Any = None) -> Round:
        graph = self.graph.whole(self.num_actions) if self.graph else None
        sizes = self.num_contexts, self.num_actions
        bare = Round(jnp.int32(number), jnp.int32(context), *sizes, stream, graph)
        return self.information.given(bare, fresh or self.information.blank(self.num_actions))

    def start(self, streams: Streams) -> GameState:
        nature = as_arrays(self.nature.init(self.round(0, streams.nature)))
        rule = as_arrays(self.rule.init(self.round(0, streams.rule)))
        switches = self.recorder and SWITCHES in self.recorder.names
        state = GameState(rule, nature, None, jnp.int32(-1) if switches else None)
        if self.lateness is None:
            return state

        def first_observation() -> Observation:
            turn = self._turn(state, jnp.int32(1), counting())
            return self._observe(state, turn)[1].freeze(self.num_actions)

        like = jax.eval_shape(first_observation)
        return state._replace(queue=self.lateness.empty(self._learning, rule, like))

    def settle(self, state: GameState) -> GameState:
        return state._replace(rule=self._settle(state.rule), queue=settled(state.queue))

    def play(self, state: GameState, number: Array, streams: Streams) -> tuple[GameState, Record]:
        if not isinstance(nature := self.nature, Rejecting):
            return self._play(state, number, streams)

        def accepted(own: State, streams: Streams) -> Array:
            turn = self._turn(state._replace(nature=own), number, streams)
            return nature.accepts(own, turn.world, turn.choice.action) | turn.bad_action

        def play(own: State, streams: Streams) -> tuple[GameState, Record]:
            return self._play(state._replace(nature=own), number, streams)

        return play_accepted(nature, play, accepted, state.nature, streams.nature.next((2,)))

    def point(
        self, gap: Total, loss: Total, best: Any, recorded: Any, reports: Any, sums: Sums
    ) -> dict[str, Array]:
        """The `curves` at a checkpoint, from the totals up to it and its round's reports."""
        regret = gap.high - (self.comparator.best(best, sums) if self.comparator else 0)
        point = {"regret": regret if self.has_regret else regret + jnp.nan, "loss": loss.high}
        return point | (self.recorder.point(recorded, reports or {}, sums) if self.recorder else {})

    def _play(self, state: GameState, number: Array, streams: Streams) -> tuple[GameState, Record]:
        turn = self._turn(state, number, streams)
        outcome, seen = self._observe(state, turn)
        world, action = dataclasses.replace(turn.world, gaps=outcome.gaps), turn.choice.action
        nature = self.nature.update(state.nature, world, action if self.adaptive else None)
        if self.lateness is None:
            queue, (rule, improbable) = None, self._learn(state.rule, seen, streams.rule)
        else:
            assert state.queue is not None
            waiting = state.rule, state.queue, seen
            rule, queue = self.lateness.advance(self._learning, *waiting, world, turn.round)
            improbable = self._is_improbable(turn.choice)
        previous = None if state.previous is None else action
        after = GameState(rule, like_before(state.nature, nature, "environment"), queue, previous)
        fault = self._fault(state, after, turn, outcome, improbable)
        return after, self._record(state, after, turn._replace(world=world), outcome, fault)

    def _turn(self, state: GameState, number: Array, streams: Streams) -> _Turn:
        shown = self.nature.context(state.nature, self.round(number, streams.nature))
        shown = as_index(shown, "a context")
        context = materialize(shown if self.checked else shown.clip(0, self.num_contexts - 1))
        fresh = self.information.draw(
            self.nature, state.nature, self.round(number, streams.nature, context)
        )
        world = self.round(number, streams.nature, context, fresh)
        means = by_action(self.nature.means(state.nature, world), "means", world)
        if not self.checked:  # XLA would merge a user's slice with ours, and drop its clamp
            means = materialize(means)

        round = dataclasses.replace(world, stream=streams.rule)
        choice = self.rule.choose(state.rule, round)
        if not isinstance(choice, Choice):
            raise ValueError(f"choose must return a Choice, not {type(choice).__name__}")
        chosen = as_index(choice.action, "an action")
        trusted = self.traits.skip_checks
        action = materialize(chosen if trusted else chosen.clip(0, self.num_actions - 1))
        choice = choice._replace(action=action)
        return _Turn(world, round, fresh, means, choice, shown != context, chosen != action)

    def _observe(self, state: GameState, turn: _Turn) -> tuple[Outcome, Observation]:
        world, action = turn.world, turn.choice.action
        outcome = self.losses.outcome(
            self.nature, state.nature, world, turn.means, action, self.trusting
        )
        loss, losses = self._fed(outcome.loss), None
        if self.graph and outcome.losses is not None:
            shown = self.graph.shown(action, self.num_actions)
            losses = materialize(jnp.where(shown, self._fed(outcome.losses), 0))
        seen = Observation(world.number, world.context, turn.fresh, turn.choice, loss, losses)
        return outcome, seen

    def _fed(self, loss: Array) -> Array:
        offset, scale = self.loss_map
        fed = offset + scale * loss
        return materialize(fed.clip(0, 1)) if self.clipped else fed

    @property
    def _learning(self) -> Learning:
        def update(state: State, seen: Observation, stream: Stream) -> State:
            return self._learn(state, seen, stream)[0]

        return Learning(update, self._settle, differentiable=self.readout is not None)

    def _learn(self, state: State, seen: Observation, stream: Stream) -> tuple[State, Any]:
        """The rule's next state and, on time, whether its action had an impossible probability."""
        round, choice = self.round(seen.number, stream, seen.context, seen.fresh), seen.choice
        if self.traits.rests_without_loss and self.lateness is None and choice.probability_of:
            # In a branch of its own, one seed's wait for memory overlaps with the next one's.
            unread: Any = np.float32(1)
            chance = shortcut(seen.loss == 0, lambda: unread, lambda: _probability(seen.choice))
            choice = choice.knowing(chance)
        if self.graph:
            shown = self.graph.shown(choice.action, self.num_actions)
            round = dataclasses.replace(round, shown=shown, losses=seen.losses)

        def learn() -> tuple[State, Any]:
            improbable = self.lateness is None and self._is_improbable(choice)
            return like_before(
                state, self.rule.update(state, round, choice, seen.loss), "rule"
            ), improbable

        if self.traits.rests_without_loss:
            return shortcut(seen.loss == 0, lambda: (state, False), learn)
        return learn()

    def _settle(self, state: State) -> State:
        return like_before(state, self.rule.settle(state), "rule")

    def _is_improbable(self, choice: Choice) -> Any:
        if choice.probability_of is None or self.traits.skip_checks:
            return False
        chance = _probability(choice)
        return ~((chance > 0) & (chance < 1.0001))

    def _fault(
        self, before: GameState, after: GameState, turn: _Turn, outcome: Outcome, improbable: Any
    ) -> Array | None:
        if self.checked and self.traits.skip_checks:
            return None
        spoilt = not self.traits.reveals_nan and has_nan(self.rule.touched(after.rule, turn.round))
        ended = isinstance(self.nature, Rejecting) and self.nature.is_exhausted(before.nature)
        return first_fault(  # a cause comes before what it may spoil
            (8, ended),
            (1, not self.checked and turn.bad_context),
            (6, turn.fresh.is_invalid),
            (2, not self.checked and outcome.bad_mean),
            (7, outcome.bad_loss),
            (3, improbable),
            (4, turn.bad_action),
            (5, spoilt),
        )

    def _record(
        self, before: GameState, after: GameState, turn: _Turn, outcome: Outcome, fault: Any
    ) -> Record:
        context, action, terms, reports = turn.world.context, turn.choice.action, None, None

        def scored(comparator: Comparator | None, gaps: Array) -> tuple[Any, Any]:
            """The context and the gaps, as far as a comparator needs them."""
            if comparator is None or not comparator.needs_gaps:
                return comparator and context, None
            return context, (turn.world.advice * gaps[None]).sum(1) if self.scores_advice else gaps

        if recorder := self.recorder:
            realised = None
            if (drawn := outcome.drawn_gaps) is not None:
                realised = Realised(take(drawn, action), *scored(recorder.comparator, drawn))
            terms = recorder.terms(action, before.previous, outcome.gap, realised)
        if recorder and recorder.reports:
            of_rule = self.rule.report(after.rule, turn.round)
            reports = recorder.chosen(of_rule, self.nature.report(after.nature, turn.world))
        chance = _probability(turn.choice) if self.traced or self.readout else None
        return Record(
            outcome.gap,
            outcome.reported,
            *scored(self.comparator, outcome.gaps),
            fault,
            Trace(context, action, chance, outcome.reported) if self.traced else None,
            chance if self.readout else None,
            terms,
            reports,
        )


def _probability(choice: Choice) -> Array:
    return jnp.asarray(choice.probability).astype(jnp.float32)
