"""The questions that readers bring, answered in a report of real results."""

import re

import pytest
from msgspec.structs import replace

from cumulant.reports.analysis.report_model import ReportModel
from tests.reports.support import (
    create_benchmark_results,
    create_cell,
    create_results,
    create_timing,
)

PHONE_WIDTH = 360


@pytest.fixture
def driver(open_report, recorded_report):
    return open_report(recorded_report)


def parse_seconds(text):
    number, unit = re.search(r"([\d.]+) (µs|ms)", text).groups()
    return float(number) * {"µs": 1e-6, "ms": 1e-3}[unit]


def test_which_findings_matter_to_a_float32_classifier(driver):
    assert "TensorFlow was not measured: no wheel" in driver.get_text("#not-measured")
    assert "functions of yours" in driver.get_text("h1")
    assert "library functions" in driver.get_text(".verdict h2")
    assert "SciPy" in driver.get_text("#grid thead")

    driver.select_scope(framework="torch")
    assert "float32, values and gradients, inputs within ±128" in driver.get_text(".verdict")
    assert not re.search("JAX|MXNet|SciPy", driver.get_text(".verdict, #findings, #grid"))
    library_titles = [text for text in driver.get_texts("#findings .title") if "torch." in text]
    assert library_titles[0] == "torch.nn.functional.cross_entropy: the value is not finite"
    assert re.search(
        r"\d+ findings beyond your inputs.*\d+ imprecise finding", driver.get_text("#ignorable")
    )

    driver.follow_link("Findings", "header")
    rows = driver.get_texts(".finding")
    assert all("float32" in row and "Hessian" not in row for row in rows)
    operations = driver.get_texts(".finding .meta a")
    assert operations.index("cross_entropy") < operations.index("geometric.entropy")


def test_a_loss_that_is_judged_as_a_distribution_is_not_ignorable(open_report):
    loss = "tf.keras.losses.categorical_crossentropy (probabilities)"
    cells = [
        create_cell("wrong", operation="categorical.log_prob", subject=loss),
        create_cell("wrong", operation="categorical.mean", subject="Categorical.mean"),
    ]
    driver = open_report(ReportModel([create_results(*cells)]))
    assert "1 wrong or nonfinite finding in distributions" in driver.get_text("#ignorable")
    driver.open_url("#/findings?topic=classification")
    assert driver.get_texts(".finding .title") == [f"{loss}: the value is wrong"]


def test_a_finding_is_ignorable_only_if_its_function_was_measured_in_the_scope(open_report):
    cells = [create_cell("wrong", subject=name) for name in ("f", "g")]
    cells.append(create_cell(subject="f", mode="reverse-compiled"))
    driver = open_report(ReportModel([create_results(*cells)]), "#/?mode=reverse-compiled")
    assert "1 finding in another mode" in driver.get_text("#ignorable")
    driver.open_url("#/?dtype=float16")
    assert "no verdict" in driver.get_text("h1")
    assert not driver.page.locator("#ignorable").count()
    for url in ("#/findings", "#/operation/softplus"):
        driver.open_url(f"{url}?dtype=float16")
        assert "not measured with this selection" in driver.get_text()
        assert "No finding" not in driver.get_text()


def test_an_operation_is_called_accurate_only_if_its_less_used_functions_are(open_report):
    cells = [
        create_cell(operation=name, order=n) for name in ("sigmoid", "softplus") for n in (0, 1)
    ]
    cells.append(create_cell("wrong", subject="torch.experimental.softplus"))
    driver = open_report(ReportModel([create_results(*cells)]))
    assert driver.get_text("#ignorable").endswith("that was tried: sigmoid.")


def test_a_finding_says_so_if_class_indices_do_not_have_it(open_report):
    cells = [create_cell("wrong", subject=name) for name in ("g", "g (class indices)")]
    cells.append(create_cell("wrong", subject="f", regime="masked"))
    cells.append(create_cell(subject="f (class indices)"))
    driver = open_report(ReportModel([create_results(*cells)]), "#/findings")
    assert driver.get_texts(".finding:has-text('class probabilities') .title code") == ["f"]


def test_the_command_prints_the_counts_of_the_first_screen(driver, recorded_report):
    output = recorded_report.with_suffix(".txt").read_text("utf-8")
    user, library = driver.get_texts(".verdict :is(h1, h2)")
    assert re.match(r"\d+ of \d+ library functions", library)
    for headline in (user, library):
        assert headline.replace("your inputs.", "inputs within ±128 (float32,") in output


