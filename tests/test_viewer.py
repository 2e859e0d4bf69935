"""The page in a real browser, on a running feed."""

import http.client
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from segcast.formats.annotations import read_drawings
from segcast.prompters.geometry import dice
from segcast.wire.address import Address
from tests.helpers import drawn, first, overlap, rows_of, running, scripted, until
from tests.pages import click, drag, expect

MARKUP = "<img src=x onerror=document.title='run'>"


def accept(page):
    page.keyboard.press("Enter")
    expect(page.locator("#freeze")).to_have_attribute("aria-pressed", "false")


def coloured_pixels(page):
    return page.evaluate("""() => {
        const canvas = document.getElementById("picture");
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((red, at) => at % 4 === 0 && Math.abs(data[at + 2] - red) > 60).length;
    }""")


def test_mark_by_clicks_then_correct_and_remove(page, subscriber, phantom):
    click(page, (160, 120))
    until(lambda: coloured_pixels(page) > 200)
    for key, hint in (("o", "Click inside"), ("z", "Undid Other mask."), ("z", "Undid the last click.")):
        page.keyboard.press(key)
        expect(page.locator("#hint")).to_contain_text(hint)
    assert coloured_pixels(page) == 0
    page.keyboard.press("y")
    until(lambda: coloured_pixels(page) > 200)
    accept(page)
    expect(page.locator("#objects li")).to_contain_text("tracked")
    result = first(subscriber, lambda result: result.objects)
    result = first(subscriber, lambda later: later.model_frame and later.model_frame > result.frame)
    assert overlap(result, phantom.frame(result.frame % 60)[1]) > 0.88

    page.locator("#objects input").fill(MARKUP)
    page.keyboard.press("Enter")
    first(subscriber, lambda result: result.objects[0].name == MARKUP)
    expect(page.locator("#objects input")).to_have_value(MARKUP)
    assert page.title() == "segcast" and page.locator("img").count() == 0

    page.get_by_role("button", name="Correct").click()
    page.keyboard.press("d")
    drag(page, (160, 120), (160, 215))
    accept(page)
    first(subscriber, lambda result: result.labels[200:].any() and result.labels[:120].any())
    page.get_by_role("button", name="Remove").click()
    first(subscriber, lambda result: not result.objects)
    until(lambda: coloured_pixels(page) == 0)


def test_draw_measure_and_keep_on_a_paused_file(page, subscriber, phantom, tmp_path):
    page.locator("#scrub").fill("30")
    expect(page.locator("#position")).to_have_text("30 / 59")
    page.locator("#forward").click()
    expect(page.locator("#position")).to_have_text("31 / 59")
    expect(page.locator("#standing")).to_have_text("frame 31")
    page.keyboard.press("p")
    click(page, (19.5, 19.5), (99.5, 19.5), (99.5, 59.5), (200, 200))
    page.keyboard.press("z")
    click(page, (19.5, 59.5))
    accept(page)
    page.keyboard.press("b")
    drag(page, (110, 85), (205, 155))
    accept(page)
    result, polygon = first(subscriber, lambda result: len(result.objects) == 2), np.zeros((240, 320), bool)
    polygon[20:60, 20:100] = True
    assert dice(result.labels == 1, polygon) > 0.98 and dice(result.labels == 2, phantom.frame(31)[1] > 0) > 0.9

    page.keyboard.press("s")
    click(page, (300, 20), (300, 220))
    expect(page.locator("#mm")).to_be_focused()
    page.keyboard.type("20,0")
    page.keyboard.press("Enter")
    expect(page.locator("#unit")).to_have_text("mm²")
    page.keyboard.press("m")
    click(page, (60, 10), (60, 70))
    expect(page.locator("#objects li").first).to_contain_text("caliper 4.0")

    saved = []
    page.on("download", lambda download: saved.append(download))
    page.keyboard.press("e")
    until(lambda: page.wait_for_timeout(50) or len(saved) == 2)
    picture, mask = (download.path() for download in sorted(saved, key=lambda file: len(file.suggested_filename)))
    assert np.array_equal(Image.open(picture), phantom.frame(31)[0])
    assert np.array_equal(read_drawings(mask).image(), result.labels)

    page.keyboard.press("t")
    expect(page.locator("#take-name")).to_have_value("take 2")
    expect(page.locator("#takes")).to_have_text("Saved: take 1")
    expect(page.locator("#objects li")).to_have_count(0)
    assert [(row["take"], row["caliper"][:3]) for row in rows_of(tmp_path / "out/takes.csv")] == [
        ("take 1", "4.0"),
        ("take 1", ""),
    ]


def test_the_monitor_clears_stale_masks(segmenter, phantom, endpoint, viewer, page):
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True}
    with running(scripted(phantom, range(60)), segmenter, **plan) as loop, ExitStack() as stack:
        page.goto(f"{viewer.url}monitor.html")
        until(lambda: coloured_pixels(page) > 200)
        stack.callback((hung := threading.Event()).set)
        loop.on_tick.append(hung.wait)
        expect(page.locator("#banner")).to_contain_text("stale")
        assert coloured_pixels(page) == 0


def test_the_page_needs_its_token_host_and_origin(viewer):
    def status(path, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", viewer.server_port)
        connection.request(method, path, headers=headers)
        return connection.getresponse().status

    page = urlsplit(viewer.url).path
    assert viewer.server_address[0] == "127.0.0.1"
    assert status(page) == status(f"{page}after/0") == 200
    assert status("/") == status("/wrong/after/0") == status("/wrong/control", "POST") == 403
    assert status(page, Host="other.example") == status(f"{page}control", "POST", Origin="http://other.example") == 403
    assert status(f"{page}../server.py") == 404
