"""Working the viewer's page, on a frame of 320x240."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.helpers import command, started

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


def on_screen(page, x, y):
    box = page.locator("#picture").bounding_box()
    scale = min(box["width"] / 320, box["height"] / 240)
    return box["x"] + box["width"] / 2 + (x + 0.5 - 160) * scale, box["y"] + box["height"] / 2 + (y + 0.5 - 120) * scale


def click(page, *points):
    for point in points:
        page.mouse.click(*on_screen(page, *point))


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=3)
    page.mouse.up()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def go_to_frame(page, position):
    page.locator("#scrub").fill(str(position))
    expect(page.locator("#standing")).to_have_text(f"frame {position}")
    page.locator("#scrub").blur()


@contextmanager
def opened(page, *arguments):
    """The page of a real command."""
    options = {"env": os.environ | {"BROWSER": "true"}, "stdout": subprocess.PIPE, "text": True}
    with started(command(*arguments), **options) as process:
        page.goto(next(line for line in process.stdout if line.startswith("Viewer: ")).split()[1])
        yield process
