"""Migrating the JSON of model.json from each released format to the next."""

from typing import Any

from churnlab.data.column_format import FLAG_UNIT, FRACTION_UNIT
from churnlab.preprocessing.sentinels import extend_range
from churnlab.screening.as_of_date import is_past_date_name

type Fields = dict[str, Any]  # a JSON object

EPSILON_DAYS = 1e-7  # under a second, so that "before" can be written as "up to"
OPPOSITE_OPERATORS = {">": "≤", "≤": ">", "=": "=", "≠": "≠"}
# These two repeat how format 2 inferred an as-of date, and must not follow later changes to that.
MAX_REFERENCE_LAG_DAYS = 45
MAX_LAST_QUANTILE_RATIO = 4  # of the width of the newest quantile bin to the mean width


def migrate_format_1(fields: Fields) -> Fields:
    """Return the fields of format 2. Format 1 measured each date from its own reference day, and stored no formats."""
    numeric_features = [feature for feature in fields["features"] if feature["kind"] == "number"]
    date_features = [feature for feature in numeric_features if feature["reference_day"] is not None]
    migrated = fields | {"readings": {feature["name"]: _infer_format(feature) for feature in numeric_features}}
    if not date_features:
        return migrated
    as_of = _infer_as_of(date_features)
    features = [
        _convert_date_feature(feature, as_of["day"]) if feature in date_features else feature
        for feature in fields["features"]
    ]
    rules = [
        rule | {"conditions": [_convert_condition(condition, as_of["day"]) for condition in rule["conditions"]]}
        for rule in fields["rules"]
    ]
    return migrated | {"as_of": as_of, "features": features, "rules": rules}


def migrate_format_2(fields: Fields) -> Fields:
    """Return the fields of format 3, which gathers the preprocessor's fields and names the problem type."""
    as_of, sql_transform = fields.get("as_of"), fields.get("recipe")
    if sql_transform:
        sql_transform = _rename_keys(sql_transform, readings="formats", whole="integer_columns")
        sql_transform["formats"] = _migrate_formats(sql_transform["formats"])
    preprocessor = {
        "formats": _migrate_formats(fields["readings"]),
        "sql_transform": sql_transform,
        "valid_ranges": _derive_valid_ranges(fields),
        "date_columns": [feature["name"] for feature in fields["features"] if feature.get("elapsed")],
        "as_of": as_of and _rename_keys(as_of, witnesses="reference_date_columns"),
    }
    migrated = {key: value for key, value in fields.items() if key not in ("readings", "recipe", "as_of", "plan")}
    migrated["features"] = [_rename_keys(feature, blank_share="missing_share") for feature in fields["features"]]
    return migrated | {"preprocessor": preprocessor, "problem": _migrate_plan(fields.get("plan"))}


MIGRATIONS = {1: migrate_format_1, 2: migrate_format_2}


def _infer_format(feature: Fields) -> Fields:
    """The quantiles of a column show whether it held flags or fractions."""
    cuts = set(feature["cuts"])
    if feature["reference_day"] is not None:
        return {"kind": "date", "style": feature["date_order"]}
    if cuts <= {0, 1}:
        return {"kind": "numeric", "unit": FLAG_UNIT}
    return {"kind": "numeric", "unit": FRACTION_UNIT if max(map(abs, cuts)) <= 1 else ""}


def _infer_as_of(date_features: list[Fields]) -> Fields:
    last_days = {
        feature["name"]: feature["reference_day"]
        for feature in date_features
        if is_past_date_name(feature["name"]) and _is_dense_at_end(feature)
    }
    if not last_days:
        return {"day": max(feature["reference_day"] for feature in date_features), "source": "unknown"}
    day = max(last_days.values())
    reference_columns = [name for name, last_day in last_days.items() if day - last_day <= MAX_REFERENCE_LAG_DAYS]
    return {"day": day, "source": "inferred", "witnesses": reference_columns}


def _is_dense_at_end(feature: Fields) -> bool:
    """Whether the newest 5% of a column's dates are about as close together as the others, or closer."""
    cuts = feature["cuts"]
    mean_width = (cuts[-1] - cuts[0]) / len(cuts) if cuts else 0
    return bool(cuts) and feature["reference_day"] - cuts[-1] <= MAX_LAST_QUANTILE_RATIO * mean_width + 1


def _convert_date_feature(feature: Fields, as_of: float) -> Fields:
    """Express a date feature as the days up to `as_of`, which reverses the order of its bins."""
    *shares, missing_share = feature["shares"]
    return feature | {
        "elapsed": True,
        "mean": feature["mean"] + as_of - feature["reference_day"],
        "cuts": [as_of - cut - EPSILON_DAYS for cut in reversed(feature["cuts"])],
        "shares": [*reversed(shares), missing_share],
    }


def _convert_condition(condition: Fields, as_of: float) -> Fields:
    """Express a condition on a date in days up to `as_of`: "after 1 March" becomes "at most n days ago"."""
    if not condition["is_date"]:
        return condition
    operator, value, fill = condition["operator"], condition["value"], condition["fill"]
    if value is not None:
        is_threshold = operator in (">", "≤") and not condition["bend"]
        value = as_of - value - (EPSILON_DAYS if is_threshold else 0)
    fill = None if fill is None else as_of - fill
    return condition | {"operator": OPPOSITE_OPERATORS[operator], "value": value, "fill": fill}


def _derive_valid_ranges(fields: Fields) -> dict[str, tuple[float, float]]:
    """Format 2 derived the valid range of each table column from its feature's range, when scoring."""
    as_of, built_names = fields.get("as_of"), (fields.get("plan") or {}).get("made", [])
    valid_ranges = {}
    for feature in fields["features"]:
        if not feature.get("range") or feature["name"] in built_names:
            continue
        low, high = feature["range"]
        if feature.get("elapsed") and as_of:
            valid_ranges[feature["name"]] = extend_range(as_of["day"] - high, as_of["day"] - low, "date")
        else:
            valid_ranges[feature["name"]] = extend_range(low, high, "numeric")
    return valid_ranges


def _migrate_plan(plan: Fields | None) -> Fields:
    """Format 2 told the problem types apart by null fields, and listed the names of the built features."""
    if plan is None:
        return {"type": "labeled_table"}
    logs = [
        _rename_keys(log, kind="type_column", kinds="event_types", readings="formats")
        | {"formats": _migrate_formats(log["readings"])}
        for log in plan["logs"]
    ]
    if plan["end"] is None:
        return {"type": "transactions", "horizon": plan["horizon"], "id": plan["id"], "logs": logs}
    problem = {key: value for key, value in plan.items() if key not in ("made", "measures")}
    problem = _rename_keys(problem, witnesses="reference_date_columns", grace="grace_days")
    return problem | {"type": "subscriptions", "logs": logs}


def _migrate_formats(readings: dict[str, Fields]) -> dict[str, Fields]:
    return {name: _rename_keys(reading, placeholders="sentinels") for name, reading in readings.items()}


def _rename_keys(fields: Fields, **new_keys: str) -> Fields:
    return {new_keys.get(key, key): value for key, value in fields.items()}
