"""MOSS: UCB whose width vanishes once an action has had its share of the horizon."""

from jax import Array

from banditjax.core.choice import Choice
from banditjax.core.learner import Learner, Problem, Traits, Tuned
from banditjax.core.rounds import Round, pytree
from banditjax.learners.averages import Averaging, noise_scale, unplayed_first
from banditjax.ops.choosing import likely_lowest
from banditjax.ops.confidence import vanishing_widths
from banditjax.ops.tally import Tally, at_least_one


@pytree
class Moss(Averaging):
    """An index depends on its own action alone, so only the played one's is worked out again."""

    traits = Traits(reveals_nan=True, skip_checks=True, prefers_unbatched=True)
    share: float  # T / K
    scale: float

    def summarise(self, plays: Array, means: Array) -> Array:
        widths = vanishing_widths(at_least_one(plays), self.share, self.scale)
        return unplayed_first(plays, means - widths)

    def choose(self, tally: Tally, round: Round) -> Choice:
        return likely_lowest(tally.summary, tally.last, round)


def moss() -> Learner:
    """Plays the lowest mean − √(max(0, ln(T / (Kn))) / n) (Audibert & Bubeck 2009)."""

    def tune(problem: Problem) -> Tuned:
        return Tuned(Moss(problem.horizon / problem.num_actions, noise_scale(problem)))

    return Learner("moss", tune, takes_unbounded=True)
