"""Manages the temporary directory of one command."""

import itertools
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress

from pruner.engine.graph.nodes import Artifact, ArtifactRole, Extent, compute_digest
from pruner.util.files import WORKSPACE, read_file


class Workspace:
    """A context manager that creates the directory `root`, and removes it on exit."""

    def __init__(self) -> None:
        self.parent = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        self.root = os.path.join(self.parent, f"pruner-{os.urandom(6).hex()}")
        self._file_numbers = itertools.count()
        self._artifact_paths: dict[tuple[str, str], str] = {}
        """The path of each materialized artifact, by digest and suffix."""

    def __enter__(self) -> Workspace:
        os.mkdir(self.root, 0o700)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.root)

    def resolve_paths(self, text: str) -> str:
        """Replace the placeholder `WORKSPACE` in `text` with `root`."""
        return text.replace(WORKSPACE, self.root)

    def normalize_paths(self, text: str) -> str:
        """Replace `root` in `text` with the placeholder `WORKSPACE`."""
        return text.replace(self.root, WORKSPACE)

    def allocate_path(self, suffix: str) -> str:
        return f"{self.root}/{next(self._file_numbers)}{suffix}"

    def write_file(self, path: str, content: bytes) -> str:
        """Write `content` to `path`, which may contain `WORKSPACE`. Return the resolved path."""
        with open(self.resolve_paths(path), "wb") as file:
            file.write(content)
        return self.resolve_paths(path)

    def create_file(self, content: bytes, suffix: str) -> str:
        """Write `content` to a new file, and return its path."""
        return self.write_file(self.allocate_path(suffix), content)

    def import_file(self, path: str, role: ArtifactRole = "image") -> Artifact:
        """Return the workspace file `path` as an artifact, which materializes to that same file."""
        content, suffix = read_file(path), os.path.splitext(path)[1]
        artifact = Artifact(compute_digest(content), suffix, role, Extent(path, 0, len(content)))
        self._artifact_paths[artifact.digest, suffix] = path
        return artifact

    def spool_content(self, content: bytes, suffix: str) -> Artifact:
        """Append `content` to the spool file, and return it as an artifact.

        Most cached outputs never need a separate file, and appending is cheaper than creating one.
        """
        with open(f"{self.root}/spool", "ab") as file:
            extent = Extent(file.name, file.tell(), len(content))
            file.write(content)
        return Artifact(compute_digest(content), suffix, "image", extent)

    def remove_unused_files(self, argv: Sequence[str]) -> None:
        """Remove the numbered files that no argument of `argv` ends in."""
        used_names = {arg.rpartition("/")[2] for arg in argv}
        self._artifact_paths.clear()
        for name in os.listdir(self.root):
            if name[0].isdigit() and name not in used_names and not name.endswith(".rsp"):
                with suppress(IsADirectoryError):
                    os.unlink(f"{self.root}/{name}")

    def materialize_artifact(self, artifact: Artifact) -> str:
        """Return the path of a workspace file with the content of `artifact`."""
        identity = artifact.digest, artifact.suffix
        if identity not in self._artifact_paths:
            self._artifact_paths[identity] = self.create_file(artifact.read(), artifact.suffix)
        return self._artifact_paths[identity]
