"""A Dask cluster as an executor. Its scheduler reassigns the chunks of a lost worker."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from cumulant.harness.backends.base import summarize_exception
from cumulant.reference.core.names import InputError

_CONNECT_TIMEOUT = 5


class ClusterLostError(InputError):
    """The connection to the scheduler is lost, or the cluster has no worker."""


class DaskCluster:
    """A client of the scheduler at `address`, which may have no worker for `timeout` seconds."""

    def __init__(self, address: str, timeout: float) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask: pip install distributed") from None
        if not (address := address.strip()):  # Dask would start a local cluster
            raise InputError("--scheduler is empty")
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        client_class: Any = distributed.Client
        try:
            self._client = client_class(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        except Exception as error:
            raise InputError(
                f"no Dask scheduler at {address}: {summarize_exception(error)}"
            ) from None
        self._address, self._timeout = address, timeout
        self.executor: Executor = self._client.get_executor(pure=False)
        self._thread_count = 0
        self._last_query_time, self._last_worker_time = -math.inf, time.monotonic()

    def get_thread_count(self) -> int:
        """Return the current number of worker threads, or 1 while there is no worker."""
        if (now := time.monotonic()) - self._last_query_time > 1:
            try:
                self._thread_count = sum(self._client.nthreads().values())
            except Exception:
                raise self.create_lost_error() from None
            self._last_query_time = now
        if self._thread_count:
            self._last_worker_time = now
        elif now - self._last_worker_time > self._timeout:
            raise ClusterLostError(f"{self._address} has had no worker for {self._timeout:g} s")
        return max(self._thread_count, 1)

    def create_lost_error(self) -> ClusterLostError:
        """Return the error for a scheduler that no longer responds."""
        return ClusterLostError(f"the scheduler at {self._address} is unreachable or was reset")

    def close_client(self, stop_workers: Callable[[], None]) -> None:
        """Call `stop_workers` in every Dask worker, and disconnect."""
        with contextlib.suppress(Exception):  # an idle worker process also stops by itself
            self._client.run(stop_workers, on_error="ignore")
        with contextlib.suppress(Exception):
            self.executor.shutdown(wait=False)
            self._client.close(timeout=_CONNECT_TIMEOUT)