def test_the_range_reaches_a_logit_of_twelve_and_each_regime_is_defined(driver):
    driver.open_url("#/operation/log_softmax?framework=torch&range=everyday")
    assert "magnitudes from 1/16 to 8" in driver.get_text(".scope")
    assert "dominant" not in driver.get_text("#findings")
    driver.select_scope(range="32")
    assert "(one logit far above the others; largest logit from 8 to 1024)" in driver.get_text(
        "#findings"
    )
    assert "everyday |largest entry| from 1/16 to 8" in driver.get_text("#regimes")
    value_panel = ".function >> nth=0 >> .panel >> nth=0 >> .tag"
    assert "imprecise" in driver.get_text(value_panel)
    driver.select_scope(range="all")
    assert "nonfinite" in driver.get_text(value_panel)


def test_the_scope_survives_clicks_back_and_a_shared_url(driver, open_report, recorded_report):
    def get_scope(driver):
        return driver.get_texts(".scope option:checked")[:4]

    driver.select_scope(framework="torch", dtype="float64", order="2")
    driver.follow_link("sigmoid", "#grid")
    assert get_scope(driver) == ["PyTorch", "float64", "up to Hessians", "within ±128"]
    assert all("float64" in text for text in driver.get_texts("#accuracy h3"))
    driver.select_scope(range="1024")
    driver.go_back()
    assert "functions" in driver.get_text("h1")
    expected = ["PyTorch", "float64", "up to Hessians", "within ±1024"]
    assert get_scope(driver) == expected
    assert get_scope(open_report(recorded_report, driver.get_url())) == expected


def test_a_dtype_that_was_not_measured_is_named_and_not_replaced(driver):
    driver.open_url("#/operation/log_ndtr?dtype=float64")
    assert "not measured with this selection (float64" in driver.get_text(".empty")
    assert not driver.page.locator(".panel").count()
    driver.click_element(driver.page.get_by_role("button", name="float32"))
    assert "float32" in driver.get_text(".function >> nth=0 >> h3")


def test_sweeps_16_bit_dtypes_compiled_modes_and_mxnet_obey_the_scope(driver):
    driver.open_url("#/operation/sigmoid?dtype=bfloat16")
    assert {text.split(" · ")[1] for text in driver.get_texts("#accuracy h3")} == {"bfloat16"}
    driver.select_scope(dtype="float16", framework="mxnet")
    assert {text.split(" · ")[1] for text in driver.get_texts("#accuracy h3")} == {"float16"}
    assert "mx.nd.sigmoid" in driver.get_text("#accuracy")
    driver.select_scope(dtype="float32", framework="jax", mode="reverse-compiled")
    rows = driver.get_texts(".finding, #accuracy h3")
    assert len(rows) > 1
    assert all("JAX" in row and "compiled" in row for row in rows)
    driver.open_url("#/operation/ndtr?framework=torch")
    assert "in a sweep" in driver.get_text("#findings").lower()
    assert "4,194,305 inputs in [−6, −4]" in driver.get_text(".panel")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("torch.special.ndtr", "torch.special.ndtr: the value is imprecise"),
        ("torch.sigmoid Hessian", "torch.sigmoid: the Hessian is"),
        ("pytorch softmax", "softmax: the"),
        ("F.cross_entropy", "torch.nn.functional.cross_entropy: the"),
        ("nn.CrossEntropyLoss", "torch.nn.functional.cross_entropy: the"),
        ("nn.LogSoftmax", "torch.nn.functional.log_softmax: the"),
        ("torch.special.expit", "torch.special.expit: the"),
        ("jax.nn.sigmoid value", "jax.nn.sigmoid sigmoid · JAX"),
    ],
)
def test_the_search_finds_what_exists(driver, query, expected):
    driver.page.keyboard.press("/")
    driver.page.keyboard.insert_text(query)
    driver.page.keyboard.press("Enter")
    driver.page.wait_for_selector(".count")
    assert expected in driver.get_text()


def test_newest_of_each_hides_the_findings_of_older_releases(driver):
    driver.open_url("#/operation/bce_with_logits")
    assert all("PyTorch 2.16" in row for row in driver.get_texts(".finding"))
    driver.select_scope(version="PyTorch 2.1.2+cu121")
    driver.page.locator("#findings .show-more").click()
    assert all("PyTorch 2.1.2" in row for row in driver.get_texts(".finding"))


