import json
from dataclasses import replace

import pytest
from problems import interrupt_after, valve_log

import chary
from chary.algorithms import METHODS, variant_for
from chary.cli import main


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chary.save_dataset(valve_log(), "valve.hdf5")
    chary.save_dataset(chary.collect("CartPole-v1", steps=200), "pole.hdf5")
    chary.save_dataset(chary.collect("chary.tabular:Tree-v0", steps=500), "tree.hdf5")


@pytest.fixture
def run(capsys):
    def run(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_settings_are_flags_in_any_order_on_top_of_a_preset(run):
    result = run("train td3-bc --alpha 1 valve.hdf5 --preset published --hidden 8 8 --steps 1001")
    assert result["steps"] == 1001
    assert result["updates_per_second"] > 0
    settings = chary.read_manifest("runs/valve-td3-bc-0")["settings"]
    assert (settings["alpha"], settings["hidden"], settings["reward_scaling"]) == (1, [8, 8], "raw")


def test_the_data_picks_the_variant(run):
    run("train bcq pole.hdf5 --out pole --steps 5 --threshold 0.5 --hidden 8")
    assert run("evaluate pole --episodes 2")["mean_return"] > 5
    assert "certificate" in run("train lp-mdp tree.hdf5 --out tree --lookahead 2 --confidence 0.9")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("lpmdp valve.hdf5", "no algorithm 'lpmdp'"),
        ("bc absent.hdf5", "no such file"),
        ("td3-bc pole.hdf5", "td3-bc does not take continuous states with discrete actions"),
        ("pevi valve.hdf5", "pevi does not take continuous states"),
        ("iql valve.hdf5 --discount 1.5", "discount must be at most 1"),
        ("iql valve.hdf5 --discount nan", "discount must be finite"),
        ("lp-mdp valve.hdf5 --lookahead 30", "lookahead 30"),
        ("iql valve.hdf5 --steps 0", "steps must be at least 1"),
        ("iql valve.hdf5 --hidden 3000000 3000000", "training iql needs about"),
        ("morel valve.hdf5 --buffer-size 2000000000", "GB of memory"),
        ("iql valve.hdf5 --preset hopper", "no preset 'hopper'; it has published"),
        ("bc valve.hdf5 --out valve.hdf5", "is a file"),
        ("bc valve.hdf5 --local-discount 0.1", "learns no values"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, capsys):
    assert main(["train", *arguments.split()]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert cause in printed.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "cause"), [("--model.members 1", "at least 2"), ("--lookahed 1", "--lookahead")]
)
def test_a_bad_flag_is_named(flags, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "lp-mdp", "valve.hdf5", *flags.split()])
    assert cause in capsys.readouterr().err


def test_ctrl_c_saves_the_run_and_says_how_to_go_on(run, monkeypatch, capsys):
    command = "train bc valve.hdf5 --out run --steps 100 --hidden 8"
    with monkeypatch.context() as patch:
        interrupt_after(8, patch)
        assert main(command.split()) == 130
    assert "--resume" in capsys.readouterr().err
    assert chary.load_policy("run").action_space.names == ("valve", "fan")
    assert run(f"{command} --resume")["steps"] == 100


def test_a_variant_keeps_a_given_setting_even_if_it_is_another_variants_default():
    tree, pole = chary.load_dataset("tree.hdf5"), chary.load_dataset("pole.hdf5")
    assert variant_for(chary.LPMDP(discount=0.996), tree).discount == 0.996
    assert variant_for(chary.CQL(critics=2), pole).critics == 2
    assert variant_for(chary.CQL(), pole) == chary.DiscreteCQL()
    assert variant_for(replace(chary.LPMDP(), lookahead=2), tree) == chary.TabularLPMDP(lookahead=2)


def test_help_lists_the_algorithms_and_each_ones_settings(capsys):
    assert main(["train", "--help"]) == 0
    printed = capsys.readouterr().out
    assert all(kind.name in printed for kind in METHODS)
    assert main(["train", "lp-mdp", "--help"]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("--model.members", "--confidence", "hopper-medium"))
