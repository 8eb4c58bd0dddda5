"""Reason codes do not contradict themselves."""

import numpy as np
from support import add_labels, make_dataset, score_table

from churnlab.model.model import Model


def test_safest_level_is_never_a_reason(project, monkeypatch):
    """The driver's contribution is made positive for every row, as its other columns can make it."""
    table = make_dataset(1000, slopes=(0.5,)).drop(columns="churn")
    table["plan"] = np.resize(["Monthly", "Yearly"], len(table))
    project.run(add_labels(table, table.x0 + 2 * (table.plan == "Monthly") - 2, np.random.default_rng(0)))
    monkeypatch.setattr(
        Model, "compute_driver_contributions", lambda model, batch: np.ones((len(model.drivers), batch.size))
    )
    reasons = score_table(project, table).filter(like="reason").stack().dropna()
    assert set(reasons[reasons.str.startswith("plan")]) == {"plan is Monthly; safest is Yearly"}