def test_back_restores_the_scroll_position_of_an_expanded_list(driver):
    driver.open_url("#/findings?range=all&dtype=all&order=2&textbook=show")
    driver.page.get_by_role("button", name="Show more").click()
    link = driver.page.locator(".finding .title").last
    link.scroll_into_view_if_needed()
    offset = driver.page.evaluate("scrollY")
    driver.click_element(link)
    assert driver.page.evaluate("scrollY") == 0
    driver.go_back()
    assert driver.page.evaluate("scrollY") == offset > 2000


def test_the_grid_is_a_few_tab_stops_away_and_arrow_keys_move_within_it(driver):
    def get_focus():
        return driver.page.evaluate(
            "document.activeElement.ariaLabel ?? document.activeElement.text"
        )

    tab_stop_count = driver.page.evaluate(
        "[...document.querySelectorAll('main :is(a, button, select)')]"
        ".filter((element) => element.tabIndex >= 0).length"
    )
    assert tab_stop_count <= 30
    assert driver.page.locator("#grid table a:not([tabindex='-1'])").count() == 1
    driver.page.keyboard.press("Tab")
    driver.page.keyboard.press("Enter")  # the skip button
    assert driver.page.evaluate("document.activeElement.tagName") == "MAIN"
    driver.page.locator("#grid table a[tabindex='0']").focus()
    for key in ("ArrowRight", "ArrowDown"):
        driver.page.keyboard.press(key)
    assert re.match(r"\w+ in PyTorch", get_focus())
    assert not get_focus().startswith("cross_entropy")


def test_is_the_float32_hessian_of_log_ndtr_in_jax_accurate_within_five(
    open_report, recorded_report
):
    url = "#/operation/log_ndtr?order=2&version=JAX+0.10.2"
    driver = open_report(recorded_report, url, width=PHONE_WIDTH)
    driver.page.get_by_label("from").fill("-5")
    driver.page.get_by_label("to", exact=True).fill("5")
    driver.click_element(driver.page.get_by_role("button", name="Check"))
    hessian = "#interval tr:has-text('{}') td[data-name=Hessian]"
    answer = driver.page.locator(hessian.format("jax.scipy.special.log_ndtr"))
    assert "Imprecise" in answer.inner_text()
    assert 0 < answer.bounding_box()["y"] < 720 - answer.bounding_box()["height"]
    assert re.search("Accurate.*not proved", driver.get_text(hessian.format("cumulant.stable")))


def test_how_fast_is_log_softmax_in_numpy_torch_and_jax(driver):
    row = "tr:has(th:has-text('log_softmax'))"
    driver.follow_link("Speed", "header")
    assert driver.get_text("[aria-label=Task] [aria-current]") == "value"
    scipy, torch, jax = driver.get_texts(f"{row} td")
    assert re.search(r"eager.*scipy\.special\.log_softmax", scipy)
    assert re.search(r"eager.*torch\..*log_softmax", torch)
    assert "cumulant.stable" not in torch
    assert "jax.jit" in jax
    assert "fastest" in min((scipy, torch, jax), key=parse_seconds)

    driver.select_scope(range="all")
    torch = driver.get_texts(f"{row} td")[1]
    assert re.search(
        r"stable\.torch\.log_softmax torch\.\S+ takes .*\(eager\) and is nonfinite", torch
    )

    driver.follow_link("log_softmax", "table")
    times = list(map(parse_seconds, driver.get_texts(".ranking .time")))
    assert times == sorted(times)
    assert "cumulant.stable" in driver.get_text(".ranking .best")
    assert all(name in driver.get_text(".ranking") for name in ("SciPy", "PyTorch", "JAX"))


def test_a_timing_that_was_saved_without_its_bands_is_labelled_at_worst(driver):
    driver.open_url("#/operation/log_ndtr?version=JAX+0.10.2")
    library_row = ".ranking tr:has-text('jax.scipy.special.log_ndtr')"
    assert "at worst; perhaps only beyond your inputs" in driver.get_text(library_row)
    driver.follow_link("Speed", "header")
    assert re.search(r"log_ndtr takes .* and is at worst", driver.get_text(".original"))
    driver.select_scope(range="all")
    assert "at worst" not in driver.get_text(".original")
    driver.open_url("#/operation/log_softmax?range=finite")
    assert "at worst" not in driver.get_text(".ranking")


