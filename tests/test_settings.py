import pytest

from mmagent import InputError
from mmagent.settings import Settings


def test_arguments_override_variables_which_override_the_file(tmp_path, monkeypatch):
    (tmp_path / "c.yaml").write_text("max_turns: 2\nmax_images: 2\nmax_tokens: 2\nindex: photos")
    monkeypatch.setenv("MMAGENT_MAX_IMAGES", "3")
    monkeypatch.setenv("MMAGENT_MAX_TOKENS", "3")
    settings = Settings.resolve(tmp_path / "c.yaml", max_tokens=4, max_images=None)
    assert (settings.max_turns, settings.max_images, settings.max_tokens) == (2, 3, 4)
    assert settings.index == tmp_path / "photos"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.yaml", "\r\nModel: modèle \r\n\r\nMax-Turns: 3\r\ntools: [crop, Python]\r\ncoords: Pixel\r\n"),
        ("c.JSON", '{"model": "modèle", "max turns": "3", "tools": "crop; python", "coords": "pixel"}'),
        ("c.toml", 'model = "modèle"\r\nmax_turns = 3\r\ntools = "crop,python"\r\ncoords = "pixel"\r\n'),
    ],
)
def test_a_config_is_read_however_it_was_saved(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert Settings.resolve(tmp_path / name) == Settings(
        model="modèle", max_turns=3, tools=("crop", "python"), coords="pixel"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("max_turn: 3", "unknown option 'max_turn'; try 'max_turns'"),
        ("max_turns: many", "max_turns: .*integer"),
        ("max_turns: 0", "at least 1"),
        ("temperature: .nan", "between 0 and 10"),
        ("tools: crop,zoom", "unknown tool 'zoom'"),
        ("a: 1\n b: 2", "line 2"),
        ("- crop", "name: value"),
        ("model: &a [*a]", "more than 100,000 values"),
        ("[" * 50_000, "nested too deeply"),
        ("#" * 2_000_000, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(InputError, match=rf"c\.yaml.*{cause}"):
        Settings.resolve(tmp_path / "c.yaml")


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("MMAGENT_COORDS", "polar")
    with pytest.raises(InputError, match="MMAGENT_COORDS"):
        Settings.resolve()


def test_the_key_is_not_in_the_repr():
    assert "sk-123456789" not in repr(Settings.resolve(api_key="sk-123456789"))


def test_a_flag_that_a_command_ignores_is_not_offered_and_gets_a_warning(mmagent):
    offered = mmagent("mcp", "--help").stdout
    assert "--coords" in offered and "--model" not in offered
    warned = mmagent("mcp", "--model", "m", "--coords", "pixel", "--tools", "crop").stderr
    assert "--model has no effect" in warned and "--coords has" not in warned
