"""The predictor, batch validation, reason codes, call lists and ChurnClassifier."""
