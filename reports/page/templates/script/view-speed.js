// Timings: the fastest function of each operation in each library, and one operation's ranking in full.

const COMPILER_NAMES = { torch: "torch.compile", jax: "jax.jit", tensorflow: "tf.function" };
const MIN_LONG_VECTOR_LENGTH = 3000;

const formatHardware = ({ cpu, device, threads }) => `${device === "cpu" ? cpu : device}, ${formatCount(threads, "thread")}`;
const formatTimingMode = ({ mode, run }) => (mode === "reverse-compiled" && Object.hasOwn(COMPILER_NAMES, run.framework) ? COMPILER_NAMES[run.framework] : formatMode(mode));

/** Returns whether `timing` was stored with only its worst verdict, which may be from inputs beyond the scope. */
const isUpperBound = (timing) => timing.isUpperBound && isSevere(timing.verdict) && scope.range < getWidestRange();
const countRuns = (timings) => getDistinct(timings.map((timing) => timing.run)).length;

/** Returns a remark if `timing` is of long vectors and its function is wrong on some, which the benchmark's own verdict leaves out. */
function renderLongVectorRemark({ operation, subject, run, dtype, mode, order, classes }) {
  const findings = classes < MIN_LONG_VECTOR_LENGTH ? [] : operation.findings.filter((finding) => needsLongVector(finding) && finding.cause.subjects.includes(subject));
  const verdict = getWorstVerdict(selectFailures(findings, { dtype, mode, order })
    .filter(({ release }) => release.library === run.library && release.version === run.version).map((failure) => failure.verdict));
  return isSevere(verdict) && createElement("small.remark", `${verdict} on some long vectors of equal entries`);
}

/** Returns those of `timings` within the scope, the fastest first, each with its `verdict` on the scope's inputs. */
function selectTimings(timings) {
  const { framework, dtype, order, mode, version, namedRelease } = scope;
  const getVersion = ({ library }) => (namedRelease?.library === library ? namedRelease : report.benchmarkRuns.findLast((run) => run.library === library)).version;
  return timings
    .filter(({ run }) => (!framework || run.framework === framework) && (version === "all" || run.version === getVersion(run)))
    .filter((timing) => (!dtype || timing.dtype === dtype) && timing.order <= order && matchesMode(timing, mode))
    .map((timing) => ({ ...timing, verdict: timing.verdicts[scope.range] }))
    .sort((a, b) => a.seconds - b.seconds);
}

/** Returns the distinct values of `key` in `timings`. Those that most runs share come first, and then the larger. */
const rankSharedValues = (timings, key) =>
  [...Map.groupBy(timings, (timing) => timing[key])].sort((a, b) => countRuns(b[1]) - countRuns(a[1]) || b[0] - a[0]).map(([value]) => value);

/** Returns the `control` that chooses a value of `key` through the URL parameter `name`, and the `timings` with that value. */
function createTimingFilter(label, name, key, formatValue, timings, parameters) {
  const values = rankSharedValues(timings, key);
  const value = selectValue(values, parameters[name]);
  const control = renderOptionGroup(label, name, values.toSorted((a, b) => a - b).map((value) => [value, formatValue(value)]), value);
  return { value, control, timings: timings.filter((timing) => timing[key] === value) };
}

const createTaskFilter = (timings, parameters) => createTimingFilter("Task", "task", "order", (order) => TASK_NAMES[order], timings, parameters);

/** Returns the `control` for which verdicts may rank first, and the predicate that it selects. */
function createEligibilityFilter(parameters) {
  const value = selectValue(["", "accurate"], parameters.require);
  return {
    value,
    control: renderOptionGroup("Rank", "require", [["", "accurate or imprecise"], ["accurate", "accurate only"]], value),
    isEligible: ({ verdict, kind }) => kind !== "textbook" && (verdict === "accurate" || (verdict === "imprecise" && !value)),
  };
}

const renderTimeBar = (seconds, maxSeconds) => createElement("i.time-bar", { style: `width: ${(100 * seconds) / maxSeconds}%` });

