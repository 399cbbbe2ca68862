"""The figures, in real headless Chromium."""

import shutil
import subprocess
import sys

import optuna
import pytest
from playwright.sync_api import expect, sync_playwright

from study.views.page import Section, render_report
from study.views.style import figure
from tests.analysis.studies import random_study
from tests.requirements import missing
from tests.views.servers import listening

PLAIN = ("-c", "from optuna_dashboard._cli import main; main()")
CARDS = "[id^='user-defined-plot:sensitivity-']"
MARKUP = "</script><img src=x><a href='#x'>link</a>"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        missing("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1520, "height": 900})
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('launch')}/study.db"
    options = ["--optimizer", "sgd-sa", "--n-trials", "24", "--survey", "24", "--epochs", "2", "--workers", "1"]
    subprocess.run([sys.executable, "-m", "study.launch", *options, "--storage", url], check=True)
    return url


def drawn_titles(page, selector, at_least):
    figures = page.locator(selector)
    expect(figures.nth(at_least - 1).locator(".gtitle")).to_be_visible(timeout=60_000)
    titles = []
    for one in figures.all():
        titles.append(one.locator(".gtitle").text_content())
        assert one.locator(".trace, .hm, .annotation").count() > 0, titles[-1]
    return titles


def test_the_plain_dashboard_draws_the_figures(launched, page):
    with listening(*PLAIN, launched) as url:
        page.goto(f"{url}/dashboard/studies/1")
        titles = " ".join(drawn_titles(page, CARDS, 8))
        page.goto("about:blank")
    for title in ("Findings", "Which parameters matter", "Near the best", "T0 × α", "Annealing", "Acceptance by"):
        assert title in titles


def test_our_dashboard_draws_them_in_order_and_links_to_the_report(launched, page):
    with listening("-m", "study.dashboard", "--storage", launched) as url:
        page.goto(f"{url}/dashboard/studies/1")
        titles = drawn_titles(page, CARDS, 8)
        expect(page.locator("#graph-hyperparameter-importances .point")).to_have_count(5, timeout=60_000)
        page.goto(url + page.get_by_role("link", name="Full report").get_attribute("href"))
        assert drawn_titles(page, ".figure", 7) == titles[1:]
        assert titles[0].startswith("Findings")


def test_the_report_needs_no_network_and_keeps_users_text_as_text(page, tmp_path):
    def objective(trial):
        return trial.suggest_float(MARKUP[9:], 0, 1) + len(trial.suggest_categorical("<b>k</b>", ["<i>a</i>", "<br>"]))

    study = random_study(objective, 30, study_name=MARKUP)
    study.set_user_attr("definition", {MARKUP: MARKUP})
    extra = Section("Comparison", [MARKUP], [["name"], [MARKUP]], {"one": figure("Extra", "", [{"y": [1, 2]}])})
    path = tmp_path / "report.html"
    path.write_text(render_report([study, optuna.create_study(study_name="empty")], [extra]), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    drawn_titles(page, ".figure", 5)
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.locator("h2").all_text_contents()[:4] == [
        f"{MARKUP}: findings",
        "empty: findings",
        "Comparison",
        f"{MARKUP}: sensitivity",
    ]
    assert page.locator("img, section a[href='#x'], svg text a").count() == 0
    assert {"<b>k</b>", "<i>a</i>", "<br>"} <= set(page.locator("svg text").all_text_contents())
