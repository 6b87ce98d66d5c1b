"""Decides when a torch chain is checked and released, so that memory does not grow with steps."""

from collections.abc import Callable

import torch

from cumulant.harness.trace.nodes import LeafRole
from cumulant.harness.trace.recorder import ChainRecorder, Destination
from cumulant.harness.trace.torch.memory import StorageMap, StorageRecord, fills_storage

# The number of boundaries that a chain outlives without a backward: if one may need it, or not.
_GRADIENT_LIFETIME, _INFERENCE_LIFETIME, _SCALAR_LIFETIME = 4096, 64, 2


class ChainLifetimes:
    """Checks the chains in `storages` where they end, and at the latest before it drops them."""

    def __init__(self, recorder: ChainRecorder, storages: StorageMap) -> None:
        self._recorder, self._storages = recorder, storages
        self._is_in_backward = False
        self.is_in_optimizer = False
        self.on_backward_end: Callable[[], None] = lambda: None

    def start_operation(self) -> None:
        """Check the results that were freed unused, and notice the end of a backward pass."""
        while self._storages.released:
            record = self._storages.released.pop(0)
            if not self._is_in_backward:  # where checkpointing abandons its recomputation
                self._check_record(record, None)
        was_in_backward = self._is_in_backward
        self._is_in_backward = torch._C._current_graph_task_id() != -1
        self._recorder.has_backward |= self._is_in_backward
        if was_in_backward and not self._is_in_backward:
            # A chain survives one pass, as a generator's does during its discriminator's.
            self.drop_records(lambda x: x.is_old or x.node.size == 1 or not x.has_gradient)
            for record in self._storages.records.values():
                record.is_old = True
            self.on_backward_end()

    def advance_time(self) -> None:
        """Count a boundary, and drop the chains that have outlived theirs."""
        self._storages.time += 1

        def is_expired(record: StorageRecord) -> bool:
            lifetime = _INFERENCE_LIFETIME if record.node.size > 1 else _SCALAR_LIFETIME
            age = self._storages.time - record.time
            return age > (_GRADIENT_LIFETIME if record.has_gradient else lifetime)

        if not self._is_in_backward:
            self.drop_records(is_expired)

    def drop_records(self, predicate: Callable[[StorageRecord], bool]) -> None:
        """Drop the records that satisfy `predicate`, and check those that nothing has used."""
        for key, record in list(self._storages.records.items()):
            if predicate(record):
                if not record.is_consumed:
                    self._check_record(record, record.load_tensor())
                self._storages.drop_record(key)

    def check_tensor(self, tensor: torch.Tensor, destination: str) -> None:
        """Check the chain of `tensor`, which `destination` uses."""
        if not (record := self._storages.get_record(tensor)):
            return
        record.is_consumed = True
        if not fills_storage(tensor):
            self._recorder.check_chain(self._storages.read_tensor(tensor), tensor, destination)
            return
        self._recorder.check_chain(record.node, tensor.as_strided(*record.layout), destination)
        if record.node.is_backward:
            self._storages.drop_record(tensor.untyped_storage()._cdata)

    def end_parameter_chains(self, tensors: list[torch.Tensor]) -> None:
        """Take each parameter among `tensors` as exact, whatever initialized it."""
        for tensor in tensors:
            base = tensor._base if tensor._is_view() else tensor
            if base.requires_grad and base.is_leaf and self._storages.get_record(tensor):
                self.check_tensor(tensor, Destination.RESULT)
                self._storages.drop_record(tensor.untyped_storage()._cdata)
                self._storages.get_state(tensor).role = LeafRole.ACTIVATION

    def check_storage(self, tensor: torch.Tensor) -> None:
        """Check the chain of the whole storage of `tensor`."""
        if record := self._storages.get_record(tensor):
            self._check_record(record, record.load_tensor())

    def _check_record(self, record: StorageRecord, actual: torch.Tensor | None) -> None:
        destination = Destination.GRADIENT if record.node.is_backward else Destination.RESULT
        if self.is_in_optimizer and not record.has_gradient:
            destination = Destination.UPDATE
        self._recorder.check_chain(record.node, actual, destination)
