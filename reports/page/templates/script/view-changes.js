// What got worse and better: between releases, and against a baseline.

const CHANGE_STYLES = { worse: ["wrong", "▼"], "not accurate": ["wrong", "▼"], better: ["accurate", "▲"], "no verdict": ["crashed", "!"] };

function renderChangeTag(kind, text = kind) {
  const [verdict, symbol] = CHANGE_STYLES[kind] ?? ["unsupported", "·"];
  return createElement("span.tag", { class: getVerdictClass(verdict) }, createElement("span", { "aria-hidden": "true" }, symbol), text);
}

/** Returns an item for each function and order in `changes`, which expands to each cell that changed. */
function renderChangeList(changes, initialCount) {
  const getRank = ([{ kind }]) => [...Object.keys(CHANGE_STYLES), kind].indexOf(kind);
  const groups = groupItems(changes, (change) => [change.kind, change.subject, change.operation, change.order]).sort((a, b) => getRank(a) - getRank(b));
  function renderChange({ operation, regime, dtype, mode, text, witness }) {
    const definition = getRegimeDefinition(findOperation(operation), regime);
    return createElement("li", createElement("b", `${regime}, ${dtype}, ${formatMode(mode)}`), definition && ` (${definition})`, createElement("div", text), witness && createElement("small", createElement("code", witness)));
  }
  function renderGroup(group) {
    const [{ kind, subject, operation, order, dtype, regime, text }] = group;
    const definition = getRegimeDefinition(findOperation(operation), regime);
    const summary = [
      renderChangeTag(kind),
      createElement("div",
        createElement("span.title", renderCode(subject), `: ${ORDER_NAMES[order]}`),
        createElement("span.meta", joinItems([operation, dtype, `${regime} inputs${definition && ` (${definition})`}`, group.length > 1 && formatCount(group.length - 1, "more cell")])),
        createElement("small", text)),
    ];
    return createElement("li.change", renderDisclosure(summary, () => [createElement("ul", group.map(renderChange)), createElement("p", "All of ", renderOperationLink(operation))]));
  }
  return renderPagedList(createElement("ol.changes"), groups, renderGroup, initialCount);
}

/** Returns a disclosure of `changes`, which are all or some of those of an upgrade. */
function renderUpgrade({ oldIndex, newIndex, comparedCount, noVerdictReason }, changes, isOpen) {
  const summary = [
    createElement("b", `${formatRelease(report.releases[oldIndex])} → ${report.releases[newIndex].version}`),
    [...Map.groupBy(changes, (change) => change.kind)].map(([kind, group]) => renderChangeTag(kind, `${formatInteger(group.length)} ${kind}`)),
    !changes.length && createElement("span.meta", comparedCount ? `no change in ${formatCount(comparedCount, "cell")}` : "nothing to compare"),
    noVerdictReason && comparedCount > 0 && renderBadge("not compared in full", noVerdictReason),
  ];
  const note = createElement("p.note", `Both releases ran ${formatCount(comparedCount, "cell")}`, noVerdictReason && `; ${noVerdictReason}`, ".");
  return createElement("div.upgrade", renderDisclosure(summary, () => [renderChangeList(changes, 6), note], isOpen && changes.length > 0));
}

function renderReleasesView(_, parameters) {
  const upgrades = Map.groupBy(report.upgrades, ({ newIndex }) => report.releases[newIndex].library);
  const libraryFilter = createFilter("Library", "library", [...upgrades.keys()], parameters);
  return [
    createElement("h1", "What each upgrade changed"),
    createElement("p.summary", "Two releases are compared on the inputs that both ran, as ", renderCode("cumulant diff"), " does. A change counts only if it is larger than a difference between processors. ",
      "This page covers every dtype, derivative and input, whatever you selected."),
    createElement("p.note", "A cell is one function, derivative, dtype, mode and regime. A change names the band of inputs that changed most: “z 6..8” is z from 6 to 8, and “21 × allowed” is an error 21 times the tolerance."),
    renderFilterBar(libraryFilter.control),
    [...upgrades].filter(([library]) => libraryFilter.acceptsValue(library)).map(([library, group]) =>
      renderSection(null, library, group.map((upgrade, index) => renderUpgrade(upgrade, upgrade.changes, index === 0)))),
    !upgrades.size && createElement("p.empty", "These results contain only one release of each library."),
  ];
}

function renderBaselineView() {
  const renderComparison = ({ title, changes }) =>
    createElement("div.upgrade", renderDisclosure(createElement("b", title), () => (changes.length ? renderChangeList(changes, 10) : createElement("p.note", "Nothing changed.")), changes.length > 0));
  return report.baseline && [
    createElement("h1", report.baseline.headline),
    createElement("p.summary", `Each environment is judged as the gate judges it. ${report.baseline.detail}`),
    report.comparisons.map(renderComparison),
  ];
}

/** Returns the verdicts of `operation` in each release, for each library in `libraryFilter` that has several. */
function renderHistorySection(operation, libraryFilter) {
  const measurements = selectRows(operation.measurements, { version: "all" })
    .filter((row) => ["library", "user"].includes(row.kind) && !row.isExample && libraryFilter.acceptsValue(row.release.library));
  const isInScope = (change) => change.operation === operation.name && change.order <= scope.order && (!scope.dtype || change.dtype === scope.dtype) && matchesMode(change, scope.mode);
  const histories = [...Map.groupBy(measurements, (row) => row.release.library)]
    .filter(([, rows]) => getDistinct(rows.map((row) => row.release.version)).length > 1)
    .map(([library, rows]) => {
      const createHref = (release) => updateUrl({ library, version: release.name, section: "accuracy" });
      const gridRows = [...Map.groupBy(rows, (row) => row.subject)].map(([name, group]) => ({ name, header: renderCode(name), measurements: group, createHref }));
      const upgrades = report.upgrades.filter((upgrade) => report.releases[upgrade.newIndex].library === library && upgrade.changes.some(isInScope));
      return createElement("div.history", renderVerdictGrid(library, gridRows), upgrades.map((upgrade) => renderUpgrade(upgrade, upgrade.changes.filter(isInScope), false)));
    });
  return histories.length > 0 && renderSection("history", "Across releases", histories);
}
