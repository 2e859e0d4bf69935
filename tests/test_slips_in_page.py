"""The page in a real browser, used in haste or by keyboard, and across a restart."""

import time

import pytest

from segcast import Control, Subscriber
from segcast.phantom import Phantom
from segcast.stream.sources import open_source
from segcast.wire import requests
from segcast.wire.address import Address
from tests.helpers import drawn, first, free_endpoint, go_to, rows_of, running, scripted, until, viewing
from tests.pages import click, expect, press
from tests.test_viewer import coloured_pixels


@pytest.fixture
def reviewed(fake, clip, endpoint, viewer, page, tmp_path):
    """A file that is paused on four drawn objects."""
    labels = Phantom((240, 320), 4).frame(0)[1]
    with viewing(clip / "video.mp4", fake, endpoint, tmp_path, drawings=drawn(labels)):
        go_to(control := Control(endpoint), 0)
        page.goto(viewer.url)
        expect(page.locator("#objects li")).to_have_count(4)
        yield control


def test_the_monitor_shows_no_old_mask_while_a_new_run_waits_for_frames(fake, phantom, endpoint, viewer, page):
    plan = {"address": Address(endpoint), "loop": True, "drawings": drawn(phantom.frame(0)[1])}
    with running(scripted(phantom, range(30)), fake, **plan) as loop:
        page.goto(f"{viewer.url}monitor.html")
        until(lambda: coloured_pixels(page))
        loop.sink.publisher = None  # As if it were killed: nobody hears that it has ended.
    waiting = open_source(free_endpoint().replace("tcp", "zmq"))
    with Subscriber(endpoint) as subscriber, running(waiting, fake, address=Address(endpoint)):
        first(subscriber, lambda result: result.frame is None)
        time.sleep(2.5)
        assert page.locator("#banner").is_visible() and not coloured_pixels(page)


def test_a_reload_asks_only_if_a_mark_would_be_lost(reviewed, page):
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    press(page, "p")
    page.reload()
    expect(page.locator("#objects li")).to_have_count(4)
    press(page, "p")
    click(page, (20, 20))
    expect(page.locator("#accept")).to_be_enabled()
    page.reload()
    assert asked == ["beforeunload"]


@pytest.mark.parametrize("key", ["Enter", "Space"])
def test_a_focused_button_takes_the_key_and_a_clicked_one_does_not(reviewed, page, key):
    page.get_by_role("button", name="Remove").first.focus()
    press(page, key)
    expect(page.locator("#objects li")).to_have_count(3)
    page.locator("#hide").click()
    press(page, "Space")
    expect(page.locator("#freeze")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#hide")).to_have_attribute("aria-pressed", "true")


def test_a_take_ends_once_under_the_name_that_was_just_typed(reviewed, page, tmp_path):
    expect(page.locator("#take")).to_be_in_viewport(ratio=1)
    page.locator("#objects input").first.fill("gum")
    page.locator("#take").dblclick()
    expect(page.locator("#takes")).to_have_text("Saved: take 1")
    page.wait_for_timeout(500)
    expect(page.locator("#hint")).to_contain_text("Saved", timeout=1000)
    assert rows_of(tmp_path / "takes.csv")[0]["name"] == "gum"


def test_a_name_that_another_object_has_is_pointed_out(reviewed, page):
    page.locator("#objects input").first.fill("Object 2")
    press(page, "Enter")
    expect(page.locator("#hint")).to_contain_text("Two objects are now called Object 2")


def test_a_reference_names_what_it_lacks(reviewed, page):
    reviewed.send(requests.Absent(reviewed.pin(), 2))
    expect(page.locator("#objects li").nth(1)).to_contain_text("not here")
    press(page, "e")
    expect(page.locator("#hint")).to_contain_text("Saved without object 2")


def test_a_mark_brings_hidden_masks_back(reviewed, page):
    press(page, "h", "d")
    until(lambda: not coloured_pixels(page))
    click(page, (20, 20))
    until(lambda: coloured_pixels(page))


def test_esc_drops_a_typed_name_and_an_undone_removal_keeps_its_row(reviewed, page):
    expect(page.locator("#record")).to_be_in_viewport(ratio=1)
    page.locator("#objects input").first.fill("slip")
    press(page, "Escape")
    page.get_by_role("button", name="Remove").nth(1).click()
    expect(page.locator("#objects li")).to_have_count(3)
    press(page, "z")
    for at in range(4):
        expect(page.locator("#objects input").nth(at)).to_have_value(f"object {at + 1}")
