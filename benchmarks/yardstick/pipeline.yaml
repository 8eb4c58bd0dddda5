# The yardstick: five stages as a competent pandas + scikit-learn user writes them.
stages:
  download:
    cmd: python stages.py download
    deps: [stages.py, "${data.source}"]
    outs: [raw.csv]
  select:
    cmd: python stages.py select
    deps: [stages.py, raw.csv]
    params: [data]
    outs: [selected.parquet]
  split:
    cmd: python stages.py split
    deps: [stages.py, selected.parquet]
    params: [split]
    outs: [split.npz]
  train:
    cmd: python stages.py train
    deps: [stages.py, split.npz]
    params: [train]
    outs: [model.pkl]
  evaluate:
    cmd: python stages.py evaluate
    deps: [stages.py, split.npz, model.pkl]
    outs: [plots.png]
    metrics: [{metrics.json: {cache: false}}]