function renderSpeedView(_, parameters) {
  const [task, eligibility] = [createTaskFilter(selectTimings(report.timings), parameters), createEligibilityFilter(parameters)];
  const runs = report.benchmarkRuns.filter((run) => task.timings.some((timing) => timing.run === run));
  const hardware = getDistinct(runs.map(formatHardware));
  const workloads = groupItems(task.timings, (timing) => [timing.operation.name, timing.classes, timing.dtype])
    .map((group) => [group, rankSharedValues(group, "size")[0]])
    .map(([group, size]) => group.filter((timing) => timing.size === size))
    .sort(([a], [b]) => b.operation.usage - a.operation.usage || a.operation.name.localeCompare(b.operation.name) || a.classes - b.classes);

  function renderRow(timings) {
    const [{ operation, classes, dtype }] = timings;
    const href = createUrl("operation", operation.name, { task: task.value, classes: classes || null, require: eligibility.value, section: "speed" });
    const choices = runs.map((run) => timings.find((timing) => timing.run === run && eligibility.isEligible(timing)));
    const isComparable = getDistinct(timings.map(({ run }) => formatHardware(run))).length === 1;
    const fastest = isComparable && choices.filter(Boolean).length > 1 && timings.find(eligibility.isEligible);
    const maxSeconds = Math.max(...choices.map((choice) => choice?.seconds ?? 0));
    const describeUntimed = (run) =>
      (task.timings.some((timing) => timing.run === run && timing.operation === operation && timing.dtype === dtype) ? "timed only at other sizes" : "not timed");
    function renderCell(run, index) {
      const [choice, candidates] = [choices[index], timings.filter((timing) => timing.run === run)];
      const original = candidates.find((timing) => timing.kind === "library" || timing.kind === "user");
      const isOriginalNotable = original && original !== choice && (choice?.kind === "stable" || !eligibility.isEligible(original));
      return createElement("td", { class: !candidates.length ? "untimed" : choice && choice === fastest && "best", "data-name": run.library },
        choice
          ? [createElement("b", formatDuration(choice.seconds)), ` ${formatTimingMode(choice)} `, renderMark(createSummary(choice.verdict)), choice === fastest && renderBadge("fastest"),
            renderTimeBar(choice.seconds, maxSeconds), createElement("small.subject", renderCode(choice.subject)), renderLongVectorRemark(choice)]
          : createElement("span.meta", !candidates.length ? describeUntimed(run) : candidates.some(({ kind }) => kind !== "textbook") ? "none qualifies" : "only a textbook formula"),
        isOriginalNotable && createElement("small.original", renderCode(original.subject), ` takes ${formatDuration(original.seconds)} (${formatTimingMode(original)}) and is ${isUpperBound(original) ? "at worst " : ""}${original.verdict}`));
    }
    return createElement("tr",
      createElement("th", { scope: "row" }, renderLink(href, renderCode(operation.name)), createElement("small", formatShape(timings[0]), !scope.dtype && `, ${dtype}`)),
      runs.map(renderCell));
  }

  const renderHeader = (run) => [run.library, createElement("small", run.version), hardware.length > 1 && createElement("small", formatHardware(run))];
  const renderGap = ({ name, verdict, reason }) => createElement("li", renderVerdictTag(verdict), renderCode(name), createElement("span.meta", reason));
  return [
    createElement("h1", "The fastest function that is right on your inputs"),
    createElement("p.summary", `Median time of one call${hardware.length === 1 ? `, on ${hardware[0]}` : ". Times from different hardware are not ranked"}. `,
      `A function qualifies by its verdict on ${report.inputRanges[scope.range].phrase}, in scalars, short vectors and the timed arrays. Each time names its mode: a compiler fuses operations that eager code runs one by one, so compare equal modes where you can.`),
    renderFilterBar(task.control, workloads.length > 0 && eligibility.control),
    workloads.length > 0
      ? [createElement("p.count", `${capitalizeText(TASK_NAMES[task.value])}, ${scope.dtype || "any dtype"}. ✓ is accurate and ≈ is imprecise.`),
        renderTable(["Operation", ...runs.map(renderHeader)], workloads.map(renderRow), "speed-table stacked")]
      : renderEmptyScope("Speed was", report.timings),
    runs.map((run) => run.gaps.length > 0 &&
      renderDisclosure(`${formatRelease(run)}: ${formatInteger(run.gaps.length)} not timed`, () => renderPagedList(createElement("ul.item-list"), run.gaps, renderGap, 50))),
  ];
}

