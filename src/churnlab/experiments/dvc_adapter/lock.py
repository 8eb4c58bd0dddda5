"""Reading and writing dvc.lock and .dvc files. This module does not import DVC, which is slow to load."""

import hashlib
import io
import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from ruamel.yaml import YAML, RoundTripRepresenter

from churnlab.core import paths
from churnlab.core.config import Settings, flatten_params, parse_yaml
from churnlab.core.exceptions import ChurnlabError

EMPTY_LOCK = b"schema: '2.0'\nstages: {}\n"


@dataclass(frozen=True)
class HashRecord:
    """The path and content hash of a file or directory. The fields are named as in dvc.lock."""

    path: str
    md5: Annotated[str, Field(pattern=r"^[0-9a-f]{32}(\.dir)?$")]
    size: int | None = None
    nfiles: int | None = None  # directories only

    def matches_content(self, content: bytes) -> bool:
        """Return whether `content` has the recorded hash."""
        return hashlib.md5(content, usedforsecurity=False).hexdigest() == self.md5


@dataclass(frozen=True)
class StageRun:
    """The inputs and outputs of one run of a stage. The fields are named as in dvc.lock."""

    cmd: str | list[str]
    deps: list[HashRecord]
    params: dict[str, dict[str, Any]]  # by file, then by the key that dvc.yaml lists
    outs: list[HashRecord]

    @property
    def cache_key(self) -> str:
        """The serialised inputs. Stages are deterministic, so runs with equal keys have equal outputs."""
        return json.dumps([self.cmd, get_hashes(self.deps), self.params], sort_keys=True, default=str)

    @property
    def settings(self) -> Settings:
        """The values from params.yaml, by dotted key."""
        return flatten_params(self.params.get(paths.PARAMS.name, {}))


_STAGE_RUNS_ADAPTER = TypeAdapter(dict[str, StageRun])


@dataclass(frozen=True)
class DvcLock:
    """The stages in dvc.lock. Only those up to evaluate are read, and a stage that has never run is absent."""

    stages: dict[str, StageRun]

    @staticmethod
    def from_workspace(root: Path) -> DvcLock:
        """Read the dvc.lock in `root`. A missing file gives a lock with no stages."""
        path = root / paths.LOCK
        remedy = "Restore it with `git checkout HEAD -- dvc.lock`, or delete it and run `dvc repro`."
        return DvcLock._parse(path.read_bytes(), f"{path} is corrupt. {remedy}") if path.exists() else DvcLock({})

    @staticmethod
    def from_revision(revision_name: str, content: bytes | None) -> DvcLock:
        """Parse `content`, the dvc.lock of a revision. None gives a lock with no stages."""
        message = f"dvc.lock in {revision_name} is corrupt. Specify another experiment or revision, or remove this one."
        return DvcLock({}) if content is None else DvcLock._parse(content, message)

    @staticmethod
    def _parse(content: bytes, error_message: str) -> DvcLock:
        try:
            stages = parse_yaml(content, paths.LOCK.name)["stages"]
            model_stages = {name: fields for name, fields in stages.items() if name in paths.MODEL_STAGES}
            return DvcLock(_STAGE_RUNS_ADAPTER.validate_python(model_stages))
        except ValueError, LookupError, TypeError, AttributeError:
            raise ChurnlabError(error_message, code="damaged-lock") from None

    @property
    def _model_stages(self) -> list[StageRun]:
        return [self.stages[name] for name in paths.MODEL_STAGES if name in self.stages]

    @property
    def settings(self) -> Settings:
        """The params of the model and its evaluation. Where stages disagree, the earliest takes precedence."""
        settings: Settings = {}
        for stage in self._model_stages:
            settings = stage.settings | settings
        return settings

    @property
    def code_hashes(self) -> Mapping[str, str]:
        """The hashes, by path, of the code that trained the model."""
        deps = self.stages["train"].deps if "train" in self.stages else []
        return get_hashes([dep for dep in deps if dep.path.startswith("src/")])

    @property
    def is_complete(self) -> bool:
        """Whether every stage up to evaluate has run, each on the current outputs of its upstream stages."""
        versions = {(record.path, record.md5) for stage in self._model_stages for record in stage.deps + stage.outs}
        is_consistent = len(versions) == len({path for path, _ in versions})
        return is_consistent and len(self._model_stages) == len(paths.MODEL_STAGES)

    def get_output(self, path: Path) -> HashRecord | None:
        """Return the record of the output `path`, or None if no stage has written it."""
        outs = (out for stage in self.stages.values() for out in stage.outs)
        return next((out for out in outs if out.path == path.as_posix()), None)

    def serialize(self, base_content: bytes = EMPTY_LOCK) -> bytes:
        """Return the dvc.lock `base_content` updated with these stages. Others, such as the user's, are preserved."""
        document = parse_yaml(base_content, paths.LOCK.name)
        for name, stage in self.stages.items():
            deps, outs = list(map(_to_lock_entry, stage.deps)), list(map(_to_lock_entry, stage.outs))
            params = deepcopy(stage.params)  # Otherwise YAML writes an alias for a section that stages share.
            document["stages"][name] = {"cmd": stage.cmd, "deps": deps, "params": params, "outs": outs}
            if not stage.settings:
                del document["stages"][name]["params"]
        return _dump_yaml(document)


def get_hashes(records: list[HashRecord]) -> Mapping[str, str]:
    """Return the MD5 hash of each record, by path."""
    return {record.path: record.md5 for record in records}


def get_dvc_file_path(data_path: str) -> Path:
    """Return the path of the .dvc file that `dvc add` writes for `data_path`, and that git tracks instead of it."""
    return Path(f"{data_path}.dvc")


def update_dvc_file(content: bytes, record: HashRecord) -> bytes:
    """Return the .dvc file `content` with the hash of `record`, as the table may have changed since `dvc add`."""
    path = get_dvc_file_path(record.path)
    try:
        document = parse_yaml(content, path.name)
        if document["outs"][0]["md5"] == record.md5:
            return content
    except ValueError, LookupError, TypeError:
        raise ChurnlabError(
            f"{path} is corrupt. Delete it and run `dvc add {record.path}`.", code="damaged-dvc-file"
        ) from None
    document["outs"][0] |= _to_lock_entry(record) | {"path": path.stem}
    return _dump_yaml(document)


def _dump_yaml(document: object) -> bytes:
    """Format `document` exactly as DVC does, so that git diffs show only real changes."""
    yaml, stream = YAML(typ="safe"), io.BytesIO()  # The safe emitter is compiled, and so faster.
    yaml.Representer, yaml.default_flow_style = RoundTripRepresenter, False
    yaml.dump(document, stream)
    return stream.getvalue().replace(b": \n", b":\n")  # DVC writes a null without the trailing space.


def _to_lock_entry(record: HashRecord) -> dict[str, object]:
    fields = {name: value for name, value in asdict(record).items() if value is not None}
    return {"path": record.path, "hash": "md5"} | fields
