"""Works `page.html` and `flame.svg` in Chromium. Every name in them ends in the argument."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import Locator, Page, expect, sync_playwright


def width(element: Locator) -> float:
    box = element.locator("rect").bounding_box()
    assert box is not None
    return box["width"]


def work(graph: Locator, suffix: str) -> None:
    frames = graph.locator("svg")
    root, inner = frames.first, frames.filter(has_text=f"load{suffix}").first
    whole, before = width(root), width(inner)
    share = int(inner.get_attribute("data-ns") or "") / int(
        root.get_attribute("data-ns") or ""
    )
    assert share < 0.9 and abs(before / whole - share) < 0.01
    inner.click()
    assert width(inner) >= whole - 1
    inner.click()
    assert abs(width(inner) - before) < 1
    graph.locator(".search").click()
    expect(graph.locator(".status")).to_contain_text("% matches load")
    expect(graph.locator("svg:not(.other)").first).to_contain_text(f"load{suffix}")


def visit(page: Page, name: str, suffix: str) -> int:
    requests: list[str] = []
    problems: list[str] = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda message: problems.append(message.text))
    page.on("dialog", lambda dialog: dialog.accept(" LOAD "))
    address = Path(name).resolve().as_uri()
    page.goto(address)
    graphs = page.locator(".flame").all()
    for graph in graphs:
        work(graph, suffix)
    assert requests == [address] and not problems, (requests, problems)
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1
    if name.endswith("html"):
        expect(page.locator("ol")).to_contain_text(f"books_lock{suffix}")
        lane = page.locator("#Timeline + section tr").filter(
            has_text=f"worker-1{suffix}"
        )
        assert lane.locator("rect.lock").count() > 0
    return len(graphs)


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        names = ["page.html", "flame.svg"]
        print(
            f"graphs={sum(visit(browser.new_page(), name, sys.argv[1]) for name in names)}"
        )
