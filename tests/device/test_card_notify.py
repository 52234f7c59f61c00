"""The addresses in `notify` are removed from the card."""

import pytest

from scenewise.config.settings import Settings, apply_changes
from scenewise.core.errors import InputError
from scenewise.device import card
from scenewise.device.template import TEMPLATE

FIRST, SECOND = "ntfy://hunter2", "https://example.invalid/hunter2?a=1,2#b"


def apply_card(directory, text=None, secrets_name="secrets"):
    file, changes = directory / "scenewise.toml", {}
    (directory / secrets_name).mkdir(exist_ok=True)
    if text:
        file.write_bytes(text.encode())
    card.apply_card_settings(file, directory / secrets_name, changes.update)
    assert "hunter2" not in file.read_text()
    return apply_changes(Settings(), changes, directory).notify


@pytest.mark.parametrize(
    "text",
    [
        f"notify = ['{FIRST}', \"{SECOND}\"]  # was tgram://hunter2/1\r\n",
        f"Notify = [\r\n  \"{FIRST}\",\r\n  # 'pover://hunter2',\r\n  '{SECOND}']\r\n",
        f"notify = '{FIRST}, {SECOND}'\n",
        f'notify = """\n{FIRST}\n{SECOND}"""\n',
        f"notify = [\"ntfy://hunter\\u0032\", '{SECOND}']\n# old: ntfy://hunter2",
    ],
)
def test_addresses_are_applied_once_and_redacted(tmp_path, text):
    assert apply_card(tmp_path, text) == (FIRST, SECOND)
    assert apply_card(tmp_path) == ()


def test_an_address_is_added_beside_a_redacted_one(tmp_path):
    apply_card(tmp_path, f"notify = ['{FIRST}']\n")
    text = (tmp_path / "scenewise.toml").read_text().replace("]", f", '{SECOND}']")
    assert apply_card(tmp_path, text) == (FIRST, SECOND)
    with pytest.raises(InputError, match="notify: type the address again"):
        apply_card(tmp_path, secrets_name="other-device")


@pytest.mark.parametrize("text", [f"notify = [{FIRST}]", f"notify = \u201c{SECOND}\u201d"])
def test_an_invalid_statement_is_redacted(tmp_path, text):
    with pytest.raises(InputError):
        apply_card(tmp_path, text)
    assert "hunter2" not in (tmp_path / "scenewise.toml").read_text()


def test_the_template_is_not_redacted(tmp_path):
    apply_card(tmp_path, TEMPLATE)
    assert (tmp_path / "scenewise.toml").read_bytes() == TEMPLATE.encode()
