"""Seconds from a click on a study until its answer, its history and its cards are drawn, in headless Chromium."""

import re
import shutil
import time

from playwright.sync_api import sync_playwright

from benchmarks.harness import arguments, hardware, measure, print_row, python, table, work_folder
from tests.views.servers import listening

PARTS = {"The answer": "#answer table", "The history": "main .scatterlayer .trace", "The cards": "[id$='4-map-1'] .hm"}


def main():
    folder = work_folder(arguments(__doc__).parse_args())
    print(hardware())
    table([["Trials", "Visit", *PARTS]])
    for trials in (200, 2000):
        url = f"sqlite:///{folder}/{trials}.db"
        measure(python("study.launch", "--optimizer", "sgd-sa", "--n-trials", trials, "--storage", url))
        with sync_playwright() as playwright, listening("-m", "study.dashboard", "--storage", url) as address:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for visit in ("as the server starts", "later"):
                page = browser.new_page(viewport={"width": 1280, "height": 720})
                page.goto(address)
                (link := page.get_by_text(re.compile("sgd-sa$"))).wait_for()
                began, seconds = time.perf_counter(), []
                link.click()
                for selector in PARTS.values():
                    page.locator(selector).first.wait_for(state="attached", timeout=60_000)
                    seconds.append(f"{time.perf_counter() - began:.1f}")
                print_row([trials, visit, *seconds])
                page.close()


if __name__ == "__main__":
    main()
