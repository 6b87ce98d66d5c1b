"""Links, filters, plots, the keyboard, dark colours and a phone's width."""

import re

import pytest

from cumulant.reports.analysis.comparison import compare_with_baseline
from cumulant.reports.analysis.findings import format_witness
from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.schema.results import Band, Definition, Diagnosis
from cumulant.reports.schema.scale_samples import ScaleSample, SourceExcerpt
from cumulant.reports.schema.verdicts import Verdict
from tests.harness.support import run_script
from tests.reports.support import (
    create_benchmark_results,
    create_cell,
    create_error_samples,
    create_evidence,
    create_results,
    create_sweep_cell,
    create_timing,
    create_witness,
)

VIEWS = {
    *("", "findings", "finding", "operation", "check", "families", "family"),
    *("properties", "property", "drop-ins", "speed", "releases", "about"),
}


def create_model(*cells):
    return ReportModel([create_results(*cells)])


def crawl_report(driver, first_url="#/"):
    """Open one link of each view and last URL parameter, and yield the name of its view."""
    pending, known = [first_url], set()
    while pending:
        driver.open_url(url := pending.pop())
        yield re.split("[/?]", url)[1]
        for link in driver.page.eval_on_selector_all("a", "(all) => all.map((a) => a.hash)"):
            path, _, query = link[2:].partition("?")
            key = path.partition("/")[0], tuple(re.findall(r"(\w+)=", query)[-1:])
            if key not in known:
                known.add(key)
                pending.append(link)


def test_every_type_of_link_opens_a_view_that_fits_a_phone(open_report, recorded_report):
    driver, views = open_report(recorded_report, width=360), set()
    for view in crawl_report(driver):
        views.add(view)
        text, width, url = driver.page.evaluate(
            "[document.body.innerText, document.documentElement.scrollWidth, location.hash]"
        )
        assert not re.search(r"no such page|undefined[^ ]|\bnull\b|\bfalse\b|\[object", text), url
        assert width <= 360, url
    assert views == VIEWS


def test_a_url_opens_its_view_in_a_new_tab_and_a_stale_one_says_so(open_report, recorded_report):
    driver = open_report(recorded_report, "#/operation/sigmoid")
    driver.click_element(driver.page.locator(".finding .title").first)
    title = driver.get_text("h1")
    assert open_report(recorded_report, driver.get_url()).get_text("h1") == title
    for url in ("#/operation/%", "#/finding/log_ndtr?regime=gone", "#/elsewhere", "#/baseline"):
        driver.open_url(url)
        assert "no such page" in driver.get_text("h1")


def test_each_type_of_plot_is_drawn(open_report, recorded_report):
    driver = open_report(recorded_report)
    for url, selectors in {
        "log_ndtr?order=2": [".allowed", "rect.nonfinite", ".excluded", ".accurate-range"],
        "bce_with_logits": [".tile.is-accurate", ".tile.is-imprecise", ".markers .points"],
        "log_softmax?task=1": [".points.is-imprecise", ".dimmed .points", ".line", ".rank-marker"],
    }.items():
        driver.open_url(f"#/operation/{url}")
        for selector in selectors:
            bounds = driver.page.locator(f".panel .plot {selector}").first.bounding_box()
            assert min(bounds["width"], bounds["height"]) > 0, selector


def test_a_plot_has_both_tails_and_a_tooltip(open_report, recorded_report):
    driver = open_report(recorded_report, "#/operation/log_ndtr?order=2&version=JAX+0.10.2")
    plot = driver.page.locator(".panel:has-text('Hessian') .plot").first
    plot.scroll_into_view_if_needed()
    assert {"−∞", "−10", "0", "10", "∞"} <= set(plot.locator("text").all_text_contents())
    bounds = plot.locator(".points.is-nonfinite").bounding_box()
    driver.page.mouse.move(bounds["x"] + 1, bounds["y"] + 1)
    assert driver.get_text("#tooltip") == "x = −∞ not finite"