/** Returns the timings of `operation` in the libraries of `libraryFilter`, ranked together where their hardware is the same. */
function renderSpeedSection(operation, libraryFilter, parameters) {
  const selected = selectTimings(operation.timings).filter(({ run }) => libraryFilter.acceptsValue(run.library));
  if (!selected.length) return null;
  const task = createTaskFilter(selected, parameters);
  const classes = createTimingFilter("Classes", "classes", "classes", formatInteger, task.timings, parameters);
  const size = createTimingFilter("Elements", "size", "size", formatInteger, classes.timings, parameters);
  const eligibility = createEligibilityFilter(parameters);
  const rankings = groupItems(size.timings, (timing) => [timing.dtype, formatHardware(timing.run)])
    .map((group) => group.map((timing, index) => ({ ...timing, rank: index + 1, colorIndex: countRuns(group) > 1 ? report.benchmarkRuns.indexOf(timing.run) : index, isEligible: eligibility.isEligible(timing) })));
  return renderSection("speed", "Speed",
    renderFilterBar(task.control, classes.control, size.control, eligibility.control),
    rankings.map((ranking) => renderRanking(ranking, classes.timings)),
    createElement("p.note", `A verdict is the worst up to the timed order, on the timed inputs and on the fixed inputs of scalars and short vectors among ${report.inputRanges[scope.range].phrase}. A filled number qualifies; a textbook formula never does.`));
}

/** Returns the table and the plots of the ranked `timings`. `allSizes` has their rows at the other sizes. */
function renderRanking(timings, allSizes) {
  const [{ order, dtype, run, size }] = timings;
  const fastest = timings.find((timing) => timing.isEligible);
  const maxSeconds = timings.at(-1).seconds;
  const renderRow = (timing) =>
    createElement("tr", { class: timing === fastest && "best" },
      createElement("th", { scope: "row" }, createSvg("svg.plot.rank", { viewBox: "-9 -9 18 18", "aria-hidden": "true" }, renderRankMarker(0, 0, timing)),
        renderCode(timing.subject), createElement("small", `${formatRelease(timing.run)} · ${formatTimingMode(timing)}`, timing === fastest && renderBadge("best choice"))),
      createElement("td.time", createElement("b", formatDuration(timing.seconds)), " ", createElement("span.meta", timing.spread), renderTimeBar(timing.seconds, maxSeconds)),
      createElement("td", renderVerdictTag(timing.verdict), isUpperBound(timing) && createElement("small.remark", "at worst; perhaps only beyond your inputs"),
        timing.verdicts.at(-1) !== timing.verdict && createElement("small.remark", `${timing.verdicts.at(-1)} beyond your inputs`), renderLongVectorRemark(timing)),
      createElement("td.numeric", { "data-name": "Compile" }, timing.compileTime),
      createElement("td.numeric", { "data-name": "Peak memory" }, timing.peakMemory));
  // The plots have the fastest function of each kind in each run and mode, since aliases would overlap.
  const plotted = groupItems(timings, (timing) => [formatRelease(timing.run), timing.mode, timing.kind]).map(([first]) => first)
    .filter((timing) => timing.kind !== "textbook" || countRuns(timings) === 1);
  const renderFigure = (title, plot) => createElement("figure.panel", createElement("figcaption", createElement("b", title)), plot);
  return createElement("article.function",
    createElement("h3", `${capitalizeText(TASK_NAMES[order])} of ${formatShape(timings[0])} `, createElement("span.meta", `${dtype} · ${formatHardware(run)}`)),
    renderTable(["Function", "Time", "Verdict", ...["Compile", "Peak memory"].map((text) => createElement("th.numeric", { scope: "col" }, text))], timings.map(renderRow), "ranking stacked"),
    plotted.length > 0 && createElement("div.panels", { style: "--columns: 2" },
      allSizes.some((row) => row.size !== size) && renderFigure("Time against the number of elements", renderSizePlot(plotted, allSizes)),
      renderFigure("Accuracy against speed", renderTradeoffPlot(plotted))));
}
