# Outputs marked `cache: false` are aggregates, kept in git. The rest is kept by DVC.
# DVC rewrites dvc.lock after each stage, so each line there costs time: depend on packages, not on their files.
stages:
  download:
    cmd: python src/download.py
    deps:
      - ${data.file}
      - src/download.py
      - src/churnlab/io/__init__.py
      - src/churnlab/io/database.py
      - src/churnlab/io/download.py
      - src/churnlab/io/source.py
      - src/churnlab/io/urls.py
      - src/churnlab/__init__.py
      - src/churnlab/core
      - constraints.txt
    params: [data.file, data.url, data.query, data.sha256]
    outs:
      - data/raw

  select_features:
    cmd: python src/select_features.py
    deps:
      - data/raw
      - data/events
      - ${data.file}
      - src/select_features.py
      - src/churnlab/datasets
      - src/churnlab/screening
      - src/churnlab/preprocessing
      - src/churnlab/io
      - src/churnlab/data
      - src/churnlab/__init__.py
      - src/churnlab/core
      - constraints.txt
    params: [data, history, features]
    outs:
      - data/table
      - reports/columns.csv: {cache: false}

  split:
    cmd: python src/split.py
    deps:
      - data/raw/source.json
      - data/table
      - src/split.py
      - src/churnlab/model/__init__.py
      - src/churnlab/model/design_matrix.py
      - src/churnlab/model/encoder_fitting.py
      - src/churnlab/model/splitting.py
      - src/churnlab/model/training_set.py
      - src/churnlab/preprocessing
      - src/churnlab/data
      - src/churnlab/__init__.py
      - src/churnlab/core
      - constraints.txt
    params: [split]
    outs:
      - data/split

  train:
    cmd: python src/train.py
    deps:
      - data/table
      - data/split
      - src/train.py
      - src/churnlab/model
      - src/churnlab/preprocessing
      - src/churnlab/data
      - src/churnlab/__init__.py
      - src/churnlab/core
      - constraints.txt
    params: [train]
    outs:
      - models/model.json
      - data/folds
      - reports/coefficients.csv: {cache: false}
      - reports/plots/cost.csv: {cache: false}

  evaluate:
    cmd: python src/evaluate.py
    deps:
      - data/table
      - data/split
      - data/folds
      - models/model.json
      - src/evaluate.py
      - src/churnlab/evaluation
      - src/churnlab/model
      - src/churnlab/preprocessing
      - src/churnlab/data
      - src/churnlab/__init__.py
      - src/churnlab/core
      - constraints.txt
    params: [data, history, features, split, train, evaluate, campaign]
    metrics:
      - reports/metrics.json: {cache: false}
    outs:
      - models/decision.json
      - reports/findings.json: {cache: false}
      - reports/cross_validation.json: {cache: false}
      - reports/checks.csv: {cache: false}
      - reports/effects.csv: {cache: false}
      - reports/importance.csv: {cache: false}
      - reports/odds_ratios.csv: {cache: false}
      - reports/segments.csv: {cache: false}
      - reports/plots/roc.csv: {cache: false}
      - reports/plots/precision_recall.csv: {cache: false}
      - reports/plots/calibration.csv: {cache: false}
      - reports/plots/gains.csv: {cache: false}
      - reports/plots/confusion.csv: {cache: false}

  report:
    cmd: python src/report.py
    deps:
      - data/raw/source.json
      - reports/findings.json
      - reports/plots/roc.csv
      - reports/plots/precision_recall.csv
      - reports/plots/calibration.csv
      - reports/plots/gains.csv
      - reports/plots/cost.csv
      - src/report.py
      - src/churnlab/report
      - src/churnlab/evaluation
      - src/churnlab/data
      - src/churnlab/__init__.py
      - src/churnlab/core
      - constraints.txt
    outs:
      - reports/report.html: {cache: false}
      - reports/report.md: {cache: false}
      - reports/figures: {cache: false}

plots:
  - reports/plots/roc.csv: {title: ROC curve, x: false_positive_rate, y: true_positive_rate}
  - reports/plots/precision_recall.csv: {title: Precision and recall, x: recall, y: precision}
  - reports/plots/calibration.csv: {title: Calibration, x: predicted, y: observed}
  - reports/plots/gains.csv: {title: Gains, x: share_contacted, y: share_of_churners}
  - reports/plots/cost.csv: {title: Cost curve, x: step, y: cost}
  - reports/plots/confusion.csv:
      title: Confusion matrix
      x: predicted
      y: actual
      template: src/churnlab/report/templates/confusion.vl.json
