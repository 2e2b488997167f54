"""What a run writes down as it goes: metrics.jsonl, TensorBoard events and pictures."""

import contextlib
import importlib.metadata
import json
from typing import Any

from etils import epath

from depth_jax.io import pictures
from depth_jax.io.files import is_local, write_text
from depth_jax.io.images import Pixels
from depth_jax.models import flatten

PICTURE, CURVE, EVENTS = "validation.png", "loss.png", "tensorboard"
LIBRARIES = ("depth-jax", "jax", "flax", "optax", "orbax-checkpoint", "tensorflow-datasets", "grain", "numpy")


class Logbook(contextlib.AbstractContextManager["Logbook"]):
    def __init__(self, workdir: epath.Path, checkpoint: int) -> None:
        """Forgets whatever was logged after the `checkpoint` that the run resumes from."""
        from tensorboardX import SummaryWriter

        self._workdir, self._file, last = workdir, workdir / "metrics.jsonl", checkpoint or -1
        lines = self._file.read_text().splitlines(keepends=True) if self._file.exists() else []
        self.rows = [row for line in lines if line.endswith("\n") and (row := json.loads(line))["step"] <= last]
        self._rewrite()
        self._events = SummaryWriter(str(workdir / EVENTS), purge_step=last + 1)

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def log(self, step: int, picture: Pixels | None = None, **values: Any) -> None:
        self.rows.append({"step": step, **values})
        if is_local(self._file):
            with self._file.open("a") as file:
                file.write(json.dumps(self.rows[-1]) + "\n")
        else:  # An object in a bucket cannot grow.
            self._rewrite()
        for name, value in flatten(values).items():
            self._events.add_scalar(name, value, step)
        if picture is not None:
            self.draw_validation(picture)
            self._events.add_image("validation", picture, step, dataformats="HWC")

    def note_environment(self, facts: dict[str, Any]) -> None:
        """One entry for each time the run was started."""
        path = self._workdir / "environment.json"
        facts = facts | {name: importlib.metadata.version(name) for name in LIBRARIES}
        write_text(path, json.dumps([*(json.loads(path.read_text()) if path.exists() else []), facts], indent=2))

    def draw_validation(self, picture: Any) -> None:
        pictures.save_picture(self._workdir / PICTURE, picture)

    @property
    def scores(self) -> dict[int, dict[str, Any]]:
        """The held-out ones, by step."""
        return {row["step"]: row["validation"] for row in self.rows if "validation" in row}

    def draw_curves(self, metric: str) -> None:
        series = {"training loss": {row["step"]: row["loss"] for row in self.rows if "loss" in row}}
        if self.scores:
            series[f"held-out {metric}"] = {step: scores[metric] for step, scores in self.scores.items()}
        pictures.save_picture(self._workdir / CURVE, pictures.curves(series))

    def _rewrite(self) -> None:
        write_text(self._file, "".join(json.dumps(row) + "\n" for row in self.rows))
