// Answers whether a function of one number is accurate on an interval that the reader types.

const INTERVAL_PRESETS = [1, 5, 20, 100];

/** Returns the ascending ends in the URL parameters `from` and `to`, or null unless both are numbers. */
function parseInterval({ from, to }) {
  const parseNumber = (text) => (text?.trim() ? Number(text.replace("−", "-").replace(/inf(inity)?|∞/i, "Infinity")) : NaN);
  const ends = [parseNumber(from), parseNumber(to)];
  return ends.some(Number.isNaN) ? null : ends.sort((a, b) => a - b);
}

/** Returns the form, and directly below it the answer for each of `functions` at each of `orders`. */
function renderIntervalQuery(operation, functions, orders, parameters) {
  const interval = parseInterval(parameters);
  const renderField = (name) => createElement("input", { name, value: parameters[name], size: 6, "aria-label": name, "data-control": name, autocomplete: "off" });
  const renderPreset = (limit) =>
    createElement("a", {
      href: updateUrl({ from: -limit, to: limit, section: "interval" }),
      "aria-current": parameters.from === `${-limit}` && parameters.to === `${limit}` && "true",
      "data-control": `preset ${limit}`,
    }, `±${limit}`);
  function submitInterval(event) {
    event.preventDefault();
    location.hash = updateUrl({ ...Object.fromEntries(new FormData(event.target)), section: "interval" });
  }
  const renderRow = (entry) =>
    createElement("tr", createElement("th", { scope: "row" }, renderCode(entry.subject), createElement("small", describeFunction(entry))),
      orders.map((order) => {
        const series = entry.series.find((series) => series.order === order);
        const gap = series?.gaps.at(-1) ?? "not tested";
        const { verdict, label, detail } = series?.curves ? judgeInterval(series, interval) : { verdict: gap, label: capitalizeText(gap), detail: series?.regimes[0].reason };
        return createElement("td.interval-verdict", { class: getVerdictClass(verdict), "data-name": capitalizeText(ORDER_NAMES[order]) },
          createElement("b", `${VERDICT_SYMBOLS[verdict]} ${label}`), createElement("small", detail));
      }));
  return createElement("div", { id: "interval" },
    createElement("form.interval-form", { onsubmit: submitInterval },
      createElement("span", "Is it accurate for ", createElement("var", getArgumentNames(operation)[0]), " from"), renderField("from"), createElement("span", "to"), renderField("to"),
      createElement("button", { "data-control": "check" }, "Check"),
      createElement("div.option-group", enableArrowKeys(createElement("div", INTERVAL_PRESETS.map(renderPreset)))),
      (parameters.from || parameters.to) && !interval && createElement("span.is-wrong", { role: "alert" }, "Give two numbers, such as -5 and 1e3.")),
    interval && renderTable([`On [${interval.map((end) => formatNumber(end, 6)).join(", ")}]`, ...orders.map((order) => capitalizeText(ORDER_NAMES[order]))], functions.map(renderRow), "stacked"));
}

/** Returns the verdict of `series` from `low` to `high`, with a label and its basis. Only a sweep can cover every input. */
function judgeInterval(series, [low, high]) {
  const samples = getSamples(series);
  const inside = samples.filter(({ input }) => input >= low && input <= high);
  const failing = inside.filter(({ verdict }) => isFailure(verdict));
  const overlapping = series.sweeps.flatMap((sweep) => sweep.failureRanges).filter(([from, to]) => Number(from) <= high && Number(to) >= low);
  // Both ends of a failure range fail, but an input between them need not, and its worst may lie elsewhere.
  const failingLevels = getSweepLevels(series).filter((level) => level.low >= low && level.high <= high && isFailure(level.verdict));
  const hasFailingEnd = overlapping.some(([from, to, verdict]) => isFailure(verdict) && (Number(from) >= low || Number(to) <= high));
  const worst = getWorstVerdict([...failing, ...failingLevels].map((result) => result.verdict));
  const createAnswer = (verdict, detail, label = capitalizeText(verdict)) => ({ verdict, label, detail });

  if (failing.length) {
    const extent = failing.length > 1 ? `from ${formatInput(failing[0].input)} to ${formatInput(failing.at(-1).input)}` : `at ${formatInput(failing[0].input)}`;
    return createAnswer(worst, `${formatInteger(failing.length)} of ${formatCount(inside.length, "input")} tried fail, ${extent}`);
  }
  if (worst || hasFailingEnd) return createAnswer(worst ?? "imprecise", "the sweep found inputs that fail", worst ? undefined : "Not accurate");
  if (overlapping.length) return createAnswer("undecided", "it overlaps an interval in which the sweep found failures");
  const proved = [...series.sweeps.filter((sweep) => sweep.isExhaustive).map((sweep) => sweep.range), ...(series.accurateRange?.[2] ? [series.accurateRange] : [])];
  if (proved.some(([from, to]) => Number(from) <= low && Number(to) >= high)) return createAnswer("accurate", "every input was tried");
  if (!inside.length) return createAnswer("not tested", "the results have no input there");
  const [tried, gap] = [`${formatCount(inside.length, "input")} tried`, series.gaps.at(-1)];
  if (gap) return createAnswer("undecided", `${tried}, but part of the domain is ${gap}`, "No fault found");
  const [first, last] = [Math.max(samples[0].input, low), Math.min(samples.at(-1).input, high)];
  return createAnswer("accurate", `${tried}${first > low || last < high ? `, all in ${formatInterval(first, last)}` : ""}; sampled, not proved`);
}
