"""Run IBM's churn tutorial as a DVC experiment, without changing the workspace.

The environment variable DATA may give the path or URL of a copy of ChurnData.csv.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from churnlab.core.config import DataParams
from churnlab.core.terminal import run_as_program
from churnlab.io.source import check_source

IBM_DATA_URL = (
    "https://cf-courses-data.s3.us.cloud-object-storage.appdomain.cloud/"
    "IBMDeveloperSkillsNetwork-ML0101EN-SkillsNetwork/labs/Module%203/data/ChurnData.csv"
)
SETTINGS = {
    "data.target": "churn",
    "data.positive": "auto",
    "data.id": "auto",
    "data.sha256": "null",
    "features.columns": "[tenure,age,address,income,ed,employ,equip]",
    "features.exclude": "[]",
    "split.test_size": 0.2,
    "split.seed": 4,
    "split.stratify": "false",
    "split.by_date": "null",
    "train.solver": "liblinear",
    "train.C": 0.01,
    "train.rules": 0,
    "train.prune": "null",
    "evaluate.threshold": 0.5,
    "campaign.customer_value": "null",
}


def quote_override(text):
    """Return `text` quoted for `dvc exp run --set-param`, in which commas, spaces and = are special."""
    return "'" + text.replace("'", "\\'") + "'"


def main():
    location = os.environ.get("DATA") or IBM_DATA_URL
    source = (
        DataParams(url=location) if "://" in location else DataParams(file=str(Path(location).expanduser().resolve()))
    )
    with run_as_program():
        check_source(source)  # The experiment's temporary copy cannot detect that git tracks the file.
    settings = {
        **SETTINGS,
        "data.file": quote_override(source.file),
        "data.url": quote_override(location) if source.url else "null",
    }
    overrides = [f"--set-param={key}={value}" for key, value in settings.items()]
    if subprocess.run(["dvc", "exp", "run", "--temp", "--force", "--name", "tutorial", *overrides]).returncode:
        sys.exit("The tutorial experiment failed. If IBM's URL is unreachable, set DATA=path/to/ChurnData.csv.")

    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    findings_ref = f"refs/exps/{commit[:2]}/{commit[2:]}/tutorial:./reports/findings.json"
    findings = json.loads(subprocess.check_output(["git", "show", findings_ref]))
    counts = [cell["count"] for cell in findings["confusion"]]
    print(f"\nlog loss {findings['test']['log_loss']:.6f}")
    print(f"Jaccard, stayers {findings['test']['jaccard_stay']:.6f}")
    print(f"confusion matrix, churners first {[counts[:2], counts[2:]]}")
    print("To see its report: churnlab keep tutorial")


if __name__ == "__main__":
    main()
