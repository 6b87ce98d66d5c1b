"""Decides which variant calls a subject receives, and makes them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cumulant.harness.backends.base import summarize_exception
from cumulant.harness.codegen.program import Case
from cumulant.harness.core.modes import Layout
from cumulant.harness.engine.derivatives import DerivativePath, get_derivative_paths
from cumulant.harness.engine.observation import Observation
from cumulant.harness.engine.variants.call import (
    VariantCall,
    VariantResult,
    VariantSample,
    invoke_variant,
    judge_variant,
)
from cumulant.harness.engine.variants.samples import VariantSampler, is_base_point
from cumulant.harness.inputs.seeds import (
    SeedFactory,
    create_dense_seed,
    create_one_hot_seed,
    create_shared_seed,
    create_signed_seed,
)
from cumulant.harness.invocation import InvalidResultError
from cumulant.reference.core.formats import Floats
from cumulant.reports.schema.results import COTANGENT, PADDED_ROWS, RANK_3, SIZE, TANGENT
from cumulant.reports.schema.verdicts import Verdict

_MIN_ROW_COUNT = 8
_ROW_COUNTS = (2, 127, 128, 129, 1023, 1024, 1025, 4096)
_MAX_VECTOR_ROW_COUNT, _MAX_SCALAR_ROW_COUNT = 2**16 + 1, 2**17 + 1
# The number of rows for each vector length. The longest are sizes of vocabularies.
_LENGTHS = {2: 2, 4: 4, 8: 2, 127: 1, 128: 4, 129: 1, 1023: 1, 1024: 4, 1025: 2, 4096: 2}
_LENGTHS |= {32_000: 1, 50_257: 2, 128_256: 1, 131_073: 1, 262_144: 2}
# Where each shape costs a compilation.
_COMPILED_ROW_COUNTS, _COMPILED_LENGTHS = (1024,), {128: 4, 50_257: 2, 262_144: 2}
# In the default survey of the libraries, whose core operations have the `long` regime.
_SURVEYED_LENGTH, _SURVEYED_QUANTITIES = 1025, ("log_prob", "entropy", "kl")


def run_variants(
    case: Case, observations: Sequence[Observation], send_heartbeat: Callable[[], None]
) -> tuple[list[VariantResult], dict[str, tuple[Verdict, str]]]:
    """Return the results of the variant calls, and by regime the reason why a call raised.

    `observations` are those of `case` at one order. Only fixed and given inputs have variants.
    """
    ordinary = [
        observation
        for observation in observations
        if observation.layout is Layout.PLAIN and observation.origin_tolerance is None
    ]
    if case.subject.kind == "textbook" or not ordinary:
        return [], {}
    source = max(ordinary, key=lambda observation: np.count_nonzero(is_base_point(observation)))
    if not is_base_point(source).any():
        return [], {}
    runner = _VariantRunner(case, source, VariantSampler(case, source, ordinary), send_heartbeat)
    runner.run_calls()
    # Where every ordinary result fails, a variant that is no worse is not accurate either.
    is_ever_accurate = (source.verdicts.severity[is_base_point(source)] == 0).any()
    return [
        result for result in runner.results if is_ever_accurate or result.has_failure
    ], runner.gaps


class _VariantRunner:
    """Makes the variant calls of one case at the order of `source`."""

    def __init__(
        self,
        case: Case,
        source: Observation,
        sampler: VariantSampler,
        send_heartbeat: Callable[[], None],
    ) -> None:
        self._case, self._sampler, self._send_heartbeat = case, sampler, send_heartbeat
        self._batch, self._order = source.batch, source.order
        self._is_user_function = case.subject.kind == "user"
        self._is_thorough = self._is_user_function or source.batch.shape_variants == "all"
        self._has_views = case.backend.has_views and not case.mode.compiler
        self._row_count = max(source.batch.row_count, _MIN_ROW_COUNT)
        self._create_seed: SeedFactory = create_one_hot_seed
        self._last_error: BaseException | None = None
        self.results: list[VariantResult] = []
        self.gaps: dict[str, tuple[Verdict, str]] = {}

    def run_calls(self) -> None:
        """Make every call that applies, and fill `results` and `gaps`."""
        case, operation = self._case, self._batch.operation
        if self._sampler.is_empty:
            return
        takes_rows = not case.subject.is_unbatched
        if takes_rows and (self._order == 1 or (self._order > 1 and self._is_thorough)):
            self._vary_seeds()
        if self._order > 1 or self._batch.shape_variants == "none":
            return
        if case.mode.compiler and not self._is_user_function:
            return
        if not self._is_thorough:
            quantity = operation.name.partition(".")[2].removesuffix("_logits")
            if quantity in _SURVEYED_QUANTITIES and case.dtype.name == "float32":
                self._vary_length(_SURVEYED_LENGTH, 2)
            return

        is_eager = self._has_views and not _is_torch_compiled(case.subject.function)
        row_counts = (
            *(_ROW_COUNTS if is_eager else () if operation.on_vectors else _COMPILED_ROW_COUNTS),
            _MAX_VECTOR_ROW_COUNT if operation.on_vectors else _MAX_SCALAR_ROW_COUNT,
        )
        lengths = _LENGTHS if is_eager and not operation.input_filter else _COMPILED_LENGTHS
        for length, row_count in lengths.items():
            self._vary_length(length, row_count)
        # A summed entropy takes memory for the whole support of every row.
        if takes_rows and not operation.input_filter:
            for row_count in row_counts:
                cause = f"the result depends on the number of rows, and fails with {row_count:,}"
                self._vary_shape(SIZE, f"rows={row_count}", cause, (row_count,))
        if takes_rows and operation.on_vectors and self._has_views:
            cause = "the subject assumes that rows are contiguous, which those of z[:, :n] are not"
            self._vary_shape(PADDED_ROWS, "padded", cause, (self._row_count,), Layout.PADDED)
        if self._is_user_function or case.subject.takes_axis:
            self._vary_rank()

    def _vary_seeds(self) -> None:
        """Try seeds that differ by row. Stop at the first fault, which later calls would repeat."""
        is_forward = self._case.mode.is_forward
        regime = TANGENT if is_forward else COTANGENT
        name = "tangent" if is_forward else "upstream gradient (cotangent)"
        contiguous = f"the derivative assumes that the {name} is contiguous, and fails where it"
        nonlinear = f"the derivative does not multiply each row by that row's {name}"
        rounded = f"the derivative is wrong where the {name} is dense and has a full mantissa"
        variants = [("full mantissa", rounded, create_dense_seed, Layout.PLAIN)]
        if self._is_thorough:
            variants.insert(0, ("signed", nonlinear, create_signed_seed, Layout.PLAIN))
        if self._is_thorough and self._has_views:
            variants += [
                ("stride 0", f"{contiguous} has stride 0", create_shared_seed, Layout.SHARED_SEED),
                ("strided", f"{contiguous} is strided", create_dense_seed, Layout.STRIDED_SEED),
            ]
        for band, cause, create_seed, layout in variants:
            sample = self._sampler.sample_points(self._row_count, include_extremes=band == "signed")
            for path in self._get_paths(sample):
                seeds = _create_seeds(create_seed, sample, path)
                seed_name = name if layout is Layout.PLAIN else None
                call = VariantCall(regime, band, cause, sample, path, seeds, (self._row_count,))
                if not self._run_call(replace(call, layout=layout, seed_name=seed_name)):
                    return
        self._create_seed = create_signed_seed  # for the shapes, now that it is known to work

    def _vary_length(self, length: int, row_count: int) -> None:
        """Try up to `row_count` vectors of `length` entries."""
        row_count = 1 if self._case.subject.is_unbatched else row_count
        if not (sample := self._sampler.sample_long_vectors(length, row_count)):
            return
        cause = f"the result depends on the vector length, and fails with {length:,} entries"
        is_signed = self._create_seed is create_signed_seed
        for path in self._get_paths(sample):
            seeds = tuple(
                _create_level_seed(sample, axis.size, is_signed=is_signed)
                for axis in path.seeded_axes
            )
            shape = (len(sample.points),)
            call = VariantCall(SIZE, f"n={length}", cause, sample, path, seeds, shape)
            self._run_call(replace(call, length=length))

    def _vary_rank(self) -> None:
        """Try rank 3, with distinct dimensions so that most rank-2 code raises."""
        operation = self._batch.operation
        cause = "the result is wrong for input of rank 3, as it is if an axis is given as dim=1"
        self._vary_shape(RANK_3, "rank 3", cause, (2, 5) if operation.on_vectors else (2, 5, 3))
        # A reduction over axis 1 has the expected shape only if that axis has the vector length.
        # A loss with targets is exempt: axis 1 is where torch's own losses expect the classes.
        has_targets = any(
            argument.vector and not argument.differentiable for argument in operation.arguments
        )
        is_misshapen = RANK_3 in self.gaps and isinstance(self._last_error, InvalidResultError)
        if is_misshapen and operation.on_vectors and not has_targets:
            self._vary_shape(RANK_3, "rank 3", cause, (2, self._batch.length))
            if self.results and self.results[-1].call.regime == RANK_3:
                del self.gaps[RANK_3]

    def _vary_shape(
        self,
        regime: str,
        band: str,
        cause: str,
        shape: tuple[int, ...],
        layout: Layout = Layout.PLAIN,
    ) -> None:
        """Try the source's points with the leading axes `shape`."""
        sample = self._sampler.sample_points(int(np.prod(shape)))
        for path in self._get_paths(sample):
            seeds = _create_seeds(self._create_seed, sample, path)
            self._run_call(VariantCall(regime, band, cause, sample, path, seeds, shape, layout))

    def _get_paths(self, sample: VariantSample) -> list[DerivativePath]:
        """Return the derivative paths of `sample` at this order."""
        return get_derivative_paths(
            sample.batch, self._order, is_forward=self._case.mode.is_forward
        )

    def _run_call(self, call: VariantCall) -> bool:
        """Make `call`, record its result or its exception, and return whether it passed."""
        self._send_heartbeat()
        try:
            result = invoke_variant(self._case, call)
        except (Exception, SystemExit) as error:
            is_required = self._is_user_function and call.regime != RANK_3
            verdict = Verdict.CRASHED if is_required else Verdict.UNSUPPORTED
            cause = f". Cause: {call.cause}" if is_required else ""
            self.gaps.setdefault(
                call.regime, (verdict, f"{call.band}: {summarize_exception(error)}{cause}")
            )
            self._last_error = error.with_traceback(None)
            return False
        self.results.append(judge_variant(call, result))
        return not self.results[-1].has_failure


def _is_torch_compiled(function: object) -> bool:
    """Return whether `function` is a result of torch.compile."""
    return any(hasattr(function, name) for name in ("_torchdynamo_orig_callable", "_orig_mod"))


def _create_seeds(
    create_seed: SeedFactory, sample: VariantSample, path: DerivativePath
) -> tuple[Floats, ...]:
    """Return the result of `create_seed` at the points of `sample` for each seed of `path`."""
    points, dtype = sample.batch.flat[sample.points], sample.batch.dtype
    return tuple(
        create_seed(points, dtype, axis.size, depth) for depth, axis in enumerate(path.seeded_axes)
    )


def _create_level_seed(sample: VariantSample, size: int, *, is_signed: bool) -> Floats:
    """Return a seed on the first and last entry, and in every second row on a repeated level."""
    seed = np.zeros((len(sample.points), size))
    seed[1::2, size // 2] = 1
    seed[:, [0, -1]] = 1
    if is_signed:
        seed[:, 0] = np.resize([-0.5, 0.25], len(seed))
    return seed
