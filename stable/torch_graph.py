"""How the stable functions enter a graph of torch.compile.

Its Python tracer refuses a function that has a forward-mode rule, but the stage after it traces
one correctly. This module is separate because `allow_in_graph` takes seconds to import the tracer.
"""

from typing import Any

import torch

from cumulant.stable.core.functions import DropInFunctions
from cumulant.stable.torch_autograd import DIFFERENTIABLE


def call_untraced(name: str, *args: Any, **kwargs: Any) -> Any:
    """Return the result of the drop-in `name` for `args` and `kwargs`."""
    return getattr(DropInFunctions(DIFFERENTIABLE), name)(*args, **kwargs)


torch.compiler.allow_in_graph(call_untraced)
