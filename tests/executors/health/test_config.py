import pytest

from executors.health import load_config

STEP = '[[repair]]\nname = "reset"\ncommand = ["reset", "é"]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "node.toml").write_text(STEP, encoding=encoding, newline=newline)
    assert load_config(tmp_path / "node.toml").repair[0].command == ["reset", "é"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STEP + STEP, "named 'reset'"),
        (STEP + "timout = 5", "unknown field `timout`"),
        (STEP + "timeout = 0", r"repair\[0\].timeout"),
        (STEP.replace("repair", "repairs"), "unknown field `repairs`"),
        ('[[check]]\nname = "x"\ncommand = []', "command"),
        ("[health", "Expected ']'"),
        pytest.param("#" * 2**21, "over 1 MiB", id="huge"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    (tmp_path / "node.toml").write_text(text)
    with pytest.raises(ValueError, match=f"node.toml: .*{cause}"):
        load_config(tmp_path / "node.toml")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.toml: No such file"):
        load_config(tmp_path / "absent.toml")
