"""Marks an exported GGUF file as ours, so that a later export replaces no file of another tool."""

import os
import struct
from collections.abc import Iterable

from ..errors import OVERWRITE, TokextError
from ..files.output import FileOutput, same_file

#: The metadata key that marks a file as ours. It holds the file's size, because llama-quantize and other
#: tools copy the metadata into files that are not ours. It must be among the first entries.
MARK = "hf_tokext.file_size"
# In the file, the size follows the key and GGUF's code for the type uint64.
_BEFORE_SIZE = MARK.encode() + struct.pack("<I", 10)


class GgufOutput(FileOutput):
    def __init__(self, target: str | os.PathLike[str], overwrite: bool, inputs: Iterable[object]) -> None:
        super().__init__(target, "export", self._is_marked, inputs=inputs)
        self._overwrite = overwrite

    def _is_marked(self, head: bytes) -> bool:
        return head.startswith(b"GGUF") and _BEFORE_SIZE + struct.pack("<Q", self.path.stat().st_size) in head

    def _prepare(self) -> None:
        super()._prepare()
        if self.path.exists() and self.path.stat().st_size and not (self._overwrite or self.is_rerun):
            raise TokextError(f"{self.name}: already holds an export. Pass ", OVERWRITE, " to replace it.")

    def complete_mark(self) -> None:
        """Writes the finished file's size into the metadata entry MARK, which held a placeholder."""
        with self.staging() as path, path.open("r+b") as file:
            file.seek(file.read(4096).index(_BEFORE_SIZE) + len(_BEFORE_SIZE))
            file.write(struct.pack("<Q", path.stat().st_size))
        self.is_rerun = self.is_rerun and same_file(path, self.path)
