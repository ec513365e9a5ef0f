import itertools

import numpy as np

from planish.quant.widths import best_mixes


def test_each_budget_gets_the_mix_that_trying_all_would_find():
    random, widths = np.random.default_rng(0), (8, 4, 3, 2)
    sizes = {
        name: {b: b * count for b in widths} for name, count in zip("abcde", (3, 50, 7, 21, 0), strict=True)
    }
    errors = {name: {b: random.uniform(1, 9) / 4**b for b in widths} for name in sizes}

    def total(table, mix):
        return sum(table[name][bits] for name, bits in mix.items())

    every = [dict(zip(sizes, mix, strict=True)) for mix in itertools.product(widths, repeat=len(sizes))]
    mixes = best_mixes(sizes, errors)
    for budget in range(162, 700, 13):
        chosen = [mix for mix in mixes if mix.size <= budget][-1]
        assert chosen.size == total(sizes, chosen.widths)
        assert total(errors, chosen.widths) == min(
            total(errors, m) for m in every if total(sizes, m) <= budget
        )
