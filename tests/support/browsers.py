"""Headless Chromium, in a network namespace with no way out."""

import shlex
import shutil
import subprocess

from conftest import unavailable

ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]


def launch(folder):
    try:
        from playwright.sync_api import sync_playwright
    except ImportError as problem:
        unavailable("browser", str(problem))
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        unavailable("browser", "no chromium on PATH")
    if subprocess.run([*ISOLATED, "true"], check=False).returncode:
        unavailable("namespaces", "cannot make a network namespace")
    launcher = folder / "chromium"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*ISOLATED, chromium])} "$@"\n')
    launcher.chmod(0o755)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=launcher)


def visit(browser, path):
    """The page, what it asked for beyond itself, and its complaints."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    return page, [url for url in requests if url != path.as_uri() and not url.startswith("data:")], errors


def follow(link):
    """A click returns while the next page is still being read, so wait until that is whole."""
    with link.page.expect_navigation():
        link.first.click()
