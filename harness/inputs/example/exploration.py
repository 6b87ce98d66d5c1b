"""Recipes beyond the fixed ones, which Hypothesis draws for the `full` profile."""

from collections.abc import Sequence
from dataclasses import replace

from cumulant.harness.core.hypothesis_search import find_example
from cumulant.harness.inputs.example.recipes import Recipe
from cumulant.harness.inputs.example.transforms import Resample, Scale, Shift, Transform


def draw_recipes(fixed: Sequence[Recipe], indices: Sequence[int], count: int) -> list[Recipe]:
    """Return up to `count` recipes: other values at `indices`, then a weakened `fixed` recipe."""
    from hypothesis import strategies  # slow to import

    def create_recipe(base: Recipe, seed: int, strength: float) -> Recipe:
        steps = (
            Resample(tuple(indices), seed),
            *(_weaken_step(step, strength) for step in base.steps),
        )
        return replace(base, steps=steps, seed_variant=0)

    recipes: dict[Recipe, None] = {}
    strategy = strategies.builds(
        create_recipe,
        strategies.sampled_from([recipe for recipe in fixed if recipe.is_expected]),
        strategies.integers(0, 2**31),
        strategies.floats(0.125, 1),
    )
    find_example(strategy, recipes.setdefault, count)  # type: ignore[arg-type]
    return list(recipes)


def _weaken_step(step: Transform, strength: float) -> Transform:
    if isinstance(step, Scale):
        return replace(step, factor=float(f"{step.factor**strength:.3g}"))
    if isinstance(step, Shift):
        return replace(step, offset=round(step.offset * strength**2))
    return step
