import msgspec
import pytest

from segcast import InputError, configs


def test_a_file_changes_only_what_it_names_however_it_was_saved(tmp_path):
    (tmp_path / "own.toml").write_bytes("\ufeff# größer\r\n[model]\r\nsize = 512\r\n".encode())
    settings, preset = configs.load("endoscope", tmp_path / "own.toml"), configs.load("endoscope")
    assert (settings.model.size, settings.model.memory_frames) == (512, preset.model.memory_frames)
    assert settings.track == preset.track != configs.load().track


def test_a_preset_may_be_quicker_live_but_the_users_own_value_holds_for_both():
    assert [configs.load("endoscope", live=live).model.size for live in (False, True)] == [384, 256]
    assert {configs.load("endoscope", live=live, model={"size": 384}).model.size for live in (False, True)} == {384}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"[model]\nsise = 256", "unknown setting 'model.sise'; choose from name, size"),
        (b"size = 256", r"unknown setting 'size'; it goes under \[model\]"),
        (b"[model]\nviews = 4", r"unknown setting 'model.views'; it goes under \[fit\] or \[scene\]"),
        (b"[model]\nsize = 250", "multiple of 32.*model.size"),
        (b"[track]\ncrop = 2,5", "not valid TOML.*line 2"),
        ("[model]".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "own.toml").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        configs.load(config=tmp_path / "own.toml")


@pytest.mark.parametrize("preset", configs.presets())
def test_stored_settings_get_what_their_release_lacked_from_their_own_preset(preset):
    stored = msgspec.to_builtins(settings := configs.load(preset, model={"size": 256}))
    del stored["confidence"], stored["track"]["overlays"]
    assert configs.restored(stored) == settings
