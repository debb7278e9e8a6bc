"""Drives examples/web in Chromium, on the CPU and on WebGPU, and compares its replies with the command's.

usage: drive_page.py SUPERSLM MODEL.sslm SMALL.sslm [SCREENSHOT.png]

The page must be built. MODEL is a real one, for the CPU; SMALL is one that a software driver gets through in time.
CHROMIUM names the browser, if it is not `chromium` on the PATH.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

SITE = Path(__file__).parent.parent / "examples" / "web"
SYSTEM = "You are Mara, a blacksmith. Answer briefly."
MARKUP = "Show me an HTML img tag and a bold tag."
FLAGS = ["--enable-unsafe-webgpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def expect_status(page: Page, start: str) -> None:
    page.wait_for_function("!document.getElementById('controls').disabled")
    status = page.inner_text("#status")
    print(status, flush=True)
    assert status.startswith(start), f"expected {start!r}"


def reply_of_command(superslm: str, model: str, line: str) -> tuple[str, int]:
    command = [superslm, "run", model, line, "--system", SYSTEM, "--max-tokens", "120", "--json"]
    reply = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return reply["text"], len(reply["tokens"])


def chat(page: Page, superslm: str, model: str, line: str) -> str:
    text, tokens = reply_of_command(superslm, model, line)
    page.fill("#line", line)
    page.press("#line", "Enter")
    expect_status(page, f"{tokens} tokens")
    assert page.locator("#log p").all_text_contents() == [line, text]
    assert page.locator("#log p *").count() == 0, "text became markup"
    return text


def drive(page: Page, superslm: str, model: str, small: str, screenshot: str | None) -> None:
    expect_status(page, "Choose a model.")
    page.set_input_files("#file", __file__)
    expect_status(page, "Failed: not a SuperSLM file")

    page.click("#check")
    expect_status(page, "This machine gives")
    page.set_input_files("#file", model)
    expect_status(page, "Ready, on simd128")
    assert "<" in chat(page, superslm, model, MARKUP), "the model was to write markup"
    if screenshot:
        page.screenshot(path=screenshot)

    page.set_input_files("#file", small)
    expect_status(page, "Ready, on simd128")
    page.select_option("#backend", "gpu")
    expect_status(page, "Ready, on WebGPU")
    chat(page, superslm, small, "Hello")
    page.click("#check")
    expect_status(page, "This machine gives")


def main() -> None:
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    superslm, model, small, *screenshot = sys.argv[1:]
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium") or sys.exit("Chromium was not found")
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=str(SITE)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=FLAGS).new_page()
        page.set_default_timeout(600_000)
        errors: list[str] = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: print(f"console: {message.text}", flush=True))
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        drive(page, superslm, model, small, next(iter(screenshot), None))
        assert not errors, errors


if __name__ == "__main__":
    main()