def test_the_verdict_the_grid_and_the_findings_obey_each_part_of_the_scope(open_report):
    def create_release(version, fault):
        settings = [(0, "reverse"), (1, "reverse"), (1, "forward")]
        cells = [
            create_cell(order=order, dtype=dtype, mode=mode)
            for order, mode in settings
            for dtype in ("float32", "float64")
        ]
        return create_results(*cells, fault, version=version)

    def get_state():
        is_failing = "wrong or not finite" in driver.get_text("h1")
        assert is_failing == bool(driver.page.locator(".finding").count())
        return is_failing, driver.get_texts("#grid tbody td")

    old_fault = create_cell("nonfinite", regime="edge")
    new_fault = create_cell("wrong", order=1, dtype="float64", mode="forward", regime="tail")
    driver = open_report(
        ReportModel([create_release("1", old_fault), create_release("2", new_fault)])
    )
    assert get_state() == (False, ["✓ ✓"])
    driver.select_scope(dtype="float64")
    for key, excluding, including in [
        ("dtype", "float32", "float64"),
        ("mode", "reverse", "forward"),
        ("range", "everyday", "32"),
        ("order", "0", "1"),
    ]:
        driver.select_scope(**{key: excluding})
        assert get_state() in ((False, ["✓ ✓"]), (False, ["✓ accurate"]))
        driver.select_scope(**{key: including})
        assert get_state() == (True, ["✓ ✕"])
    driver.open_url("#/?version=PyTorch+1")
    assert get_state() == (True, ["∞ ✓"])
    driver.select_scope(version="all", dtype="all")
    assert get_state() == (True, ["∞ ✓", "✓ ✕"])


def test_a_finding_of_an_older_release_names_the_release_that_fixed_it(open_report):
    old, new = create_results(create_cell("wrong"), version="1"), create_results(create_cell())
    driver = open_report(ReportModel([old, new]), "#/findings")
    assert not driver.page.locator(".finding").count()
    driver.click_element(driver.page.get_by_role("button", name="1 finding in an older release"))
    assert "fixed in 2.13.0" in driver.get_text(".finding")


def test_a_verdict_belongs_to_the_dtype_and_order_beside_it(open_report):
    model = create_model(create_cell("imprecise"), create_cell("wrong", dtype="float64", order=1))
    driver = open_report(model, "#/findings")
    assert re.match(
        r"≈ imprecise \S+ the value is imprecise softplus · PyTorch 2.13.0 · float32 On",
        driver.get_text(".finding"),
    )
    driver.select_scope(dtype="all")
    assert re.match(
        r"✕ wrong \S+ the gradient is wrong softplus · PyTorch 2.13.0 · float64 On",
        driver.get_text(".finding"),
    )


def test_a_witness_beyond_the_range_of_its_band_says_so(open_report):
    witness = create_witness(500.0)
    band = Band("kept 8..1024", Verdict.WRONG, 9.0, format_witness("x", witness))
    evidence = create_evidence(simplest=witness, worst=witness)
    driver = open_report(
        create_model(create_cell("wrong", regime="masked", bands=[band], evidence=evidence))
    )
    assert "This input is beyond yours" in driver.get_text(".finding")
    driver.select_scope(range="1024")
    assert "beyond yours" not in driver.get_text(".finding")


def test_a_finding_of_a_property_is_described_in_words_and_a_pole_is_beyond_the_range(open_report):
    def create_fault(operation, regime, x):
        evidence = create_evidence(x, worst=create_witness(x))
        fields = {"operation": operation, "regime": regime, "evidence": evidence}
        return create_cell("wrong", generated=True, bands=[], **fields)

    pole = create_fault("trigamma", "moments", -1.0)
    identity = create_fault("log_beta", "symmetry", 2.0)
    driver = open_report(create_model(pole, identity), "#/findings")
    assert "identity “symmetry” (The beta function is symmetric" in driver.get_text(".finding")
    assert "trigamma" not in driver.get_text(".finding")
    driver.select_scope(range="finite")
    assert re.search("trigamma .*On randomly generated inputs", driver.get_text(".finding"))


