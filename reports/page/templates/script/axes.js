// The scales, plot area, markers and tooltip that all plots share. An axis maps a value to a fraction from 0 to 1.

/** Returns a function that is linear between `knots`, as [input, output], and constant beyond them. */
function createInterpolator(knots) {
  return (x) => {
    const index = knots.findIndex(([input]) => x <= input);
    if (index <= 0) return knots.at(index)[1];
    const [[x0, y0], [x1, y1]] = [knots[index - 1], knots[index]];
    return y0 + ((y1 - y0) * (x - x0)) / (x1 - x0);
  };
}

/** Returns a scale of magnitudes with `knots` at powers of ten, as [exponent, fraction]. */
function createMagnitudeScale(knots) {
  const interpolate = createInterpolator(knots);
  return (magnitude) => (magnitude === 0 ? 0 : magnitude === Infinity ? 1 : interpolate(Math.log10(magnitude)));
}

/** Returns a logarithmic axis from `low` to `high` in `dtype` that stretches the decades near 1, so that 0 and both tails fit. */
function createInputAxis(low, high, dtype) {
  const maxExponent = dtype === "float64" ? 309 : 39;
  let scale, ticks;
  if (low >= 0 && high <= 1) {
    const halfScale = createMagnitudeScale([[-maxExponent, 0.05], [-8, 0.3], [-2, 0.62], [Math.log10(0.5), 1]]);
    scale = (x) => (x < 0.5 ? halfScale(Math.max(x, 0)) : 2 - halfScale(Math.max(1 - x, 0)));
    ticks = [0, 1e-8, 0.01, 0.5, 0.99, 1 - 1e-7, 1];
  } else if (low < 0 && high > 0) {
    const halfScale = createMagnitudeScale([[-maxExponent, 0.015], [-6, 0.06], [-1, 0.13], [0, 0.25], [1, 0.5], [2, 0.68], [3, 0.77], [8, 0.86], [maxExponent, 0.965]]);
    scale = (x) => Math.sign(x) * halfScale(Math.abs(x));
    ticks = [0, ...[1, 10, 100, Infinity, 1e6].flatMap((x) => [-x, x])];
  } else {
    const sign = high > 0 ? 1 : -1;
    const halfScale = createMagnitudeScale([[-maxExponent, 0.03], [-8, 0.16], [-2, 0.32], [0, 0.46], [1, 0.6], [2, 0.71], [3, 0.78], [8, 0.87], [maxExponent, 0.97]]);
    scale = (x) => sign * halfScale(Math.max(sign * x, 0));
    ticks = [0, 1, 10, 100, Infinity, 0.01, 1e-8, 1e8].map((x) => sign * x);
  }
  const [start, length] = [scale(low), scale(high) - scale(low)];
  const getFraction = (x) => (length ? Math.min(Math.max((scale(x) - start) / length, 0), 1) : 0.5);
  const visibleTicks = [...ticks.filter((x) => x >= low && x <= high), low, high];
  return { getFraction, ticks: visibleTicks.map((x) => [getFraction(x), formatInput(x, 2).replaceAll(" ", "")]) };
}

/** Returns a logarithmic axis that includes `values`, with ticks labelled by `formatTick`. */
function createLogAxis(values, formatTick) {
  const exponents = values.map(Math.log10);
  const margin = Math.max(0.08 * (Math.max(...exponents) - Math.min(...exponents)), 0.16);
  const [low, high] = [Math.min(...exponents) - margin, Math.max(...exponents) + margin];
  const getFraction = (value) => (Math.log10(value) - low) / (high - low);
  const ticks = [];
  for (const mantissa of high - low < 2.2 ? [1, 2, 5] : [1]) {
    for (let exponent = Math.floor(low); exponent <= high; exponent++) ticks.push(mantissa * 10 ** exponent);
  }
  return { getFraction, ticks: ticks.filter((x) => getFraction(x) >= 0 && getFraction(x) <= 1).map((x) => [getFraction(x), formatTick(x)]) };
}

