"""Opening a model file of any released format."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import get_type_adapter, read_json
from churnlab.data.column_format import FormatStyle
from churnlab.model.model import FORMAT_VERSION, Model
from churnlab.persistence.migrations import MIGRATIONS


def read_model[AnyModel: Model](path: str | PathLike[str], model_class: type[AnyModel]) -> AnyModel:
    """Read, migrate and validate the model file at `path`, as an instance of `model_class`."""
    fields = read_json(Path(path))
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ChurnlabError(
            f"{path} has format {version}; expected at most {FORMAT_VERSION}. Install a newer churnlab.",
            code="newer-model-format",
        )
    try:
        for old_format in range(fields["format"], FORMAT_VERSION):
            fields = MIGRATIONS[old_format](fields)
        model = get_type_adapter(model_class).validate_python(fields | {"format": FORMAT_VERSION})
    except (ValidationError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise ChurnlabError(
            f"{path} is not a valid churnlab model{_describe_cause(error)}. Run `dvc repro` to write one.",
            code="invalid-model",
        ) from None
    if model.preprocessor.sql_transform:
        from churnlab.preprocessing.sql_transform import parse_expressions

        try:
            parse_expressions(model.preprocessor.sql_transform)
        except ChurnlabError as error:
            raise ChurnlabError(f"{path} is refused: its {error}", code="forbidden-expression") from None
    return model


def _describe_cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return ""
    first = error.errors()[0]
    location = ".".join(map(str, first["loc"]))
    return f" ({location + ': ' if location else ''}{first['msg'].removeprefix('Value error, ')})"


def apply_default_decimal(model: Model, decimal: FormatStyle) -> Model:
    """Give the project's data.decimal to each numeric column without a style. Format 1 stored none."""
    formats = dict(model.preprocessor.formats)
    for name, column_format in formats.items():
        if column_format.kind == "numeric" and not column_format.style:
            formats[name] = replace(column_format, style=decimal)
    return replace(model, preprocessor=replace(model.preprocessor, formats=formats))
