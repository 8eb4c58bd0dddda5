"""Generate synthetic telecom customers from a known logistic model.

usage: python -m churnlab.synthetic ROWS OUT.csv [--seed N] [--linear]
       python -m churnlab.synthetic ROWS OUT.csv [--seed N] --dated [--log EVENTS.csv]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from churnlab.core.filesystem import write_atomically
from churnlab.synthetic_records import write_records

SAMPLE_ROW_COUNT = 4000  # the size of data/sample.csv
CHUNK_ROW_COUNT = 500_000  # bounds memory; each chunk is seeded separately, so a change alters larger outputs

# The true model, in log-odds per unit. The keys are the term names of a fitted model.
INTERCEPT = -0.3
TRUE_COEFFICIENTS = {
    "tenure_months": -0.02,
    "monthly_charge": 0.012,
    "support_calls": 0.15,
    "age": -0.008,
    "data_gb": 0.0,
    "satisfaction": -0.3,
    "contract is One year": -0.9,
    "contract is Two years": -1.7,
    "internet is DSL": -0.4,
    "internet is None": -0.7,
    "payment is Invoice": 0.5,
}
TENURE_HINGE_SLOPE = 0.35  # for each month of tenure below six
INTERACTION_EFFECT = 2.0  # for many support calls together with a high monthly charge


def generate_customers(row_count: int, seed: int = 0, linear: bool = False, first_id: int = 1) -> pd.DataFrame:
    """Return `row_count` customers with a Yes/No `churn` label sampled from `compute_true_log_odds`.

    `linear` omits the non-linear effects. Ids are numbered from `first_id`, which also seeds the generator, so
    tables with different `first_id` are independent.
    """
    rng = np.random.default_rng([seed, first_id])

    def sample_levels(probabilities: dict[str, float]) -> np.ndarray:
        return rng.choice(np.array(list(probabilities), object), row_count, p=list(probabilities.values()))

    internet = sample_levels({"Fibre": 0.48, "DSL": 0.34, "None": 0.18})
    list_price = np.select([internet == "Fibre", internet == "DSL"], [80, 58], 32)
    table = pd.DataFrame(
        {
            "customer_id": [f"SYN-{number:06}" for number in range(first_id, first_id + row_count)],
            "age": rng.integers(18, 81, row_count),
            "region": sample_levels({"North": 0.3, "South": 0.27, "East": 0.23, "West": 0.2}),
            "contract": sample_levels({"Month-to-month": 0.55, "One year": 0.25, "Two years": 0.2}),
            "internet": internet,
            "payment": sample_levels({"Direct debit": 0.45, "Card": 0.33, "Invoice": 0.22}),
            "tenure_months": np.ceil(72 * rng.beta(0.9, 1.4, row_count)).astype(int),
            "monthly_charge": np.maximum(list_price + rng.normal(0, 14, row_count), 9).round(2),
            "data_gb": rng.gamma(3, 6, row_count).round(1),
            "support_calls": rng.negative_binomial(2, 0.52, row_count),
            "satisfaction": rng.choice([1, 2, 3, 4, 5], row_count, p=[0.1, 0.2, 0.4, 0.2, 0.1]),
        }
    )
    # A missing satisfaction has the effect of the mean, 3, which matches the model's mean imputation.
    is_missing = rng.random(row_count) < 0.12
    log_odds = compute_true_log_odds(table.assign(satisfaction=table["satisfaction"].mask(is_missing, 3)), linear)
    has_churned = rng.random(row_count) < 1 / (1 + np.exp(-log_odds))
    satisfaction = table["satisfaction"].astype("Int64").mask(is_missing)
    return table.assign(satisfaction=satisfaction, churn=np.where(has_churned, "Yes", "No"))


def compute_true_log_odds(table: pd.DataFrame, linear: bool) -> np.ndarray:
    """Return the true log-odds of churn, shape (row_count,), for a `table` without missing values.

    They are INTERCEPT + Σ coefficient × term and, unless `linear`, TENURE_HINGE_SLOPE × max(6 − tenure_months, 0)
    + INTERACTION_EFFECT × [support_calls > 3 and monthly_charge > 70].
    """
    log_odds = np.full(len(table), INTERCEPT)
    for term, coefficient in TRUE_COEFFICIENTS.items():
        column, _, level = term.partition(" is ")
        log_odds += coefficient * (table[column] == level if level else table[column]).to_numpy(float)
    if not linear:
        log_odds += TENURE_HINGE_SLOPE * np.maximum(6 - table["tenure_months"].to_numpy(), 0)
        log_odds += INTERACTION_EFFECT * ((table["support_calls"] > 3) & (table["monthly_charge"] > 70)).to_numpy()
    return log_odds


def write_customers(path: Path, row_count: int, seed: int = 0, linear: bool = False) -> None:
    """Write `row_count` customers from `generate_customers` to the CSV file `path`, atomically and in chunks."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="") as file:
        for start in range(0, row_count, CHUNK_ROW_COUNT):
            chunk = generate_customers(min(CHUNK_ROW_COUNT, row_count - start), seed, linear, first_id=start + 1)
            chunk.to_csv(file, index=False, header=not start, lineterminator="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write synthetic customers as CSV.")
    parser.add_argument("rows", type=int)
    parser.add_argument("path", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    variants = parser.add_mutually_exclusive_group()
    variants.add_argument("--linear", action="store_true", help="omit the non-linear effects")
    variants.add_argument("--dated", action="store_true", help="write sign-up and cancel dates instead of a label")
    parser.add_argument("--log", type=Path, metavar="EVENTS.csv", help="with --dated, write the event log to this file")
    arguments = parser.parse_args()
    if arguments.log and not arguments.dated:
        parser.error("--log requires --dated. Add --dated or remove --log.")
    if arguments.log and arguments.log.resolve() == arguments.path.resolve():
        parser.error(f"--log is {arguments.log}, which is also the output path. Expected a different file.")
    if arguments.dated:
        write_records(arguments.path, arguments.rows, arguments.seed, arguments.log)
    else:
        write_customers(arguments.path, arguments.rows, arguments.seed, arguments.linear)


if __name__ == "__main__":
    main()
