import json

from chary.cli import main


def test_the_demo_swings_the_pendulum_up(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["return_before"] < -1000
    assert result["return_after"] > -300
    assert (tmp_path / "returns.png").read_bytes().startswith(b"\x89PNG")