def test_a_fault_that_needs_a_long_vector_is_named_as_such(open_report):
    long_fault = create_cell("wrong", operation="softmax", regime="long")
    driver = open_report(create_model(long_fault, create_cell("wrong", subject="f")))
    assert re.search(
        "such a fault: softplus. Only on vectors of .*: softmax", driver.get_text(".verdict")
    )
    assert driver.get_texts(".finding .meta a") == ["softplus", "softmax"]
    driver.follow_link("1 finding", "#ignorable")
    assert driver.get_texts(".finding .meta a") == ["softmax"]


def test_a_family_names_the_dtype_that_a_library_accepts(open_report):
    rejected = create_cell("unsupported", operation="beta.mean", regime="all")
    model = create_model(rejected, create_cell(operation="beta.mean", dtype="float64"))
    driver = open_report(model, "#/families")
    driver.click_element(driver.page.locator(".dtype-note").get_by_role("button", name="float64"))
    assert "✓" in driver.get_text("tbody")
    assert not driver.page.locator(".dtype-note").count()


def test_a_filter_is_either_visible_or_off(open_report):
    driver = open_report(create_model(create_cell("wrong")), "#/findings?verdict=nonfinite&topic=x")
    assert (driver.page.locator(".finding").count(), driver.get_texts("[role=group]")) == (1, [])
    driver.open_url("#/operation/softplus?library=JAX&textbook=show&plot=regimes")
    assert driver.page.locator(".panel").count() == 1
    driver.open_url("#/findings?mode=forward-xla&version=JAX+1")
    assert driver.get_texts(".scope option:checked")[-2:] == [
        "forward-xla (not measured)",
        "JAX 1 (not measured)",
    ]


def test_a_user_function_that_fails_outside_the_scope_is_not_shown_as_a_pass(open_report):
    cells = [create_cell(kind="user"), create_cell("wrong", kind="user", order=2)]
    driver = open_report(create_model(*cells))
    assert "1 finding in a higher derivative" in driver.get_text(".verdict.unsure")


def test_an_advisory_does_not_count_and_an_example_call_keeps_its_own_dtype(open_report):
    evidence = create_evidence(diagnosis=Diagnosis(derivation="scaled"))
    example = {"kind": "user", "subject": "f", "operation": "f", "dtype": "bfloat16"}
    advisory = create_cell(
        "wrong", regime="unexpected", advisory=True, evidence=evidence, **example
    )
    passing = create_cell(regime="derived", unjudged={"masked": 2}, **example)
    driver = open_report(create_model(create_cell(), passing, advisory))
    assert driver.get_text(".verdict.good h1") == "Your function is accurate on your inputs."
    assert not driver.page.locator(".finding").count()
    driver.follow_link("f", "#checks")
    assert "Found at scaled" in driver.get_text("#advisories")
    assert "not judged: 2 inputs in masked" in driver.get_text("#inputs")


def test_a_finding_shows_its_cause_its_seeds_and_the_unjudged_inputs(open_report):
    witness = create_witness(2.0, seeds=(-3.0,), cause="the backward ignores its cotangent")
    variant = create_cell("wrong", regime="cotangent", evidence=create_evidence(simplest=witness))
    sampled = create_cell(trace=create_error_samples(0, "aaa"), unjudged={"far-left": 4})
    driver = open_report(create_model(sampled, variant))
    assert "the backward ignores its cotangent" in driver.get_text(".finding")
    driver.click_element(driver.page.locator(".finding .title"))
    assert re.search("seeds -3.*Cause: the backward ignores", driver.get_text(".card"))
    assert "Not judged 4 inputs in far-left" in driver.get_text(".panel")


