// Error against input, for a function of one number.

const MANTISSA_BITS = { float64: 53, float32: 24, float16: 11, bfloat16: 8 };

/** Returns the input, error and verdict of every sample of `series`, ascending. */
const getSamples = (series) =>
  series.curves
    .flatMap(({ x, ulps, verdicts }) => x.map((input, index) => ({ input: Number(input), octaves: decodeOctaves(ulps, index), verdict: decodeVerdict(verdicts, index) })))
    .filter((sample) => sample.verdict)
    .sort((a, b) => (a.input > b.input) - (a.input < b.input));

/** Returns each interval of the sweeps of `series`, with its largest error and its worst verdict. */
const getSweepLevels = (series) =>
  series.sweeps.flatMap(({ lows, highs, ulps, verdicts }) =>
    lows.map((low, index) => ({ low: Number(low), high: Number(highs[index]), octaves: decodeOctaves(ulps, index), verdict: decodeVerdict(verdicts, index) })));

/** Returns one axis for all plots of `dtype` in `details`, so that they can be compared. */
function createSharedAxis(details, dtype) {
  const ends = details.series.filter((series) => series.dtype === dtype && series.curves)
    .flatMap(({ curves, sweeps }) => [...curves.flatMap(({ x }) => [x[0], x.at(-1)]), ...sweeps.flatMap((sweep) => sweep.range)]);
  return createInputAxis(Math.min(...ends), Math.max(...ends), dtype);
}

/** Returns the plot of `series`. It outlines `interval`, marks `markedInputs`, and dims what lies outside the input range `range`. */
function renderCurvePlot(series, details, { width, argument, interval, markedInputs = [], range }) {
  const area = createPlotArea(width, Math.round(110 + width * 0.21));
  const axis = createSharedAxis(details, series.dtype);
  // At `bitCount` octaves no digit is right. The strip above that is for nonfinite results.
  const bitCount = MANTISSA_BITS[series.dtype] ?? 24;
  const getHeight = createInterpolator([[-4, 0.03], [Math.min(6, bitCount - 3), 0.42], [bitCount + 1, 0.88]]);
  const getX = (input) => area.getX(axis.getFraction(Number(input)));
  const getY = ({ octaves, verdict }) => area.getY(verdict === "nonfinite" ? 0.96 : getHeight(octaves));
  const getSpan = (low, high, top = 1) => area.getRectangle(axis.getFraction(Number(low)), axis.getFraction(Number(high)), 0, top);
  const formatError = ({ octaves, verdict }) =>
    verdict === "nonfinite" ? "not finite" : `${octaves <= -4 ? "under 0.1" : `about ${formatNumber(2 ** (octaves + 0.125), 1)}`} ULPs, ${verdict}`;

  const [samples, levels] = [getSamples(series), getSweepLevels(series)];
  const samplePoints = samples.map((sample) => ({
    x: getX(sample.input), y: getY(sample), verdict: sample.verdict,
    getText: () => `${argument} = ${formatInput(sample.input, 7)}\n${formatError(sample)}`,
  }));
  const levelPoints = levels.map((level) => ({
    x: (getX(level.low) + getX(level.high)) / 2, y: getY(level), verdict: level.verdict,
    getText: () => `every ${argument} in [${formatInput(level.low)}, ${formatInput(level.high)}]\nat worst ${formatError(level)}`,
  }));
  const envelope = details.envelopes[series.dtype][series.order];
  const outline = envelope?.x.map((input, index) => `${getX(input)} ${getY({ octaves: decodeOctaves(envelope.ulps, index) })}`).join("L");
  const ticks = [1, bitCount > 11 ? 16 : 4, 1e3, 1e6, 1e9, 1e12, 1e15].filter((ulps) => ulps <= 2 ** bitCount);
  const { low, high } = report.inputRanges[range];
  const excluded = [[-Infinity, -high], [-low, low], [high, Infinity]].filter(([a, b]) => getX(a) < getX(b));

  const plot = area.renderPlot(`Error of the ${ORDER_NAMES[series.order]} in ULPs, against ${argument}`,
    area.renderXTicks(axis.ticks),
    area.renderYTicks([[0.96, "NaN, ∞"], ...ticks.map((ulps) => [getHeight(Math.log2(ulps)), formatNumber(ulps).replace("1000", "10³")])]),
    outline && createSvg("path.allowed", { d: `M${getX(envelope.x[0])} ${area.getY(0)}L${outline}V${area.getY(0)}z` }),
    outline && createSvg("path.limit", { d: `M${outline}` }),
    findNonfiniteRanges(samples, levels).map((interval) => createSvg("rect.nonfinite", getSpan(interval.low, interval.high))),
    Object.keys(MARKER_PATHS).map((verdict) => {
      const d = levels.filter((level) => level.verdict === verdict).map((level) => `M${getX(level.low)} ${getY(level)}H${getX(level.high)}`).join("");
      return d && createSvg("path.steps", { class: getVerdictClass(verdict), d });
    }),
    renderScatter([...samplePoints, ...levelPoints.filter(({ verdict }) => !samples.length || isFailure(verdict))], width > 500 ? 2 : 1.5),
    excluded.map(([a, b]) => createSvg("rect.excluded", getSpan(a, b))),
    interval && createSvg("rect.query", getSpan(...interval)),
    markedInputs.filter((input) => !Number.isNaN(input)).map((input) => createSvg("path.query", { d: `M${getX(input)} ${area.getY(0)}V${area.getY(1)}` })),
    series.accurateRange && createSvg("rect.accurate-range", { ...getSpan(series.accurateRange[0], series.accurateRange[1], 0), height: 4 }));
  return attachTooltip(plot, [...samplePoints, ...levelPoints]);
}

/** Returns the runs of consecutive nonfinite `samples`, and those of `levels`. */
function findNonfiniteRanges(samples, levels) {
  const ranges = [];
  for (const intervals of [samples.map(({ input, verdict }) => ({ low: input, high: input, verdict })), levels]) {
    intervals.forEach(({ low, high, verdict }, index) => {
      if (verdict !== "nonfinite") return;
      if (intervals[index - 1]?.verdict === verdict) ranges.at(-1).high = high;
      else ranges.push({ low, high });
    });
  }
  return ranges;
}
