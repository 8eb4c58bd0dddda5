"""Reading model.json: a round trip, a released file, and invalid files."""

import re

import numpy as np
import pandas as pd
import pytest
from support import ROOT, fit_model, make_dataset, raises_error

import churnlab
from churnlab.model.model import Model
from churnlab.persistence.model_file import read_model


def test_released_model_file_gives_its_recorded_probability():
    """The expected value was recorded when the format was released."""
    model = churnlab.load_model(ROOT / "tests/released/model-1.json")
    customer = {"age": 40, "region": "East", "contract": "One year", "internet": "DSL", "payment": "Card"}
    customer |= {"tenure_months": 3, "monthly_charge": 75.5, "data_gb": 9, "support_calls": 5, "satisfaction": None}
    assert model.predict_proba(pd.DataFrame([customer]))[0, 1] == pytest.approx(0.796929804020235, abs=1e-12)


def test_model_file_round_trips_and_invalid_files_are_rejected(tmp_path):
    model = fit_model(make_dataset(900, extra=lambda table: 3 * (table.x3 > 1)), C=np.inf)
    path = tmp_path / "model.json"
    model.save(path)
    assert model.shapes
    assert read_model(path, Model) == model
    text = path.read_text()
    for content, code in [
        (text[:99], "damaged-file"),
        (text.replace('"format": 3', '"format": 99'), "newer-model-format"),
        (text.replace('"coefficients": [', '"coefficients": [0,'), "invalid-model"),
        (re.sub(r'"intercept": [^,]*', '"intercept": NaN', text), "invalid-model"),
        (re.sub(r'"scale": [^,\n]*', '"scale": 0', text), "invalid-model"),
        (text.replace('"column": "x3"', '"column": "absent"'), "invalid-model"),
        ('{"format": 1, "features": [3]}', "invalid-model"),
        ("[]", "invalid-model"),
    ]:
        path.write_text(content)
        with raises_error(code):
            read_model(path, Model)
