"""How far a recipe is from converged: the same trajectories, solved on a grid twice as fine.

python -m benchmarks solver_convergence lnop-mix-quick
"""

import argparse
from tempfile import TemporaryDirectory

import numpy as np

from pdeloom.data.generation import generate
from pdeloom.data.recipe import Recipe, SourceRecipe, read_recipe


def solved(source: SourceRecipe, seed: int) -> np.ndarray:
    """[trajectory, time, value]"""
    recipe = Recipe(name=source.name, seed=seed, sources={source.name: source})
    with TemporaryDirectory() as folder:
        frames = np.stack(list(generate(recipe, folder).trajectories()))
    return frames.reshape(*frames.shape[:2], -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("--trajectories", type=int, default=8)
    arguments = parser.parse_args()
    recipe = read_recipe(arguments.recipe)
    for name, source in recipe.sources.items():
        source = source.replace(train=0, validation=0, test=arguments.trajectories)
        usual, finer = (
            solved(source.replace(refine=source.refine * factor), recipe.seed) for factor in (1, 2)
        )
        errors = np.linalg.norm(usual - finer, axis=2) / np.linalg.norm(finer, axis=2)
        print(f"{name}: relative L2 {errors.mean():.2%}, last frame {errors[:, -1].mean():.2%}")


if __name__ == "__main__":
    main()
