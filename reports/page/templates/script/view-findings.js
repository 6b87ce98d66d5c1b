// All findings, and the search over findings and functions.

const NAME_ABBREVIATIONS = [
  ["torch.nn.functional.", "F."], ["torch.nn.functional.", "torch.nn."],
  ["tf.", "tensorflow."], ["np.", "numpy."], ["jnp.", "jax.numpy."], ["mx.", "mxnet."], ["tf.math.", "tf."], ["tf.math.", "tf.nn."],
];

/** Returns `text` in lower case and without separators, so that "CrossEntropy" matches "cross_entropy". */
const normalizeText = (text) => text.toLowerCase().replace(/[_\-(),]/g, "");

/** Returns the words of `query`, without the endings of a plural order and of a loss class. */
const parseQuery = (query) =>
  normalizeText(query).split(/\s+/).filter(Boolean).map((word) => word.replace(/^(value|gradient|hessian)s$/, "$1").replace(/^(?:(?:torch\.)?nn\.)?(.{4,})loss$/, "$1"));

/** Returns whether each of `words` occurs in the description of `row`, or of its function under the name `subject`. */
function matchesQuery(words, row, subject) {
  const { operation, release, order, dtype, mode, kind, topic, cause, verdict } = row;
  const aliases = NAME_ABBREVIATIONS.filter(([prefix]) => subject.startsWith(prefix)).map(([prefix, other]) => other + subject.slice(prefix.length));
  const fields = [
    subject, ...aliases, operation.name, topic, topic === "classification" && "classifier", release.name, release.framework, formatFramework(release.framework),
    ORDER_NAMES[order], dtype, mode, formatMode(mode), KIND_LABELS[kind], cause?.regime, needsLongVector(row) && "vectors", verdict, row.actual, verdict === "nonfinite" && "not finite",
  ];
  const text = normalizeText(fields.filter(Boolean).join(" "));
  return words.every((word) => (word === "float16" ? dtype === word : text.includes(word)));
}

/** Returns the `failures` that match `words`, each under the first of its function's names that does. */
const searchFailures = (failures, words) =>
  failures.flatMap((failure) => {
    const subject = failure.cause.subjects.find((name) => matchesQuery(words, failure, name));
    return subject === undefined ? [] : { ...failure, subject };
  });

function renderFindingsView(_, parameters) {
  const failures = listFailures(report.findings);
  const inScope = failures.filter((failure) => !failure.excludedBy && failure.kind !== "textbook");
  const topicFilter = createFilter("Topic", "topic", getDistinct(inScope.map((failure) => failure.topic)).sort(), parameters);
  const verdictFilter = createFilter("Verdict", "verdict", VERDICTS.filter((verdict) => inScope.some((failure) => failure.verdict === verdict)), parameters);
  const hasTextbook = failures.some((failure) => failure.kind === "textbook");
  const results = createElement("div");

  function showResults(query) {
    const words = parseQuery(query);
    const found = words.length ? searchFailures(failures, words) : failures;
    const showsTextbook = parameters.textbook === "show" || found.every((failure) => failure.kind === "textbook");
    const matches = found.filter((failure) =>
      (showsTextbook || failure.kind !== "textbook") && topicFilter.acceptsValue(failure.topic) && verdictFilter.acceptsValue(failure.verdict));
    const selected = matches.filter((failure) => !failure.excludedBy);
    const groups = groupByFunction(selected);
    const excluded = words.length ? groupByFunction(getExcludedFailures(matches)) : [];
    const functions = words.length > 0 && renderFunctionMatches(words);
    replaceChildren(results, [
      createElement("p.count", { role: "status" },
        `${formatCount(groupByCause(selected).length, "finding")} in ${formatCount(groups.length, "function")} (${describeScope()}). `, renderExclusionCounts(matches)),
      renderFindingList(groups, words.length ? 10 : 25),
      excluded.length > 0 && renderSection("excluded", "Matches outside your selection", renderFindingList(excluded, 5)),
      functions,
      words.length > 0 && !found.length && !functions && createElement("p.empty", "No finding and no measured function matches all of these words."),
    ]);
  }

  function handleInput({ target }) {
    replaceUrl(updateUrl({ search: target.value }));
    for (const link of target.closest("main").querySelectorAll(".filters a")) {
      const [key, value] = link.dataset.control.split(/ (.*)/s);
      link.href = updateUrl({ [key]: value });
    }
    showResults(target.value);
  }

  showResults(parameters.search ?? "");
  return [
    createElement("h1", "Findings"),
    createElement("p.summary", "A finding is one function that fails in one regime, which is a named part of its domain. They are ranked by the size of the error, how ordinary the input is and how widely the function is used."),
    renderFilterBar(
      createElement("label.option-group", createElement("span", "Search"),
        createElement("input", { type: "search", value: parameters.search, placeholder: "pytorch softmax gradient", "data-control": "search", oninput: handleInput })),
      topicFilter.control,
      verdictFilter.control,
      hasTextbook && renderOptionGroup("Textbook formulas", "textbook", [["", "hide"], ["show", "show"]], selectValue(["", "show"], parameters.textbook))),
    report.measurements.length > 0 && !selectRows(report.measurements).length && renderEmptyScope("Accuracy was", report.measurements),
    results,
  ];
}

/** Returns a section with the verdicts of each function that matches `words`, whether or not it has findings. */
function renderFunctionMatches(words) {
  const rows = selectRows(report.measurements, { framework: "", dtype: "", mode: "", order: 3 })
    .filter((row) => matchesQuery(words, row, row.subject))
    .sort((a, b) => (a.kind === "textbook") - (b.kind === "textbook") || b.operation.usage - a.operation.usage);
  function renderFunction(group) {
    const { operation, release, subject, kind } = group[0];
    const dtype = selectValue(getDtypes(group), scope.dtype);
    const shown = group.filter((row) => row.dtype === dtype);
    const [lowestOrder] = getOrders(shown);
    // The link widens the scope as far as is needed to show the function.
    const parameters = {
      library: release.library,
      textbook: kind === "textbook" && "show",
      ...(scope.framework && { framework: release.framework }),
      ...(scope.dtype && dtype !== scope.dtype && { dtype }),
      ...(lowestOrder > scope.order && { order: lowestOrder }),
    };
    return createElement("li",
      createElement("div", renderLink(group[0].isExample ? createCheckUrl(group[0]) : createUrl("operation", operation.name, parameters), renderCode(subject)),
        createElement("small", joinItems([operation.name, formatRelease(release), dtype]))),
      getOrders(shown).map((order) => createElement("span.meta", `${ORDER_NAMES[order]} `, renderTag(summarizeRows(shown.filter((row) => row.order === order))))));
  }
  return rows.length > 0 && renderSection("functions", "Matching functions", renderPagedList(createElement("ul.item-list"), groupByFunction(rows), renderFunction, 10));
}
