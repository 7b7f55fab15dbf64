"""A small run of the benchmark's simulation, which keeps its own count of what ads cost."""

import runpy
from pathlib import Path

import pytest

days = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/counting_days.py"))
IN_DEMAND = "tight cpm", "roomy cpm", "total cpm"


@pytest.mark.parametrize("paced", [True, False])
def test_budgets_are_kept_and_only_pacing_makes_them_last(paced):
    run = days["simulate"](views=3000 if paced else 600, days=1, batch=30, paced=paced)
    for (name, _), line in run.lines.items():
        assert line.spend + line.unbilled == sum(run.cost[name].values())
        assert line.spend <= (run.budgets[name] or line.spend)
    for name in IN_DEMAND:
        budget = float(run.budgets[name])
        assert run.lines[name, 0].spend >= 0.9 * budget
        after_noon = sum(cost for hour, cost in run.cost[name].items() if hour >= 12)
        assert (after_noon > 0.38 * budget) == paced
        assert not paced or run.lines[name, 0].unbilled < 0.05 * budget