def test_a_library_that_was_timed_at_another_size_is_not_called_untimed(open_report):
    torch = create_benchmark_results(create_timing("f", 1e-3))
    jax = create_benchmark_results(create_timing("g", 1e-6, size=10), versions={"jax": "1"})
    driver = open_report(ReportModel([], [torch, jax]), "#/speed")
    assert driver.get_text(".untimed") == "timed only at other sizes"


def test_a_timing_of_long_vectors_names_the_fault_that_its_function_has_on_them(open_report):
    timing = create_timing("torch.softplus", 1e-3, size=100_000)
    timings = [replace(timing, workload=replace(timing.workload, classes=n)) for n in (100, 50_000)]
    results = create_results(create_cell("wrong", regime="long"))
    driver = open_report(ReportModel([results], [create_benchmark_results(*timings)]), "#/speed")
    remark = "wrong on some long vectors"
    assert [remark in text for text in driver.get_texts("tbody td")] == [False, True]
    driver.open_url("#/operation/softplus?classes=50000")
    assert remark in driver.get_text(".ranking")


def test_speed_fits_a_phone_without_scrolling_sideways(open_report, recorded_report):
    driver = open_report(recorded_report, width=PHONE_WIDTH)
    for url, table in (("#/speed", ".speed-table"), ("#/operation/sigmoid", ".ranking")):
        driver.open_url(url)
        assert driver.page.locator(table).bounding_box()["width"] < PHONE_WIDTH


def test_what_did_a_torch_upgrade_change(driver):
    driver.follow_link("Releases", "header")
    upgrade = driver.page.locator(".upgrade", has_text="PyTorch 2.1.2")
    upgrade.locator("summary").first.click()
    change = upgrade.locator(".change:has(.tag:has-text('better'))").filter(
        has_text="binary_cross_entropy_with_logits: value"
    )
    assert re.search(r"float32 · \S+ inputs \(.*z.* from ", change.inner_text())
    change.locator("summary").click()
    assert re.search(
        r"(?s)\(z from .*now accurate.*before, at z=", change.locator("ul").inner_text()
    )


def test_which_properties_were_tested(driver):
    driver.open_url("#/properties?version=all")
    assert re.search("shift-invariance Adding c to every logit.* accurate", driver.get_text())
    driver.follow_link("shift-invariance")
    assert "softmax" in driver.get_text("#grid")


def test_what_do_i_use_instead(driver):
    driver.open_url("#/operation/sigmoid?framework=jax")
    driver.click_element(driver.page.locator(".finding .title").first)
    advice = driver.get_text(".callout")
    assert "from cumulant.stable.jax import sigmoid" in advice
    assert "times as long as jax." in advice
    assert "Replace jax.nn.sigmoid(x) with sigmoid(x)" in advice
    driver.follow_link("Use instead", "header")
    assert "from cumulant.stable.jax import log_ndtr" in driver.get_text()


def test_a_family_says_whose_code_each_mark_judges(driver):
    driver.open_url("#/family/bernoulli")
    assert "torch.distributions.Bernoulli.entropy" in driver.get_text("#distributions td")
    text = driver.get_text("#log-partition")
    assert re.search("gradient of A is the mean.*Hessian is the covariance", text)
    assert "torch.nn.functional.softplus" in text
    driver.open_url("#/family/geometric")
    assert "Cumulant’s textbook formula" in driver.get_text("#log-partition td")


def test_an_example_call_shows_its_source_and_its_error_against_scale(driver):
    driver.click_element(driver.page.locator("#checks a", has_text="naive_loss"))
    assert driver.get_text("#findings .source mark") == "probabilities = torch.softmax(logits, -1)"
    plot = driver.page.locator("#scale .panel > .plot").first
    assert "your example" in plot.locator("text").all_text_contents()
    example, failures = (
        plot.locator(selector).bounding_box() for selector in (".query", ".is-nonfinite")
    )
    assert example["x"] < failures["x"]
    assert re.search("example .* accurate.*large .* nonfinite", driver.get_text("#inputs"))


def test_a_trace_shows_its_observed_and_latent_findings_with_their_lines(driver):
    assert "1 observed finding · 1 latent" in driver.get_text("#checks")
    driver.follow_link("train.py", "#checks")
    assert "torch.log(torch.softmax(" in driver.get_text("#observed mark")
    assert "Fix: torch.log_softmax" in driver.get_text("#observed")
    assert "torch.log(1 + torch.exp(logits))" in driver.get_text("#latent mark")
    assert "times as large" in driver.get_text("#latent")