/** Returns `ticks` without those nearer than `getMinDistance` to an earlier one. So the most important must come first. */
function removeOverlappingTicks(ticks, getPosition, getMinDistance) {
  const kept = [];
  for (const tick of ticks) {
    if (kept.every((other) => Math.abs(getPosition(other[0]) - getPosition(tick[0])) >= getMinDistance(other[1], tick[1]))) kept.push(tick);
  }
  return kept;
}

/** Returns the coordinate functions and renderers of a plot of `width` and `height`. Fractions run from the bottom left. */
function createPlotArea(width, height, { left = 40, right = 14, top = 8, bottom = 22 } = {}) {
  const getX = (fraction) => Math.round(10 * (left + fraction * (width - left - right))) / 10;
  const getY = (fraction) => Math.round(10 * (height - bottom - fraction * (height - top - bottom))) / 10;
  return {
    getX,
    getY,
    getRectangle: (x0, x1, y0, y1) => ({ x: getX(x0), y: getY(y1), width: Math.max(getX(x1) - getX(x0), 1.5), height: getY(y0) - getY(y1) }),
    renderXTicks: (ticks) =>
      removeOverlappingTicks(ticks, getX, (a, b) => 3.1 * (a.length + b.length) + 5).map(([fraction, text]) => [
        createSvg("path.gridline", { d: `M${getX(fraction)} ${getY(0)}V${getY(1)}` }),
        createSvg("text", { x: getX(fraction), y: getY(0) + 16, "text-anchor": "middle" }, text),
      ]),
    renderYTicks: (ticks) =>
      removeOverlappingTicks(ticks, getY, () => 11).map(([fraction, text]) => [
        createSvg("path.gridline", { d: `M${getX(0)} ${getY(fraction)}H${getX(1)}` }),
        createSvg("text", { x: left - 6, y: getY(fraction) + 3.5, "text-anchor": "end" }, text),
      ]),
    renderPlot: (label, ...layers) => createSvg("svg.plot", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, layers),
  };
}

/** Returns the width of a plot, in the units of its text, when `columnCount` of them share a row. */
const getPlotWidth = (columnCount = 2) => (narrowScreen.matches ? 340 : columnCount === 3 ? 360 : 560);

// Each verdict has its own shape, so that colour is never the only cue.
const MARKER_PATHS = {
  accurate: (x, y) => `M${x} ${y}h0`,
  imprecise: (x, y, r) => `M${x - r} ${y}l${r} ${-r}l${r} ${r}l${-r} ${r}z`,
  wrong: (x, y, r) => `M${x - r} ${y - r}l${2 * r} ${2 * r}m0 ${-2 * r}l${-2 * r} ${2 * r}`,
  nonfinite: (x, y, r) => `M${x - r} ${y + r}l${r} ${-2 * r}l${r} ${2 * r}z`,
};

/** Returns a marker of `radius` for each of `points`, which have `x`, `y` and `verdict`. */
const renderScatter = (points, radius) =>
  Object.entries(MARKER_PATHS).map(([verdict, createPath]) => {
    const d = points.filter((point) => point.verdict === verdict).map(({ x, y }) => createPath(x, y, radius)).join("");
    return d && createSvg("path.points", { class: getVerdictClass(verdict), d, style: `--radius: ${radius}px` });
  });

/** Returns `plot`, which shows `getText()` of the one of `points` that is nearest to the pointer. */
function attachTooltip(plot, points) {
  const tooltip = document.getElementById("tooltip");
  plot.addEventListener("pointerleave", hideTooltip);
  plot.addEventListener("pointermove", ({ clientX, clientY }) => {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(plot.getScreenCTM().inverse());
    const getDistance = (point) => Math.hypot(point.x - x, point.y - y);
    const nearest = points.reduce((a, b) => (getDistance(b) < getDistance(a) ? b : a), { x: Infinity, y: 0 });
    if (getDistance(nearest) > 24) return hideTooltip();
    tooltip.textContent = nearest.getText();
    tooltip.hidden = false;
    tooltip.style.left = `${Math.max(Math.min(clientX + 12, innerWidth - tooltip.offsetWidth - 8), 0)}px`;
    tooltip.style.top = `${clientY - tooltip.offsetHeight - 10}px`;
  });
  return plot;
}

function hideTooltip() {
  document.getElementById("tooltip").hidden = true;
}