def test_no_gap_has_the_symbol_the_label_or_the_colour_of_a_pass(open_report):
    cells = [create_cell(operation="accurate", order=order) for order in (0, 1)]
    for gap in ("unsupported", "undecided", "crashed"):
        cells.append(create_cell(gap, operation=gap))
        cells += [create_cell(v, operation=f"partly-{gap}", regime=v) for v in (gap, "accurate")]
    passing, _, *others = open_report(create_model(*cells)).page.eval_on_selector_all(
        "#grid td .mark",
        "(all) => all.map((m) => [m.textContent, m.ariaLabel, getComputedStyle(m).color])",
    )
    assert (passing[:2], len(others)) == (["✓", "accurate"], 12)
    assert all(a != b for mark in others for a, b in zip(mark, passing, strict=True))


def test_a_cell_of_several_functions_ignores_only_one_that_rejects_the_dtype(open_report):
    cells = [create_cell(operation=name, order=order) for name in "abc" for order in (0, 1)]
    for name, verdict in (("a", "unsupported"), ("b", "crashed")):
        other = {"operation": name, "subject": "other", "regime": "all"}
        cells += [create_cell(verdict, order=order, **other) for order in (0, 1)]
    cells.append(create_cell(operation="c", subject="without a gradient"))
    assert open_report(create_model(*cells)).get_texts("#grid tbody td") == ["✓ ✓", "! !", "✓ ·"]


def test_only_a_sweep_covers_every_input_of_an_interval(open_report):
    def get_answers(intervals, *cells):
        model = create_model(create_cell(trace=create_error_samples(0, "a" * 10)), *cells)
        driver = open_report(model)
        for low, high in intervals:
            driver.open_url(f"#/operation/softplus?from={low}&to={high}")
            yield driver.get_text(".interval-verdict, .coverage")

    sampled, empty = get_answers([(1, 5), (1.25, 1.5)])
    assert "sampled, not proved" in sampled
    assert "Not tested" in empty
    sweep = create_sweep_cell((6.25, 6.5), safe=(-99.0, 6.2))
    proved, wrong, within = get_answers([(1, 5), (7, 6), (6.3, 6.4)], sweep)
    assert proved == "✓ Accurate every input was tried ∀ exhaustive"
    assert "Wrong" in wrong
    assert "Undecided" in within
    (partial,) = get_answers([(1, 5)], create_sweep_cell(low=0.0, high=2.0))
    assert "not proved" in partial
    assert "exhaustive" not in partial


def test_timings_rank_only_on_the_same_hardware(open_report):
    timings = create_timing("naive", 1e-6, "wrong"), create_timing("f", 1e-4, "imprecise")
    torch = create_benchmark_results(*timings, create_timing("slow", 1e-3))

    def open_speed_view(**overrides):
        jax = create_benchmark_results(create_timing("g", 2e-4), versions={"jax": "1"}, **overrides)
        return open_report(ReportModel([], [torch, jax]), "#/speed")

    driver = open_speed_view()
    assert re.fullmatch(
        r"100 µs eager ≈ ?fastest f naive takes 1 µs.*wrong", driver.get_text(".best")
    )
    driver.choose_option("Rank", "accurate only")
    assert driver.get_text(".best .subject") == "g"
    assert not open_speed_view(cpu="Apple M2").get_text(".best")


def test_a_finding_is_reached_and_copied_by_keyboard(open_report):
    script = "got = 1.0\nassert got == 0.25, f'expected 0.25, got {got}'\n"
    driver = open_report(
        create_model(create_cell("wrong", evidence=create_evidence(reproducer=script)))
    )

    def activate_control(name):
        for _ in range(20):
            driver.page.keyboard.press("Tab")
            if name in driver.page.evaluate("document.activeElement.textContent"):
                driver.page.keyboard.press("Enter")
                return driver.wait_until_shown()
        pytest.fail(f"Tab never reached {name}")

    def copy_text(noun):
        activate_control(f"Copy {noun}")
        return driver.page.evaluate("navigator.clipboard.readText()")

    activate_control("the value is wrong")
    assert "expected 0.25, got 1.0" in run_script(copy_text("script")).stderr
    report = copy_text("report")
    expected = "`torch.softplus`: the value is wrong", f"```python\n{script}```", "`x = 20`"
    assert all(text in report for text in (*expected, "torch 2.13.0"))


