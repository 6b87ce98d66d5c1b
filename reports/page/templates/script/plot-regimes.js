// Error over tolerance, for a function of several numbers: by regime, or as a heat map.

/** Returns `verdict` with its ratio. `level` indexes the first of the scale's octaves that the ratio does not exceed. */
function formatBandResult(verdict, level) {
  const octaves = report.scales.ratioOctaves;
  const bound = level < octaves.length ? `up to ${formatNumber(2 ** octaves[level], 2)}` : `over ${formatNumber(2 ** octaves.at(-1), 1)}`;
  return verdict === "nonfinite" ? "not finite" : `${verdict}, ${bound} × tolerance`;
}

function formatRegimeLabel({ name, origin }) {
  if (origin === "property" && name === ORACLE_PROPERTY) return "random inputs";
  return name.length > 19 ? `${name.slice(0, 18)}…` : name;
}

/** Returns a row for each regime of `series`, with a marker for each band. Bands outside the input range `range` are dimmed. */
function renderRegimePlot({ regimes, order, operation }, { width, range }) {
  const area = createPlotArea(width, regimes.length * 14 + 26, { left: 104, top: 4 });
  const octaves = report.scales.ratioOctaves;
  const nonfiniteLevel = octaves.length + 2;
  const getLevelFraction = (level) => (level + 0.5) / (nonfiniteLevel + 1);
  const getRowFraction = (index) => 1 - (index + 0.5) / regimes.length;
  const limit = getLevelFraction(octaves.indexOf(0) + 0.5);

  const points = regimes.flatMap((regime, row) => {
    const bands = (regime.bandNames ?? []).map((name, index) => {
      const verdict = decodeVerdict(regime.verdicts, index);
      const level = verdict === "nonfinite" ? nonfiniteLevel : decodeLevel(regime.ratios, index);
      return { name, verdict, level, isExcluded: decodeLevel(regime.ranges, index) > range };
    });
    return groupItems(bands, (band) => [band.level, band.verdict]).map((group) => ({
      x: area.getX(getLevelFraction(group[0].level)),
      y: area.getY(getRowFraction(row)),
      verdict: group[0].verdict,
      isExcluded: group.every((band) => band.isExcluded),
      getText: () => [
        `${regime.name}: ${formatBandResult(group[0].verdict, group[0].level)}`, getRegimeDefinition(operation, regime.name),
        ...group.slice(0, 6).map((band) => band.name), group.length > 6 && "…",
      ].filter(Boolean).join("\n"),
    }));
  });
  const createTick = (octave, text) => [getLevelFraction(octaves.indexOf(octave)), text];
  const plot = area.renderPlot(`Error of the ${ORDER_NAMES[order]} over its tolerance, by regime`,
    createSvg("rect.allowed", area.getRectangle(0, limit, 0, 1)),
    area.renderXTicks([[limit, "1×"], [getLevelFraction(nonfiniteLevel), "NaN"], createTick(4, "16×"), createTick(10, "10³×"), createTick(20, "10⁶×"), createTick(40, "10¹²×")]),
    area.renderYTicks(regimes.map((regime, index) => [getRowFraction(index), formatRegimeLabel(regime)])),
    createSvg("path.limit", { d: `M${area.getX(limit)} ${area.getY(0)}V${area.getY(1)}` }),
    regimes.map(({ reason, verdict }, index) => reason !== null && createSvg("text.absent", { x: area.getX(limit) + 6, y: area.getY(getRowFraction(index)) + 3.5 }, verdict)),
    createSvg("g.dimmed", renderScatter(points.filter((point) => point.isExcluded), 3)),
    renderScatter(points.filter((point) => !point.isExcluded), 3));
  return attachTooltip(plot, points);
}

function formatPowerOfTwo(number) {
  const octave = Math.log2(Math.abs(number));
  return Number.isFinite(octave) && (octave < -2 || octave > 7) ? `${number < 0 ? "−" : ""}2${formatSuperscript(octave)}` : formatNumber(number);
}

