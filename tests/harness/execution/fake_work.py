"""Work for the executor's tests, in a module that a worker can import."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from cumulant.harness.execution.worker import VerificationChunk


@dataclass(frozen=True)
class SquaringWork:
    """Squares each chunk and logs the attempt. A file such as `kill-3` fails one attempt at 3."""

    directory: Path
    framework: str = "numpy"
    device: str = "cpu"

    def load_subjects(self):
        version_path = self.directory / "version"
        return version_path.read_text() if version_path.exists() else ""

    def run_chunk(self, chunk, send_heartbeat):
        if isinstance(chunk, VerificationChunk):
            return not self._consume_flag(f"changed-{chunk.chunk}")
        with (self.directory / "log").open("a") as log:
            log.write(f"{chunk}\n")
        if (self.directory / f"always-{chunk}").exists() or self._consume_flag(f"kill-{chunk}"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self._consume_flag(f"hang-{chunk}"):
            time.sleep(600)
        return float(chunk * chunk)

    def read_attempts(self):
        return [int(line) for line in (self.directory / "log").read_text().split()]

    def _consume_flag(self, name):
        exists = (self.directory / name).exists()
        (self.directory / name).unlink(missing_ok=True)
        return exists