def test_a_filter_keeps_the_focus_and_the_search(open_report, recorded_report):
    driver = open_report(recorded_report, "#/findings")
    driver.page.get_by_label("Search").fill("SIGMOID")
    driver.choose_option("Verdict", "imprecise")
    assert driver.page.evaluate("document.activeElement.textContent") == "imprecise"
    rows = driver.get_texts(".finding")
    assert rows
    assert all("sigmoid" in row.lower() and "imprecise" in row for row in rows)


def test_the_colours_follow_the_system_and_the_switch(open_report):
    def is_dark():
        color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", color)[0]) < 128

    page = open_report(create_model(create_cell()), color_scheme="dark").page
    assert is_dark()
    page.get_by_role("button", name="Switch between light and dark").click()
    assert not is_dark()


def test_a_baseline_comes_first_on_the_overview(open_report):
    cells = [create_cell("wrong")]
    comparison = compare_with_baseline("title", {}, cells)
    driver = open_report(ReportModel([create_results(*cells)], comparisons=[comparison]))
    assert driver.get_text("h1") == "Against the baseline, 1 cell got worse and none got better."
    assert "torch.softplus: value" in driver.get_text("#changes")


@pytest.mark.parametrize("timings", [[], [create_benchmark_results(create_timing("f", 1e-3))]])
def test_a_report_without_accuracy_results_says_so(open_report, timings):
    driver = open_report(ReportModel([], timings))
    assert driver.get_text("h1") == "No function was surveyed."
    assert len(list(crawl_report(driver))) > 1


def test_text_from_results_stays_text_in_every_view(open_report):
    text = "</script><!--<b id=\"injected\" c='d'>&amp;{{ 1 }}%#?/`"
    names = dict.fromkeys(["subject", "operation", "dtype", "mode", "regime"], text)
    evidence = create_evidence(reproducer=text, documented=text, failing_range={text: (0.0, 1.0)})
    bands = [Band(text, Verdict.WRONG, 9.0, text, Verdict.WRONG, 9.0)]
    diagnosis = Diagnosis(derivation=text, location=text, source=SourceExcerpt(text, 1, [text]))
    cells = [
        create_cell("wrong", evidence=evidence, bands=bands, **names),
        create_cell("crashed", reason=text, order=1, **names),
        create_cell(generated=True, **names),
        create_cell(
            "wrong",
            kind="user",
            subject=text,
            evidence=create_evidence(diagnosis=diagnosis),
            scale_samples=[ScaleSample(text, factor, 9.0, Verdict.WRONG) for factor in (2, 4)],
        ),
    ]
    old = create_results(create_cell(**names), versions={text: "1"}, cpu=text)
    new = create_results(*cells, versions={text: f"2{text}"}, cpu=text, complete=False)
    model = ReportModel(
        [old, new],
        [create_benchmark_results(create_timing(text, 1e-3), cpu=text)],
        catalogue={text: Definition(signature=text, formula=text, arguments={text: text})},
        comparisons=[compare_with_baseline(text, {}, cells)],
        not_measured={text: text},
    )
    driver, views = open_report(model), set()
    for view in crawl_report(driver, "#/?dtype=all"):
        assert not driver.page.locator("#injected").count()
        content = driver.page.locator("main").text_content()
        assert "no such page" not in content, view
        if text in content:
            views.add(view)
    assert views == {"baseline", *VIEWS} - {"families", "family"}