/** Returns the end nearer to 0 and the farther end of the tile at the signed `offset` from the tile of 0. */
function getTileEnds(offset) {
  const edges = [0, ...report.scales.tileEdges, Infinity];
  return offset ? [edges[Math.abs(offset) - 1], edges[Math.abs(offset)]].map((end) => end * Math.sign(offset)) : [0, 0];
}

/** Returns a tile for each pair of magnitudes of the arguments `names` in `series`. A tile without an input stays empty. */
function renderHeatMap(series, details, { width, names, range }) {
  const zeroIndex = report.scales.tileEdges.length + 1;
  const decodeTile = (tile) => [Math.floor(tile / (2 * zeroIndex + 1)) - zeroIndex, (tile % (2 * zeroIndex + 1)) - zeroIndex];
  const usedTiles = getDistinct(details.series.filter((other) => other.dtype === series.dtype).map((series) => series.heatMap?.tiles ?? [])).flat().map(decodeTile);
  const [columns, rows] = [0, 1].map((axis) => getDistinct(usedTiles.map((tile) => tile[axis])).sort((a, b) => a - b));
  const area = createPlotArea(width, Math.round(Math.min(width * 0.62, 60 + 26 * rows.length)), { left: 52, bottom: 32 });
  const formatTile = (offset) => getDistinct(getTileEnds(offset).sort((a, b) => a - b).map(formatPowerOfTwo)).join(" to ");
  const createTicks = (offsets) =>
    offsets
      .map((offset, index) => ({ fraction: (index + (1 - Math.sign(offset)) / 2) / offsets.length, value: getTileEnds(offset)[0], offset }))
      .filter(({ value, offset }) => value || !offset)
      .sort((a, b) => (b.value === 0) - (a.value === 0) || (Math.abs(b.value) === 1) - (Math.abs(a.value) === 1) || Math.abs(b.offset) - Math.abs(a.offset))
      .map(({ fraction, value }) => [fraction, formatPowerOfTwo(value)]);
  function isOutsideRange(offset) {
    const [[near, far], { low, high }] = [getTileEnds(offset).map(Math.abs), report.inputRanges[range]];
    return offset !== 0 && (near >= high || far <= low * 1.001);
  }

  const tiles = series.heatMap.tiles.map(decodeTile).map((offsets, index) => {
    const [column, row] = [columns.indexOf(offsets[0]), rows.indexOf(offsets[1])];
    const bounds = area.getRectangle(column / columns.length, (column + 1) / columns.length, row / rows.length, (row + 1) / rows.length);
    const [verdict, level] = [decodeVerdict(series.heatMap.verdicts, index), decodeLevel(series.heatMap.ratios, index)];
    const opacity = verdict === "accurate" ? 0.2 + 0.08 * level : 0.5 + (0.5 * level) / report.scales.ratioOctaves.length;
    return {
      x: bounds.x + bounds.width / 2,
      y: bounds.y + bounds.height / 2,
      verdict,
      element: createSvg("rect.tile", { ...bounds, class: `${getVerdictClass(verdict)} ${offsets.some(isOutsideRange) ? "dimmed" : ""}`, "fill-opacity": opacity }),
      getText: () => [...offsets.map((offset, axis) => `${names[axis]}: ${formatTile(offset)}`), formatBandResult(verdict, level)].join("\n"),
    };
  });
  const plot = area.renderPlot(`Heat map of the ${ORDER_NAMES[series.order]}’s error, over ${names.join(" and ")}`,
    createSvg("g.no-gridlines", area.renderXTicks(createTicks(columns)), area.renderYTicks(createTicks(rows))),
    createSvg("rect.untested", area.getRectangle(0, 1, 0, 1)),
    tiles.map((tile) => tile.element),
    createSvg("g.markers", renderScatter(tiles.filter((tile) => isFailure(tile.verdict)), 2.2)),
    createSvg("text.name", { x: area.getX(0.5), y: area.getY(0) + 30, "text-anchor": "middle" }, names[0]),
    createSvg("text.name", { transform: `translate(10 ${area.getY(0.5)}) rotate(-90)`, "text-anchor": "middle" }, names[1]));
  return attachTooltip(plot, tiles);
}
