"""`auto`: choosing equalization, ranges and float layers by the error that each choice leaves."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from planish.data import Samples
from planish.data.progress import track
from planish.errors import PlanishError
from planish.ir.graph import Graph
from planish.ir.selection import select_layers
from planish.quant.equalization import equalize_for_grids
from planish.quant.options import Equalize, Granularity, QuantizeOptions, RangeMethod, Scheme
from planish.quant.profiles import Profile
from planish.quant.profiling import profile_graph
from planish.quant.ranges import score_tensors
from planish.quant.recipe import Recipe
from planish.quant.scoring import Judge, hold_back
from planish.quant.sensitivity import ruinous_layers, sensitive_light_layers

# How far equalization favours the activations over the weights that read them. The first is the fixed rule's.
_EMPHASES = (0.5, 0.75, 0.25)
_METHODS = (
    RangeMethod.PERCENTILE,
    RangeMethod.MSE,
    RangeMethod.MINMAX,
    RangeMethod.MEAN_MINMAX,
    RangeMethod.KL,
)
# With 16 bits, clipping a value that calibration never saw costs far more than the bit that avoids it.
_WIDE_HEADROOM = 2


@dataclass(frozen=True)
class Choice:
    recipe: Recipe
    training: Samples | None = None
    held_back: Samples | None = None
    judge: Judge | None = None
    trials: Mapping[str, float] = field(default_factory=dict)
    """The mean score of each candidate that was tried."""


def choose_by_rule(graph: Graph, profile: Profile, options: QuantizeOptions) -> Choice:
    """Without samples: percentile ranges, and equalization where weights have one scale."""
    recipe = _plain_recipe(graph, profile, options)
    needs_histograms = options.ranges not in (RangeMethod.AUTO, RangeMethod.MINMAX)
    if options.equalize == Equalize.ON and needs_histograms:
        raise PlanishError(
            f"--equalize on with --ranges {options.ranges} needs samples, because a profile's"
            " histograms do not hold once channels are scaled. Give --calib, or use --ranges minmax."
        )
    pays = options.granularity == Granularity.TENSOR and not needs_histograms
    if options.equalize == Equalize.ON or (options.equalize == Equalize.AUTO and pays):
        recipe = replace(
            recipe, equalized=equalize_for_grids(graph, profile, options.granularity, _EMPHASES[0])
        )
    return Choice(recipe)


def choose_by_error(
    graph: Graph, samples: Samples, profile: Profile | None, options: QuantizeOptions
) -> Choice:
    """Measures the candidates that the options leave open, with 8-bit weights rounded to nearest."""
    select_layers(graph, options.keep_float)
    options.widths(graph)
    training, held_back = hold_back(graph, samples)
    # Ranges that are still to be judged must not have seen the samples that judge them.
    observed = training if options.ranges == RangeMethod.AUTO else samples
    whole = profile
    if profile is None:
        whole = profile = profile_graph(graph, observed)
        if observed is not samples:
            whole = profile.merge(profile_graph(graph, held_back))
            # No candidate chooses the scores' ranges, so their clipping would only blur the comparison.
            scores = {t.name: whole.tensors[t.name] for t in score_tensors(graph) if t.name in whole.tensors}
            profile = replace(profile, tensors={**profile.tensors, **scores})
    judge, trials = Judge(graph, held_back), dict[str, float]()

    def best(candidates: Mapping[str, Recipe]) -> Recipe:
        if len(candidates) == 1:
            return next(iter(candidates.values()))
        for label, candidate in track(candidates.items(), "Comparing"):
            trials[label] = float(judge.score(candidate.convert()).mean())
        return candidates[max(candidates, key=trials.__getitem__)]

    plain = _plain_recipe(graph, profile, options).with_wide_weights()
    plain = replace(plain, kept=plain.kept | sensitive_light_layers(_at_its_best(plain), judge))
    variants = {"not equalized": plain}
    if options.equalize != Equalize.OFF and (balanced := _equalized_variants(plain)):
        chosen = best(balanced)
        chosen = replace(
            chosen, method=plain.method, equalized_profile=profile_graph(chosen.reference, observed)
        )
        variants = {"equalized": chosen} | (variants if options.equalize == Equalize.AUTO else {})
    methods = (
        _METHODS if options.ranges == RangeMethod.AUTO and options.activation_bits == 8 else [plain.method]
    )
    recipe = best(
        {
            f"{method} ranges, {label}": replace(variant, method=method)
            for label, variant in variants.items()
            for method in methods
        }
    )
    if _is_unconstrained(options):
        recipe = replace(recipe, kept=recipe.kept | ruinous_layers(recipe, judge))
    return Choice(
        replace(recipe, profile=whole or profile, options=options), training, held_back, judge, trials
    )


def _plain_recipe(graph: Graph, profile: Profile, options: QuantizeOptions) -> Recipe:
    recipe = Recipe(graph, profile, options, options.ranges, kept=select_layers(graph, options.keep_float))
    if options.ranges != RangeMethod.AUTO:
        return recipe
    if options.activation_bits == 16:
        return replace(recipe, method=RangeMethod.MINMAX, headroom=_WIDE_HEADROOM)
    return replace(recipe, method=_METHODS[0])


def _at_its_best(recipe: Recipe) -> Recipe:
    """A recipe whose weights hide as little as possible of what the activations lose."""
    return replace(recipe, options=replace(recipe.options, granularity=Granularity.CHANNEL))


def _equalized_variants(plain: Recipe) -> dict[str, Recipe]:
    """Recipes on the channels' extremes, which need no new profile; none if nothing can be scaled."""
    variants = {}
    for emphasis in _EMPHASES:
        equalized = equalize_for_grids(plain.original, plain.profile, plain.options.granularity, emphasis)
        if equalized.factors:
            variants[f"extremes, equalized with emphasis {emphasis}"] = replace(plain, equalized=equalized)
    return variants


def _is_unconstrained(options: QuantizeOptions) -> bool:
    """Whether a poor result cannot be the doing of the options, which float layers should not paper over."""
    asked = (options.granularity, options.scheme, options.ranges, options.equalize)
    return asked == (Granularity.CHANNEL, Scheme.ASYMMETRIC, RangeMethod.AUTO, Equalize.AUTO)
