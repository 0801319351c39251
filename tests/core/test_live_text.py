"""Text that is shown as it comes."""

import pytest

from kfp_sagemaker.core import secrets
from kfp_sagemaker.core.live_text import LiveText
from support.simulated.world import FakeClock

KNOWN = "open sesame\nand a second line"


@pytest.fixture(autouse=True)
def one_known_secret(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())
    secrets.remember_value(KNOWN)


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"Say {KNOWN}, or open the door.", "| Say (hidden), or open the door.\n"),
        (f"Use hf_{'a1' * 12} now", "| Use (hidden) now\n"),
        ("Send Bearer a1b2c3d4e5 now", "| Send Bearer (hidden) now\n"),
        ('{"password": "two words"} ok', '| {"password": "(hidden)"} ok\n'),
        ("a\n-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----\nb", None),
        ("\x1b[2Jone\r\nerror: two\x07\u202e", "| \\x1b[2Jone\n| error: two\\x07\\u202e\n"),
    ],
    ids=["known", "by shape", "after a word", "in quotes", "a key", "controls"],
)
def test_secrets_and_controls_are_handled_however_the_text_is_split(text, shown, size, capsys):
    with LiveText(FakeClock()) as display:
        for place in range(0, len(text), size):
            display.write(text[place : place + size])
    out, err = capsys.readouterr()
    assert not out
    assert err == shown if shown else "MIIE" not in err and err.endswith("| b\n")


def test_words_show_at_once_and_a_log_gets_its_lines_in_time(capsys):
    with LiveText(clock := FakeClock()) as display:
        display.write("One two th")
        assert capsys.readouterr().err == "| One two "
        clock.sleep(3)
        display.write("ree 語")
        assert capsys.readouterr().err == "three\n| 語"
        display.write(" word" * 50)
    assert 90 < max(map(len, capsys.readouterr().err.splitlines())) < 110


def test_the_start_of_a_secret_is_hidden_if_the_text_breaks_off(capsys):
    with pytest.raises(OSError), LiveText(FakeClock()) as display:
        display.write("Say open sesa")
        raise OSError
    assert capsys.readouterr().err == "| Say (hidden)\n"
